"""Resizing and sampling of images."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend import resampling
from tensorplug._frontend.indexing import on_axis

from .operands import INTEGERS, Ints, axis_of, cast, widened
from .table import choice, row

Floats = Sequence[float]

# From the result's indices to the input's coordinates, given the scale and the two lengths.
_TRANSFORMS: dict[str, Callable[[Tensor, float, int, int], Tensor]] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, scale, old, new: (
        (i + 0.5) / scale + (old - new / scale - 1) / 2
    ),
    "pytorch_half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5 if new > 1 else i,
    "align_corners": lambda i, scale, old, new: i * (old - 1) / (new - 1) if new > 1 else i,
    "asymmetric": lambda i, scale, old, new: i / scale,
    "tf_half_pixel_for_nn": lambda i, scale, old, new: (i + 0.5) / scale,
    "tf_crop_and_resize": lambda i, scale, old, new: i / (new - 1) if new > 1 else i + 0.5,
}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: tp.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: tp.floor(x + 0.5),
    "floor": tp.floor,
    "ceil": tp.ceil,
}


def _taps(
    coordinates: Tensor, length: int, weigh: Any, reach: float, stretch: float, excludes: bool
) -> resampling.Taps:
    """Beyond the edges the outer elements repeat. With `excludes`, such taps get no weight."""
    half = math.ceil(reach * stretch)
    steps = tp.arange(1 - half, half + 1, dtype=coordinates.dtype, device=coordinates.device)
    places = tp.floor(coordinates) + steps[:, None]
    weights = weigh((places - coordinates) / stretch)
    if excludes:
        weights = tp.where((places >= 0) & (places < length), weights, 0)
    if excludes or stretch != 1:
        weights = weights / tp.sum(weights, axis=0)
    return resampling.Taps(cast(tp.clip(places, 0, length - 1), tp.int64), weights)


def _targets(lengths: Ints, scales: Floats | None, sizes: Ints | None, policy: str) -> Any:
    """Returns the scale and the new length of each axis."""
    if len(scales or sizes or ()) != len(lengths) or (scales and sizes):
        raise ValueError(f"expected either {len(lengths)} scales or as many sizes")
    if scales:
        # In float32, as the scales are: 10 times 0.7 is then 7.
        products = [_as_float32(n * scale) for n, scale in zip(lengths, scales, strict=True)]
        return scales, list(map(math.floor, products))
    ratios = [new / old if old else 1.0 for new, old in zip(sizes or (), lengths, strict=True)]
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if (pick := choice("keep_aspect_ratio_policy", policy, policies)) is None:
        return ratios, sizes
    return [pick(ratios)] * len(lengths), [math.floor(n * pick(ratios) + 0.5) for n in lengths]


def _as_float32(number: float) -> float:
    return struct.unpack("f", struct.pack("f", number))[0]


@row("Resize", numbers="roi scales sizes")
def _resize(
    x: Tensor,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    axes = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    lengths = [x.shape[axis] for axis in axes]
    scales, sizes = _targets(lengths, scales, sizes, keep_aspect_ratio_policy)
    transform = choice(
        "coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMS
    )
    cubic = functools.partial(resampling.cubic, a=cubic_coeff_a)
    filters = {"nearest": None, "linear": (resampling.triangle, 1), "cubic": (cubic, 2)}
    kernel = choice("mode", mode, filters)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    roi = roi or [0] * len(axes) + [1] * len(axes)
    real = tp.float64 if x.dtype is tp.float64 else tp.float32
    y, outside = x if kernel is None else cast(x, real), None
    for i, (axis, old, scale, new) in enumerate(zip(axes, lengths, scales, sizes, strict=True)):
        start, end = (roi[i], roi[i + len(axes)]) if crops else (0, 1)
        if (scale, new, start, end) == (1, old, 0, 1):
            continue
        places = transform(tp.arange(new, dtype=real, device=x.device), scale, old, new)
        if crops:
            places = (places * (end - start) + start) * (old - 1)
            beyond = on_axis((places < 0) | (places > old - 1), axis, x.ndim)
            outside = beyond if outside is None else outside | beyond
        if kernel is None:
            taps = resampling.nearest_taps(
                choice("nearest_mode", nearest_mode, _ROUNDINGS)(places), old
            )
        else:
            stretch = max(1 / scale, 1) if antialias else 1
            taps = _taps(places, old, *kernel, stretch, bool(exclude_outside))  # type: ignore[call-arg]
        y = resampling.resample(y, axis, taps)
    y = y if outside is None else tp.where(outside, extrapolation_value, y)
    return cast(
        tp.round(y) if x.dtype in INTEGERS and (antialias or mode == "cubic") else y, x.dtype
    )


@row("Upsample", numbers="scales")
@row("Resize", numbers="scales", until=10)
def _upsample(x: Tensor, scales: Floats, *, mode: str = "nearest") -> Tensor:
    """Nearest neighbours lie below on the axes that grow, and above on those that shrink."""
    how: Any = {"coordinate_transformation_mode": "asymmetric", "mode": mode.removeprefix("bi")}
    if mode != "nearest":
        return _resize(x, None, scales, **how)
    x = _resize(x, None, [min(scale, 1) for scale in scales], nearest_mode="ceil", **how)
    return _resize(x, None, [max(scale, 1) for scale in scales], nearest_mode="floor", **how)


@row("GridSample")
def _grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    mode = choice("mode", mode.removeprefix("bi"), {m: m for m in ("nearest", "linear", "cubic")})
    choice("padding_mode", padding_mode, dict.fromkeys(["zeros", "border", "reflection"]))
    y = resampling.grid_sample(widened(x), widened(grid), mode, padding_mode, bool(align_corners))
    return cast(y, x.dtype)
