"""Reductions against NumPy."""

import itertools

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import (
    FLOATS,
    REALS,
    assert_close,
    assert_same,
    call,
    on_every_cpu,
    on_one_thread,
    quietly,
    random,
    sample,
    widened,
)

pytestmark = [on_every_cpu, quietly]

SMALL = [(), (1,), (7,), (5, 13), (3, 4, 5), (2, 1, 17, 6)]
LARGE = [(70_001,), (33_000, 2), (2, 33_000), (1100, 67), (20, 1500), (5, 530, 9), (3, 20, 70)]


def cases(rng, dtype, shapes=SMALL + LARGE):
    """Arrays in random layouts, with every set of axes."""
    for shape in shapes:
        for count in range(len(shape) + 1):
            x = sample(rng, shape, dtype)
            for axis in itertools.combinations(range(len(shape)), count):
                yield x, {"axis": axis, "keepdims": bool(rng.integers(2))}


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_sum_and_extremes(cpu, rng, dtype):
    for x, how in cases(rng, dtype):
        case = (x.shape, x.strides, how)
        wide = widened(x)
        if dtype in FLOATS:
            exact = np.sum(x.astype(np.longdouble) if dtype == np.float64 else wide, **how)
            scale = np.sum(abs(wide), **how)
            assert_close(call(cpu, "sum", x, **how), exact.astype(float), dtype, 8, scale, case)
        else:
            assert_same(call(cpu, "sum", x, **how), np.sum(x, **how), case)
        for name in ["max", "min"]:
            expected = getattr(np, name)(wide, **how).astype(dtype)
            assert_same(call(cpu, name, x, **how), expected, case)


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_prod_any_and_all(cpu, rng, dtype):
    for x, how in cases(rng, dtype, [(), (0,), (3, 0), (7,), (2, 3, 4)]):
        found, exact = call(cpu, "prod", x, **how), np.prod(widened(x), **how)
        if dtype in FLOATS:
            assert_close(found, exact, dtype, 16, case=how)
        else:
            assert_same(found, exact, how)
        for name in ["any", "all"]:
            assert_same(call(cpu, name, x, **how), getattr(np, name)(widened(x), **how), how)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_moments(cpu, rng, dtype):
    for x, how in cases(rng, dtype, [*SMALL, (0,), (3, 0), (2, 3000)]):
        wide = widened(x)
        scale = 1 + np.max(wide * wide, initial=0)
        for name in ["mean", "var", "std"]:
            exact = getattr(np, name)(wide, **how)
            assert_close(call(cpu, name, x, **how), exact, dtype, 64, scale, (name, x.shape, how))


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_argmax_and_argmin(cpu, rng, dtype):
    for shape in [*SMALL, (70_001,), (3, 5000), (5000, 7), (40, 1100), (3, 20, 70)]:
        x = sample(rng, shape, dtype)
        for name, axis in itertools.product(["argmax", "argmin"], [None, *range(x.ndim)]):
            expected = getattr(np, name)(widened(x), axis=axis)
            assert_same(call(cpu, name, x, axis=axis), expected, (name, shape, axis))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint32", "uint64"])
def test_a_single_extreme_is_found_in_any_position(cpu, dtype):
    for length in [1, 63, 64, 65, 300, 4200]:
        x = np.eye(length, dtype=dtype)[-300:]
        for name, given in [("argmax", x), ("argmin", ~x)]:
            assert_same(call(cpu, name, given, axis=1), np.arange(length)[-300:], (name, length))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nan_is_found_in_any_position(cpu, rng, dtype):
    for length in [1, 5, 16, 37, 67, 1030]:
        x = random(rng, (length, length), dtype)
        np.fill_diagonal(x, np.nan)
        for axis in (0, 1):
            for name in ["sum", "prod", "max", "min"]:
                assert np.isnan(widened(call(cpu, name, x, axis=axis))).all(), (name, length)
            for name in ["argmax", "argmin"]:
                assert_same(call(cpu, name, x, axis=axis), np.arange(length), (name, length))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64"])
def test_every_element_is_counted_once(cpu, rng, dtype):
    lengths = [2, 3, 7, 8, 9, 16, 31, 33, 58, 129, 230]
    larger = [(20_001, 3), (700, 5000), (9, 4101), (3, 300, 5)]
    for shape in [*itertools.product(lengths, lengths), *larger]:
        whole = rng.integers(-2, 3, shape)
        for axis in range(len(shape)):
            found = call(cpu, "sum", whole.astype(dtype), axis=axis)
            assert np.array_equal(found, whole.sum(axis)), (shape, axis)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_opposite_infinities_are_not_nan_to_extremes(cpu, rng, dtype):
    x = rng.choice([-np.inf, 1, np.inf], (9, 100)).astype(dtype)
    x[2, 50] = np.nan
    for name, axis in itertools.product(["max", "min", "argmax", "argmin"], (0, 1)):
        expected = getattr(np, name)(widened(x), axis)
        assert_same(widened(call(cpu, name, x, axis=axis)), expected, (name, axis))


@pytest.mark.parametrize("shape", [(1 << 22,), (1 << 20, 2), (1 << 18, 16)], ids=str)
def test_long_sums_stay_accurate(cpu, shape):
    x = np.full(shape, 0.1, np.float32)
    exact = np.full(shape[1:], float(x.flat[0]) * shape[0])
    assert_close(call(cpu, "sum", x, axis=0), exact, x.dtype, 4)


def test_halves_accumulate_in_float32(cpu):
    assert call(cpu, "sum", np.ones(8192, np.float16)) == 8192
    assert call(cpu, "mean", np.full((70_000, 4), 1000, np.float16), axis=0).tolist() == [1000] * 4


def test_threads_do_not_change_results(cpu, rng):
    alone = on_one_thread(cpu)
    for x, how in cases(
        rng, np.dtype(np.float32), [(300_001,), (3000, 101), (40, 60, 80), (700, 301)]
    ):
        assert_same(call(cpu, "sum", x, **how), call(alone, "sum", x, **how), how)


@pytest.mark.parametrize("pairs", [1, 20, 512, 513, 1024, 2500])
def test_a_product_of_large_and_small_factors_in_turn(cpu, pairs):
    x = np.append(np.tile(np.float32([2.0**60, 2.0**-60]), pairs), np.float32(3))
    assert call(cpu, "prod", x) == 3
    assert call(cpu, "prod", x[:-1]) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint64"])
def test_every_factor_is_taken_once(cpu, rng, dtype):
    for length in [*range(1, 70), 127, 128, 255, 256, 257, 1000, 4096, 40_001]:
        signs = rng.choice([-1, 1], (5, length))
        if np.dtype(dtype).kind == "f":
            exponents = np.diff(rng.integers(-9, 9, (5, length + 1)))
            x = np.ldexp(signs, exponents).astype(dtype)
        else:
            x = (signs * (2 * rng.integers(1, 99, (5, length)) + 1)).astype(dtype)
        assert_same(call(cpu, "prod", x, axis=1), np.prod(x, axis=1), length)


def test_any_and_all_see_every_position(cpu):
    for length in [1, 5, 64, 67, 300]:
        x = np.eye(length + 1, length, dtype=np.float32)
        assert_same(call(cpu, "any", x, axis=1), x.any(axis=1), length)
        assert_same(call(cpu, "all", 1 - x, axis=1), ~x.any(axis=1), length)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_that_starts_with_zero_or_infinity(cpu, wrap, dtype):
    x = np.array([range(300), [np.inf, *[1e-30] * 299], [0, np.inf, *[1] * 298]], dtype)
    for given, axis in ((x, 1), (x.T.copy(), 0), (np.tile(x.T, 4), 0)):
        found = wrap(lambda x, axis=axis: tp.prod(x + 0, axis=axis))(tp.asarray(given, device=cpu))
        np.testing.assert_array_equal(found.tolist()[:3], [0, np.inf, np.nan])
