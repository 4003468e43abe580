"""Losses and their gradients."""

from __future__ import annotations

import math

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend.indexing import on_axis, scatter_elements

from .checks import as_vector, check_shape, require, unless
from .dtypes import FLOATS, Number, cast, check_dtype, formula, is_int64, same_dtype, widened
from .gradients import pulled_back
from .indexing import check_index, without_negatives
from .searching import bisect
from .table import row, rows

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else (tp.mean if reduction == _MEAN else tp.sum)(losses)


def _classes(
    x: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> tuple[int, Tensor, Tensor, Tensor]:
    """Returns the axis of the classes, and each target's class, weight and whether it counts."""
    check_dtype(x.dtype, FLOATS)
    same_dtype(x, weight)
    require(x.ndim in (1, 2, 4), "the input must have 1, 2 or 4 dimensions")
    require(is_int64(target) or target.dtype is tp.uint8, "the target must have dtype int64")
    axis = min(x.ndim - 1, 1)
    if x.ndim == 1 and target.shape == (1,):
        target = target[0]
    check_shape(target, x.shape[:axis] + x.shape[axis + 1 :], "a target")
    check_shape(weight, x.shape[axis : axis + 1], "a weight")
    target = cast(target, tp.int64)
    counts = target != ignore_index
    classes = tp.where(counts, target, 0)
    if weight is None:
        return axis, classes, cast(counts, tp.result_type(x.dtype, tp.float32)), counts
    weights = without_negatives(lambda index: tp.take(widened(weight), index), classes, weight.size)
    return axis, classes, tp.where(counts, weights, 0), counts


@row("nll_loss_forward nll_loss2d_forward")
def _nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    axis, classes, weights, counts = _classes(x, target, weight, ignore_index)
    index = tp.expand_dims(classes, axis)
    chosen = without_negatives(lambda i: tp.take_along_axis(x, i, axis=axis), index, x.shape[axis])
    losses = tp.where(counts, -widened(tp.squeeze(chosen, axis)) * weights, 0)
    total = tp.sum(weights)
    if reduction == _NONE:
        total = total if x.ndim == 1 else tp.zeros_like(total)
    else:
        losses = tp.sum(losses) / total if reduction == _MEAN else tp.sum(losses)
    return cast(losses, x.dtype), cast(total, x.dtype)


@row("nll_loss_backward nll_loss2d_backward")
def _nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    axis, classes, weights, counts = _classes(x, target, weight, ignore_index)
    share = widened(grad) / widened(total_weight) if reduction == _MEAN else widened(grad)
    slopes = tp.expand_dims(cast(tp.where(counts, -share * weights, 0), x.dtype), axis)
    every_class = on_axis(tp.arange(x.shape[axis], device=x.device), axis, x.ndim)
    return tp.where(every_class == tp.expand_dims(classes, axis), slopes, 0)


def _margins(scores: Tensor, is_label: Tensor) -> Tensor:
    """For each label, returns the sum over the other classes of max(0, 1 - its score + theirs).

    With the classes in falling order, those that count come first, so a running sum has their
    total. A term for each pair would take memory for classes x classes.
    """
    costs = tp.where(is_label | tp.isnan(scores), math.inf, -scores)
    order = tp.argsort(tp.stop_gradient(costs), axis=-1)
    costs = tp.take_along_axis(costs, order, axis=-1)
    counts = bisect(costs, 1 - scores, right=False)
    # Measured from the best score, so that the sums lose no digits to a large common part.
    origin = tp.stop_gradient(tp.where(tp.isinf(costs[..., :1]), 0, costs[..., :1]))
    sums = tp.cumulative_sum(origin - costs, axis=-1, include_initial=True)
    totals = tp.take_along_axis(sums, counts, axis=-1)
    margins = totals + cast(counts, scores.dtype) * (1 - (scores + origin))
    return tp.where(is_label & (counts > 0) & ~tp.isnan(scores), margins, 0)


def _multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    check_dtype(x.dtype, FLOATS)
    check_index(target)
    require(x.ndim <= 2 and x.shape[-1:] != (0,), "expected a vector or a matrix with classes")
    scores, labels = as_vector(widened(x)), as_vector(target)
    check_shape(labels, scores.shape, "a target")
    bad = (labels < -1) | (labels >= scores.shape[-1])
    labels = unless(bad, labels, "a target is out of range")
    # A sample's labels end at the first -1.
    counted = cast(tp.cumulative_sum(labels < 0, axis=-1) == 0, scores.dtype)
    times = scatter_elements(tp.zeros_like(scores), labels, counted, scores.ndim - 1, "sum")
    losses = tp.sum(_margins(scores, times > 0) * times, axis=-1) / times.shape[-1]
    is_target = cast(tp.reshape(times > 0, target.shape), x.dtype)
    return cast(_reduced(losses, reduction), x.dtype), is_target


def _multi_margin(
    x: Tensor,
    target: Tensor,
    p: Number = 1,
    margin: Number = 1,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    check_dtype(x.dtype, FLOATS)
    same_dtype(x, weight)
    require(p in (1, 2), "only p == 1 and p == 2 are supported")
    require(x.ndim <= 2 and x.shape[-1:] != (0,), "expected a vector or a matrix with classes")
    scores = widened(x if x.ndim == 2 else tp.reshape(x, (1, -1)))
    count = scores.shape[1]
    check_shape(as_vector(target), scores.shape[:1], "a target")
    check_shape(weight, (count,), "a weight")
    index = as_vector(target)[:, None]
    margins = (
        margin - without_negatives(lambda i: tp.take_along_axis(scores, i), index, count) + scores
    )
    counted = (margins > 0) & (tp.arange(count, device=x.device) != index)
    terms = tp.where(counted, margins**p, 0)
    terms = terms if weight is None else terms * tp.take(widened(weight), index)
    return cast(
        _reduced(tp.reshape(tp.sum(terms, axis=1) / count, target.shape), reduction), x.dtype
    )


@row("binary_cross_entropy")
def _binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    check_dtype(x.dtype, FLOATS)
    same_dtype(x, target)
    p, y = (
        unless(~((each >= 0) & (each <= 1)), each, "input and target must be between 0 and 1")
        for each in (widened(x), tp.reshape(widened(target), x.shape))
    )
    losses = (y - 1) * tp.maximum(tp.log1p(-p), -100) - y * tp.maximum(tp.log(p), -100)
    losses = losses if weight is None else losses * cast(weight, losses.dtype)
    return cast(_reduced(losses, reduction), x.dtype)


def _smooth_l1(x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Tensor:
    require(beta >= 0, "smooth_l1_loss does not support negative values for beta")
    size = abs(x - target)
    return _reduced(tp.where(size < beta, 0.5 * size * size / beta, size - 0.5 * beta), reduction)


def _huber(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    require(delta > 0, "huber_loss does not support non-positive values for delta")
    return _smooth_l1(x, target, reduction, delta) * delta


def _mse_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return (x - target) * (2 / max(x.size, 1) if reduction == _MEAN else 2) * grad


rows(
    {
        "mse_loss": formula(lambda x, y, reduction=_MEAN: _reduced(tp.square(x - y), reduction), 2),
        "multilabel_margin_loss_forward": _multilabel_margin,
        "multilabel_margin_loss_backward": lambda grad, x, target, reduction, _: pulled_back(
            lambda x: _multilabel_margin(x, target, reduction)[0], grad, x
        )[0],
        "multi_margin_loss": _multi_margin,
        "multi_margin_loss_backward": lambda grad, x, target, *others: pulled_back(
            lambda wide: _multi_margin(cast(wide, x.dtype), target, *others), grad, x
        )[0],
        "smooth_l1_loss": formula(_smooth_l1, 2),
        "huber_loss": formula(_huber, 2),
        "mse_loss_backward": formula(_mse_backward, 3),
    }
)
