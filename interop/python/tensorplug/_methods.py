"""NumPy's common methods, for tensors.

A method is an op of the table, called by one of NumPy's conventions. The build writes the stub
of this module from what `Methods` then holds.
"""

from __future__ import annotations

import tensorplug
from tensorplug import _core
from tensorplug._core import Op, OutOfRangeError, Tensor
from tensorplug._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, SupportsIndex

    from tensorplug._core import Axes, DTypeLike, Operand

    Method = Callable[..., Tensor]

_package: Any = tensorplug  # It imports a function that is written in Python at its first use.


class Methods:
    """Holds each method that this module gives to tensors."""


def _method(function: Callable[..., object]) -> None:
    function.__qualname__ = f"Tensor.{function.__name__}"
    for kind in Methods, Tensor:
        setattr(kind, function.__name__, function)


# ----- The conventions that several ops share.


def _plain(op: Op) -> Method:
    def method(self: Tensor, /) -> Tensor:
        return op(self)

    return method


def _reduction(op: Op) -> Method:
    def method(self: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
        return op(self, axis=axis, keepdims=keepdims)

    return method


def _total(op: Method) -> Method:
    def method(
        self: Tensor,
        /,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
    ) -> Tensor:
        return op(self, axis=axis, dtype=dtype, keepdims=keepdims)

    return method


def _average(op: Op) -> Method:
    return _total(lambda x, dtype, **keywords: op(_inexact(op, x, dtype), **keywords))


def _spread(op: Op) -> Method:
    def method(
        self: Tensor,
        /,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        return op(_inexact(op, self, dtype), axis=axis, correction=ddof, keepdims=keepdims)

    return method


def _running(op: Op) -> Method:
    def method(
        self: Tensor, /, axis: SupportsIndex | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        return op(_flat_unless(axis, self), axis=axis, dtype=dtype)

    return method


def _inexact(op: Op, x: Tensor, dtype: DTypeLike | None) -> Tensor:
    if dtype is None:
        return x
    x = ops.astype(x, dtype) if x.dtype != dtype else x
    if not x.dtype.name.startswith(("float", "bfloat", "complex")):
        raise TypeError(f"{op.__name__}: dtype must be floating-point or complex, not {x.dtype}")
    return x


def _flat_unless(axis: SupportsIndex | None, x: Tensor) -> Tensor:
    return ops.reshape(x, -1) if axis is None else x


# The ops that share each convention, as "op" or "method=op".
_CONVENTIONS: dict[Callable[[Op], Method], str] = {
    _plain: "conj conjugate=conj copy",
    _reduction: "all any argmax argmin max min",
    _total: "prod sum",
    _average: "mean",
    _spread: "std var",
    _running: "cumprod=cumulative_prod cumsum=cumulative_sum",
}


def _add_ops() -> None:
    for convention, entries in _CONVENTIONS.items():
        for entry in entries.split():
            op = _core.op(entry.rpartition("=")[2])
            method = convention(op)
            method.__name__, method.__doc__ = entry.partition("=")[0], op.__doc__
            _method(method)


_add_ops()

# ----- The methods that have a convention of their own.


@_method
def argsort(self: Tensor, /, axis: SupportsIndex | None = -1) -> Tensor:
    """The indices that sort an axis, or the flattened tensor. The sort is stable."""
    return ops.argsort(_flat_unless(axis, self), axis=-1 if axis is None else axis)


@_method
def astype(self: Tensor, /, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
    """Casts to `dtype`. If `copy` is False and nothing changes, returns the tensor itself."""
    return _package.astype(self, dtype, copy=copy)  # type: ignore[no-any-return]


@_method
def clip(self: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """The tensor, but no less than `min` and no greater than `max`."""
    return ops.clip(self, min, max)


@_method
def flatten(self: Tensor, /) -> Tensor:
    """A copy with one axis."""
    return ops.reshape(self, -1, copy=True)


@_method
def nonzero(self: Tensor, /) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements that are not zero."""
    return _package.nonzero(self)  # type: ignore[no-any-return]


@_method
def ravel(self: Tensor, /) -> Tensor:
    """The elements along one axis, as a view where that is possible."""
    return ops.reshape(self, -1)


@_method
def repeat(self: Tensor, /, repeats: Operand, axis: SupportsIndex | None = None) -> Tensor:
    """Repeats each element of an axis, or of the flattened tensor."""
    return _package.repeat(self, repeats, axis=axis)  # type: ignore[no-any-return]


@_method
def reshape(self: Tensor, /, *shape: Axes, copy: bool | None = None) -> Tensor:
    """The elements in another shape: a tuple, or its dimensions, of which one may be -1."""
    if not shape:
        raise TypeError("reshape: needs a shape")
    return ops.reshape(self, shape[0] if len(shape) == 1 else shape, copy=copy)


@_method
def round(self: Tensor, /, decimals: int = 0) -> Tensor:
    """Rounds to so many decimal places. Ties go to the even digit."""
    decimals = range(decimals).stop  # As operator.index, which would cost an import.
    if "int" in self.dtype.name and decimals < 0:
        step: int = 10 ** min(-decimals, 20)
        if step > _package.iinfo(self).max:
            return ops.zeros_like(self)
        steps = self // step
        return (steps + (self % step + (steps & 1) > step // 2)) * step
    if decimals == 0 or not self.dtype.name.startswith(("float", "bfloat", "complex")):
        return ops.round(self)
    x = ops.astype(self, "float32") if self.dtype.itemsize == 2 else self
    scale = 10.0 ** min(abs(decimals), 308)
    if decimals < 0:
        rounded = ops.round(x / scale) * scale
    else:
        # A number that overflows here has no digits so far to the right.
        scaled = x * scale
        rounded = ops.where(ops.isfinite(scaled), ops.round(scaled) / scale, x)
    return rounded if x is self else ops.astype(rounded, self.dtype)


@_method
def squeeze(self: Tensor, /, axis: Axes | None = None) -> Tensor:
    """A view without the given axes of length 1, or without all of those."""
    if axis is None:
        axis = [place for place, length in enumerate(self.shape) if length == 1]
    return ops.squeeze(self, axis)


@_method
def swapaxes(self: Tensor, axis1: int, axis2: int, /) -> Tensor:
    """A view with two axes swapped."""
    axes = list(range(self.ndim))
    for axis in axis1, axis2:
        if not -self.ndim <= axis < self.ndim:
            raise OutOfRangeError(f"swapaxes: axis {axis} is out of range for rank {self.ndim}")
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return ops.permute_dims(self, axes)


@_method
def take(self: Tensor, /, indices: Operand, axis: SupportsIndex | None = None) -> Tensor:
    """The slices of an axis at the indices, or those elements of the flattened tensor."""
    return ops.take(_flat_unless(axis, self), indices, axis=axis)


@_method
def transpose(self: Tensor, /, *axes: Axes | None) -> Tensor:
    """A view with the axes in the given order, as a tuple or one by one, or else reversed."""
    order = axes[0] if len(axes) == 1 else axes or None
    return ops.permute_dims(self, range(self.ndim)[::-1] if order is None else order)
