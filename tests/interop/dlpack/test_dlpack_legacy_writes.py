"""The legacy struct has no read-only flag, yet no write changes an array that is immutable."""

import numpy as np
import pytest

import tensorplug as tp


class Immutable:
    """Like JAX's arrays, it has only the legacy struct and no `+=` of its own."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Mutable(Immutable):
    def __iadd__(self, other):
        self.array += other
        return self


def add_in_place(x):
    x += 1


WRITES = [
    (add_in_place, [1, 2, 3]),
    (lambda x: x.__setitem__(0, 7), [7, 1, 2]),
    (lambda x: x.__setitem__([0, 2], 7), [7, 1, 7]),
]


@pytest.mark.parametrize("convert", [tp.asarray, tp.from_dlpack])
@pytest.mark.parametrize(("write", "expected"), WRITES)
def test_a_write_reaches_only_a_mutable_producer(convert, write, expected):
    for kind, seen in (Immutable, [0, 1, 2]), (Mutable, expected):
        array = np.arange(3)
        x = convert(kind(array))
        assert np.shares_memory(x, array)
        write(x)
        assert (x.tolist(), array.tolist()) == (expected, seen)


def test_views_follow_the_tensor_to_its_own_memory():
    array = np.arange(4)
    x = tp.asarray(Immutable(array))
    head, tail = x[:2], x[1:]
    head += 10
    assert (x.tolist(), tail.tolist(), array.tolist()) == ([10, 11, 2, 3], [11, 2, 3], [0, 1, 2, 3])


def test_an_immutable_array_is_exported_read_only():
    x = tp.asarray(Immutable(np.arange(3)))
    assert not np.asarray(x).flags.writeable
    assert not np.from_dlpack(x[1:]).flags.writeable


def test_a_write_is_refused_where_a_copy_could_be_a_surprise():
    array = np.arange(3)
    for x in tp.from_dlpack(array.__dlpack__()), tp.asarray(Immutable(array), copy=False):
        with pytest.raises(ValueError, match="read-only; write to a copy"):
            x += 1
    copied = tp.from_dlpack(array.__dlpack__(), copy=True)
    copied += 1
    assert (copied.tolist(), array.tolist()) == ([1, 2, 3], [0, 1, 2])


def test_our_own_capsule_stays_writable():
    x = tp.arange(3)
    tp.from_dlpack(x.__dlpack__())[0] = 7
    assert x.tolist() == [7, 1, 2]


@pytest.mark.peers
@pytest.mark.parametrize(("write", "expected"), WRITES)
def test_jax(write, expected):
    import jax

    array = jax.numpy.arange(3)
    x = tp.asarray(array)
    write(x)
    assert (x.tolist(), array.tolist()) == (expected, [0, 1, 2])
