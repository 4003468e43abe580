"""The ops of object detectors."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import tensorplug as tp
from tensorplug import Tensor

from .fallback import run_with_numpy
from .operands import Ints, cast, one, widened
from .table import Kind, choice, row

_BLOCK = 128  # So many boxes are compared at once.


def _overlaps(a: Any, b: Any, threshold: float) -> Any:
    """Compares each box of `a` with each of `b`. The first axis has a box's four edges."""
    a, b = a[:, :, None], b[:, None]
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared, areas = sides[0] * sides[1], [(x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)]
    with np.errstate(invalid="ignore", divide="ignore"):
        return shared / (areas[0] + areas[1] - shared) > np.float32(threshold)


def _survivors(corners: Any, order: Any, limit: int, threshold: float) -> list[int]:
    """Returns the first boxes in `order` that overlap no earlier survivor."""
    kept: list[int] = []
    for start in range(0, len(order), _BLOCK):
        if len(kept) >= limit:
            break
        block = order[start : start + _BLOCK]
        block = block[
            ~_overlaps(corners.take(kept, 1), corners.take(block, 1), threshold).any(axis=0)
        ]
        boxes, is_covered = corners.take(block, 1), np.zeros(len(block), bool)
        for i, covers in enumerate(_overlaps(boxes, boxes, threshold)):
            if not is_covered[i]:
                kept.append(block[i])
                is_covered |= covers
    return kept[:limit]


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
    def choose(given: Any, ranks: Any) -> Any:
        if ranks.ndim != 3 or given.shape != (ranks.shape[0], ranks.shape[2], 4):
            raise ValueError(
                f"boxes of shape {given.shape} do not fit scores of shape {ranks.shape}"
            )
        a, b = given[..., :2], given[..., 2:]
        low, high = (
            (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
        )
        corners = np.concatenate([low, high], axis=-1).swapaxes(1, 2)
        least = -math.inf if score_threshold is None else one(score_threshold)
        chosen = []
        for batch, kind in np.ndindex(*ranks.shape[:2]):
            order = np.flatnonzero(ranks[batch, kind] > least)
            order = order[np.argsort(-ranks[batch, kind, order], kind="stable")]
            kept = _survivors(corners[batch], order, one(limit or 0), one(iou_threshold or 0))
            chosen += [(batch, kind, box) for box in kept]
        return np.array(chosen, np.int64).reshape(-1, 3)

    return tp.asarray(
        run_with_numpy("NonMaxSuppression", choose, boxes, scores), device=boxes.device
    )


def _samples(start: float, end: float, bins: int, ratio: int, x: Tensor, axis: int) -> Any:
    """Returns the indices and the weights of the samples along one side of a region.

    Both have the shape (bins, 2 * samples of a bin).
    """
    length, count = x.shape[axis], ratio or max(math.ceil((end - start) / bins), 1)
    steps = tp.arange(bins * count, dtype=x.dtype, device=x.device) + 0.5
    places = tp.reshape(start + steps * ((end - start) / bins / count), (bins, count))
    inside = cast((places >= -1) & (places <= length), x.dtype)
    if not ratio and end <= start:  # An empty region has no samples.
        inside = inside * 0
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
    functools.partial(_roi_align, coordinate_transformation_mode="output_half_pixel")
)
