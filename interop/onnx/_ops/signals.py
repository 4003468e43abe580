"""Fourier transforms. ONNX keeps the real and the imaginary parts along a last axis."""

from __future__ import annotations

import math
from typing import Any

import tensorplug as tp
from tensorplug import Tensor

from .operands import Optional, axis_of, cast, one, widened
from .table import row

_complex = tp.op("complex")
_SHORT_FRAME = 32


def _numbers(x: Tensor) -> Tensor:
    x = widened(x)
    return x[..., 0] if x.shape[-1] == 1 else _complex(x[..., 0], x[..., 1])


def _transform(signal: Tensor, n: int | None, axis: int, inverse: int, onesided: int) -> Tensor:
    if inverse and onesided:
        return tp.fft.irfft(signal + 0j, n=n, axis=axis)[..., None]
    if onesided:
        y = tp.fft.rfft(signal, n=n, axis=axis)
    else:
        y = (tp.fft.ifft if inverse else tp.fft.fft)(signal + 0j, n=n, axis=axis)
    return tp.stack([tp.real(y), tp.imag(y)], axis=-1)


@row("DFT", numbers="length axis")
def _dft(
    x: Tensor, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    axis = axis_of(-2 if axis is None else one(axis), x.ndim)
    return cast(_transform(_numbers(x), one(length), axis, inverse, onesided), x.dtype)


row("DFT", numbers="length", until=19)(
    lambda x, length=None, axis=1, inverse=0, onesided=0: _dft(
        x, length, axis, inverse=inverse, onesided=onesided
    )
)


def _by_product(frames: Tensor) -> Tensor:
    """The one-sided transform of short, real frames.

    For a constant frame, an FFT gives bins of exactly 0 + 0j. This leaves rounding errors there,
    as ONNX Runtime does. Vocoders that take a phase as atan(imag / real) rely on those.
    """
    length, bins = frames.shape[-1], frames.shape[-1] // 2 + 1
    angles = [[-math.tau * i * k / length for k in range(bins)] for i in range(length)]
    waves = [[f(angle) for angle in line for f in (math.cos, math.sin)] for line in angles]
    y = frames @ tp.asarray(waves, dtype=frames.dtype, device=frames.device)
    return tp.reshape(y, (*frames.shape[:-1], bins, 2))


@row("STFT", numbers="step length")
def _stft(
    x: Tensor, step: Any, window: Optional = None, length: Any = None, *, onesided: int = 1
) -> Tensor:
    signal = widened(x) if x.ndim == 2 else _numbers(x)
    length = one(length) or (signal.shape[1] if window is None else window.size)
    starts = tp.arange(0, signal.shape[1] - length + 1, one(step), device=x.device)
    frames = tp.take(signal, starts[:, None] + tp.arange(length, device=x.device), axis=1)
    frames = frames if window is None else frames * widened(window)
    if onesided and length <= _SHORT_FRAME and not tp.isdtype(frames.dtype, "complex floating"):
        return cast(_by_product(frames), x.dtype)
    return cast(_transform(frames, None, -1, 0, onesided), x.dtype)
