"""A step that fails for its input leaves its variables as they were, and still works in place."""

import re

import numpy as np
import pytest

import tensorplug as tp
from xla_cpu import spec

pytestmark = pytest.mark.peers

SHAPE = (3, 500, 4)
START = np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE)


def put(c, i):
    c[:, i] = 8
    c[1:, 5:7] = -1
    return c


def repeated(c, i):
    c[:, tp.concat([i, i, i * 0 - 1])] = c[:, :3] + 1
    return c


def scatter_add(c, i):
    return tp.op("scatter_add")(c, i, 2.0, axis=1)


def flat(c, i):
    c = tp.reshape(c, (-1, 4), copy=True)
    c[tp.concat([i, i]) * 3] = 9
    return tp.reshape(c, SHAPE)


def transposed(c, i):
    turned = tp.op("put")(tp.permute_dims(c, (1, 2, 0)), i, 3.0, axis=0)
    return tp.permute_dims(turned, (2, 0, 1))


def steps(c, i):
    c[:, ::-2] = c[:, i]
    return c


def whole(c, i):
    return c * 2 + c[:, i]


@pytest.mark.parametrize("late", [False, True], ids=["checks first", "a check after the write"])
@pytest.mark.parametrize("write", [put, repeated, scatter_add, flat, transposed, steps, whole])
def test_a_bad_index_leaves_every_variable(write, late):
    def stepper(device):
        cache, count = (tp.Variable(tp.asarray(a, device=device, copy=True)) for a in (START, 0))

        def step(i, j):
            count.assign_add(1)
            cache.assign(write(cache.read(), i))
            if late:
                j = j + tp.astype(tp.sum(cache.read()[0, :2] @ cache.read()[1, 0]) < -1e9, j.dtype)
            return tp.take(tp.arange(5, device=device), j)

        def indices(i, j):
            return tp.asarray([i], device=device), tp.asarray([j], device=device)

        return step, indices, cache, count

    step, indices, cache, count = stepper(spec())
    reference, cpu_indices, expected, _ = stepper("cpu")
    step = tp.jit(step)
    for done in range(2):
        for i, j, message in [(500, 0, "index 1?500 is out"), (1, 5, "index 5 is out")]:
            with pytest.raises(IndexError, match=message):
                step(*indices(i, j))
            np.testing.assert_array_equal(cache.read().tolist(), expected.read())
            assert int(count.read()) == done
        assert step(*indices(done, 4)).tolist() == reference(*cpu_indices(done, 4)).tolist()
        np.testing.assert_array_equal(cache.read().tolist(), expected.read())
    if write in (put, scatter_add, flat):  # XLA copies for the others, whatever can fail.
        scratch = re.search(r"(\d+) scratch", step.ir(*indices(0, 0), stage="device"))
        assert int(scratch[1]) < START.nbytes / 4


def test_a_negative_power_leaves_the_variable():
    v = tp.Variable(tp.asarray([2, 3], device=spec()))
    step = tp.jit(lambda n: v.assign(v.read() ** n))
    with pytest.raises(ValueError, match="negative power"):
        step(tp.asarray(-1, device=spec()))
    step(tp.asarray(2, device=spec()))
    assert v.read().tolist() == [4, 9]


def test_a_bad_argument_does_not_reach_the_variable():
    v = tp.Variable(tp.asarray([2, 3], device=spec()))
    bad = tp.take(v.read(), tp.asarray([0, 2], device=spec()))
    with pytest.raises(IndexError, match="index 2 is out of range"):
        tp.jit(v.assign_add)(bad)
    assert v.read().tolist() == [2, 3]


def test_a_step_that_cannot_fail_has_no_report_to_wait_for():
    v = tp.Variable(tp.asarray([2, 3], device=spec()))
    assert "report" not in tp.jit(lambda: v.assign(v.read() ** 2)).ir(stage="device")
    assert "report" in tp.jit(lambda: v.assign(2 ** v.read())).ir(stage="device")


def test_an_eager_write_is_in_place_at_any_offset_and_length():
    x = tp.zeros((100, 4), device=spec()) + 1
    x[0] = 0
    place = np.from_dlpack(x).ctypes.data
    for i in range(100):
        x[i] = i
    assert np.from_dlpack(x).ctypes.data == place
    assert x[:, 3].tolist() == list(range(100))
    # It soon has padding, which a write trims off.
    grown = x[:1] + 0
    for i in range(1, 14):
        grown = tp.concat([grown, x[:1]])
        grown[i] = i
    assert grown[:, 0].tolist() == list(range(14))
