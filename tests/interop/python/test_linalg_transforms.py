"""The linalg and fft extensions under tp.jit and tp.grad.

Derivatives are held against finite differences of NumPy's own functions.
"""

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import random

SQUARE, TALL, WIDE = (2, 3, 3), (2, 4, 3), (2, 3, 4)


def weighted(xp, left, right):
    """Depends on each pair of vectors, but not on the sign or phase that they share."""
    weights = xp.asarray([1.0, 2.0, 4.0], device=left.device)
    return (left * weights) @ right


def singular_vectors(xp, x):
    u, s, vh = xp.linalg.svd(x, full_matrices=False)
    return weighted(xp, u, vh) * xp.sum(s)


def hermitian_eigenvectors(xp, x):
    w, v = xp.linalg.eigh(x)
    return weighted(xp, v, xp.conj(v).mT) + w[..., None]


def eigenvectors(xp, x):
    w, v = xp.linalg.eig(x)
    return (v * w[..., None, :]) @ xp.conj(v).mT


def projection(xp, vectors):
    """Onto the vectors after the third, which only complete a basis."""
    return vectors[..., 3:] @ xp.conj(vectors[..., 3:]).mT


def plain(name, **keywords):
    module, function = name.split(".")
    return lambda xp, *inputs: getattr(getattr(xp, module), function)(*inputs, **keywords)


def product_of(name):
    return lambda xp, x: (results := plain(name)(xp, x))[0] * results[1]


CASES = {
    "cholesky": (plain("linalg.cholesky"), SQUARE),
    "cholesky upper": (plain("linalg.cholesky", upper=True), SQUARE),
    "solve": (plain("linalg.solve"), SQUARE, (4, 1, 3, 2)),
    "solve vector": (plain("linalg.solve"), SQUARE, (3,)),
    "inv": (plain("linalg.inv"), SQUARE),
    "det": (plain("linalg.det"), SQUARE),
    "slogdet": (product_of("linalg.slogdet"), SQUARE),
    "q tall": (lambda xp, x: xp.linalg.qr(x).Q, TALL),
    "r tall": (lambda xp, x: xp.linalg.qr(x).R, TALL),
    "q wide": (lambda xp, x: xp.linalg.qr(x).Q, WIDE),
    "r wide": (lambda xp, x: xp.linalg.qr(x).R, WIDE),
    "q complete": (lambda xp, x: projection(xp, xp.linalg.qr(x, mode="complete").Q), (5, 3)),
    "r complete": (lambda xp, x: xp.linalg.qr(x, mode="complete").R, TALL),
    "svd square": (singular_vectors, SQUARE),
    "svd tall": (singular_vectors, TALL),
    "svd wide": (singular_vectors, WIDE),
    "svd full tall": (lambda xp, x: projection(xp, xp.linalg.svd(x).U), (5, 3)),
    "svd full wide": (lambda xp, x: projection(xp, xp.linalg.svd(x).Vh.mT), (3, 5)),
    "svd values": (lambda xp, x: xp.linalg.svd(x).S, TALL),
    "svdvals": (plain("linalg.svdvals"), WIDE),
    "eigh": (hermitian_eigenvectors, SQUARE),
    "eigvalsh": (plain("linalg.eigvalsh"), SQUARE),
    "eig": (eigenvectors, SQUARE),
    "eigvals": (lambda xp, x: xp.sum(xp.linalg.eigvals(x) ** 3, axis=-1), SQUARE),
    "pinv": (plain("linalg.pinv"), TALL),
    "matrix_power": (lambda xp, x: xp.linalg.matrix_power(x, -3) * 1000, SQUARE),
    "matrix_norm": (plain("linalg.matrix_norm", ord="nuc"), WIDE),
    "vector_norm": (plain("linalg.vector_norm", axis=-1, ord=3), WIDE),
    "trace": (plain("linalg.trace", offset=1), WIDE),
    "vecdot": (plain("linalg.vecdot"), TALL, (3,)),
    "tensordot": (plain("linalg.tensordot", axes=([0, 1], [0, 2])), TALL, WIDE),
    "cross": (plain("linalg.cross"), TALL, (3,)),
    "fft": (plain("fft.fft"), TALL),
    "fft cut": (plain("fft.fft", n=2, axis=1, norm="forward"), TALL),
    "ifft padded": (plain("fft.ifft", n=5, norm="ortho"), TALL),
    "rfft": (lambda xp, x: xp.fft.rfft(xp.real(x)), WIDE),
    "rfft cut": (lambda xp, x: xp.fft.rfft(xp.real(x), n=3), WIDE),
    "irfft": (plain("fft.irfft"), WIDE),
    "irfft cut": (plain("fft.irfft", n=3, norm="forward"), WIDE),
    "irfft padded": (plain("fft.irfft", n=9, axis=1), WIDE),
    "hfft": (plain("fft.hfft"), TALL),
    "irfftn": (plain("fft.irfftn"), TALL),
}

every_case = pytest.mark.parametrize("case", CASES)
real_and_complex = pytest.mark.parametrize("dtype", [np.float64, np.complex128])


def arguments(rng, case, dtype):
    function, *shapes = CASES[case]
    arrays = [random(rng, shape, dtype) for shape in shapes]
    arrays[0] += 6 * np.eye(*shapes[0][-2:])  # Positive definite, and well conditioned.
    return function, arrays


def host(x):
    return np.asarray(x.to_device("cpu"))


def slope(function, arrays, directions, step=1e-6):
    after, before = (
        function(*(a + h * d for a, d in zip(arrays, directions, strict=True)))
        for h in (step, -step)
    )
    return (after - before) / (2 * step)


@every_case
@real_and_complex
def test_jit(case, dtype, rng, device):
    function, arrays = arguments(rng, case, dtype)
    jitted = tp.jit(lambda *inputs: function(tp, *inputs))
    for _ in range(2):
        found = jitted(*(tp.asarray(a, device=device) for a in arrays))
        np.testing.assert_allclose(host(found), function(np, *arrays), rtol=1e-10, atol=1e-10)


@every_case
@real_and_complex
def test_derivatives(case, dtype, rng, device):
    function, arrays = arguments(rng, case, dtype)
    directions = [random(rng, a.shape, dtype) for a in arrays]
    expected = slope(lambda *inputs: function(np, *inputs), arrays, directions)
    inputs, tangents = (
        tuple(tp.asarray(a, device=device) for a in group) for group in (arrays, directions)
    )
    _, forward = tp.jvp(lambda *inputs: function(tp, *inputs), inputs, tangents)
    np.testing.assert_allclose(host(forward), expected, rtol=1e-5, atol=1e-5)

    weights = random(rng, expected.shape, np.complex128)
    with tp.GradientTape() as tape:
        for x in inputs:
            tape.watch(x)
        loss = tp.sum(tp.real(function(tp, *inputs) * tp.asarray(weights, device=device)))
    gradients = tape.gradient(loss, list(inputs))
    reverse = sum(np.vdot(host(g), d).real for g, d in zip(gradients, directions, strict=True))
    assert reverse == pytest.approx((expected * weights).sum().real, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("case", ["cholesky", "det", "r wide", "svd tall", "eigh", "irfft"])
def test_second_derivatives(case, rng):
    function, (a,) = arguments(rng, case, np.float64)
    direction = random(rng, a.shape, np.float64)
    gradient = tp.grad(lambda x: tp.sum(function(tp, x) ** 4))
    _, found = tp.jvp(gradient, (tp.asarray(a),), (tp.asarray(direction),))
    expected = slope(lambda a: host(gradient(tp.asarray(a))), [a], [direction])
    np.testing.assert_allclose(found, expected, atol=1e-6 * abs(expected).max())


def test_values_have_a_derivative_where_they_repeat():
    for values in (lambda x: tp.linalg.eigh(x).eigenvalues, lambda x: tp.linalg.svd(x).S):
        gradient = tp.grad(lambda x, values=values: tp.sum(values(x)))(tp.eye(3))
        np.testing.assert_allclose(gradient, np.eye(3))


def test_components_of_different_shapes(rng):
    def loss(x):
        spectrum = tp.sum(tp.abs(tp.fft.rfft(x, n=5)))
        return spectrum + tp.sum(tp.linalg.svd(x).S) + tp.sum(tp.linalg.pinv(x, rtol=0))

    x = tp.shard(tp.asarray(rng.standard_normal((9, 3))), device="parallel(cpu, cpu)", axis=0)
    for found, part in zip(tp.unpack(tp.grad(loss)(x)), tp.unpack(x), strict=True):
        np.testing.assert_allclose(found, tp.grad(loss)(part))
    with pytest.raises(TypeError, match="whose shape differs between components"):
        tp.grad(lambda x: tp.sum(tp.linalg.svd(x).U))(x)


def test_a_singular_matrix_under_jit():
    inverse = tp.jit(tp.linalg.inv)
    with pytest.raises(tp.linalg.LinAlgError, match="the matrix is singular"):
        inverse(tp.ones((2, 2)))
    assert inverse(tp.eye(2)).tolist() == [[1, 0], [0, 1]]


def test_slogdet_has_no_derivative_at_a_singular_matrix():
    singular = tp.ones((2, 2))
    with pytest.raises(tp.linalg.LinAlgError, match="the matrix is singular"):
        tp.jvp(tp.linalg.slogdet, (singular,), (singular,))


SINGULAR = {
    "rank 2": [[1, 2, 3], [2, 4, 6], [1, 0, 1]],
    "rank 2 but for rounding": np.arange(1, 10).reshape(3, 3) / 7,
    "rank 1": np.ones((3, 3)),
    "rank 0": np.zeros((3, 3)),
    "complex": [[1j, 2, 3], [2j, 4, 6], [1, 0, 1 - 1j]],
    "beside an invertible one": [np.eye(2), [[1, 2], [2, 4]]],
    "one element": [[0]],
}


def test_the_gradient_of_det_is_the_cofactors(device, wrap):
    gradient = wrap(tp.grad(tp.linalg.det))
    found = gradient(tp.asarray([[1.0, 2], [2, 4]], device=device))
    np.testing.assert_allclose(host(found), [[4, -2], [-2, 1]])
    for scale in 1e-25, 1e25:  # The determinant is out of range.
        found = gradient(
            tp.asarray(np.float32([[1, 2], [3, 4]]) * np.float32(scale), device=device)
        )
        np.testing.assert_allclose(host(found), np.array([[4, -3], [-2, 1]]) * scale, rtol=1e-5)


@pytest.mark.parametrize("case", SINGULAR)
def test_det_has_two_derivatives_at_a_singular_matrix(case, rng):
    x = np.array(SINGULAR[case]) * 1.0
    direction = random(rng, x.shape, x.dtype)
    gradient = tp.grad(lambda x: tp.sum(tp.real(tp.linalg.det(x))))
    expected = slope(lambda x: np.linalg.det(x).real.sum(), [x], [direction])
    assert np.vdot(host(gradient(x)), direction).real == pytest.approx(expected, abs=1e-7)
    np.testing.assert_allclose(
        host(tp.jvp(gradient, (x,), (direction,))[1]),
        slope(lambda x: host(gradient(x)), [x], [direction], step=1e-3),
        atol=1e-7,
    )


def test_a_third_derivative_of_det_is_right_or_nan():
    def third(x):
        return float(tp.grad(tp.grad(tp.grad(lambda t: tp.linalg.det(x + t * tp.eye(3)))))(0.0))

    assert third(tp.eye(3)) == pytest.approx(6)
    assert np.isnan(third(tp.ones((3, 3))))


def with_singular_values(rng, shape, values, dtype):
    u, _, vh = np.linalg.svd(random(rng, shape, dtype), full_matrices=False)
    return u * values @ vh


def test_pinv_has_the_gradient_of_inv_where_singular_values_repeat(rng, device, wrap):
    gradient = wrap(tp.grad(lambda x: tp.sum(tp.linalg.pinv(x))))
    np.testing.assert_allclose(host(gradient(tp.eye(2, device=device))), -np.ones((2, 2)))
    x = tp.asarray(with_singular_values(rng, (3, 3), 1, np.float64), device=device)
    expected = tp.grad(lambda x: tp.sum(tp.linalg.inv(x)))(x)
    np.testing.assert_allclose(host(gradient(x)), host(expected), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (3, 4)])
@pytest.mark.parametrize(
    ("values", "rtol", "order"),
    [
        ([2, 2, 2], None, 2),
        ([2, 2, 2], 0.1, 2),
        ([2, 2, 0], 0.1, 1),
        ([2, 2, 0.5], 0.5, 1),
        ([3, 2, 0.5], 0.5, 2),
    ],
)
def test_derivatives_of_pinv(rng, dtype, shape, values, rtol, order):
    def pinv(x):
        return tp.linalg.pinv(x, rtol=rtol)

    x = tp.asarray(with_singular_values(rng, shape, values, dtype))
    tp.check_gradients(pinv, (x,))
    if order == 2:
        tp.check_gradients(tp.grad(lambda x: tp.sum(tp.sin(tp.real(pinv(x))))), (x,))


@pytest.mark.parametrize("ord", [0.5, 1, 2, 3])
def test_the_gradient_of_a_norm_is_zero_at_zero(ord):
    gradient = tp.grad(lambda x: tp.sum(tp.linalg.vector_norm(x, axis=1, ord=ord)))
    np.testing.assert_allclose(gradient(np.array([[0.0, 0], [0, -3]])), [[0, 0], [0, -1]])
