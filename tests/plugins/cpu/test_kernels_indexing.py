"""Ops that move elements, against NumPy."""

import itertools

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import (
    LAYOUTS,
    SIZES,
    WRITABLE_LAYOUTS,
    assert_same,
    call,
    on_every_cpu,
    random,
    sample,
)

pytestmark = on_every_cpu
for_each_size = pytest.mark.parametrize("dtype", SIZES, ids=str)

SHAPES = [(1,), (7,), (5, 13), (3, 4, 5), (2, 3, 1, 6), (3, 67, 131), (300, 259)]


@for_each_size
def test_copy(cpu, rng, dtype):
    for shape in [(), (2, 0), *SHAPES]:
        x = random(rng, shape, dtype)
        for view in [x.T, *(layout(rng, x) for layout in LAYOUTS)]:
            found = call(cpu, "copy", view)
            assert_same(found, view, (shape, view.strides))
            assert not np.shares_memory(found, view)


@for_each_size
def test_transposes_of_every_small_shape(cpu, rng, dtype):
    lengths = [2, 3, 4, 5, 8, 9, 15, 16, 17, 33, 70]
    for shape in [*itertools.product(lengths, lengths), (1024, 70), (9000, 3), (3, 9000)]:
        x = random(rng, shape, dtype)
        assert_same(call(cpu, "copy", x.T), x.T, shape)
    x = random(rng, (5, 3, 18, 35), dtype)
    for order in itertools.permutations(range(4)):
        assert_same(call(cpu, "copy", x.transpose(order)), x.transpose(order), order)


@for_each_size
def test_concat_and_stack(cpu, rng, dtype):
    for shape in SHAPES:
        for axis in range(len(shape)):
            lengths = (shape[axis], 0, 2)
            parts = [sample(rng, (*shape[:axis], n, *shape[axis + 1 :]), dtype) for n in lengths]
            assert_same(call(cpu, "concat", parts, axis=axis), np.concat(parts, axis), shape)
        parts = [sample(rng, shape, dtype) for _ in range(3)]
        assert_same(call(cpu, "stack", parts, axis=-1), np.stack(parts, -1), shape)


@for_each_size
def test_take_and_put(cpu, rng, dtype):
    for shape in SHAPES:
        for axis, length in enumerate(shape):
            for index_shape in [(), (0,), (2, 3), (150,)]:
                x = sample(rng, shape, dtype)
                indices = np.asarray(rng.integers(-length, length, index_shape)).T
                case = (shape, x.strides, axis, index_shape)
                taken = np.asarray(np.take(x, indices, axis))
                assert_same(call(cpu, "take", x, indices, axis=axis), taken, case)

                values = sample(rng, taken.shape[rng.integers(taken.ndim + 1) :], dtype)
                before, expected = x.copy(), x.copy()
                spread = np.broadcast_to(values, taken.shape)
                outer = (slice(None),) * axis
                for place in np.ndindex(indices.shape):
                    expected[(*outer, indices[place])] = spread[(*outer, *place)]
                assert_same(call(cpu, "put", x, indices, values, axis=axis), expected, case)
                assert_same(x, before, case)


@pytest.mark.parametrize("index", [5, -6, 2**63 - 1, -(2**63)])
def test_index_out_of_range(cpu, index):
    x, indices = np.zeros((5, 2)), np.array([0, index])
    message = f"index {index} is out of range for axis 0 of length 5"
    with pytest.raises(IndexError, match=f"take.*{message}"):
        call(cpu, "take", x, indices, axis=0)
    with pytest.raises(IndexError, match=f"put.*{message}"):
        call(cpu, "put", x, indices, x[0], axis=0)


def test_flatnonzero(cpu, rng):
    for shape in [(), (0,), *SHAPES]:
        for x in [sample(rng, shape, np.dtype(bool)), np.zeros(shape, bool), np.ones(shape, bool)]:
            assert_same(call(cpu, "flatnonzero", x), np.flatnonzero(x), shape)
    for length in [*range(1, 20), 4095, 4096, 4097, 9001]:
        for share in (0.01, 0.5, 0.99):
            raw = rng.integers(1, 256, length, np.uint8) * (rng.random(length) < share)
            assert_same(call(cpu, "flatnonzero", raw.view(bool)), np.flatnonzero(raw), length)


@for_each_size
def test_assign(cpu, rng, dtype):
    for shape in [(), (2, 0), *SHAPES] * 3:
        target = sample(rng, shape, dtype, WRITABLE_LAYOUTS)
        value = sample(rng, shape[rng.integers(len(shape) + 1) :], dtype)
        expected = np.broadcast_to(value, shape)
        assert_same(call(cpu, "update", target, value), expected, shape)
        call(cpu, "assign", target, value)
        assert_same(target, expected, (shape, target.strides, value.strides))


@pytest.mark.parametrize("length", [6, 400])
@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a[1:], a[:-1]),
        lambda a: (a[:, :-1], a[:, 1:]),
        lambda a: (a, a[::-1, ::-1]),
        lambda a: (a, a.T),
        lambda a: (a, a[:, 2]),
        lambda a: (a, a),
    ],
    ids=["down", "left", "reversed", "transposed", "broadcast", "itself"],
)
def test_assign_from_overlapping_memory(cpu, rng, length, views):
    found = random(rng, (length, length), np.float32)
    expected = found.copy()
    target, value = views(expected)
    target[...] = value.copy()
    call(cpu, "assign", *views(found))
    assert_same(found, expected)


def test_assign_to_coinciding_elements_keeps_the_last(cpu):
    cell = np.zeros(1, np.int64)
    target = np.lib.stride_tricks.as_strided(cell, (200_000,), (0,))
    call(cpu, "assign", target, np.arange(200_000))
    assert cell[0] == 199_999


def test_strides_of_single_elements_are_ignored(cpu, rng):
    a = random(rng, (4, 1, 5), np.float32)
    x = np.lib.stride_tricks.as_strided(a, strides=(20, 1 << 62, 4))
    assert_same(call(cpu, "add", x, x), a + a)
    assert_same(call(cpu, "max", x, axis=(0, 1)), a.max(axis=(0, 1)))
    assert_same(call(cpu, "take", x, np.array([0, -1]), axis=1), a.take([0, -1], axis=1))
    assert_same(call(cpu, "matmul", x, np.eye(5, dtype=np.float32)), a)


def test_views(cpu, rng):
    a = sample(rng, (3, 4, 5), np.dtype(np.int32))
    x = tp.asarray(a, device=cpu)
    assert_same(tp.copy(tp.flip(x, axis=(0, 2))), np.flip(a, (0, 2)))
    assert_same(tp.copy(tp.moveaxis(x, 0, -1)), np.moveaxis(a, 0, -1))
    assert_same(tp.reshape(x.mT, (6, 10)), a.mT.reshape(6, 10))
    assert_same(tp.copy(x[1, None, ::-2, 3:]), a[1, None, ::-2, 3:])


def test_elements_at_indices_are_assigned_from_the_same_tensor(cpu, rng):
    a, i = rng.random((3, 40, 50)), rng.integers(40, size=2000)
    x, j = tp.asarray(a, device=cpu, copy=True), tp.asarray(i, device=cpu)
    for array, index in [(a, i), (x, j)]:
        array[:, index, index[::-1]] = array.reshape(3, -1)[:, ::-1]
        array[1, 2][index] = array[1, 2, 7]
    assert_same(x, a)


@pytest.mark.parametrize("value", [300, np.int64(300), [300]], ids=repr)
@pytest.mark.parametrize("key", [slice(1), [0]], ids=repr)
def test_an_integer_that_does_not_fit_is_not_written(cpu, key, value):
    x = tp.ones(2, dtype=tp.int8, device=cpu)
    with pytest.raises(OverflowError, match="300"):
        x[key] = value
    x[1] = np.False_
    assert x.tolist() == [1, 0]
