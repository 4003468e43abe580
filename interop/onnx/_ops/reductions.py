"""Reductions, scans, sorting and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend.indexing import along, on_axis

from .operands import INTEGERS, Ints, axis_of, cast, one, widened
from .table import row

Function = Callable[..., Tensor]


def _sum(x: Tensor, **where: Any) -> Tensor:
    return tp.sum(x, dtype=x.dtype, **where)


def _extreme(reduce: Function, is_max: bool) -> Function:
    def run(x: Tensor, **where: Any) -> Tensor:
        if x.size:
            return reduce(x, **where)
        if x.dtype in INTEGERS:
            limit: float = tp.iinfo(x.dtype).min if is_max else tp.iinfo(x.dtype).max
        else:
            limit = not is_max if x.dtype is tp.bool else -math.inf if is_max else math.inf
        return tp.full_like(tp.any(x, **where), limit, dtype=x.dtype)

    return run


def _real(x: Tensor) -> Tensor:
    return x / 1 if x.dtype in INTEGERS else widened(x)


def _reduction(reduce: Function) -> Function:
    def run(
        x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if axes is None or axes == []:
            axes = [] if noop_with_empty_axes else None
        return cast(reduce(x, axis=axes, keepdims=bool(keepdims)), x.dtype)

    return run


_REDUCTIONS: dict[str, Function] = {
    "L1": lambda x, **where: _sum(abs(x), **where),
    "L2": lambda x, **where: tp.sqrt(_sum(tp.square(_real(x)), **where)),
    "LogSum": lambda x, **where: tp.log(_sum(_real(x), **where)),
    "LogSumExp": lambda x, **where: tp.logsumexp(_real(x), **where),
    "Max": _extreme(tp.max, True),
    "Mean": lambda x, **where: (tp.mean if x.size else _sum)(x, **where),
    "Min": _extreme(tp.min, False),
    "Prod": lambda x, **where: tp.prod(x, dtype=x.dtype, **where),
    "Sum": _sum,
    "SumSquare": lambda x, **where: _sum(tp.square(widened(x)), **where),
}
for _name, _reduce in _REDUCTIONS.items():
    row(f"Reduce{_name}", numbers="axes")(_reduction(_reduce))


def _search(find: Function) -> Function:
    def run(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if not select_last_index:
            return find(x, axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - find(tp.flip(x, axis=axis), axis=axis, keepdims=bool(keepdims))

    return run


row("ArgMax")(_search(tp.argmax))
row("ArgMin")(_search(tp.argmin))


def _scan(scan: Function) -> Function:
    def run(x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = axis_of(one(axis), x.ndim)
        x = tp.flip(x, axis=axis) if reverse else x
        y = scan(x, axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
        y = y[along(axis, slice(-1))] if exclusive else y
        return tp.flip(y, axis=axis) if reverse else y

    return run


row("CumSum", numbers="axis")(_scan(tp.cumulative_sum))
row("CumProd", numbers="axis")(_scan(tp.cumulative_prod))


@row("TopK", numbers="k")
def _top_k(x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    return tuple(tp.top_k(x, one(k), axis=axis, mode="largest" if largest else "smallest"))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    if not x.size:
        return x
    places = on_axis(tp.arange(x.shape[axis], device=x.device), axis, x.ndim)
    return cast(tp.argmax(x, axis=axis, keepdims=True) == places, x.dtype)


def _over_one_axis(function: Function) -> Function:
    return lambda x, axis=-1: function(x, axis_of(axis, x.ndim))


def _over_last_axes(function: Function) -> Function:
    def run(x: Tensor, axis: int = 1) -> Tensor:
        axis = axis_of(axis, x.ndim)
        lines = tp.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
        return tp.reshape(function(lines, axis), x.shape)

    return run


_SOFTMAXES: dict[str, Function] = {
    "Hardmax": _hardmax,
    "LogSoftmax": tp.nn.log_softmax,
    "Softmax": tp.nn.softmax,
}
for _name, _function in _SOFTMAXES.items():
    row(_name, until=12)(_over_last_axes(_function))
    row(_name)(_over_one_axis(_function))
