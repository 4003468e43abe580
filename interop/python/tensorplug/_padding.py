"""NumPy's pad."""

from __future__ import annotations

from operator import index

from tensorplug._conversion import asarray
from tensorplug._core import Tensor
from tensorplug._operands import as_tensors, is_list
from tensorplug._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from tensorplug._core import Operand


def _folded(places: Tensor, period: int, mirror: int) -> Tensor:
    places = places % period
    return ops.minimum(places, mirror - places)


# By mode: the element that stands at each place, on or off an axis of length n.
_SOURCES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "edge": lambda places, n: ops.clip(places, 0, n - 1),
    "wrap": lambda places, n: places % n,
    "reflect": lambda places, n: _folded(places, max(2 * n - 2, 1), 2 * n - 2),
    "symmetric": lambda places, n: _folded(places, 2 * n, 2 * n - 1),
}


def pad(
    x: Operand,
    /,
    pad_width: Operand,
    mode: str = "constant",
    *,
    constant_values: Operand | None = None,
) -> Tensor:
    """Adds elements before and after each axis, as NumPy does.

    `pad_width` is a number, a (before, after) pair, or such a pair for each axis; so is
    `constant_values`, which defaults to zero. `mode` is "constant", "edge", "wrap", "reflect",
    or "symmetric", which is to reflect and repeat the edge.
    """
    (x,) = as_tensors([x])
    try:
        widths = [(index(low), index(high)) for low, high in _pairs("pad_width", pad_width, x.ndim)]
    except TypeError:
        raise TypeError(f"pad: pad_width takes integers, got {pad_width!r}") from None
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"pad: pad_width must not be negative, but is {pad_width}")
    word = str(mode).strip().lower()
    if word == "constant":
        return _with_constants(x, widths, constant_values)
    if word not in _SOURCES:
        raise ValueError(f"pad: mode must be one of constant, {', '.join(_SOURCES)}; got {mode!r}")
    if constant_values is not None:
        raise ValueError(f"pad: mode {mode!r} takes no constant_values")
    padded = x
    for axis, ((low, high), length) in enumerate(zip(widths, x.shape, strict=True)):
        if low == high == 0:
            continue
        if not length:
            why = (
                "is empty"
                if length == 0
                else "differs between the components or depends on the data"
            )
            raise ValueError(
                f"pad: mode {mode!r} cannot extend axis {axis} of shape {x.shape}, which {why}"
            )
        places = ops.arange(-low, length + high, device=x.device)
        padded = ops.take(padded, _SOURCES[word](places, length), axis=axis)
    return ops.copy(x) if padded is x else padded


def _with_constants(x: Tensor, widths: list[tuple[int, int]], values: Any) -> Tensor:
    def padded(x: Tensor, value: Any, low: list[int], high: list[int]) -> Tensor:
        value = None if value is None else asarray(value, dtype=x.dtype, device=x.device)
        return ops.pad(x, value, low=low, high=high)

    if not is_list(values):
        return padded(x, values, [low for low, _ in widths], [high for _, high in widths])
    # A corner gets the value of its last axis.
    zeros, result = [0] * x.ndim, x
    for axis, (before, after) in enumerate(_pairs("constant_values", values, x.ndim)):
        low, high = ([*zeros[:axis], width, *zeros[axis + 1 :]] for width in widths[axis])
        result = padded(padded(result, before, low, zeros), after, zeros, high)
    return ops.copy(x) if result is x else result


def _pairs(name: str, value: Any, rank: int) -> list[list[Any]]:
    """Broadcasts `value` to the shape (rank, 2)."""
    items = list(value) if is_list(value) else [value]
    rows = items if items and all(map(is_list, items)) else [items]
    is_regular = all(len(row) in (1, 2) and not any(map(is_list, row)) for row in rows)
    if not is_regular or len(rows) not in (1, rank):
        raise ValueError(
            f"pad: {name} must be a number, a (before, after) pair, or a pair for each of the "
            f"{rank} axes; got {value!r}"
        )
    return [[row[0], row[-1]] for row in rows] * (rank if len(rows) == 1 else 1)
