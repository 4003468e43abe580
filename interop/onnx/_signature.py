"""What a model declares of its inputs and outputs, and the check of what a caller feeds it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

import tensorplug as tp
from tensorplug._frontend.narrowing import stand_ins

from . import _arrays


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A dimension is a number, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]
    _declared: Any = field(repr=False, compare=False)

    @property
    def is_optional(self) -> bool:
        return self.type.startswith("optional")


def describe(info: Any) -> NodeArg:
    # A copy, since a part of a protocol buffer would keep all the weights in memory.
    declared = onnx.TypeProto.FromString(info.type.SerializeToString())
    return NodeArg(info.name, _type_name(declared), _dimensions(declared), declared)


def _type_name(declared: Any) -> str:
    for kind, word in ("sequence_type", "seq"), ("optional_type", "optional"):
        if declared.HasField(kind):
            return f"{word}({_type_name(getattr(declared, kind).elem_type)})"
    return f"tensor({_arrays.name_of(declared.tensor_type.elem_type)})"


def _dimensions(declared: Any) -> list[int | str | None]:
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in declared.tensor_type.shape.dim
    ]


def checked(argument: NodeArg, value: Any, device: tp.Device) -> Any:
    """Returns what was fed for an input as our tensors on the device."""
    return _convert(f"input {argument.name!r}", argument._declared, value, device, True)


def reported(output: NodeArg, value: Any) -> Any:
    """Returns an output as NumPy arrays, in 64 bits where the device held it in 32."""
    declared = output._declared
    while (kind := declared.WhichOneof("value")) in ("optional_type", "sequence_type"):
        declared = getattr(declared, kind).elem_type
    dtype = _arrays.DTYPES.get(declared.tensor_type.elem_type)

    def to_numpy(x: tp.Tensor) -> Any:
        if dtype is not None and stand_ins(x.device).get(dtype) is x.dtype:
            x = tp.astype(x.to_device("cpu"), dtype)
        return _arrays.to_numpy(x)

    return _arrays.each_tensor(to_numpy, value)


def _convert(what: str, declared: Any, value: Any, device: tp.Device, has_shape: bool) -> Any:
    if declared.HasField("optional_type"):
        inner = declared.optional_type.elem_type
        return None if value is None else _convert(what, inner, value, device, has_shape)
    if declared.HasField("sequence_type"):
        if not isinstance(value, (list, tuple)):
            raise TypeError(f"{what} must be a list of arrays, not {type(value).__name__}")
        inner = declared.sequence_type.elem_type
        return [_convert(f"an item of {what}", inner, item, device, False) for item in value]

    dtype = _arrays.DTYPES.get(declared.tensor_type.elem_type)
    x = _as_tensor(what, value, dtype)
    if dtype is not None and x.dtype is not stand_ins(x.device).get(dtype, dtype):
        raise TypeError(f"{what} must have the dtype {dtype.name}, not {x.dtype.name}")
    dims = _dimensions(declared)
    # As for ONNX Runtime, a shape with no dimensions says nothing.
    if has_shape and dims:
        pairs = zip(dims, x.shape, strict=False)
        if x.ndim != len(dims) or any(isinstance(dim, int) and dim != n for dim, n in pairs):
            raise ValueError(f"{what} must have the shape {dims}, not {list(x.shape)}")
    return x.to_device(device)


def _as_tensor(what: str, value: Any, dtype: tp.DType | None) -> tp.Tensor:
    try:
        if isinstance(value, (np.ndarray, np.generic)):
            return _arrays.from_numpy(np.asarray(value, value.dtype.newbyteorder("=")))
        x = tp.asarray(value, device=None if hasattr(value, "__dlpack__") else "cpu")
    except (TypeError, ValueError, BufferError) as error:
        raise TypeError(f"{what} is no array of numbers: {error}") from None
    if hasattr(value, "__dlpack__") or dtype is None:
        return x
    # Python's numbers take the input's dtype, unless that would drop their fractions.
    is_exact = tp.isdtype(dtype, ("bool", "integral"))
    if is_exact and x.size and not tp.isdtype(x.dtype, ("bool", "integral")):
        return x
    return tp.asarray(value, dtype=dtype, device="cpu")
