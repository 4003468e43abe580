"""Functions that take or give several arrays, or that widen an op."""

from __future__ import annotations

from operator import index

from tensorplug import _core
from tensorplug._conversion import asarray
from tensorplug._core import Device, Tensor
from tensorplug._dtypes import BOOL, COMPLEX, INTEGRAL, to_dtype
from tensorplug._operands import HALVES, as_tensors, check_kind
from tensorplug._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, SupportsIndex

    from tensorplug._core import DTypeLike, Operand

# For each result dtype of wide_matmul, the operand dtypes that give it.
_WIDENED = {
    _core.dtypes["int32"]: {_core.dtypes[name] for name in ("int8", "uint8", "int16", "uint16")},
    _core.dtypes["float32"]: HALVES,
}


def broadcast_shapes(*shapes: tuple[int | None, ...]) -> tuple[int | None, ...]:
    """Returns the shape that all of `shapes` broadcast to. An unknown dimension stays None."""
    if not all(hasattr(shape, "__len__") for shape in shapes):
        raise TypeError(f"broadcast_shapes: each shape must be a tuple, but got {shapes}")
    result: list[int | None] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        dims = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        known = [index(dim) for dim in dims if dim is not None]
        if len(known) > 1 or min(known, default=0) < 0:
            listed = " and ".join(str(tuple(shape)) for shape in shapes)
            raise ValueError(f"broadcast_shapes: cannot broadcast {listed}")
        result.append(None if None in dims else max(known, default=1))
    return tuple(result)


def broadcast_arrays(*arrays: Operand) -> tuple[Tensor, ...]:
    """Returns the arrays, each broadcast to the shape that they all broadcast to."""
    tensors = as_tensors(arrays)
    shape = broadcast_shapes(*(x.shape for x in tensors))
    if None not in shape:
        return tuple(x if x.shape == shape else ops.broadcast_to(x, shape) for x in tensors)
    like, *others = (ops.zeros_like(x, dtype=BOOL) for x in tensors)
    for other in others:
        like = like | other
    return tuple(ops.broadcast_like(x, like) for x in tensors)


def meshgrid(*arrays: Operand, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Returns a grid of coordinates for each vector, with one axis for each.

    With `indexing` "ij" the axes are in the order of the vectors, and with "xy" the
    first two are swapped.
    """
    order = str(indexing).strip().lower()
    if order not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if order == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [
        ops.reshape(x, [-1 if other == axis else 1 for other in range(len(axes))])
        for x, axis in zip(as_tensors(arrays), axes, strict=True)
    ]
    return tuple(map(ops.copy, broadcast_arrays(*lines)))


def unstack(x: Operand, /, *, axis: SupportsIndex = 0) -> tuple[Tensor, ...]:
    """Returns the slices of `x` along an axis, which they lack."""
    return tuple(ops.moveaxis(x, axis, 0))


def split(
    x: Operand, indices_or_sections: SupportsIndex | Sequence[SupportsIndex], /, axis: int = 0
) -> list[Tensor]:
    """Cuts `x` along an axis into views: so many of equal length, or before each given index."""
    (x,) = as_tensors([x])
    if not -x.ndim <= axis < x.ndim:
        raise _core.OutOfRangeError(f"split: axis {axis} is out of range for rank {x.ndim}")
    given: Any = indices_or_sections
    is_count = getattr(given, "ndim", 0) == 0 and not hasattr(given, "count")
    try:
        cuts = [index(number) for number in ([given] if is_count else given)]
    except TypeError:
        raise TypeError(f"split: expected a count or a list of indices, got {given!r}") from None
    if is_count:
        count, length = cuts[0], x.shape[axis]
        if length is None:
            raise ValueError(
                f"split: axis {axis} of shape {x.shape} differs between the components or depends "
                "on the data; give indices instead of a count"
            )
        if count < 1 or length % count != 0:
            raise ValueError(f"split: cannot cut a length of {length} into {count} equal parts")
        cuts = [length // count * i for i in range(1, count)]
    before = (slice(None),) * (axis % x.ndim)
    bounds = zip([0, *cuts], [*cuts, None], strict=True)
    return [x[(*before, slice(start, stop))] for start, stop in bounds]


def concat(arrays: Sequence[Operand], /, *, axis: SupportsIndex | None = 0) -> Tensor:
    """Joins the arrays along an axis that they have, or flattened if `axis` is None."""
    if axis is None and isinstance(arrays, (list, tuple)):
        return ops.concat([ops.reshape(x, -1) for x in as_tensors(arrays)])
    return ops.concat(arrays, axis=axis)


def repeat(x: Operand, repeats: Operand, /, *, axis: SupportsIndex | None = None) -> Tensor:
    """Repeats each element of an axis, or of the flattened `x`.

    `repeats` is one count, or an array with a count for each element. An array decides
    the shape of the result, so its values are read.
    """
    is_numpy_scalar = not isinstance(repeats, Tensor) and getattr(repeats, "ndim", None) == 0
    if isinstance(repeats, int) or is_numpy_scalar:
        return ops.repeat(x, repeats, axis=axis)
    x, counts = as_tensors([x, repeats])
    if axis is None:
        x, axis = ops.reshape(x, -1), 0
    if counts.dtype not in INTEGRAL and counts.size != 0:
        raise TypeError(f"repeat: repeats must be integers, not {counts.dtype}")
    positions = ops.arange_like(x, axis)
    if counts.shape not in ((), (1,), positions.shape):
        raise ValueError(f"repeat: repeats of shape {counts.shape} do not fit {positions.shape}")
    counts = ops.broadcast_like(asarray(counts, dtype=positions.dtype), positions)
    ends = ops.cumulative_sum(counts)
    if _core.is_traced(ends):
        raise TypeError("repeat: an array of counts decides the shape, so under jit pass an int")
    if ops.any((counts | ends) < 0):
        raise ValueError("repeat: repeats must not be negative, nor add up to 2**63")
    places = ops.arange(int(ops.sum(counts)), device=x.device)
    return ops.take(x, ops.searchsorted(ends, places, side="right"), axis=axis)


@_core.widened
def matmul(x1: Operand, x2: Operand, /, *, dtype: DTypeLike | None = None) -> Tensor:
    """The matrix product over the last two axes, with the others broadcast.

    A vector is a row as x1 and a column as x2. With `dtype`, the result is that of operands cast
    to it. No such copies are made for int32 from narrower integers, or float32 from halves.
    """
    if dtype is None:
        return ops.matmul(x1, x2)
    dtype = to_dtype("matmul", dtype)
    x1, x2 = as_tensors([x1, x2])
    common = _core.result_type((x1, x2))
    if common in _WIDENED.get(dtype, ()):
        return ops.wide_matmul(x1, x2)
    check_kind("matmul", common, dtype)
    return ops.matmul(*(asarray(x, dtype=dtype) for x in (x1, x2)))


def tensordot(
    x1: Operand,
    x2: Operand,
    /,
    *,
    axes: int | tuple[int | Sequence[int], int | Sequence[int]] = 2,
) -> Tensor:
    """The sum of products over pairs of axes. The other axes of x1 come before those of x2.

    axes is a number, to pair that many last axes of x1 with the first of x2, or
    the axes of x1 and those of x2.
    """
    if isinstance(axes, (tuple, list)):
        if len(axes) != 2:
            raise ValueError(f"tensordot: axes must be a number or a pair, not {axes}")
        return ops.linalg_tensordot(x1, x2, *axes)
    x1, x2 = as_tensors([x1, x2])
    if not 0 <= axes <= x1.ndim:
        raise ValueError(f"tensordot: axes must be from 0 to the rank, {x1.ndim}, not {axes}")
    return ops.linalg_tensordot(x1, x2, range(-axes, 0), range(axes))


def eye(
    n_rows: SupportsIndex,
    n_cols: SupportsIndex | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: Device | str | None = None,
) -> Tensor:
    """Returns a matrix with ones on diagonal `k`, however far out, and zeros elsewhere."""
    if isinstance(k, int):
        k = max(-(2**63), min(k, 2**63 - 1))
    return ops.eye(n_rows, n_cols, k=k, dtype=dtype, device=device)


def _is_complex(number: object) -> bool:
    """Of a Python number, or of a scalar of any library."""
    return isinstance(number, complex) or "complex" in str(getattr(number, "dtype", ""))


def linspace(
    start: complex,
    stop: complex,
    /,
    num: SupportsIndex,
    *,
    dtype: DTypeLike | None = None,
    device: Device | str | None = None,
    endpoint: bool = True,
) -> Tensor:
    """Returns `num` evenly spaced values from `start` to `stop`, which may be complex."""
    if dtype is None:
        is_complex = _is_complex(start) or _is_complex(stop)
    else:
        is_complex = to_dtype("linspace", dtype) in COMPLEX
    if not is_complex:
        return ops.linspace(start, stop, num, dtype=dtype, device=device, endpoint=endpoint)
    start, stop = complex(start), complex(stop)
    parts = (
        ops.linspace(first, last, num, device=device, endpoint=endpoint)
        for first, last in ((start.real, stop.real), (start.imag, stop.imag))
    )
    return asarray(ops.complex(*parts), dtype=dtype)
