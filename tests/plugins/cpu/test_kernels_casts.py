"""astype against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import (
    COMPLEXES,
    FLOATS,
    HALVES,
    INTEGERS,
    REALS,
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
    for target in REALS + COMPLEXES:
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
    for source in COMPLEXES:
        x = np.concatenate([random(rng, 20, source), np.array([0, 1j, 1], source)])
        for target in [*COMPLEXES, np.dtype(bool)]:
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
