"""Pooling of tensors shaped (batch, channels, *spatial), with rounding up or adaptive windows."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import tensorplug as tp
from tensorplug import Tensor

from .convolution import interleaved, spans
from .indexing import along, on_axis
from .resampling import Taps, resample, resample_transposed

_argmax_pool = tp.op("nn.argmax_pool")
_max_pool = tp.op("nn.max_pool")
_sum_pool = tp.op("nn.sum_pool")


class Windows(NamedTuple):
    """Each list has an entry for each spatial axis."""

    size: Sequence[int]
    stride: Sequence[int]
    low: Sequence[int]
    high: Sequence[int]
    dilation: Sequence[int]
    # Whether a last window may overhang the padding, if it starts before the input ends.
    ceil_mode: bool = False

    def counts(self, lengths: Sequence[int]) -> list[int]:
        """Returns the number of windows along each axis."""
        counts = []
        reach = spans(self.size, self.dilation)
        for n, span, step, low, high in zip(lengths, reach, *self[1:4], strict=True):
            count = (n + low + high - span + (step - 1) * self.ceil_mode) // step + 1
            counts.append(count - (self.ceil_mode and (count - 1) * step >= n + low))
        if min(counts) < 1:
            raise ValueError(f"no window of size {self.size} fits the lengths {lengths}")
        return counts

    def attributes(self, lengths: Sequence[int]) -> dict[str, Any]:
        """Returns our pooling ops' attributes, with just enough padding for the last window."""
        starts = spans(self.counts(lengths), self.stride)
        axes = zip(starts, spans(self.size, self.dilation), lengths, self.low, strict=True)
        high = [max(start + span - 1 - n - low, 0) for start, span, n, low in axes]
        return {
            "window": self.size,
            "stride": self.stride,
            "padding": interleaved(self.low, high),
            "dilation": self.dilation,
        }


def max_pool(x: Tensor, windows: Windows) -> Tensor:
    return _max_pool(x, **windows.attributes(x.shape[2:]))


def argmax_pool(x: Tensor, windows: Windows) -> Tensor:
    """Returns the place of each maximum within its flattened plane."""
    return _argmax_pool(x, **windows.attributes(x.shape[2:]))


def sum_pool(x: Tensor, windows: Windows) -> Tensor:
    return _sum_pool(x, **windows.attributes(x.shape[2:]))


def sum_pool_transposed(grad: Tensor, windows: Windows, lengths: Sequence[int]) -> Tensor:
    """Spreads each element over its window, in an input of those spatial lengths."""
    axes = zip(lengths, windows.size, windows.stride, windows.low, windows.dilation, strict=True)
    for axis, (length, size, step, low, gap) in enumerate(axes, 2):
        starts = tp.arange(grad.shape[axis], device=grad.device) * step - low
        index = starts + tp.arange(size, device=grad.device)[:, None] * gap
        # The padding's share goes to one more element, which is dropped.
        index = tp.where((index >= 0) & (index < length), index, length)
        grad = resample_transposed(grad, axis, Taps(index), length + 1)
        grad = grad[along(axis, slice(length))]
    return grad


def window_sizes(x: Tensor, windows: Windows, count_padding: bool) -> Tensor | int:
    """Returns what an average over each window of `x` divides by."""
    lengths = x.shape[2:]
    if not windows.ceil_mode and (count_padding or not any((*windows.low, *windows.high))):
        return prod(windows.size)
    counts = windows.counts(lengths)
    if count_padding:
        lengths = tuple(map(sum, zip(lengths, windows.low, windows.high, strict=True)))
        reach = spans(windows.size, windows.dilation)
        windows = windows._replace(low=[0] * len(lengths), high=reach, ceil_mode=False)
    sizes = sum_pool(tp.ones((1, 1, *lengths), dtype=x.dtype, device=x.device), windows)
    return sizes[(0, 0, *map(slice, counts))]


def avg_pool(x: Tensor, windows: Windows, count_padding: bool) -> Tensor:
    return sum_pool(x, windows) / window_sizes(x, windows, count_padding)


def _adaptive_windows(x: Tensor, length: int, count: int) -> tuple[Tensor, Tensor]:
    """Divides an axis into `count` windows that may overlap.

    Returns their indices, shaped (longest window, count). A shorter window repeats its last index,
    and the second result is false at those repetitions.
    """
    longest = max(-(-(i + 1) * length // count) - i * length // count for i in range(count))
    which = tp.arange(count, device=x.device)
    first, last = which * length // count, ((which + 1) * length - 1) // count
    index = first + tp.arange(longest, device=x.device)[:, None]
    return tp.minimum(index, last), index <= last


def _averaging_taps(x: Tensor, length: int, count: int) -> Taps:
    index, inside = _adaptive_windows(x, length, count)
    ones = tp.astype(inside, x.dtype)
    return Taps(index, ones / tp.sum(ones, axis=0), inside)


def _even_windows(lengths: Sequence[int], counts: Sequence[int]) -> Windows | None:
    if any(length % count for length, count in zip(lengths, counts, strict=True)):
        return None
    size = [length // count for length, count in zip(lengths, counts, strict=True)]
    return Windows(size, size, [0] * len(size), [0] * len(size), [1] * len(size))


def adaptive_avg_pool(x: Tensor, counts: Sequence[int]) -> Tensor:
    """Averages over windows that give the result the spatial lengths `counts`, each at least 1."""
    if prod(counts) == 1:
        return tp.mean(x, axis=list(range(2, x.ndim)), keepdims=True)
    if windows := _even_windows(x.shape[2:], counts):
        return avg_pool(x, windows, True)
    for axis, count in enumerate(counts, 2):
        x = resample(x, axis, _averaging_taps(x, x.shape[axis], count))
    return x


def adaptive_avg_pool_transposed(grad: Tensor, lengths: Sequence[int]) -> Tensor:
    for axis, length in enumerate(lengths, 2):
        taps = _averaging_taps(grad, length, grad.shape[axis])
        grad = resample_transposed(grad, axis, taps, length)
    return grad


def adaptive_max_pool(x: Tensor, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Returns the maxima, and their places as `argmax_pool` does."""
    lengths = x.shape[2:]
    if windows := _even_windows(lengths, counts):
        return max_pool(x, windows), argmax_pool(x, windows)
    places = None
    # From the last axis to the first, so that a tie goes to the first in memory.
    for axis in reversed(range(2, x.ndim)):
        index, _ = _adaptive_windows(x, x.shape[axis], counts[axis - 2])
        offset = tp.argmax(tp.take(x, index, axis=axis), axis=axis)
        chosen = offset + on_axis(index[0], axis, x.ndim)
        x = tp.take_along_axis(x, chosen, axis=axis)
        inner = 0 if places is None else tp.take_along_axis(places, chosen, axis=axis)
        places = chosen * prod(lengths[axis - 1 :]) + inner
    assert places is not None
    return x, places
