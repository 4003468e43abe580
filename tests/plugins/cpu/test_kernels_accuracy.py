"""The errors of the vector functions in ulps, against NumPy's long double."""

import numpy as np
import pytest

from kernel_cases import FLOATS, INSTRUCTION_SETS, assert_same, call, quietly, special_values

pytestmark = [
    quietly,
    pytest.mark.parametrize("dtype", FLOATS[2:], ids=str),
    pytest.mark.skipif(INSTRUCTION_SETS == ["none"], reason="this CPU has no vector functions"),
    pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is too short"),
]

COUNT = 4000  # Of each kind of argument.
DEVICES = [f"cpu(simd={name})" for name in INSTRUCTION_SETS if name != "none"]
UNARY = {
    **dict.fromkeys(["log", "log1p", "log2", "log10", "sinh", "cosh"], 1.0),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan"], 1.0),
    **dict.fromkeys(["asinh", "acosh", "atanh"], 1.0),
    **dict.fromkeys(["exp", "expm1", "erf"], 1.25),
    "tanh": 1.4,
}
BINARY = ["pow", "atan2", "hypot"]
ROOT_PI = np.sqrt(np.arccos(np.longdouble(-1)))


def erf_and_erfc(a):
    """Of a >= 0: by a series of positive terms up to 1.5, and a continued fraction beyond."""
    a = np.minimum(a, 100)
    series, fraction = np.ones_like(a), a
    for n in range(200, 0, -1):
        series = 1 + series * 2 * np.minimum(a, 1.5) ** 2 / (2 * n + 1)
        fraction = a + n / 2 / fraction
    bell = np.exp(-a * a) / ROOT_PI
    near, tail = 2 * a * bell * series, bell / fraction
    return np.where(a < 1.5, near, 1 - tail), np.where(a < 1.5, 1 - near, tail)


def erf(x):
    return np.copysign(erf_and_erfc(abs(x))[0], x)


def gelu(x):
    tail = erf_and_erfc(abs(x) / np.sqrt(np.longdouble(2)))[1] / 2
    return np.maximum(x, -100) * np.where(x < 0, tail, 1 - tail)


def anywhere(rng, dtype):
    return rng.integers(0, 256, COUNT * dtype.itemsize, np.uint8).view(dtype)


def small(rng, dtype):
    """Of either sign, and of every order of magnitude from 1 down to below an epsilon."""
    return rng.choice([-1, 1], COUNT) * 2 ** rng.uniform(-np.finfo(dtype).nmant - 8, 0, COUNT)


def arguments(rng, dtype):
    widths = [1, 2, 6, 40, 1.1 * np.log(np.finfo(dtype).max), 2**21]
    kinds = [rng.uniform(-width, width, COUNT) for width in widths]
    kinds += [centre + small(rng, dtype) for centre in (-1, -0.25, 0, 0.5, 1)]
    kinds.append(np.round(2 ** rng.uniform(0, 21, COUNT)) * (np.pi / 2))
    kinds += [anywhere(rng, dtype), special_values(dtype)]
    return rng.permutation(np.concatenate(kinds).astype(dtype))


def argument_pairs(rng, dtype):
    x = arguments(rng, dtype)
    # Exponents that spread the powers over the whole range, and whole ones.
    spread = rng.uniform(-1.1, 1.1, x.size) * np.log(np.finfo(dtype).max) / np.log(abs(x))
    others = [arguments(rng, dtype), x * rng.uniform(-3, 3, x.size), spread, np.round(spread)]
    positive = rng.uniform(0, 9, (2, COUNT))
    first, second = np.meshgrid(special_values(dtype), special_values(dtype))
    return (
        np.concatenate([*[x] * len(others), first.ravel(), positive[0]]).astype(dtype),
        np.concatenate([*others, second.ravel(), positive[1]]).astype(dtype),
    )


def errors(found, exact, scale=None):
    """In ulps of `scale`, which is by default the exact value. A zero must have the right sign."""
    info = np.finfo(found.dtype)
    size = np.clip(abs(exact) if scale is None else scale, info.smallest_normal, info.max)
    ulps = abs(found - exact) / np.ldexp(np.longdouble(info.eps), np.frexp(size)[1] - 1)
    rounded = exact.astype(found.dtype)
    same = (found == rounded) | (np.isnan(found) & np.isnan(exact))
    ulps = np.where(np.isfinite(ulps), ulps, np.where(same, 0, np.inf))
    return np.where((rounded == 0) & (np.signbit(found) != np.signbit(exact)), np.inf, ulps)


def check(name, inputs, exact, bound, scale=None, libm_bound=2):
    # Rare arguments are left to libm, and have its errors.
    from_libm = call("cpu(simd=none)", name, *inputs)
    for device in DEVICES:
        found = call(device, name, *inputs)
        ulps = errors(found, exact, scale)
        ulps[(found == from_libm) & (ulps < libm_bound)] = 0
        worst = ulps.argmax()
        assert ulps[worst] <= bound, (device, [x[worst] for x in inputs], found[worst])
        assert_same(call(device, name, *(x[:0:-1] for x in inputs)), found[:0:-1], device)


def precisely(function, *inputs):
    return function(*(x.astype(np.longdouble) for x in inputs))


@pytest.mark.parametrize("name", UNARY)
def test_unary(rng, name, dtype):
    x = arguments(rng, dtype)
    check(name, [x], precisely(erf if name == "erf" else getattr(np, name), x), UNARY[name])


@pytest.mark.parametrize("name", BINARY)
def test_binary(rng, name, dtype):
    inputs = argument_pairs(rng, dtype)
    check(name, inputs, precisely(getattr(np, name), *inputs), 1.0)


def test_logaddexp(rng, dtype):
    inputs = argument_pairs(rng, dtype)
    exact = precisely(np.logaddexp, *inputs)
    # Its two terms can cancel.
    check("logaddexp", inputs, exact, 1.5, np.maximum(abs(exact), 1))


def test_gelu(rng, dtype):
    x = arguments(rng, dtype)
    lowest, bound = (-2, 9) if dtype == np.float32 else (-37, 4)
    x = x[x > lowest]
    # The scalar formula rounds x / sqrt(2), which the tail magnifies.
    check("nn.gelu", [x], precisely(gelu, x), bound, libm_bound=2 + 2 * x.clip(max=0) ** 2)


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_floored_division_is_exact(rng, name, dtype):
    a, b = argument_pairs(rng, dtype)
    # Next to a multiple, a / b may round to a whole number that the quotient does not reach.
    multiples = (b * np.round(1 / small(rng, dtype)).take(range(b.size), mode="wrap")).astype(dtype)
    a, b = np.concatenate([a, multiples]), np.concatenate([b, b])
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[finite], b[finite]
    for device in DEVICES:
        assert_same(call(device, name, a, b), getattr(np, name)(a, b), device)


def test_whole_results_are_exact(dtype):
    bases, exponents = (grid.ravel() for grid in np.mgrid[-10:11, 0:8])
    n = np.arange(11)
    cases = [("pow", [bases, exponents], bases**exponents), ("log2", [2**n], n)]
    cases += [("log10", [10**n], n), ("hypot", [3 * n, 4 * n], 5 * n)]
    for device in DEVICES:
        for name, inputs, expected in cases:
            found = call(device, name, *(x.astype(dtype) for x in inputs))
            assert_same(found, expected.astype(dtype), (device, name))
