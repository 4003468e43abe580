"""Interpolation and grid sampling, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend import resampling
from tensorplug._frontend.resampling import Taps

from .checks import check_shape
from .dtypes import FLOATS, cast, check_dtype, same_dtype, widened
from .gradients import pulled_back
from .table import Function, row

Ints = Sequence[int]
# Takes the result's indices as floats, the input's length, align_corners and the caller's scale.
TapsOf = Callable[[Tensor, int, bool, float | None], Taps | None]


def _step(places: Tensor, length: int, align_corners: bool, scale: float | None) -> float:
    """The distance in the input between neighbours in the result."""
    if align_corners:
        return (length - 1) / (places.size - 1) if places.size > 1 else 0.0
    return 1 / scale if scale and scale > 0 else length / places.size


def _nearest(offset: float, places: Tensor, length: int, _: bool, scale: float | None) -> Taps:
    coordinates = tp.floor((places + offset) * _step(places, length, False, scale))
    return resampling.nearest_taps(coordinates, length)


def _interpolating(
    mode: str, places: Tensor, length: int, align_corners: bool, scale: float | None
) -> Taps | None:
    if mode == "linear" and places.size == length:
        return None
    step = _step(places, length, align_corners, scale)
    coordinates = places * step if align_corners else (places + 0.5) * step - 0.5
    if mode == "linear":
        coordinates = tp.maximum(coordinates, 0)
    return resampling.interpolating_taps(coordinates, length, mode)


def _filtering(
    weigh: Function, radius: int, places: Tensor, length: int, align: bool, scale: float | None
) -> Taps | None:
    if places.size == length:
        return None
    step = _step(places, length, align, scale)
    coordinates = (places + 0.5) * step - 0.5
    return resampling.filtering_taps(coordinates, length, weigh, radius, max(step, 1))


def _lanczos(distance: Tensor) -> Tensor:
    angle = distance * math.pi
    return tp.where(angle == 0, 1, 3 * tp.sin(angle) * tp.sin(angle / 3) / (angle * angle))


def _upsampling(name: str, rank: int, taps_of: TapsOf) -> None:
    is_nearest = "nearest" in name

    def axes(x: Tensor, shape: Ints, sizes: Ints, options: Sequence[Any]) -> list[tuple[int, Taps]]:
        if len(shape) != rank + 2 or len(sizes) != rank or min(*shape[1:], *sizes) < 1:
            raise RuntimeError(f"{name} cannot resize shape {list(shape)} to {list(sizes)}")
        align_corners, *scales = (False, *options) if is_nearest else options
        scales += [None] * rank
        dtype = tp.float64 if x.dtype is tp.float64 and not is_nearest else tp.float32
        found = []
        for axis in reversed(range(2, rank + 2)):
            places = tp.arange(sizes[axis - 2], dtype=dtype, device=x.device)
            if taps := taps_of(places, shape[axis], align_corners, scales[axis - 2]):
                found.append((axis, taps))
        return found

    @row(name)
    def forward(x: Tensor, output_size: Ints, *options: Any) -> Tensor:
        if x.dtype is tp.uint8 and not is_nearest:
            return NotImplemented  # PyTorch does that in fixed point.
        check_dtype(x.dtype, FLOATS | {tp.uint8})
        result = x if is_nearest else widened(x)
        for axis, taps in axes(x, x.shape, output_size, options):
            result = resampling.resample(result, axis, taps)
        return cast(result, x.dtype)

    @row(f"{name}_backward")
    def backward(grad: Tensor, output_size: Ints, input_size: Ints, *options: Any) -> Tensor:
        check_shape(grad, (*input_size[:2], *output_size), "grad_output")
        result = widened(grad)
        for axis, taps in reversed(axes(grad, input_size, output_size, options)):
            result = resampling.resample_transposed(result, axis, taps, input_size[axis])
        return cast(result, grad.dtype)


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _upsampling(f"upsample_nearest{_rank}d", _rank, partial(_nearest, 0))
    _upsampling(f"_upsample_nearest_exact{_rank}d", _rank, partial(_nearest, 0.5))
    _upsampling(f"upsample_{_linear}{_rank}d", _rank, partial(_interpolating, "linear"))
_upsampling("upsample_bicubic2d", 2, partial(_interpolating, "cubic"))
_upsampling("_upsample_bilinear2d_aa", 2, partial(_filtering, resampling.triangle, 1))
_upsampling("_upsample_bicubic2d_aa", 2, partial(_filtering, partial(resampling.cubic, a=-0.5), 2))
_upsampling("_upsample_lanczos2d_aa", 2, partial(_filtering, _lanczos, 3))


@row("grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    x: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    check_dtype(x.dtype, FLOATS)
    same_dtype(x, grid)
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    outside = ("zeros", "border", "reflection")[padding_mode]
    result = resampling.grid_sample(widened(x), widened(grid), mode, outside, align_corners)
    return cast(result, x.dtype)


@row("grid_sampler_2d_backward grid_sampler_3d_backward")
def _grid_sample_backward(grad: Tensor, x: Tensor, grid: Tensor, *options: Any) -> list[Tensor]:
    return pulled_back(lambda x, grid: _grid_sample(x, grid, *options[:3]), grad, x, grid)
