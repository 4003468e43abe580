"""Holds the linalg extension against NumPy's, and factors against their definitions."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import COMPLEXES, FLOATS, WRITABLE_LAYOUTS, random
from tensorplug import linalg

INEXACT = FLOATS + COMPLEXES
SQUARES = [(1, 1), (4, 4), (2, 3, 5, 5), (23, 23), (0, 0), (2, 0, 0), (0, 3, 3)]
MATRICES = [*SQUARES, (5, 3), (2, 3, 5), (1, 4), (3, 0), (2, 0, 3)]
FACTORISATIONS = ["cholesky", "qr", "svd", "svdvals", "eigh", "eigvalsh", "eig", "eigvals"]

every_dtype = pytest.mark.parametrize("dtype", INEXACT, ids=str)


def real_of(dtype):
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def complex_of(dtype):
    return np.dtype(np.complex128 if real_of(dtype).itemsize == 8 else np.complex64)


def wide(x):
    x = x if isinstance(x, np.ndarray | np.generic) else host(x)
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def host(x):
    return np.asarray(x.to_device("cpu"))


def adjoint(x):
    return x.conj().mT


def check(found, expected, dtype, epsilons=8):
    """Close relative to the largest element, as a factorisation's errors are."""
    if isinstance(found, tp.Tensor):
        assert found.dtype.name == np.dtype(dtype).name
        found = wide(found)
    assert found.shape == np.shape(expected)
    eps = max(float(ml_dtypes.finfo(dtype).eps), 1e-14)
    bound = epsilons * eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=bound)


@pytest.fixture
def make(rng, device):
    """Gives a tensor in a random layout, and its values in double precision."""

    def make(shape, dtype, diagonal=0):
        values = wide(random(rng, shape, dtype))
        if diagonal:
            values += diagonal * np.eye(shape[-1])
        layout = WRITABLE_LAYOUTS[rng.integers(len(WRITABLE_LAYOUTS))]
        array = layout(rng, values.astype(dtype))
        return tp.asarray(array, device=device), wide(array)

    return make


@every_dtype
def test_solve_and_inv(make, dtype):
    for shape in SQUARES:
        x, a = make(shape, dtype, diagonal=16)
        check(linalg.inv(x), np.linalg.inv(a), dtype)
        n = shape[-1]
        for sides in [(n,), (n, 2), (n, 0), (2, 1, 1, n, 3)]:
            y, b = make(sides, dtype)
            check(linalg.solve(x, y), np.linalg.solve(a, b), dtype)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_threads_share_many_right_hand_sides(rng, dtype, threads):
    a, b = random(rng, (2, 67, 67), dtype) + 30 * np.eye(67), random(rng, (2, 67, 333), dtype)
    found = linalg.solve(*(tp.asarray(x, device=f"cpu(threads={threads})") for x in (a, b)))
    np.testing.assert_allclose(found, np.linalg.solve(a, b), atol=1e-14)


@every_dtype
def test_determinants(make, dtype):
    for shape in SQUARES:
        x, a = make(shape, dtype)
        sign, log = linalg.slogdet(x)
        check(sign, np.linalg.slogdet(a).sign, dtype)
        check(log, np.linalg.slogdet(a).logabsdet, real_of(dtype))
        if shape[-1] < 10:
            check(linalg.det(x), np.linalg.det(a), dtype)


@every_dtype
@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_reads_one_triangle(make, dtype, upper):
    for shape in SQUARES:
        x, a = make(shape, dtype, diagonal=32)
        check(linalg.cholesky(x, upper=upper), np.linalg.cholesky(a, upper=upper), dtype)


@every_dtype
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr(make, dtype, mode):
    for shape in MATRICES:
        x, a = make(shape, dtype)
        q, r = linalg.qr(x, mode=mode)
        check(q, np.linalg.qr(a, mode).Q, dtype)
        check(r, np.linalg.qr(a, mode).R, dtype)
        assert not np.tril(wide(r), -1).any()


@every_dtype
@pytest.mark.parametrize("full", [False, True])
def test_svd(make, dtype, full):
    for shape in MATRICES:
        x, a = make(shape, dtype)
        found, expected = linalg.svd(x, full_matrices=full), np.linalg.svd(a, full)
        assert [part.shape for part in found] == [part.shape for part in expected]
        check(found.S, expected.S, real_of(dtype))
        check(linalg.svdvals(x), expected.S, real_of(dtype))
        u, s, vh = map(wide, found)
        k = s.shape[-1]
        check((u[..., :k] * s[..., None, :]) @ vh[..., :k, :], a, dtype)
        check(adjoint(u) @ u, adjoint(expected.U) @ expected.U, dtype)
        check(vh @ adjoint(vh), expected.Vh @ adjoint(expected.Vh), dtype)


@every_dtype
def test_eigh_reads_the_lower_triangle(make, dtype):
    for shape in SQUARES:
        x, a = make(shape, dtype)
        found, expected = linalg.eigh(x), np.linalg.eigh(a)
        check(found.eigenvalues, expected.eigenvalues, real_of(dtype))
        check(linalg.eigvalsh(x), expected.eigenvalues, real_of(dtype))
        assert found.eigenvectors.dtype == x.dtype
        overlaps = abs(adjoint(wide(found.eigenvectors)) @ expected.eigenvectors)
        check(overlaps, np.broadcast_to(np.eye(shape[-1]), shape), dtype)


@every_dtype
def test_eig(make, dtype):
    for shape in SQUARES:
        x, a = make(shape, dtype)
        found = linalg.eig(x)
        w, v = map(wide, found)
        check(a @ v, v * w[..., None, :], complex_of(dtype), 32)
        check(np.linalg.vector_norm(v, axis=-2), np.ones(shape[:-1]), complex_of(dtype))
        for values in (found.eigenvalues, linalg.eigvals(x)):
            assert values.dtype.name == found.eigenvectors.dtype.name == complex_of(dtype).name
            check(np.sort(wide(values)), np.sort(np.linalg.eigvals(a)), complex_of(dtype))


@every_dtype
def test_pinv_and_rank(make, dtype, device):
    for shape in MATRICES:
        x, a = make(shape, dtype)
        check(linalg.pinv(x, rtol=0.2), np.linalg.pinv(a, rtol=0.2), dtype, 32)
        rtol = np.full(shape[:-2], 0.3)
        rank = linalg.matrix_rank(x, rtol=tp.asarray(rtol, device=device))
        singular = np.linalg.svdvals(a)
        assert rank.dtype == tp.int64
        assert np.array_equal(host(rank), (singular > 0.3 * singular[..., :1]).sum(-1))
    a = np.outer([1, 2, 3], [1, -1, 4, 2])
    x = tp.asarray(a.astype(dtype), device=device)
    assert host(linalg.matrix_rank(x)) == 1
    check(linalg.pinv(x), np.linalg.pinv(a), dtype)
    check(linalg.pinv(x * 0), np.zeros((4, 3)), dtype)


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16])
def test_large_halves_keep_their_rank(rng, dtype):
    diagonal = tp.eye(128, dtype=dtype) * tp.asarray([1, 0.125] * 64, dtype=dtype)
    assert linalg.matrix_rank(diagonal).item() == 128
    assert linalg.diagonal(linalg.pinv(diagonal)).tolist() == [1, 8] * 64
    product = rng.normal(size=(128, 5)) @ rng.normal(size=(5, 128))
    assert linalg.matrix_rank(tp.asarray(product, dtype=dtype)).item() == 5


def test_host_operands_follow_the_tensor(device):
    x = tp.asarray([1.0, 2.0], device=device)
    assert host(linalg.outer(x, [1, 3])).tolist() == [[1, 3], [2, 6]]
    assert host(linalg.outer(np.array([1, 3]), x)).tolist() == [[1, 2], [3, 6]]
    assert host(linalg.matrix_rank(x[None], rtol=np.float32(0.1))) == 1


@every_dtype
def test_norms(make, dtype):
    x, a = make((2, 3, 4), dtype)
    for order in (2, 1, 0, -1, 2.5, np.inf, -np.inf):
        for keywords in ({}, {"axis": -1}, {"axis": (0, 2), "keepdims": True}):
            expected = np.linalg.vector_norm(a, ord=order, **keywords)
            check(linalg.vector_norm(x, ord=order, **keywords), expected, real_of(dtype))
    for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf):
        for keepdims in (False, True):
            expected = np.linalg.matrix_norm(a, ord=order, keepdims=keepdims)
            check(linalg.matrix_norm(x, ord=order, keepdims=keepdims), expected, real_of(dtype))
    for order in ("fro", "nuc", 1, 2, np.inf):
        check(linalg.matrix_norm(x[:, :0], ord=order), np.zeros(2), real_of(dtype))


def test_the_squares_of_halves_do_not_overflow():
    assert linalg.vector_norm(tp.asarray([3000, 4000], dtype=tp.float16)).item() == 5000


@every_dtype
def test_products(make, dtype):
    for name, shapes, keywords in [
        ("vecdot", [(2, 1, 5), (3, 5)], {}),
        ("vecdot", [(4, 2), (3, 4, 1)], {"axis": -2}),
        ("vecdot", [(2, 0), (0,)], {}),
        ("tensordot", [(2, 3, 4), (3, 4, 5)], {}),
        ("tensordot", [(2,), (3, 0)], {"axes": 0}),
        ("tensordot", [(2, 3, 4), (4, 5, 2)], {"axes": ([2, 0], [0, -1])}),
        ("tensordot", [(2, 3), (2, 4)], {"axes": (0, 0)}),
        ("outer", [(3,), (4,)], {}),
        ("cross", [(2, 1, 3), (4, 3)], {}),
        ("cross", [(3, 2), (4, 3, 1)], {"axis": -2}),
    ]:
        (x, a), (y, b) = (make(shape, dtype) for shape in shapes)
        expected = getattr(np.linalg, name)(a, b, **keywords)
        check(getattr(linalg, name)(x, y, **keywords), expected, dtype)
    x, a = make((2, 3, 3), dtype, diagonal=3)
    for n in (-3, -1, 0, 1, 2, 5):
        check(linalg.matrix_power(x, n), np.linalg.matrix_power(a, n), dtype, 64)


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.complex128])
def test_diagonal_and_trace(rng, device, dtype):
    for shape in MATRICES:
        a = random(rng, shape, dtype)
        x = tp.asarray(a.mT, device=device).mT
        for offset in (0, 1, -2, 4, -(2**30)):
            expected = np.linalg.diagonal(a, offset=offset)
            np.testing.assert_array_equal(
                host(linalg.diagonal(x, offset=offset)), expected, strict=True
            )
            np.testing.assert_allclose(
                host(linalg.trace(x, offset=offset)), expected.sum(-1), atol=1e-5, strict=True
            )
    for offset in (2**63 - 1, -(2**63)):
        assert linalg.diagonal(tp.eye(3, device=device), offset=offset).shape == (0,)


def test_integers(device):
    a = np.array([[2, 1], [1, 3]], np.int8)
    x = tp.asarray(a, device=device)
    for name in ("inv", "det", "cholesky", "svdvals", "eigvalsh", "pinv", "matrix_norm"):
        check(getattr(linalg, name)(x), getattr(np.linalg, name)(a), np.float64)
    for found, expected in [
        (tp.vecdot(x * 40, x), np.vecdot(a * 40, a)),
        (tp.tensordot(x, x), np.tensordot(a, a)),
        (linalg.matrix_power(x, 5), np.linalg.matrix_power(a, 5)),
    ]:
        np.testing.assert_array_equal(host(found), expected, strict=True)


def test_components_of_different_shapes(rng):
    parts = [rng.standard_normal((n, n)) + 4 * np.eye(n) for n in (2, 3)]
    x = tp.pack([tp.asarray(part) for part in parts], device="parallel(cpu, cpu)")
    for function in [
        lambda xp, x: xp.linalg.inv(x),
        lambda xp, x: xp.linalg.svd(x).S,
        lambda xp, x: xp.linalg.qr(x).R,
        lambda xp, x: xp.linalg.trace(x, offset=1),
        lambda xp, x: xp.linalg.matrix_power(x, 0),
        lambda xp, x: xp.linalg.pinv(x, rtol=1e-9),
        lambda xp, x: xp.tensordot(x, x, axes=1),
    ]:
        for found, part in zip(tp.unpack(function(tp, x)), parts, strict=True):
            check(found, function(np, part), np.float64)


def test_determinants_at_the_extremes():
    huge = tp.asarray(np.diag([1e300] * 20 + [1e-300] * 20))
    assert linalg.det(huge).item() == pytest.approx(1)
    assert linalg.det(tp.asarray([[-np.inf]])).item() == -np.inf
    assert linalg.det(tp.ones((3, 3))).item() == 0
    assert [part.item() for part in linalg.slogdet(tp.ones((3, 3)))] == [0, -np.inf]


def test_a_matrix_with_no_answer_is_named(device):
    x = tp.asarray([np.eye(2), [[1, 2], [2, 4]]], device=device)
    with pytest.raises(linalg.LinAlgError, match="matrix 1 of the stack is singular"):
        host(linalg.inv(x))
    with pytest.raises(linalg.LinAlgError, match="the matrix is singular"):
        host(linalg.solve(x[1], x[0]))
    with pytest.raises(ValueError, match="matrix 1 of the stack is not positive") as error:
        host(linalg.cholesky(x))
    assert type(pickle.loads(pickle.dumps(error.value))) is linalg.LinAlgError


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.complex64])
@pytest.mark.parametrize("name", [*FACTORISATIONS, "inv", "det", "slogdet", "pinv"])
def test_nan_and_infinity_spoil_only_their_own_matrix(name, dtype, capfd):
    def results(a):
        found = getattr(linalg, name)(tp.asarray(a))
        return [host(part) for part in (found if isinstance(found, tuple) else [found])]

    for value in (np.nan, np.inf, -np.inf) if name in FACTORISATIONS else (np.nan,):
        for place in [(0, 0), (3, 0), (3, 3)]:
            a = np.stack([np.eye(4), np.eye(4) + 1]).astype(dtype)
            a[0][place] = value
            for found, alone in zip(results(a), results(a[1]), strict=True):
                assert np.isnan(found[0].flat[0])
                np.testing.assert_allclose(found[1], alone, rtol=1e-3)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("unit", [1, 1 + 1j])
def test_overflow_inside_lapack_is_survived(rng, unit, capfd):
    x = tp.asarray(rng.choice([1.2e308, -1.2e308, 5e-324, 0], (50, 6, 6)) * unit)
    for name in [*FACTORISATIONS[1:], "slogdet"]:
        found = getattr(linalg, name)(x)
        assert (found[0] if isinstance(found, tuple) else found).shape[0] == 50
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "shape"),
    [("det", (2**16, 2**16)), ("svdvals", (2**15, 2**14)), ("qr", (2**32, 1)), ("svd", (2**16, 1))],
)
def test_sizes_past_lapacks_integers_are_refused(name, shape):
    with pytest.raises(linalg.LinAlgError, match="past LAPACK's limit"):
        getattr(linalg, name)(tp.broadcast_to(tp.ones(()), shape))


def test_a_vast_stack_of_empty_matrices_takes_no_time():
    assert linalg.svd(tp.empty((2**50, 0, 0))).S.shape == (2**50, 0)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: linalg.svd(x[0]), r"needs rank 2 or more, but got shape \(3,\)"),
        (lambda x: linalg.matrix_norm(x[0]), "needs rank 2 or more"),
        (lambda x: linalg.eigh(x), r"needs square matrices, but got shape \(2, 3\)"),
        (lambda x: linalg.matrix_power(x, 0), "needs square matrices"),
        (lambda x: linalg.solve(x[:, :2], x[0]), "the numbers of rows differ"),
        (lambda x: linalg.qr(x, mode="raw"), "mode must be reduced or complete, not `raw`"),
        (lambda x: linalg.matrix_norm(x, ord=3), "ord must be"),
        (lambda x: linalg.cross(x, x, axis=0), "must have length 3"),
        (lambda x: linalg.outer(x, x), "needs two vectors"),
        (lambda x: tp.vecdot(x, x[:, :1]), "differ in length"),
        (lambda x: tp.tensordot(x, x, axes=1), "differ in length"),
        (lambda x: tp.tensordot(x, x, axes=-1), "axes must be from 0 to the rank"),
        (lambda x: tp.tensordot(x, x, axes=([0], [0, 1])), "cannot pair"),
    ],
)
def test_refusals(function, cause):
    with pytest.raises(ValueError, match=cause):
        function(tp.ones((2, 3)))


def test_options_as_people_type_them():
    x = tp.ones((3, 2))
    assert linalg.qr(x, mode=" Complete").Q.shape == (3, 3)
    assert linalg.matrix_norm(x, ord="FRO ").item() == 6**0.5


@pytest.mark.threads
def test_many_threads_at_once(rng):
    a = rng.standard_normal((48, 30, 30))
    with ThreadPoolExecutor(len(a)) as pool:
        found = list(pool.map(lambda matrix: host(linalg.svdvals(tp.asarray(matrix))), a))
    check(np.stack(found), np.linalg.svdvals(a), np.float64)
