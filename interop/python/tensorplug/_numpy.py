"""NumPy's own protocols. Imported only once NumPy's objects are in play."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tensorplug import _core
from tensorplug._core import Tensor
from tensorplug._methods import Methods
from tensorplug._ops import ops

# The ufuncs behind operators, and the op of each.
_OPERATORS = {
    "power": "pow",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
} | {
    name: name
    for name in (
        *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "matmul"),
        *("bitwise_and", "bitwise_or", "bitwise_xor"),
        *("less", "less_equal", "equal", "not_equal", "greater", "greater_equal"),
    )
}

# The functions that lose no gradient, since their derivative is zero.
_STEPWISE = {
    *("isfinite", "isinf", "isnan", "signbit", "ceil", "floor", "rint", "trunc"),
    *("logical_and", "logical_not", "logical_or", "logical_xor", "all", "any"),
    *("less", "less_equal", "equal", "not_equal", "greater", "greater_equal"),
}
# The functions that would call a tensor's method, and so give a tensor.
_DELEGATING = {*vars(Methods), "amax", "amin", "around", "moveaxis"}
# These comparisons answer False if converting an argument raises.
_FORGIVING = {getattr(f, "__wrapped__", f).__code__ for f in (np.array_equal, np.array_equiv)}


def _is_extension(name: str) -> bool:
    """Whether NumPy has the dtype only through ml_dtypes, and cannot exchange it."""
    return name.startswith(("bfloat", "float8", "bcomplex", "complex32"))


def numpy_dtype(dtype: _core.DType) -> np.dtype[Any]:
    if not _is_extension(dtype.name):
        return np.dtype(dtype.name)
    try:
        import ml_dtypes

        extension: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype.name))
    except (ImportError, AttributeError):
        raise TypeError(f"NumPy needs the ml_dtypes package for {dtype}") from None
    return extension


def to_array(x: Tensor, /, dtype: Any = None, copy: bool | None = None) -> Any:
    """Tensor.__array__."""
    if _core.is_tracked(x) and sys._getframe(1).f_code in _FORGIVING:
        x = ops.stop_gradient(x)
    _core.check_untracked(x, "__array__", "a NumPy array")
    may_write = copy is None and not _core.is_traced(x)
    host = _core.mirror(x) if may_write else _core.transfer(x, "cpu", None if copy else copy)
    if _is_extension(x.dtype.name):
        extension = numpy_dtype(x.dtype)
        bits = _core.reinterpret(host, _core.dtypes[f"uint{8 * x.dtype.itemsize}"])
        array = np.asarray(bits).view(extension)
    else:
        array = np.asarray(memoryview(host))
    return np.asarray(array, dtype) if copy is None else np.array(array, dtype, copy=copy)


def from_array(obj: Any, copy: bool | None) -> Tensor:
    """Imports what DLPack alone cannot: scalars, swapped bytes, ml_dtypes' types."""
    array = np.asarray(obj) if copy is None else np.asarray(obj, copy=copy)
    dtype = _core.dtypes.get(array.dtype.name)
    if dtype is None:
        raise TypeError(f"asarray: tensors cannot hold NumPy's {array.dtype}")
    if not array.dtype.isnative:
        if copy is False:
            raise ValueError("asarray: an array with swapped bytes needs a copy")
        array = array.astype(array.dtype.newbyteorder("="))
    if _is_extension(dtype.name):
        return _core.reinterpret(_core.from_buffer(array.view(f"u{dtype.itemsize}"), copy), dtype)
    return _core.from_buffer(array, copy)


def apply_ufunc(_: Tensor, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    """Tensor.__array_ufunc__: operators give tensors, and the rest NumPy computes."""
    if method == "__call__" and not kwargs and ufunc.__name__ in _OPERATORS:
        return _core.op(_OPERATORS[ufunc.__name__])(*inputs)
    # No tape or trace would see that write.
    written = inputs[:1] if method == "at" else kwargs.get("out", ())
    if any(isinstance(value, Tensor) for value in written):
        raise TypeError(f"{ufunc.__name__}: NumPy cannot write to a tensor; use `x[...] = value`")
    keywords = {name: _plain(value, ufunc.__name__) for name, value in kwargs.items()}
    return getattr(ufunc, method)(*(_plain(value, ufunc.__name__) for value in inputs), **keywords)


def apply_function(_: Tensor, func: Any, types: Any, args: Any, kwargs: Any, /) -> Any:
    """Tensor.__array_function__: NumPy computes, as it would if tensors had no methods."""
    default = np.ndarray.__array_function__
    if any(kind is not Tensor and kind.__array_function__ is not default for kind in types):
        return NotImplemented  # Another library's array decides.
    if not hasattr(func, "_implementation"):
        return NotImplemented  # It was given `like=`.
    if func.__name__ in _DELEGATING:
        if args:
            args = (_plain(args[0], func.__name__), *args[1:])
        elif "a" in kwargs:
            kwargs = {**kwargs, "a": _plain(kwargs["a"], func.__name__)}
    return func._implementation(*args, **kwargs)


def _plain(value: Any, caller: str) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    if not isinstance(value, Tensor):
        return value
    if caller in _STEPWISE and _core.is_tracked(value):
        value = ops.stop_gradient(value)
    _core.check_untracked(value, caller, "a NumPy array")
    return np.asarray(value)
