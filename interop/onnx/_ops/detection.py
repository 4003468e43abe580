"""The ops of object detectors."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import tensorplug as tp
from tensorplug import Tensor

from .indexing import on_the_host
from .operands import Ints, cast, one, widened
from .table import Kind, choice, row


@row("NonMaxSuppression", numbers="limit iou_threshold score_threshold", kind=Kind.DYNAMIC)
def _non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Any = None,
    iou_threshold: Any = None,
    score_threshold: Any = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    given, ranks = on_the_host("NonMaxSuppression", boxes), np.asarray(scores.to_device("cpu"))
    if ranks.ndim != 3 or given.shape != (ranks.shape[0], ranks.shape[2], 4):
        raise ValueError(f"boxes of shape {given.shape} do not fit scores of shape {ranks.shape}")
    a, b = given[..., :2], given[..., 2:]
    low, high = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    areas = np.prod(high - low, axis=-1)
    least = -math.inf if score_threshold is None else one(score_threshold)
    chosen = []
    for batch, kind in np.ndindex(*ranks.shape[:2]):
        left = np.flatnonzero(ranks[batch, kind] > least)
        left = left[np.argsort(-ranks[batch, kind, left], kind="stable")]
        for _ in range(min(one(limit or 0), len(left))):
            if not len(left):
                break
            best, left = left[0], left[1:]
            chosen.append((batch, kind, best))
            ends = np.minimum(high[batch, left], high[batch, best])
            shared = np.prod(
                np.maximum(ends - np.maximum(low[batch, left], low[batch, best]), 0), -1
            )
            with np.errstate(invalid="ignore", divide="ignore"):
                overlap = shared / (areas[batch, left] + areas[batch, best] - shared)
            left = left[~(overlap > np.float32(one(iou_threshold or 0)))]
    return tp.asarray(np.array(chosen, np.int64).reshape(-1, 3), device=boxes.device)


def _samples(start: float, end: float, bins: int, ratio: int, x: Tensor, axis: int) -> Any:
    """Returns the indices and the weights of the samples along one side of a region.

    Both have the shape (bins, 2 * samples of a bin).
    """
    length, count = x.shape[axis], ratio or max(math.ceil((end - start) / bins), 1)
    steps = tp.arange(bins * count, dtype=x.dtype, device=x.device) + 0.5
    places = tp.reshape(start + steps * ((end - start) / bins / count), (bins, count))
    inside = cast((places >= -1) & (places <= length), x.dtype)
    places = tp.clip(places, 0, length - 1)
    below = tp.floor(places)
    indices = cast(tp.concat([below, tp.minimum(below + 1, length - 1)], axis=1), tp.int64)
    return indices, tp.concat([(1 - places + below) * inside, (places - below) * inside], axis=1)


@row("RoiAlign", numbers="regions images", kind=Kind.STEPPED)
def _roi_align(
    x: Tensor,
    regions: list[list[float]],
    images: Ints,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = choice("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    averages, wide = choice("mode", mode, {"avg": True, "max": False}), widened(x)
    results = [
        tp.zeros((0, x.shape[1], output_height, output_width), dtype=wide.dtype, device=x.device)
    ]
    for region, image in zip(regions, images, strict=True):
        left, top, right, bottom = (each * spatial_scale - shift for each in region)
        if not shift:
            right, bottom = max(right, left + 1), max(bottom, top + 1)
        down, y_weights = _samples(top, bottom, output_height, sampling_ratio, wide, 2)
        across, x_weights = _samples(left, right, output_width, sampling_ratio, wide, 3)
        terms = wide[image][:, down[..., None, None], across] * (
            y_weights[..., None, None] * x_weights
        )
        # Each sample is four terms.
        pooled = tp.mean(terms, axis=(2, 4)) * 4 if averages else tp.max(terms, axis=(2, 4))
        results.append(pooled[None])
    return cast(tp.concat(results), x.dtype)


row("RoiAlign", numbers="regions images", kind=Kind.STEPPED, until=15)(
    functools.wraps(_roi_align)(
        functools.partial(_roi_align, coordinate_transformation_mode="output_half_pixel")
    )
)
