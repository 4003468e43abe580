"""A step of writes and rearrangements gives every variable its new value, or none of them."""

import random

import numpy as np
import pytest

import tensorplug as tp
from xla_cpu import spec

pytestmark = pytest.mark.peers

SHAPE = (4, 4, 4)
START = [np.arange(64, dtype=np.float32).reshape(SHAPE) + 100 * n for n in range(3)]


def written(xp, x, key, value):
    x = xp.asarray(x, copy=True)
    x[key] = value
    return x


def turned(xp, x):
    return xp.permute_dims(x, (1, 2, 0))


def matrix(xp, x):
    return xp.reshape(x, (4, 16))


# Each takes a value of SHAPE and an index array, and gives a value of SHAPE.
INDEXED = {
    "put": lambda xp, x, i: written(xp, x, i, -1),
    "flat put": lambda xp, x, i: xp.reshape(written(xp, matrix(xp, x), i, -2), SHAPE),
    "turned put": lambda xp, x, i: turned(xp, turned(xp, written(xp, turned(xp, x), i, -3))),
}
MOVES = {
    **INDEXED,
    "update": lambda xp, x, i: written(xp, x, slice(1, 2), -4),
    "swap": lambda xp, x, i: xp.permute_dims(x, (1, 0, 2)),
    "turn": lambda xp, x, i: turned(xp, x),
    "flat transpose": lambda xp, x, i: xp.reshape(matrix(xp, x).T, SHAPE),
}


def play(xp, moves, values, indices, late):
    """A move is (name, source, target). The last index is for a `take` after them all."""
    values = list(values)
    total = sum(xp.sum(x) for x in values)
    for (name, source, target), i in zip(moves, indices, strict=False):
        values[target] = MOVES[name](xp, values[source], i)
    i = indices[-1]
    if late:  # This index cannot be checked before the writes.
        i = i + xp.astype(sum(xp.min(x) for x in values) < -1e9, i.dtype)
    return values, xp.take(total + xp.zeros(4, device=total.device), i)


def check(device, moves, late):
    variables = [tp.Variable(tp.asarray(x, device=device, copy=True)) for x in START]

    @tp.jit
    def step(*indices):
        values, result = play(tp, moves, [v.read() for v in variables], indices, late)
        for target in {target for _, _, target in moves}:
            variables[target].assign(values[target])
        return result

    def call(indices):
        return step(*(tp.asarray(i, device=device) for i in indices)).tolist()

    def assert_values(expected):
        found = [v.read().tolist() for v in variables]
        np.testing.assert_array_equal(found, expected, err_msg=str(moves))

    # An index of a value that is never used need not be checked.
    used, places = {0, 1, 2}, [len(moves)]
    for place, (name, source, target) in reversed(list(enumerate(moves))):
        if target in used:
            used = used - {target} | {source}
            places += [place] * (name in INDEXED)
    values, good = START, [np.array([n % 4]) for n in range(len(moves) + 1)]
    for place in places:
        with pytest.raises(IndexError, match="99"):
            call([*good[:place], np.array([99]), *good[place + 1 :]])
        assert_values(values)
        values, result = play(np, moves, values, good, late)
        assert call(good) == result.tolist()
        assert_values(values)


@pytest.fixture(params=["cpu", "pjrt"])
def place(request):
    return spec() if request.param == "pjrt" else "cpu"


@pytest.mark.parametrize("late", [False, True], ids=["checks first", "a check after the write"])
@pytest.mark.parametrize(
    "moves",
    [[("put", 0, 1), ("update", 1, 0)], [("swap", 0, 0)], [("put", 0, 0), ("turn", 0, 0)]],
    ids=["a value on the way to another", "a transpose", "a write and a transpose"],
)
def test_a_step_writes_all_or_nothing(place, moves, late):
    check(place, moves, late)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_step_writes_all_or_nothing(place, seed):
    rng, moves = random.Random(seed), []
    for _ in range(rng.randint(1, 6)):
        source = rng.randrange(3)
        moves.append((rng.choice(list(MOVES)), source, rng.choice([source, rng.randrange(3)])))
    check(place, moves, late=seed % 2)
