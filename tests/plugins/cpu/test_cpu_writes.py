"""Writes to a part of a tensor in a compiled program: in place, and undone if the run fails."""

import random
import re
import signal

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import assert_same


def plan_of(function, *tensors):
    """The bytes of the arena, and the most elements that a step makes, unless in place."""
    text = tp.jit(function).ir(*tensors, stage="device")
    shapes = re.findall(r"^ *v\d+: \w+\[(.*?)\]", text, re.MULTILINE)
    counts = [np.prod([int(n) for n in shape.split(", ") if n]) for shape in shapes]
    return int(re.search(r"arena: (\d+)", text)[1]), [*sorted(counts, reverse=True), 0]


def by_constant(c, i, row):
    c[1, 0, 7] = row


def by_index(c, i, row):
    c[:, :, i] = row
    c[1, :, i] = row + 1


def nested(c, i, row):
    for layer in range(2):
        c[layer][1][7] = row
        c[layer][0][i] = row * 2


def strided(c, i, row):
    c[:, 1][:, i] = row
    c[0, 0, ::-1].T[:, 3] = row


def by_two_indices(c, i, row):
    c[i % 2, :, i] = row
    c[1][:, ::3][i % 2, i[None]] = -row


def from_itself(c, i, row):
    c[0, 0, 1:4] = c[0, 0, :3]
    c[1, 1, 9] += row


@pytest.mark.parametrize(
    "write", [by_constant, by_index, by_two_indices, nested, strided, from_itself]
)
def test_a_cache_is_written_in_place_and_survives_a_later_failure(write, rng):
    expected = rng.normal(size=(2, 2, 1000, 8)).astype(np.float32)
    cache = tp.Variable(tp.asarray(expected, copy=True))
    row = rng.normal(size=8).astype(np.float32)

    def step(i, j, row):
        c = cache.read()
        write(c, i, row)
        cache.assign(c)
        return tp.take(tp.nn.attention(row[None], c[0, 0], c[1, 1])[0], j)

    def arguments(i, j):
        return tp.asarray(i), tp.asarray([j]), tp.asarray(row)

    arena, counts = plan_of(step, *arguments(0, 0))
    assert arena < 20_000
    assert counts[0] <= 1000
    jitted = tp.jit(step)
    for i in (5, -1):
        with pytest.raises(IndexError, match="index 8 is out of range"):
            jitted(*arguments(i, 8))
        assert cache.read().tolist() == expected.tolist()
        found = jitted(*arguments(i, 3))
        write(expected, np.array(i), row)
        assert cache.read().tolist() == expected.tolist()
        weights = np.exp(expected[0, 0] @ row / 8**0.5)
        np.testing.assert_allclose(found, weights @ expected[1, 1, :, 3] / weights.sum(), 1e-3)


def recurrence(xp, x):
    y = xp.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = y[i - 1] * 3 + x[i]
    return y


def accumulation(xp, x):
    t = xp.zeros_like(x)
    for i in range(len(x)):
        t[i // 2] += x[i]
    return t


def draining(xp, x):
    """Each row is read long after it was overwritten, as in the gradient of a loop of writes."""
    t, rows = x + 1, []
    for i in range(len(x)):
        rows.append(xp.asarray(t[i], copy=True))
        t[i] = 0
    return t + sum(row * i for i, row in enumerate(rows))


def scattering(xp, x):
    t = xp.zeros_like(x)
    for i in range(len(x)):
        places = xp.abs(x[i, :2])
        if xp is np:
            np.add.at(t, places, x[i])
        else:
            t = tp.op("scatter_add")(t, places, x[i], axis=0)
    return t


@pytest.mark.parametrize("loop", [recurrence, accumulation, draining, scattering])
def test_a_loop_of_writes_makes_no_copy_for_each(loop, rng):
    x = rng.integers(-9, 9, (300, 4))
    assert_same(tp.jit(lambda x: loop(tp, x))(tp.asarray(x)), loop(np, x))
    _, counts = plan_of(lambda x: loop(tp, x), tp.asarray(x))
    assert sum(counts) < 10 * x.size


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.complex128, np.int8])
def test_scatter_add_in_place_rounds_once(dtype, rng):
    x = (rng.normal(size=(2, 9, 1500)) * 50).astype(dtype)
    places, values = (
        np.array([[3, -1], [8, 3], [0, 3]]),
        rng.normal(size=(3, 2, 1500)).astype(dtype),
    )
    wide = np.dtype(np.float32 if x.itemsize == 2 else dtype)
    expected = x.astype(wide)
    np.add.at(expected, (slice(None), places), values.astype(wide))
    v = tp.Variable(tp.asarray(x))
    step = tp.jit(lambda i, y: v.assign(tp.op("scatter_add")(v.read(), i, y, axis=1)))
    assert "in place" in step.ir(tp.asarray(places), tp.asarray(values), stage="device")
    step(tp.asarray(places), tp.asarray(values))
    assert_same(v.read(), expected.astype(dtype))


def random_step(seed):
    """Pure ops on 6 x 6 matrices and their parts, so that old values stay in use."""

    def step(variables, x, index):
        choose = random.Random(seed)
        values = [x, *(variable.read() for variable in variables)]
        parts = [x[0, :1]]

        def pick():
            return values[-choose.randint(1, min(len(values), choose.choice([1, 1, 3, 99])))]

        def window():
            i = choose.randrange(6)
            return choose.choice([([i], [i + 1], [1]), ([i], [6], [2]), ([4], [i % 4], [-1])])

        def written(a, depth=0):
            kind, patch = choose.randrange(5 if depth < 2 else 3), choose.choice(parts)
            if kind == 0 and len(a) == 6:
                return tp.op("update")(a, patch, *window())
            if kind <= 2:
                op = tp.op(choose.choice(["put", "scatter_add"]))
                return op(a, index, patch, axis=1) if a.shape[1] == 6 else a
            if kind == 3 or len(a) != 6:
                return written(a.T, depth + 1).T
            part = window()
            inner = written(tp.op("slice")(a, *part), depth + 1)
            if choose.random() < 0.3:
                parts.append(inner[0, :1])
            return tp.op("update")(a, inner, *choose.choice([part, part, ([0], [len(inner)], [1])]))

        for _ in range(choose.choice([3, 8, 30])):
            kind = choose.randrange(10)
            if kind < 6:
                values.append(written(pick()))
            elif kind == 6:
                parts.append(pick()[choose.randrange(6), 2:3] * choose.choice([1, 3]))
            elif kind == 7:
                parts.append(pick()[choose.randrange(6), 1:2])
            else:
                values.append(pick() @ pick() + pick() if kind == 8 else pick() + pick().T)
        for variable in choose.sample(variables, len(variables)):
            variable.assign(pick())
        return tp.take(pick(), index * 2, axis=0), pick(), sum(parts)

    return step


@pytest.mark.parametrize("seeds", [range(300), pytest.param(range(5000), marks=pytest.mark.long)])
def test_random_writes_give_their_eager_results(seeds):
    for seed in seeds:
        x, *starts = map(tp.asarray, np.random.default_rng(seed).integers(-9, 9, (3, 6, 6)))
        ours, theirs = ([tp.Variable(start) for start in starts] for _ in range(2))
        step = random_step(seed)
        jitted = tp.jit(lambda x, index, step=step, ours=ours: step(ours, x, index))
        for index in map(tp.asarray, ([2, 2], [1, -3])):
            for bad in ([1, 4], [1, 6]):
                with pytest.raises(IndexError):
                    jitted(x, tp.asarray(bad))
            found = [*jitted(x, index), *(variable.read() for variable in ours)]
            expected = [*step(theirs, x, index), *(variable.read() for variable in theirs)]
            assert [y.tolist() for y in found] == [y.tolist() for y in expected], seed
            del found


def test_an_interrupt_stops_a_long_program_and_loses_nothing():
    count = tp.Variable(tp.asarray(0))
    x = tp.eye(1000, dtype=tp.float32, device="cpu")

    @tp.jit
    def step(y, index):
        count.assign_add(1)
        for _ in range(1000):
            y = y @ y
        return tp.take(y, index, axis=0)  # A run that got this far would raise another error.

    def interrupt(*_):
        raise KeyboardInterrupt

    index = tp.asarray([1000])
    step.ir(x, index, stage="device")
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        with pytest.raises(KeyboardInterrupt) as caught:
            step(x, index)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert not isinstance(caught.value.__context__, IndexError)
    assert int(count.read()) == 0
