"""astype and the creation ops against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import (
    FLOATS,
    HALVES,
    INTEGERS,
    NUMBERS,
    REALS,
    assert_close,
    assert_same,
    call,
    on_every_cpu,
    quietly,
    random,
    sample,
    special_values,
)

pytestmark = [on_every_cpu, quietly]

FLOAT8 = [np.dtype(getattr(ml_dtypes, name)) for name in tp.__all__ if name.startswith("float8")]
COMPLEX = [np.dtype(np.complex64), np.dtype(np.complex128)]


def ours(dtype):
    return getattr(tp, np.dtype(dtype).name)


def cast(cpu, x, dtype):
    return call(cpu, "astype", x, ours(dtype))


def saturated(x, dtype):
    info = np.iinfo(dtype)
    clipped = (min(max(value, info.min), info.max) for value in x.astype(float).tolist())
    return np.array([0 if np.isnan(float(value)) else int(value) for value in clipped], dtype)


@pytest.mark.parametrize("source", REALS, ids=str)
def test_every_pair(cpu, rng, source):
    x = np.concatenate([special_values(source), random(rng, 100, source)])
    if source in FLOATS:
        x = np.concatenate([x, (rng.standard_normal(100) * 4.0 ** rng.integers(0, 34, 100))])
        x = x.astype(source)
    exact = x.astype(np.float32) if source in HALVES else x
    for target in REALS + COMPLEX:
        saturates = source in FLOATS and target in INTEGERS
        expected = saturated(x, target) if saturates else exact.astype(target)
        assert_same(cast(cpu, x, target), expected, target)


def test_64_bit_integers_that_just_fit_32_bits_or_just_do_not(cpu):
    for edge in [2**31 - 128, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, -(2**31) - 256]:
        whole = np.arange(-300, 300)
        whole[400] = edge
        for dtype in FLOATS[2:]:
            x = whole.astype(dtype)
            assert_same(cast(cpu, whole, dtype), x, edge)
            assert_same(cast(cpu, x, np.int64), x.astype(np.int64), edge)


def test_strides(cpu, rng):
    dtypes = [np.dtype(name) for name in ("int8", "int64", "float16", "float32", "complex128")]
    for shape in [(), (0, 2), (3, 5, 7), (70, 1031)]:
        for source in dtypes[:-1]:
            for target in dtypes[2:]:
                x = sample(rng, shape, source)
                assert_same(cast(cpu, x, target), x.astype(target), (source, target, x.strides))


def test_complex(cpu, rng):
    for source in COMPLEX:
        x = np.concatenate([random(rng, 20, source), np.array([0, 1j, 1], source)])
        for target in [*COMPLEX, np.dtype(bool)]:
            assert_same(cast(cpu, x, target), x.astype(target))


@pytest.mark.parametrize("dtype", HALVES + FLOAT8, ids=str)
def test_every_narrow_float_and_its_neighbourhood(cpu, dtype):
    codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    wide = codes.astype(np.float32)
    assert_same(cast(cpu, codes, np.float32), wide)

    finite = np.unique(wide[np.isfinite(wide)]).astype(np.float64)
    beyond = 2 * finite[[0, -1]] - finite[[1, -2]]
    ladder = np.concatenate([beyond[:1], finite, beyond[1:]])
    ties = ((ladder[1:] + ladder[:-1]) / 2).astype(np.float32)
    around = [np.nextafter(ties, np.float32(way)) for way in (-np.inf, np.inf)]
    x = np.concatenate([wide, ties, *around, special_values(np.dtype(np.float32))])
    assert_same(cast(cpu, x, dtype).astype(np.float32), x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize(
    ("value", "source", "target", "expected"),
    [
        (1 + 2**-11 + 2**-40, np.float64, np.float16, 1 + 2**-10),
        (1 + 3 * 2**-11 - 2**-40, np.float64, np.float16, 1 + 2**-10),
        (-(1 + 2**-8 + 2**-40), np.float64, ml_dtypes.bfloat16, -(1 + 2**-7)),
        (2**30 + 2**22 + 1, np.int32, ml_dtypes.bfloat16, 2**30 + 2**23),
        (2**63 + 2**55 + 1, np.uint64, ml_dtypes.bfloat16, 2**63 + 2**56),
        (-(2**62 + 2**54 + 1), np.int64, ml_dtypes.bfloat16, -(2**62 + 2**55)),
        (-(2**62 + 3 * 2**54 - 1), np.int64, ml_dtypes.bfloat16, -(2**62 + 2**55)),
        (2**53 + 2**45 + 1, np.int64, ml_dtypes.bfloat16, 2**53 + 2**46),
        (2**53 + 2**45, np.uint64, ml_dtypes.bfloat16, 2**53),
        (2**62 + 2**38 + 1, np.int64, np.float32, 2**62 + 2**39),
        (1 + 2**-4 + 2**-40, np.float64, ml_dtypes.float8_e4m3fn, 1.125),
    ],
)
def test_rounds_once(cpu, value, source, target, expected):
    assert float(cast(cpu, np.array([value], source), target)[0]) == expected


def test_arange(cpu):
    for dtype in NUMBERS:
        for bounds in [(0, 0, 1), (3, 100, 7), (99, 2, -5)]:
            found = tp.arange(*bounds, dtype=ours(dtype), device=cpu)
            assert_same(found, np.arange(*bounds).astype(dtype), dtype)
    assert_same(tp.arange(70_001, device=cpu), np.arange(70_001))
    assert_same(tp.arange(0.5, 9, 0.25, device=cpu), np.arange(0.5, 9, 0.25))
    extremes = (-(2**63), 2**63 - 1, 2**62 + 1)
    assert tp.arange(*extremes, device=cpu).tolist() == list(range(*extremes))


def test_long_ranges(cpu):
    """The longer is written past the caches."""
    for dtype, count in [*((dtype, 40_001) for dtype in NUMBERS), (np.dtype(float), 2_100_001)]:
        where = {"dtype": ours(dtype), "device": cpu}
        assert_same(tp.arange(count, **where), np.arange(count).astype(dtype), dtype)
        for endpoint in (True, False):
            ends = (0 if dtype.kind == "u" else -100.5, 99.5, count)
            exact = np.linspace(*ends, endpoint=endpoint)
            found = np.asarray(tp.linspace(*ends, endpoint=endpoint, **where))
            if dtype.name == "bfloat16":  # NumPy would round twice.
                assert np.all(abs(found.astype(float) - exact) <= abs(exact) / 256)
            else:
                assert_same(found, np.linspace(*ends, endpoint=endpoint, dtype=dtype), dtype)


def test_creation(cpu, rng):
    for dtype in REALS:
        where = {"dtype": ours(dtype), "device": cpu}
        for shape in [(), (2, 0), (3, 5), (70_001,)]:
            assert tp.empty(shape, **where).shape == shape
            assert_same(tp.zeros(shape, **where), np.zeros(shape, dtype))
            assert_same(tp.ones(shape, **where), np.ones(shape, dtype))
            assert_same(tp.full(shape, True, **where), np.ones(shape, dtype))
        assert_same(tp.eye(3, 5, k=1, **where), np.eye(3, 5, 1, dtype))
        x = sample(rng, (2, 4, 3), dtype)
        assert call(cpu, "empty_like", x).shape == x.shape
        assert_same(call(cpu, "zeros_like", x), np.zeros_like(x))
        assert_same(call(cpu, "ones_like", x), np.ones_like(x))
        assert_same(call(cpu, "full_like", x, True), np.ones_like(x))
        assert_same(call(cpu, "tril", x, k=-1), np.tril(x, -1))
        assert_same(call(cpu, "triu", x, k=1), np.triu(x, 1))
    found = np.asarray(tp.linspace(1, 9, 50, device=cpu))
    assert_close(found, np.linspace(1, 9, 50), np.float64, 2)
