"""Factorisations and Fourier transforms.

Ops that return LU factors are not here, since we have no op that gives them.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import tensorplug as tp
from tensorplug import Tensor

from .checks import require, unless
from .dtypes import COMPLEX, HALVES, INEXACT, check_dtype, same_dtype
from .table import Function, row, rows
from .views import zeros_beside

_SOLVABLE = INEXACT - HALVES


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
    return (tp.conj(x) if x.dtype in COMPLEX else x).mT


def _success(x: Tensor) -> Tensor:
    return tp.zeros(x.shape[:-2], dtype=tp.int32, device=x.device)


def _cholesky(x: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, ...]:
    factor = tp.linalg.cholesky(x, upper=upper)
    # Ours passes a NaN on, where PyTorch reports the first minor that has one.
    failed = tp.isnan(tp.linalg.diagonal(factor))
    if factor.size == 0:
        return factor, _success(x)
    info = tp.where(tp.any(failed, axis=-1), tp.argmax(failed, axis=-1) + 1, 0)
    if check_errors:
        factor = unless(failed, factor, "linalg.cholesky: the input is not positive-definite")
    return factor, tp.astype(info, tp.int32)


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
    "linalg_inv_ex": lambda x, *, check_errors=False: (tp.linalg.inv(x), _success(x)),
    "linalg_qr": _qr,
    "_linalg_svd": _svd,
    "_linalg_eigh": _eigh,
    "linalg_solve_triangular": _solve_triangular,
    "cholesky_solve _cholesky_solve_helper": _cholesky_solve,
    "cholesky_inverse": _cholesky_inverse,
}
rows({names: _factorising(function) for names, function in _FACTORISATIONS.items()})


def _norm(normalization: int, forward: bool) -> str:
    """PyTorch's 0, 1 and 2 divide by 1, by the root of the length and by the length."""
    return ("backward", "ortho", "forward")[normalization if forward else 2 - normalization]


@row("_fft_c2c")
def _fft(x: Tensor, dim: Sequence[int], normalization: int, forward: bool) -> Tensor:
    check_dtype(x.dtype, COMPLEX)
    for axis in dim:
        x = (tp.fft.fft if forward else tp.fft.ifft)(
            x, axis=axis, norm=_norm(normalization, forward)
        )
    return x


@row("_fft_r2c")
def _real_fft(x: Tensor, dim: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    check_dtype(x.dtype, _SOLVABLE - COMPLEX)
    first = tp.fft.rfft if onesided else tp.fft.fft
    return _fft(
        first(x, axis=dim[-1], norm=_norm(normalization, True)), dim[:-1], normalization, True
    )


@row("_fft_c2r")
def _inverse_real_fft(
    x: Tensor, dim: Sequence[int], normalization: int, last_dim_size: int
) -> Tensor:
    x = _fft(x, dim[:-1], normalization, False)
    return tp.fft.irfft(x, n=last_dim_size, axis=dim[-1], norm=_norm(normalization, False))
