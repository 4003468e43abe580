"""Elementwise ops against NumPy."""

import itertools
import math

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import (
    BOOL,
    FLOATS,
    INTEGERS,
    NUMBERS,
    REALS,
    SIZES,
    assert_close,
    assert_same,
    call,
    on_every_cpu,
    quietly,
    random,
    sample,
    special_values,
    widened,
)

pytestmark = [on_every_cpu, quietly]

BITS = BOOL + INTEGERS
EXACT_UNARY = {
    **dict.fromkeys(["abs", "negative", "positive", "sign", "signbit", "square"], NUMBERS),
    **dict.fromkeys(["floor", "ceil", "trunc", "round"], NUMBERS),
    **dict.fromkeys(["isnan", "isinf", "isfinite", "logical_not"], REALS),
    **dict.fromkeys(["sqrt", "reciprocal"], FLOATS),
    "bitwise_invert": BITS,
}
EXACT_BINARY = {
    **dict.fromkeys(["add", "multiply", "logical_and", "logical_or", "logical_xor"], REALS),
    **dict.fromkeys(["equal", "not_equal", "less", "less_equal"], REALS),
    **dict.fromkeys(["greater", "greater_equal"], REALS),
    **dict.fromkeys(["subtract", "floor_divide", "remainder"], NUMBERS),
    **dict.fromkeys(["divide", "copysign"], FLOATS),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], BITS),
    **dict.fromkeys(["bitwise_left_shift", "bitwise_right_shift"], INTEGERS),
}
APPROXIMATE_UNARY = [
    *("exp", "expm1", "log", "log1p", "log2", "log10", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
]
SHAPES = [
    ((), ()),
    ((0,), (1,)),
    ((3, 0, 2), (2,)),
    ((7,), (7,)),
    ((5, 13), ()),
    ((3, 1, 5), (4, 1)),
    ((2, 3, 4, 5), (2, 3, 4, 5)),
    ((9, 130), (130,)),
    ((6, 1, 70), (5, 70)),
    ((1500, 3), (1500, 1)),
    ((33, 2051), (33, 1)),
    ((65537,), (65537,)),
    ((14_000, 3), (3,)),
    ((170, 201), (201,)),
    ((4, 700, 5), (4, 1, 5)),
    ((90, 70), (90, 70)),
]

erf = np.vectorize(math.erf, otypes=[float])


def values(rng, dtype):
    return np.concatenate([special_values(dtype), random(rng, 100, dtype)])


def pairs(rng, dtype):
    """Every special value with every other, and random ones."""
    grids = np.meshgrid(special_values(dtype), special_values(dtype))
    return [np.concatenate([grid.ravel(), random(rng, 200, dtype)]) for grid in grids]


def in_float32(name, *arrays):
    """NumPy's result, with halves computed in float32 and rounded."""
    dtype = arrays[0].dtype
    if dtype not in FLOATS or dtype.itemsize > 2:
        return getattr(np, name)(*arrays)
    result = getattr(np, name)(*(array.astype(np.float32) for array in arrays))
    return result if result.dtype == bool else result.astype(dtype)


@pytest.mark.parametrize("name", EXACT_UNARY)
def test_exact_unary(cpu, rng, name):
    for dtype in EXACT_UNARY[name]:
        x = values(rng, dtype)
        assert_same(call(cpu, name, x), in_float32(name, x), dtype)


@pytest.mark.parametrize("name", EXACT_BINARY)
def test_exact_binary(cpu, rng, name):
    for dtype in EXACT_BINARY[name]:
        a, b = pairs(rng, dtype)
        expected = in_float32(name, a, b)
        if name == "floor_divide" and dtype in FLOATS:  # As the standard has it.
            expected = np.where(np.isinf(a) | np.isinf(b), a / b, expected)
        assert_same(call(cpu, name, a, b), expected, dtype)


@pytest.mark.parametrize("name", ["equal", "not_equal", "less", "greater_equal"])
def test_signed_and_unsigned_compare_exactly(cpu, name):
    signed = np.array([[-(2**63)], [-1], [2**53], [2**63 - 2], [2**63 - 1]])
    unsigned = np.array([0, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1], np.uint64)
    scalars = [(signed, 2**63), (unsigned, -1), (signed.astype(np.int8), 2**64 - 1)]
    for a, b in [(signed, unsigned), (unsigned, signed), *scalars]:
        assert_same(call(cpu, name, a, b), getattr(np, name)(a, b), (a, b))


@pytest.mark.parametrize("name", ["maximum", "minimum", "nextafter"])
def test_ops_that_may_give_either_zero(cpu, rng, name):
    for dtype in FLOATS if name == "nextafter" else REALS:
        a, b = pairs(rng, dtype)
        found = call(cpu, name, a, b)
        assert found.dtype == dtype
        np.testing.assert_array_equal(widened(found), widened(getattr(np, name)(a, b)))


@pytest.mark.parametrize("name", APPROXIMATE_UNARY)
def test_approximate_unary(cpu, rng, name):
    reference = erf if name == "erf" else getattr(np, name)
    for dtype in FLOATS:
        x = values(rng, dtype)
        found, exact = call(cpu, name, x), reference(widened(x))
        assert_close(found, exact, dtype, 3, case=dtype)
        assert_same(widened(found[exact == 0]), exact[exact == 0], dtype)


@pytest.mark.parametrize("name", APPROXIMATE_UNARY)
def test_functions_over_all_of_float32(cpu, rng, name):
    anywhere = rng.integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    x = np.concatenate([anywhere, np.linspace(-110, 90, 30_001), np.linspace(-4, 4, 30_001)])
    x = x.astype(np.float32)
    exact = (erf if name == "erf" else getattr(np, name))(widened(x))
    assert_close(call(cpu, name, x), exact, x.dtype, 2)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sin", "cos"])
def test_functions_over_all_of_float64(cpu, rng, name):
    anywhere = rng.integers(0, 2**64, 20_000, np.uint64).view(np.float64)
    near_zeros = rng.integers(-(2**20), 2**20, 20_000) * (np.pi / 2)
    ranges = [np.linspace(-750, 712, 20_001), np.linspace(-4, 4, 20_001)]
    x = np.concatenate([anywhere, near_zeros, *ranges])
    exact = getattr(np, name)(x.astype(np.longdouble))
    assert_close(call(cpu, name, x), exact, x.dtype, 2)


@pytest.mark.parametrize("name", [*APPROXIMATE_UNARY, "nn.gelu"])
def test_a_value_does_not_depend_on_its_neighbours(cpu, rng, name):
    for dtype in FLOATS[2:]:
        x = np.concatenate([rng.random(300).astype(dtype), special_values(dtype)])
        order = rng.permutation(x.size)
        assert_same(call(cpu, name, x[order]), call(cpu, name, x)[order], dtype)


def test_squares_by_pow(cpu, rng):
    for dtype in FLOATS[2:]:
        x = values(rng, dtype)
        assert_same(call(cpu, "pow", x, 2), x * x, dtype)


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "maximum", "minimum", "square", "reciprocal"]
)
def test_every_bfloat16_is_the_same_eagerly_and_jitted(cpu, rng, name):
    every = np.arange(2**16).astype(np.uint16).view(FLOATS[1])
    # An odd count, from an address that is no multiple of four.
    arrays = [every[1:], rng.permutation(every)[:-1]][: 1 if name in EXACT_UNARY else 2]
    eager = call(cpu, name, *arrays)
    np.testing.assert_array_equal(widened(eager), widened(in_float32(name, *arrays)))
    jitted = tp.jit(lambda *x: tp.op(name)(*x))(*(tp.asarray(x, device=cpu) for x in arrays))
    assert_same(jitted, eager)


def test_results_too_large_for_the_caches(cpu, rng):
    x = rng.random((1025, 2051))
    for other in [x, x[0], x[:, :1], np.array(3.0)]:
        assert np.array_equal(call(cpu, "subtract", x, other), x - other), other.shape
    narrow = x.reshape(-1, 7)
    assert np.array_equal(call(cpu, "add", narrow, narrow[0]), narrow + narrow[0])
    assert np.array_equal(call(cpu, "copy", x), x)
    assert np.array_equal(call(cpu, "copy", x.T), x.T)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    assert np.allclose(call(cpu, "nn.softmax", x), expected, 1e-14, 0)


def test_writing_past_the_caches_changes_no_value(cpu, rng):
    def check(name, piece, size, *rest):
        """The piece is repeated until the result takes more than 16 MiB."""
        expected = call(cpu, name, piece, *rest)
        times = (17 << 20) // (size * piece.size) | 1
        found = call(cpu, name, np.concatenate([piece] * times), *rest)
        assert (found.reshape(times, -1).view(np.uint8) == expected.ravel().view(np.uint8)).all()

    x = 40 * rng.standard_normal(1001, np.float32)
    x[:4] = np.inf, -np.inf, 3e9, -0.0
    check("exp", x, 4)
    check("tanh", x, 4)
    for source in [x, x.astype(np.float64), x[3:].astype(np.int32)]:
        for dtype in [tp.float16, tp.float32, tp.float64, tp.int32]:
            check("astype", source, 2 if dtype == tp.float16 else 4, dtype)
    for dtype in [np.float32, np.float64]:
        for length in [9, 333, 4096, 40_001]:
            rows = rng.standard_normal((3, length), dtype)
            check("nn.softmax", rows, rows.itemsize)
            check("nn.layer_norm", rows, rows.itemsize, rows[0], rows[1])


@pytest.mark.parametrize("name", ["pow", "atan2", "hypot", "logaddexp"])
def test_approximate_binary(cpu, rng, name):
    for dtype in FLOATS:
        a, b = pairs(rng, dtype)
        exact = getattr(np, name)(widened(a), widened(b))
        # Its two terms can cancel.
        scale = np.maximum(abs(exact), 1) if name == "logaddexp" else None
        assert_close(call(cpu, name, a, b), exact, dtype, 3, scale, dtype)


def test_integer_powers(cpu, rng):
    for dtype in INTEGERS:
        a, b = pairs(rng, dtype)
        a, b = a[b >= 0], b[b >= 0]
        assert_same(call(cpu, "pow", a, b), np.pow(a, b), dtype)
        for exponent in range(4):
            assert_same(call(cpu, "pow", a, exponent), a**exponent, (dtype, exponent))


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
def test_integer_division_next_to_every_multiple(cpu, rng, name):
    for dtype in INTEGERS:
        info = np.iinfo(dtype)
        # Long runs of each size, since 64-bit integers are divided as floats while they are small.
        for shift in range(0, info.bits, 1 if info.bits == 64 else 3):
            a = rng.integers(info.min >> shift, info.max >> shift, 300, dtype, endpoint=True)
            b = a[::-1] >> rng.integers(0, info.bits - shift, 300, dtype)
            a[100:] = (a - a % b + rng.integers(-1, 2, 300).astype(dtype))[100:]
            assert_same(call(cpu, name, a, b), getattr(np, name)(a, b), (dtype, shift))
            wide = np.append(special_values(dtype), random(rng, 600, dtype))
            for x, divisor in itertools.product([wide, wide >> 1], [b[0], abs(a[0]), 1, 8]):
                y = np.append(x, x - x % divisor)
                expected = getattr(np, name)(y, divisor)
                assert_same(call(cpu, name, y, int(divisor)), expected, (dtype, divisor))


@pytest.mark.parametrize("name", ["bitwise_left_shift", "bitwise_right_shift"])
def test_shifts_by_one_count(cpu, rng, name):
    for dtype in INTEGERS:
        x = random(rng, 201, dtype)
        for count in range(8 * dtype.itemsize + 2):
            assert_same(call(cpu, name, x, count), getattr(np, name)(x, count), (dtype, count))


@pytest.mark.parametrize("length", [1, 200_000])
def test_negative_integer_power_is_refused(cpu, length):
    exponents = np.ones(length, np.int32)
    exponents[-1] = -1
    with pytest.raises(ValueError, match=r"pow.*negative power"):
        call(cpu, "pow", exponents, exponents)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "float64"])
def test_broadcasting_and_strides(cpu, rng, dtype):
    for shapes in SHAPES * 5:
        a, b = (sample(rng, shapes[i], np.dtype(dtype)) for i in rng.permutation(2))
        case = (a.shape, a.strides, b.shape, b.strides)
        assert_same(call(cpu, "multiply", a, b), a * b, case)
        assert_same(call(cpu, "less", a, b), a < b, case)


@pytest.mark.parametrize("dtype", [*SIZES, np.dtype("float64")], ids=str)
def test_where(cpu, rng, dtype):
    for shapes in SHAPES * 2:
        condition = sample(rng, shapes[rng.integers(2)], np.dtype(bool))
        a, b = (sample(rng, shape, dtype) for shape in shapes)
        assert_same(call(cpu, "where", condition, a, b), np.where(condition, a, b), shapes)


def test_clip(cpu, rng):
    for dtype in NUMBERS:
        x, low, high = random(rng, (9, 7), dtype), random(rng, 7, dtype), random(rng, (), dtype)
        assert_same(call(cpu, "clip", x, low, high), np.minimum(np.maximum(x, low), high), dtype)


def test_clip_of_special_values_and_with_absent_bounds(cpu):
    for dtype in NUMBERS:
        x, low, high = (grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * 3))
        raised = call(cpu, "maximum", x, low)
        assert_same(call(cpu, "clip", x, low, high), call(cpu, "minimum", raised, high), dtype)
        assert_same(call(cpu, "clip", x, low), raised, dtype)
        assert_same(call(cpu, "clip", x, None, high), call(cpu, "minimum", x, high), dtype)
        assert_same(call(cpu, "clip", x), x, dtype)


def test_any_nonzero_byte_is_true(cpu, rng):
    raw = rng.choice(np.array([0, 1, 2, 4, 255], np.uint8), (2, 9, 70))
    (a, b), (p, q) = raw.view(bool), raw != 0
    comparisons = ["equal", "not_equal", "less", "less_equal", "maximum", "minimum"]
    for name in ["add", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor", *comparisons]:
        assert_same(call(cpu, name, a, b), getattr(np, name)(p, q), name)
    for name in ["bitwise_invert", "sum", "max", "min", "argmax", "argmin", "flatnonzero"]:
        assert_same(call(cpu, name, a), getattr(np, name)(p), name)
    for name in ["max", "min", "argmax", "argmin"]:
        for axis in (0, 1):
            assert_same(call(cpu, name, a, axis=axis), getattr(np, name)(p, axis=axis), name)
    for dtype in NUMBERS:
        assert_same(call(cpu, "astype", a, dtype.name), p.astype(dtype))
    assert_same(call(cpu, "matmul", a, b.T), p @ q.T)


def test_chains_that_reuse_temporaries_leave_their_inputs_alone(cpu, rng):
    for shape in [(5,), (300, 257)]:
        a = random(rng, shape, np.float32)
        x = tp.asarray(a, device=cpu, copy=True)
        assert_same(np.asarray(-(x * x + x[0]) * 2 - x), -(a * a + a[0]) * 2 - a)
        assert_same(np.asarray(x), a)
