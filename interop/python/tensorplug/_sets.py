"""Functions that pick elements by their values."""

from __future__ import annotations

from tensorplug._conversion import asarray
from tensorplug._core import Tensor
from tensorplug._dtypes import BOOL, INT64
from tensorplug._operands import length_of
from tensorplug._ops import ops
from tensorplug._results import TopKResult, UniqueAllResult, UniqueCountsResult, UniqueInverseResult

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorplug._core import Operand


def nonzero(x: Operand, /) -> tuple[Tensor, ...]:
    """Returns the indices of the elements that are not zero, as one vector for each axis."""
    mask = asarray(x, dtype=BOOL)
    if mask.ndim == 0:
        raise ValueError("nonzero: needs rank 1 or more, but got shape ()")
    rest = ops.flatnonzero(mask)
    indices = []
    for axis in range(mask.ndim - 1, 0, -1):
        length = length_of(mask, axis)
        indices.append(rest % length)
        rest = rest // length
    return (rest, *reversed(indices))


def top_k(x: Operand, k: int, /, *, axis: int = -1, mode: str = "largest") -> TopKResult:
    """Returns the `k` largest or "smallest" elements along an axis, and their indices.

    The most extreme comes first. NaN is greatest, and equal elements keep their order.
    """
    return TopKResult(*ops.top_k(x, k, axis=axis, mode=mode))


class _Runs:
    """The runs of equal elements in a flattened and sorted array.

    `indices` and `inverse_indices` need `with_order`, which makes the sort slower.
    """

    def __init__(self, x: Operand, *, with_order: bool = False) -> None:
        self._x = asarray(x)
        flat = ops.reshape(self._x, -1)
        if with_order:
            self._order = ops.argsort(flat)
        ordered = ops.take(flat, self._order) if with_order else ops.sort(flat)
        leader = ops.ones_like(ordered[:1], dtype=BOOL)
        self._begins = ops.concat([leader, ordered[1:] != ordered[:-1]])
        self._starts = ops.flatnonzero(self._begins)
        self.values = ops.take(ordered, self._starts)

    def indices(self) -> Tensor:
        return ops.take(self._order, self._starts)

    def inverse_indices(self) -> Tensor:
        runs = ops.cumulative_sum(self._begins) - 1
        like = ops.zeros_like(self._x, dtype=INT64)
        return ops.reshape_like(ops.put(runs, self._order, runs), like)

    def counts(self) -> Tensor:
        return ops.diff(self._starts, append=length_of(self._begins, 0))


def unique_values(x: Operand, /) -> Tensor:
    """Returns the distinct elements of `x` in ascending order. Every NaN is distinct."""
    return _Runs(x).values


def unique_counts(x: Operand, /) -> UniqueCountsResult:
    """Returns `unique_values`, and how often each occurs."""
    runs = _Runs(x)
    return UniqueCountsResult(runs.values, runs.counts())


def unique_inverse(x: Operand, /) -> UniqueInverseResult:
    """Returns `unique_values`, and the place among them of each element of `x`."""
    runs = _Runs(x, with_order=True)
    return UniqueInverseResult(runs.values, runs.inverse_indices())


def unique_all(x: Operand, /) -> UniqueAllResult:
    """Returns `unique_values`, the flat index where each first occurs, the inverse and counts."""
    runs = _Runs(x, with_order=True)
    return UniqueAllResult(runs.values, runs.indices(), runs.inverse_indices(), runs.counts())
