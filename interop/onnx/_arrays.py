"""Converts ONNX's dtypes and NumPy's arrays to ours, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper

import tensorplug as tp
from tensorplug import DType, Tensor

# The ml_dtypes package gives NumPy the floats that it lacks, under the names that we use too.
_NUMPY = {code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()}
DTYPES: dict[int, DType] = {
    code: getattr(tp, dtype.name)
    for code, dtype in _NUMPY.items()
    if isinstance(getattr(tp, dtype.name, None), DType)
}
CODES = {dtype: code for code, dtype in DTYPES.items()}


def _is_from_ml_dtypes(dtype: Any) -> bool:
    """NumPy does not pass such a dtype through DLPack, so it travels as bits."""
    return dtype.type.__module__ == "ml_dtypes"


def name_of(code: int) -> str:
    """Returns ONNX's name for a dtype, such as "float"."""
    known = code in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(code)).lower() if known else f"number {code}"


def numpy_dtype(dtype: DType) -> Any:
    return _NUMPY[CODES[dtype]]


def from_numpy(array: Any, constant: bool = False) -> Tensor:
    """Returns a tensor on the CPU, which shares the array's memory if NumPy has its dtype."""
    if _is_from_ml_dtypes(array.dtype):
        bits = tp.asarray(array.view(f"u{array.itemsize}"), device="cpu")
        return tp.bitcast(bits, array.dtype.name)
    return tp.asarray(array, device="cpu", constant=constant)


def to_numpy(x: Tensor) -> Any:
    x = x.to_device("cpu")
    if not _is_from_ml_dtypes(numpy_dtype(x.dtype)):
        return np.asarray(x)
    return np.asarray(tp.bitcast(x, f"uint{8 * x.dtype.itemsize}")).view(numpy_dtype(x.dtype))


def each_tensor(function: Any, value: Any) -> Any:
    """Applies a function to a tensor or to those of a sequence. An empty optional stays."""
    if isinstance(value, list):
        return [each_tensor(function, item) for item in value]
    return None if value is None else function(value)


def moved(value: Any, device: tp.Device | str) -> Any:
    return each_tensor(lambda x: x.to_device(device), value)
