"""Complex arithmetic against NumPy and Python's cmath."""

import cmath
import itertools

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import assert_same, call, on_every_cpu, quietly, random, sample

pytestmark = [quietly, pytest.mark.parametrize("dtype", [np.complex64, np.complex128])]

CPU = "cpu(threads=3)"
ANALYTIC = ["sqrt", "exp", "log", "log10", "sin", "cos", "tan", "asin", "acos", "atan"]
ANALYTIC += ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]


def assert_near(found, exact, dtype, epsilons=4, scale=None):
    assert (found.dtype, found.shape) == (dtype, np.shape(exact))
    scale = abs(exact) if scale is None else scale
    assert np.all(abs(found - exact) <= epsilons * np.finfo(dtype).eps * scale), (found, exact)


def grid(parts, dtype):
    return np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)], dtype)


@pytest.mark.parametrize("name", ANALYTIC)
def test_functions_and_both_sides_of_their_branch_cuts(rng, name, dtype):
    x = np.concatenate([random(rng, 50, dtype), grid([0.0, -0.0, 0.5, 2, -2], dtype)])
    x = x[x != 0]
    exact = np.array([getattr(cmath, name)(complex(z)) for z in x])
    assert_near(call(CPU, name, x), exact, dtype)


def test_expm1_and_log1p_are_accurate_near_zero(rng, dtype):
    x = random(rng, 50, dtype) * 1e-9
    wide = x.astype(complex)
    assert_near(call(CPU, "expm1", x), wide + wide**2 / 2, dtype)
    assert_near(call(CPU, "log1p", x), wide - wide**2 / 2, dtype)
    x = random(rng, 200, dtype)
    for name in ["expm1", "log1p", "log2"]:
        assert_near(call(CPU, name, x), getattr(np, name)(x.astype(np.clongdouble)), dtype)


@on_every_cpu
def test_exact_ops_on_special_values(cpu, dtype):
    x = grid([0.0, -0.0, 0.5, -2.5, np.inf, -np.inf, np.nan], dtype)
    for name in ["real", "imag", "conj", "negative", "round", "isnan", "isinf", "isfinite"]:
        found, expected = call(cpu, name, x), getattr(np, name)(x)
        assert_same(found.real, expected.real, name)
        assert_same(found.imag, expected.imag, name)
    for name in ["equal", "not_equal"]:
        assert_same(call(cpu, name, x[:, None], x), getattr(np, name)(x[:, None], x), name)
    assert call(cpu, "complex", x.real, x.imag).tobytes() == x.tobytes()


@on_every_cpu
def test_every_instruction_set_treats_special_values_alike(cpu, dtype):
    info = np.finfo(dtype)
    x = grid([0.0, -0.0, 1, -1, 2, info.max, info.smallest_subnormal, np.inf, np.nan], dtype)
    assert_same(call(cpu, "astype", x, tp.bool), x != 0)
    np.testing.assert_allclose(call(cpu, "abs", x), np.hypot(x.real, x.imag), rtol=info.eps)
    for name in ["multiply", "divide", "pow"]:
        both = (call(on, name, x[:, None], x) for on in (cpu, "cpu(simd=none)"))
        found, plain = (result.view(info.dtype) for result in both)
        np.testing.assert_allclose(found, plain, rtol=info.eps, err_msg=name)
        assert_same(found[plain == 0], plain[plain == 0], name)


@on_every_cpu
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "pow"])
def test_binary_ops_in_any_layout(cpu, rng, name, dtype):
    for shapes in [((), ()), ((3, 1, 5), (4, 1)), ((33, 1051), (33, 1))]:
        a, b = (sample(rng, shape, np.dtype(dtype)) for shape in shapes)
        exact = getattr(np, name)(a.astype(np.clongdouble), b.astype(np.clongdouble))
        assert_near(call(cpu, name, a, b), exact, dtype, 32 if name == "pow" else 4)


@on_every_cpu
def test_a_number_times_its_conjugate_is_real(cpu, rng, dtype):
    x = random(rng, 1003, dtype)
    assert not call(cpu, "multiply", x, x.conj()).imag.any()


def test_whole_powers_are_exact(dtype):
    base, exponent = np.array([[1j, 1 + 1j, 0, 0, 2j], [2, 4, 0, 2.5, -2]], dtype)
    assert call(CPU, "pow", base, exponent).tolist() == [-1, -4, 1, 0, -0.25]


def test_whole_powers_overflow_as_products_do(dtype):
    base = np.array([np.finfo(dtype).max, np.inf], dtype)
    assert call(CPU, "pow", base, np.ones(2, dtype)).tolist() == base.tolist()
    assert call(CPU, "pow", base[:1], np.full(1, 2, dtype)).tolist() == [np.inf]


def test_abs_and_sign_do_not_overflow(dtype):
    big = np.finfo(dtype).max
    x = np.array([3 + 4j, 0, complex(big / 2, big / 2), complex(big, -big)], dtype)
    assert_near(call(CPU, "abs", x[:3]), np.array([5, 0, big / 2**0.5]), x.real.dtype)
    assert_near(call(CPU, "sign", x), np.array([0.6 + 0.8j, 0, 1j**0.5, 1j**-0.5]), dtype)


@on_every_cpu
def test_reductions(cpu, rng, dtype):
    for shape, axis in [((70_001,), None), ((1100, 67), 0), ((3, 4, 5), (0, 2)), ((0, 3), 1)]:
        x = sample(rng, shape, np.dtype(dtype))
        wide = x.astype(np.clongdouble)
        for name in ["sum", "mean"]:
            reduce = getattr(np, name)
            found = call(cpu, name, x, axis=axis)
            assert_near(found, reduce(wide, axis=axis), dtype, 8, reduce(abs(wide), axis=axis))
        assert_near(call(cpu, "var", x, axis=axis), np.var(wide, axis=axis), x.real.dtype, 16, 4)
    for x in [random(rng, (3, 5), dtype), random(rng, (0, 2), dtype)]:
        assert_near(call(cpu, "prod", x, axis=0), np.prod(x.astype(complex), axis=0), dtype, 8)


def test_products_with_a_zero_an_infinity_or_a_nan(wrap, dtype):
    big = np.finfo(dtype).max
    for factors in [range(400), [np.inf, 2, 0], [big, big, 1, np.nan], [np.nan, 2]]:
        x = np.array(factors, dtype)
        found = wrap(lambda z: tp.prod(-tp.negative(z)))(tp.asarray(x, device=CPU))
        assert_same(
            np.array([found.item()], dtype).view(big.dtype), np.prod(x)[None].view(big.dtype)
        )


@on_every_cpu
def test_squares_overflow_only_if_the_result_does(cpu, rng, dtype):
    x = np.append(random(rng, 300, dtype), dtype(1.05 + 0.4j) * np.finfo(np.float32).max ** 0.5)
    assert_near(call(cpu, "pow", x, 2), x.astype(np.clongdouble) ** 2, dtype, 2)


def test_matmul(rng, dtype):
    a, b = sample(rng, (2, 5, 33), np.dtype(dtype)), sample(rng, (33, 4), np.dtype(dtype))
    assert_near(call(CPU, "matmul", a, b), a.astype(complex) @ b, dtype, 8, abs(a) @ abs(b))


def test_what_has_no_meaning_is_refused(dtype):
    x = tp.asarray(np.ones(2, dtype))
    for refused in [tp.floor, tp.max, lambda z: z < z, lambda z: z // z]:
        with pytest.raises(TypeError, match="not complex"):
            refused(x)
    with pytest.raises(TypeError, match="would drop the imaginary part"):
        tp.astype(x, tp.float64)
