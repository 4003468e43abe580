"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence

import tensorplug as tp
from tensorplug import Tensor

from .dtypes import COMPLEX, FLOATS, HALVES, check_dtype
from .table import row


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
    check_dtype(x.dtype, FLOATS - HALVES)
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
