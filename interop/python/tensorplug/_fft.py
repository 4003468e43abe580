"""The functions of tensorplug.fft."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from tensorplug._conversion import asarray, astype
from tensorplug._core import Device, Op, OutOfRangeError, Tensor
from tensorplug._dtypes import REAL_FLOATING, to_dtype
from tensorplug._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorplug._core import DTypeLike


def _transform(op: Op) -> Callable[..., Tensor]:
    """The op, except that NumPy's norm=None means the default."""
    return lambda x, norm, **keywords: op(x, norm="backward" if norm is None else norm, **keywords)


_fft, _ifft, _rfft, _irfft = map(
    _transform, (ops.fft_fft, ops.fft_ifft, ops.fft_rfft, ops.fft_irfft)
)


def fft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The discrete Fourier transform along an axis."""
    return _fft(x, n=n, axis=axis, norm=norm)


def ifft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of fft."""
    return _ifft(x, n=n, axis=axis, norm=norm)


def rfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The first n // 2 + 1 terms of the fft of a real signal."""
    return _rfft(x, n=n, axis=axis, norm=norm)


def irfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The real signal whose rfft is x. For m terms, n defaults to 2 * (m - 1)."""
    return _irfft(x, n=n, axis=axis, norm=norm)


def _opposite_norm(norm: str | None) -> str | None:
    """The norm that gives the opposite transform the same scale."""
    name = "backward" if norm is None else str(norm).strip().lower()
    return {"backward": "forward", "forward": "backward"}.get(name, norm)


def hfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The real spectrum of a Hermitian signal, of which x is the first half."""
    return _irfft(ops.conj(x), n=n, axis=axis, norm=_opposite_norm(norm))


def ihfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of hfft."""
    return ops.conj(_rfft(x, n=n, axis=axis, norm=_opposite_norm(norm)))


def _steps(
    x: Tensor, s: Sequence[int] | None, axes: Sequence[int] | None
) -> list[tuple[int | None, int]]:
    """The n and the axis of each one-dimensional transform."""
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    if s is None:
        return [(None, axis) for axis in axes]
    if len(s) != len(axes):
        raise ValueError(f"s has {len(s)} lengths, but there are {len(axes)} axes")
    # -1 keeps an axis as it is. Should that be out of range, the transform says so.
    return [
        (x.shape[axis] if n == -1 and -x.ndim <= axis < x.ndim else n, axis)
        for n, axis in zip(s, axes, strict=True)
    ]


def _series(
    transform: Callable[..., Tensor], x: Tensor, steps: list[tuple[int | None, int]], norm: str
) -> Tensor:
    for n, axis in steps:
        x = transform(x, n=n, axis=axis, norm=norm)
    return x


def _complex_series(
    transform: Callable[..., Tensor],
    x: Tensor,
    s: Sequence[int] | None,
    axes: Sequence[int] | None,
    norm: str,
) -> Tensor:
    x = asarray(x)
    if steps := _steps(x, s, axes):
        return _series(transform, x, steps, norm)
    # The transform of a single point is that point, as a new complex tensor.
    return transform(x[..., None], norm=norm)[..., 0]


def _real_steps(
    x: Tensor, s: Sequence[int] | None, axes: Sequence[int] | None
) -> list[tuple[int | None, int]]:
    if steps := _steps(asarray(x), s, axes):
        return steps
    raise ValueError("a transform of a real signal needs at least one axis")


def fftn(
    x: Tensor,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str = "backward",
) -> Tensor:
    """The fft along each of the axes, or along all."""
    return _complex_series(_fft, x, s, axes, norm)


def ifftn(
    x: Tensor,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str = "backward",
) -> Tensor:
    """The inverse of fftn."""
    return _complex_series(_ifft, x, s, axes, norm)


def rfftn(
    x: Tensor,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str = "backward",
) -> Tensor:
    """The rfft along the last of the axes, and then the fft along the others."""
    *others, (n, axis) = _real_steps(x, s, axes)
    return _series(_fft, _rfft(x, n=n, axis=axis, norm=norm), others, norm)


def irfftn(
    x: Tensor,
    /,
    *,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str = "backward",
) -> Tensor:
    """The inverse of rfftn. s holds the lengths of the result."""
    *others, (n, axis) = _real_steps(x, s, axes)
    return _irfft(_series(_ifft, x, others, norm), n=n, axis=axis, norm=norm)


def _frequencies(
    n: int, d: float, dtype: DTypeLike | None, device: Device | str | None, *, signed: bool
) -> Tensor:
    if operator.index(n) < 1:
        raise ValueError(f"needs a signal of 1 point or more, not {n}")
    if dtype is not None and (dtype := to_dtype("fftfreq", dtype)) not in REAL_FLOATING:
        raise TypeError(f"frequencies are real floats, not {dtype}")
    cycles = ops.arange(n if signed else n // 2 + 1, device=device)
    if signed:
        cycles = (cycles + n // 2) % n - n // 2
    frequencies = cycles / float(n * d)
    return frequencies if dtype is None else astype(frequencies, dtype, copy=False)


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: Device | str | None = None
) -> Tensor:
    """The frequency of each term of the fft of n points that are d apart."""
    return _frequencies(n, d, dtype, device, signed=True)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: Device | str | None = None
) -> Tensor:
    """The frequency of each term of the rfft of n points that are d apart."""
    return _frequencies(n, d, dtype, device, signed=False)


def _shift(x: Tensor, axes: int | Sequence[int] | None, direction: int) -> Tensor:
    x = asarray(x)
    if axes is None:
        axes = range(x.ndim)
    chosen = tuple(axes) if isinstance(axes, Sequence) else (axes,)
    if not all(-x.ndim <= axis < x.ndim for axis in chosen):
        raise OutOfRangeError(f"fftshift: axes {chosen} are out of range for rank {x.ndim}")
    lengths = [x.shape[axis] for axis in chosen]
    if None in lengths:
        raise ValueError(
            f"cannot shift an axis whose length differs between components or, under jit, "
            f"depends on the data: {x.shape}"
        )
    return ops.roll(x, tuple(direction * (n // 2) for n in lengths), axis=chosen)


def fftshift(x: Tensor, /, *, axes: int | Sequence[int] | None = None) -> Tensor:
    """Moves the term of frequency zero to the middle of the axes, or of all."""
    return _shift(x, axes, 1)


def ifftshift(x: Tensor, /, *, axes: int | Sequence[int] | None = None) -> Tensor:
    """The inverse of fftshift."""
    return _shift(x, axes, -1)
