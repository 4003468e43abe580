"""Factorisations of matrices, and solving with them.

Ops that return LU factors are not here, since we have no op that gives them.
"""

from __future__ import annotations

import functools
from typing import Any

import tensorplug as tp
from tensorplug import Tensor

from .checks import require, unless
from .dtypes import HALVES, INEXACT, check_dtype, conjugated, same_dtype
from .factories import zeros_beside
from .table import Function, rows

_SOLVABLE = INEXACT - HALVES
# Our `solve` takes cubic time on a triangle too, so one with more rows is halved.
_SOLVED_AT_ONCE = 128


def _factorising(function: Function) -> Function:
    """Leaves a matrix that our op refuses to PyTorch, which may report it in an `info` result."""

    @functools.wraps(function)
    def run(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        check_dtype(x.dtype, _SOLVABLE)
        require(x.ndim >= 2, "expected a tensor with at least two dimensions")
        try:
            return function(x, *args, **kwargs)
        except tp.linalg.LinAlgError:
            return NotImplemented

    return run


def _adjoint(x: Tensor) -> Tensor:
    return conjugated(x).mT


def _cholesky(x: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, ...]:
    factor = tp.linalg.cholesky(x, upper=upper)
    # Ours passes a NaN on, where PyTorch reports the first minor that has one.
    failed = tp.isnan(tp.linalg.diagonal(factor))
    if factor.size == 0:
        return factor, tp.zeros(x.shape[:-2], dtype=tp.int32, device=x.device)
    info = tp.where(tp.any(failed, axis=-1), tp.argmax(failed, axis=-1) + 1, 0)
    if check_errors:
        factor = unless(failed, factor, "linalg.cholesky: the input is not positive-definite")
    return factor, tp.astype(info, tp.int32)


def _inverse(x: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    inverse = tp.linalg.inv(x)
    # `info` is zeros. They are computed from the inverse, so that a program that uses only `info`
    # still refuses a singular matrix.
    info = tp.count_nonzero(inverse[..., :1, :1], axis=(-2, -1)) // 2
    return inverse, tp.astype(info, tp.int32)


def _qr(x: Tensor, mode: str = "reduced") -> tuple[Tensor, ...]:
    require(mode in ("reduced", "complete", "r"), f"qr received the unknown mode {mode!r}")
    q, r = tp.linalg.qr(x, mode="reduced" if mode == "r" else mode)
    return zeros_beside(x, (0,)) if mode == "r" else q, r


def _svd(
    x: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None
) -> tuple[Tensor, ...]:
    x = unless(~tp.isfinite(x), x, "linalg.svd: the input matrix contained non-finite values")
    if compute_uv:
        return tuple(tp.linalg.svd(x, full_matrices=full_matrices))
    return zeros_beside(x, (0,)), tp.linalg.svdvals(x), zeros_beside(x, (0,))


def _eigh(x: Tensor, UPLO: str = "L", compute_v: bool = True) -> tuple[Tensor, ...]:
    require(UPLO.upper() in ("L", "U"), "UPLO must be 'L' or 'U'")
    x = x if UPLO.upper() == "L" else _adjoint(x)
    return tuple(tp.linalg.eigh(x)) if compute_v else (tp.linalg.eigvalsh(x), zeros_beside(x, (0,)))


def _solve_triangular(
    x: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    same_dtype(x, B)
    require(B.ndim >= 2, "B must have at least two dimensions")
    if not left:
        return _solve_triangular(x.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    if not upper:
        # An upper triangle needs no pivoting, so that solving it is plain substitution.
        x, B = tp.flip(x, axis=(-2, -1)), tp.flip(B, axis=-2)
        return tp.flip(_solve_triangular(x, B, upper=True, unitriangular=unitriangular), axis=-2)
    require(x.shape[-2] == x.shape[-1] == B.shape[-2], "A must be square, with as many rows as B")
    if x.shape[-1] > _SOLVED_AT_ONCE:
        solve = functools.partial(_solve_triangular, upper=True, unitriangular=unitriangular)
        half = x.shape[-1] // 2
        low = solve(x[..., half:, half:], B[..., half:, :])
        high = solve(x[..., :half, :half], B[..., :half, :] - x[..., :half, half:] @ low)
        return tp.concat([high, low], axis=-2)
    triangle = tp.triu(x, k=int(unitriangular))
    if unitriangular:
        triangle = triangle + tp.eye(*x.shape[-2:], dtype=x.dtype, device=x.device)
    return tp.linalg.solve(triangle, B)


def _cholesky_solve(x: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    lower = _adjoint(input2) if upper else input2
    return _solve_triangular(_adjoint(lower), _solve_triangular(lower, x, upper=False), upper=True)


def _cholesky_inverse(x: Tensor, upper: bool = False) -> Tensor:
    return _cholesky_solve(tp.eye(x.shape[-1], dtype=x.dtype, device=x.device), x, upper)


_FACTORISATIONS: dict[str, Function] = {
    "linalg_cholesky_ex": _cholesky,
    "linalg_inv_ex": _inverse,
    "linalg_qr": _qr,
    "_linalg_svd": _svd,
    "_linalg_eigh": _eigh,
    "linalg_solve_triangular": _solve_triangular,
    "cholesky_solve _cholesky_solve_helper": _cholesky_solve,
    "cholesky_inverse": _cholesky_inverse,
}
rows({names: _factorising(function) for names, function in _FACTORISATIONS.items()})
