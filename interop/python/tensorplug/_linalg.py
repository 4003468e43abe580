"""The functions of tensorplug.linalg."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from tensorplug._conversion import asarray, astype
from tensorplug._core import DType, LinAlgError, Tensor, check_untracked
from tensorplug._dtypes import BOOL, COMPLEX, INTEGRAL, finfo, result_type
from tensorplug._gradients import with_derivative
from tensorplug._operands import HALVES, as_tensors, widen_half
from tensorplug._ops import ops
from tensorplug._results import EigResult, QRResult, SlogdetResult, SVDResult

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorplug._core import DTypeLike

_Axes = int | Sequence[int]


def _narrow(result: Tensor, dtype: DType) -> Tensor:
    return astype(result, dtype) if dtype in HALVES else result


def _inexact(x: Tensor) -> Tensor:
    x = asarray(x)
    return x / 1 if x.dtype is BOOL or x.dtype in INTEGRAL else x


def _matrices(x: Tensor, function: str) -> Tensor:
    x = asarray(x)
    if x.ndim < 2:
        raise LinAlgError(f"linalg.{function}: needs rank 2 or more, but got shape {x.shape}")
    return x


def _adjoint(x: Tensor) -> Tensor:
    return (ops.conj(x) if x.dtype in COMPLEX else x).mT


def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """The lower triangular L with L @ conj(L).mT == x, or if upper, conj(L).mT.

    Only that triangle of x is read. Raises LinAlgError unless x is positive definite.
    """
    if upper:
        return cholesky(_matrices(x, "cholesky").mT).mT
    return ops.linalg_cholesky(x)


def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The y with x1 @ y == x2, where x2 is one vector or a stack of matrices.

    Raises LinAlgError if x1 is singular.
    """
    return ops.linalg_solve(x1, x2)


def inv(x: Tensor, /) -> Tensor:
    """The inverse of each matrix. Raises LinAlgError if one is singular."""
    return ops.linalg_inv(x)


def det(x: Tensor, /) -> Tensor:
    """The determinant of each matrix."""
    return ops.linalg_det(x)


def slogdet(x: Tensor, /) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its magnitude: 0 and -inf if singular."""
    return SlogdetResult(*ops.linalg_slogdet(x))


def qr(x: Tensor, /, *, mode: str = "reduced") -> QRResult:
    """Q with orthonormal columns and an upper triangular R, with Q @ R == x.

    Q is square if mode is "complete", and otherwise has min(M, N) columns.
    """
    return QRResult(*ops.linalg_qr(x, mode=mode))


def svd(x: Tensor, /, *, full_matrices: bool = True) -> SVDResult:
    """U, the singular values S from the greatest down, and Vh, with U @ diag(S) @ Vh == x.

    U and Vh are square if full_matrices, and otherwise hold min(M, N) vectors.
    """
    return SVDResult(*ops.linalg_svd(x, full_matrices=full_matrices))


def svdvals(x: Tensor, /) -> Tensor:
    """The singular values, from the greatest down."""
    return ops.linalg_svdvals(x)


def eigh(x: Tensor, /) -> EigResult:
    """The eigenvalues of a Hermitian matrix from the least up, and unit eigenvectors as columns.

    Only the lower triangle of x is read.
    """
    return EigResult(*ops.linalg_eigh(x))


def eigvalsh(x: Tensor, /) -> Tensor:
    """The eigenvalues of eigh."""
    return ops.linalg_eigvalsh(x)


def eig(x: Tensor, /) -> EigResult:
    """The eigenvalues in any order, and unit eigenvectors as columns. Both are always complex."""
    return EigResult(*ops.linalg_eig(x))


def eigvals(x: Tensor, /) -> Tensor:
    """The eigenvalues of eig."""
    return ops.linalg_eigvals(x)


def _significant(s: Tensor, x: Tensor, rtol: float | Tensor | None) -> Tensor:
    """Which of the singular values s of x count."""
    if rtol is None:
        if None in x.shape[-2:]:
            raise ValueError(
                f"give rtol, since shape {x.shape} has uneven shards or depends on the data"
            )
        rtol = max(x.shape[-2:]) * finfo(s.dtype).eps
        if x.dtype in HALVES:
            # Rounding x moved s by no more than this. max(M, N) * eps would soon reach 1.
            rtol = max(rtol, math.sqrt(min(x.shape[-2:])) * finfo(x.dtype).eps / 2)
    if isinstance(rtol, int | float):
        return s > s[..., :1] * rtol
    s, tolerances = as_tensors([s, rtol])
    return s > s[..., :1] * tolerances[..., None]


def matrix_rank(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """How many singular values exceed rtol times the greatest.

    rtol defaults to max(M, N) * eps. Halves take float32's eps there, or if it is
    greater, sqrt(min(M, N)) * eps / 2 with their own.
    """
    x = _inexact(x)
    return ops.sum(_significant(svdvals(widen_half(x)), x, rtol), axis=-1)


def _pinv_backward(g: Tensor, p: Tensor, x: Tensor) -> Tensor:
    """Golub and Pereyra's derivative of p = pinv(x), where the dropped singular values are 0."""
    ph, gh = _adjoint(p), _adjoint(g)
    left, right = gh @ (p @ ph), (ph @ p) @ gh
    return (left - x @ (p @ left)) + (right - (right @ p) @ x) - ph @ g @ ph


def _truncation_backward(g: Tensor, x: Tensor, factors: SVDResult, kept: Tensor) -> Tensor:
    """What _pinv_backward lacks where the dropped singular values are more than noise."""
    u, s, vh = factors
    noise = s <= s[..., :1] * (16 * finfo(s.dtype).eps)
    truncated = ops.any(~(kept | noise), axis=-1)[..., None, None]
    # Second derivatives go through this SVD, and need distinct singular values. So a matrix
    # that needs no correction is replaced by one that has them.
    distinct = (u * astype(ops.arange_like(s, axis=-1) + 1, s.dtype)) @ vh
    u, s, vh = svd(ops.where(truncated, x, distinct), full_matrices=False)
    pairs = truncated & kept[..., :, None] & ~kept[..., None, :]
    large = ops.where(pairs, s[..., :, None], 1)
    ratio = ops.where(pairs, s[..., None, :], 0) / large
    across = ratio / ((1 - ratio) * (1 + ratio)) / large / large
    along = across * ratio
    core = vh @ g @ u
    return u @ ((along + along.mT) * _adjoint(core) + (across + across.mT) * core) @ vh


def pinv(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """The pseudo-inverse, from the singular values that matrix_rank counts."""
    x = _inexact(x)
    wide = widen_half(x)
    u, s, vh = factors = svd(ops.stop_gradient(wide), full_matrices=False)
    kept = _significant(s, x, rtol)

    def invert(_: Tensor) -> Tensor:
        return (_adjoint(vh) / ops.where(kept, s, math.inf)[..., None, :]) @ _adjoint(u)

    def backward(g: Tensor, p: Tensor, x: Tensor) -> Tensor:
        pulled = _pinv_backward(g, p, x)
        if rtol is not None:
            pulled = pulled + _truncation_backward(g, x, factors, kept)
        return ops.sum_like(pulled, x)  # A tensor of tolerances may have broadcast x.

    return _narrow(with_derivative(invert, backward)(wide), x.dtype)


def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """Each matrix multiplied by itself n times. A negative n takes the inverse."""
    x, n = _matrices(x, "matrix_power"), operator.index(n)
    if None not in x.shape[-2:] and x.shape[-2] != x.shape[-1]:
        raise LinAlgError(f"linalg.matrix_power: needs square matrices, but got shape {x.shape}")
    if n == 0:
        return ops.tril(ops.triu(ops.ones_like(x)))
    if n == 1:
        return ops.copy(x)
    result = base = inv(widen_half(x)) if n < 0 else widen_half(x)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return _narrow(result, x.dtype)


def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """A copy of a diagonal of each matrix. A positive offset is above the main one."""
    return ops.linalg_diagonal(x, offset=offset)


def trace(x: Tensor, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of a diagonal of each matrix, in the dtype that sum gives."""
    return ops.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The matrix of the products x1[i] * x2[j] of two vectors."""
    x1, x2 = as_tensors([x1, x2])
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"linalg.outer: needs two vectors, not shapes {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross products of vectors of 3 elements, with the other axes broadcast."""
    x1, x2 = as_tensors([x1, x2])
    a, b = (ops.moveaxis(widen_half(x), axis, -1) for x in (x1, x2))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(
            f"linalg.cross: axis {axis} must have length 3 in both {x1.shape} and {x2.shape}"
        )
    terms = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return _narrow(ops.stack(terms, axis=axis), result_type(x1, x2))


def _greatest(x: Tensor, axis: _Axes | None, keepdims: bool = False) -> Tensor:
    """The greatest of some magnitudes, or 0 if there are none."""
    return (ops.sum if x.size == 0 else ops.max)(x, axis=axis, keepdims=keepdims)


def _power(x: Tensor, exponent: float) -> Tensor:
    """Of some magnitudes. At 0, where a root's slope is infinite, its derivative is 0."""
    if not 0 < exponent < 1:
        return x**exponent
    zero = x == 0
    safe = ops.where(zero, 1, x)
    return ops.where(zero, 0, ops.sqrt(safe) if exponent == 0.5 else safe**exponent)


def vector_norm(
    x: Tensor, /, *, axis: _Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """sum(abs(x) ** ord) ** (1 / ord) over the given axes, or over all.

    An ord of inf or -inf gives the greatest or least magnitude, and 0 counts the non-zeros.
    """
    if ord is None or isinstance(ord, str):
        raise TypeError(f"linalg.vector_norm: ord must be a number, not {ord!r}")
    if isinstance(ord, Tensor):
        check_untracked(ord, "linalg.vector_norm", "the attribute ord")
    x = _inexact(x)
    sizes = widen_half(x) if ord == 2 and x.dtype not in COMPLEX else ops.abs(widen_half(x))
    if ord == math.inf:
        norm = _greatest(sizes, axis, keepdims)
    elif ord == -math.inf:
        norm = ops.min(sizes, axis=axis, keepdims=keepdims)
    elif ord == 0:
        norm = ops.sum(sizes != 0, axis=axis, dtype=sizes.dtype, keepdims=keepdims)
    elif ord == 1:
        norm = ops.sum(sizes, axis=axis, keepdims=keepdims)
    elif ord == 2:
        norm = _power(ops.sum(ops.square(sizes), axis=axis, keepdims=keepdims), 0.5)
    else:
        total = ops.sum(_power(sizes, float(ord)), axis=axis, keepdims=keepdims)
        norm = _power(total, 1 / float(ord))
    return _narrow(norm, x.dtype)


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str | None = "fro") -> Tensor:
    """A norm of each matrix.

    ord is "fro" (Frobenius), "nuc" (the sum of the singular values), or the greatest
    singular value (2), column sum (1) or row sum (inf). Their negatives give the least.
    """
    x = _inexact(_matrices(x, "matrix_norm"))
    kind = ord.strip().lower() if isinstance(ord, str) else ord
    if kind in ("fro", None):
        norm = vector_norm(widen_half(x), axis=(-2, -1))
    elif kind == "nuc":
        norm = ops.sum(svdvals(widen_half(x)), axis=-1)
    elif isinstance(kind, str) or kind is None or abs(kind) not in (1, 2, math.inf):
        raise ValueError(
            f"linalg.matrix_norm: ord must be 'fro', 'nuc', or 1, 2 or inf of either sign, "
            f"not {ord!r}"
        )
    else:
        if abs(kind) == 2:
            sizes = svdvals(widen_half(x))
        else:
            sizes = ops.sum(ops.abs(widen_half(x)), axis=-2 if abs(kind) == 1 else -1)
        norm = _greatest(sizes, -1) if kind > 0 else ops.min(sizes, axis=-1)
    return _narrow(norm[..., None, None] if keepdims else norm, x.dtype)
