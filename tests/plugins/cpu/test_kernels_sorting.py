"""Sorts, top_k, searchsorted and isin against NumPy."""

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    REALS,
    WRITABLE_LAYOUTS,
    assert_same,
    call,
    on_every_cpu,
    quietly,
    random,
    sample,
    special_values,
    widened,
)

pytestmark = quietly

CPU = "cpu(threads=3)"
SHAPES = [(0,), (1,), (3, 0), (7,), (5, 13), (3, 4, 5), (300, 130), (5000,)]


def with_ties(rng, count, dtype):
    if dtype in COMPLEXES:
        parts = rng.choice([0, -0.0, 1, -1, np.inf, np.nan], (count, 2))
        return parts.view(complex)[:, 0].astype(dtype)
    return rng.choice(np.concatenate([special_values(dtype), random(rng, 9, dtype)]), count)


@on_every_cpu
@pytest.mark.parametrize("dtype", REALS + COMPLEXES, ids=str)
def test_sorts_are_stable_in_any_layout(cpu, rng, dtype):
    for x in [with_ties(rng, 500, dtype), *(sample(rng, shape, dtype) for shape in SHAPES)]:
        for axis in range(x.ndim):
            up = np.argsort(widened(x), axis, stable=True)
            backwards = np.argsort(np.flip(widened(x), axis), axis, stable=True)
            down = x.shape[axis] - 1 - np.flip(backwards, axis)
            for order, descending in [(up, False), (down, True)]:
                how = {"axis": axis, "descending": descending}
                assert_same(call(cpu, "argsort", x, **how), order, how)
                assert_same(call(cpu, "sort", x, **how), np.take_along_axis(x, order, axis), how)


@on_every_cpu
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_many_short_lines_are_sorted_together(cpu, rng, dtype):
    dtype = np.dtype(dtype)
    extremes = special_values(dtype)
    extremes = extremes[(extremes != 0) & (extremes == extremes)]
    for length in [1, 2, 9, 16, 17, 33, 100, 128, 129, 256, 300, 513, 1024, 2049, 4096]:
        for shape, axis in [((37, length), 1), ((length, 21), 0), ((5, length, 7), 1)]:
            x = sample(rng, shape, dtype, WRITABLE_LAYOUTS)
            x.flat[::11] = rng.choice(extremes, len(x.flat[::11]))
            if dtype in FLOATS and length % 2:  # Which only one group of lines holds.
                x.flat[rng.integers(x.size)] = rng.choice([np.nan, -0.0])
            up = np.sort(x, axis, stable=True)
            assert_same(call(cpu, "sort", x, axis=axis), up, shape)
            assert_same(call(cpu, "sort", x, axis=axis, descending=True), np.flip(up, axis), shape)


@on_every_cpu
@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_many_short_lines_are_ordered_together(cpu, rng, dtype):
    for length in [1, 2, 17, 256, 300, 4096]:
        x = with_ties(rng, 11 * length, dtype).reshape(11, length)
        x[1::2] = rng.integers(0 if dtype.kind == "u" else -99, 99, (5, length))
        if dtype.itemsize == 8:  # These differ only in their first bits, and only in their last.
            x[0].view(np.uint64)[:] = rng.integers(1024, size=length) << 52
            x[2].view(np.uint64)[:] = rng.integers(9, size=length) + (1 << 62)
        up = np.argsort(widened(x), stable=True)
        down = length - 1 - np.argsort(widened(x)[:, ::-1], stable=True)[:, ::-1]
        assert_same(call(cpu, "argsort", x), up, length)
        assert_same(call(cpu, "argsort", x.T.copy(), axis=0, descending=True), down.T, length)
        assert_same(call(cpu, "sort", x), np.take_along_axis(x, up, 1), length)
        k = (length + 1) // 2
        values, indices = tp.top_k(tp.asarray(x, device=cpu), k)
        assert_same(indices, down[:, :k], length)
        assert_same(values, np.take_along_axis(x, down[:, :k], 1), length)


@pytest.mark.parametrize("dtype", REALS + COMPLEXES, ids=str)
def test_searchsorted_and_isin(rng, dtype):
    for length in [0, 1, 5, 20]:
        table, wanted = with_ties(rng, length, dtype), with_ties(rng, 3000, dtype).reshape(3, -1).T
        order = np.argsort(widened(table))
        for side in ["left", "right"]:
            expected = np.searchsorted(widened(table[order]), widened(wanted), side)
            assert_same(call(CPU, "searchsorted", table[order], wanted, side=side), expected)
            assert_same(call(CPU, "searchsorted", table, wanted, side=side, sorter=order), expected)
        among = (wanted[..., None] == table).any(-1)
        for invert in [False, True]:
            assert_same(call(CPU, "isin", wanted, table, invert=invert), among != invert)


@on_every_cpu
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_isin_of_integers_that_are_close_or_far_apart(cpu, rng, dtype):
    info = np.iinfo(dtype)
    centres = np.array([info.min, 0, info.max // 2, info.max], dtype)
    near = [centre + rng.integers(-60, 60, 50).astype(dtype) for centre in centres]
    x = np.concatenate([*near, random(rng, 40_000, dtype)])
    for members in [*(each[:25] for each in near), x[::3], x[:1], centres]:
        for wanted in (x, x[:9], x[::-2].reshape(4, -1).T):
            for invert in (False, True):
                expected = np.isin(wanted, members, invert=invert)
                assert_same(call(cpu, "isin", wanted, members, invert=invert), expected)


def test_lookups_between_signed_and_unsigned_are_exact():
    signed, unsigned = np.array([-1, 2**62, 2**62 + 1]), np.array([2**62 + 1, 2**64 - 1], np.uint64)
    assert call(CPU, "isin", signed, unsigned).tolist() == [False, False, True]
    assert call(CPU, "searchsorted", signed, unsigned).tolist() == [2, 3]
    assert call(CPU, "searchsorted", np.array([1, 2], np.int8), 300) == 2
