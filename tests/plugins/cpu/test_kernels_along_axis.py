"""Gathers, scatters and running totals along one axis, against NumPy."""

import numpy as np
import pytest

from kernel_cases import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    REALS,
    assert_close,
    assert_same,
    call,
    quietly,
    sample,
    widened,
)

pytestmark = quietly

CPU = "cpu(threads=3)"
SHAPES = [(0,), (1,), (3, 0), (7,), (5, 13), (3, 4, 5), (300, 130), (5000,)]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_take_along_axis(rng, axis):
    x = rng.standard_normal((300, 40, 6)).T[::-1]
    shape = [(1, 50, 700)[(i - axis) % 3] for i in range(3)]
    indices = rng.integers(-6, 6, [n if i == axis else x.shape[i] for i, n in enumerate(shape)])
    for given in (indices, indices[:1, :1], indices[..., :1]):
        expected = np.take_along_axis(x, given, axis)
        assert_same(call(CPU, "take_along_axis", x, given, axis=axis), expected)
    with pytest.raises(IndexError, match=f"index 300 is out of range for axis {axis} "):
        call(CPU, "take_along_axis", x, np.full((1, 1, 1), 300), axis=axis)


@pytest.mark.parametrize("dtype", INTEGERS + COMPLEXES, ids=str)
def test_scatter_add_along_axis(rng, dtype):
    x, values = (rng.integers(99, size=shape).astype(dtype) for shape in [(3, 4, 5), (7, 5)])
    indices = rng.integers(-4, 4, (3, 7, 1))
    expected = x.copy()
    np.add.at(expected, (np.arange(3)[:, None, None], indices, np.arange(5)), values)
    assert_same(call(CPU, "scatter_add_along_axis", x, indices, values, axis=1), expected)


@pytest.mark.parametrize("name", ["cumulative_sum", "cumulative_prod"])
@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_running_totals(rng, name, dtype):
    for shape in SHAPES[:-2] if dtype in FLOATS and name.endswith("prod") else SHAPES:
        x = sample(rng, shape, dtype)
        for axis in range(x.ndim):
            how = {"axis": axis, "include_initial": bool(rng.integers(2))}
            found, exact = call(CPU, name, x, **how), getattr(np, name)(widened(x), **how)
            if dtype in FLOATS:
                scale = getattr(np, name)(abs(widened(x)), **how)
                assert_close(found, exact, dtype, 1, scale, how)
            else:
                assert_same(found, exact, how)


def test_long_running_sums_stay_accurate():
    x = np.full(1 << 22, 0.1, np.float32)
    assert_close(call(CPU, "cumulative_sum", x), np.cumsum(widened(x)), x.dtype, 1)
    assert call(CPU, "cumulative_sum", np.ones(8192, np.float16))[-1] == 8192


@pytest.mark.parametrize("dtype", INTEGERS[:1] + FLOATS + COMPLEXES, ids=str)
def test_scatter_add_accumulates(rng, dtype):
    for shape, axis, count in [((7,), 0, 30), ((3, 4, 5), 1, 6), ((3, 2500), 0, 5), ((4, 0), 0, 2)]:
        x, indices = sample(rng, shape, dtype), rng.integers(-3, 3, count)
        values = sample(rng, (*shape[:axis], count, *shape[axis + 1 :]), dtype)
        exact = widened(x).copy()
        np.add.at(exact, (*[slice(None)] * axis, indices), widened(values))
        found = call(CPU, "scatter_add", x, indices, values, axis=axis)
        if dtype in FLOATS:
            assert_close(found, exact, dtype, 4, count, shape)
        else:
            assert_same(found, exact, shape)
    ones = call(CPU, "scatter_add", np.zeros(1, np.float16), np.zeros(4096, int), 1)
    assert ones.tolist() == [4096]
