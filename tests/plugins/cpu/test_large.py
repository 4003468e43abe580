"""Tensors with more elements than 32 bits can count."""

import pytest

import tensorplug as tp

LENGTH = 2**31 + 2**16


@pytest.fixture(scope="module")
def x():
    """Two gigabytes of -1, but for a 7 at the end."""
    x = -tp.broadcast_to(tp.asarray(1, dtype=tp.int8), (LENGTH,))
    x[-1] = 7
    return x


def test_subscripts_reach_the_end(x):
    assert x[2**31 :: 2**16 - 1].tolist() == [-1, 7]
    assert x[[0, 2**31, LENGTH - 1]].tolist() == [-1, -1, 7]
    assert tp.flip(x)[:2].tolist() == [7, -1]
    assert "-1,  7]" in repr(x)


def test_reductions_and_searches_reach_the_end(x):
    bits = tp.asarray(memoryview(x).cast("B"))
    assert tp.argmin(bits).item() == LENGTH - 1
    assert tp.min(tp.reshape(bits, (-1, 2**16)), axis=1)[-2:].tolist() == [255, 7]
    assert tp.searchsorted(x, tp.asarray([0, 8], dtype=tp.int8)).tolist() == [LENGTH - 1, LENGTH]
