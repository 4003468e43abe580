"""Loads a model and its weights from files or from bytes.

The protocol buffer library would hold the file's bytes and its own copy of the weights together.
So we step through the file's outer fields, give it all but the large weights, and read those
straight into arrays.
"""

from __future__ import annotations

import io
import math
import os
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, numpy_helper

from . import _arrays

# The numbers of the fields that lead to a weight's bytes, in a model, a graph and a tensor.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_LARGE = 1 << 16
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # The bytes of a field of each other wire type.


class Loaded(NamedTuple):
    model: Any
    arrays: dict[str, Any]  # The weights of the main graph whose bytes `model` lacks.
    path: str | None  # Absolute, if the model came from a file.


def load(source: Any) -> Loaded:
    try:
        if isinstance(source, onnx.ModelProto):
            what, loaded = "the ModelProto is", Loaded(source, {}, None)
        elif isinstance(source, (bytes, bytearray, memoryview)):
            what = "the bytes are"
            loaded = _parse(io.BytesIO(source), None)
        elif isinstance(source, (str, os.PathLike)):
            what = f"{os.fspath(source)} is"
            with open(source, "rb") as file:
                loaded = _parse(file, os.path.abspath(source))
        else:
            raise TypeError(f"expected a path, bytes or a ModelProto, got {type(source).__name__}")
    except DecodeError:
        raise ValueError(f"{what} not an ONNX model, or one that is cut short") from None
    # A file that is cut between two fields still parses, but lacks those at its end.
    if not (loaded.model.graph.output and loaded.model.opset_import):
        raise ValueError(f"{what} not a whole ONNX model: it has no outputs or no opset")
    return loaded


def _parse(file: BinaryIO, path: str | None) -> Loaded:
    model, arrays, end = onnx.ModelProto(), {}, file.seek(0, os.SEEK_END)
    file.seek(0)
    while graph_end := _merge_until(_GRAPH, model, file, end):
        while tensor_end := _merge_until(_INITIALIZER, model.graph, file, graph_end):
            tensor, data = model.graph.initializer.add(), b""
            while data_end := _merge_until(_RAW_DATA, tensor, file, tensor_end):
                data = file.read(data_end - file.tell())
            dtype = _arrays.DTYPES.get(tensor.data_type)
            fits = dtype and len(data) == math.prod(tensor.dims) * dtype.itemsize
            if dtype and data and fits and min(tensor.dims) > 0:
                flat = np.frombuffer(data, _arrays.numpy_dtype(dtype))
                arrays[tensor.name] = flat.reshape(tensor.dims)
            elif data:
                tensor.raw_data = data
    return Loaded(model, arrays, path)


def _merge_until(wanted: int, message: Any, file: BinaryIO, end: int) -> int | None:
    """Merges the file's fields into `message`, up to the offset `end`.

    At a large field with the number `wanted` it stops, and leaves the file at the field's contents.
    It then returns the offset at which those end, and otherwise None.
    """
    while (start := file.tell()) < end:
        number, kind = divmod(_varint(file), 8)
        size = _varint(file) if kind in (_VARINT, _SIZED) else _FIXED_SIZES.get(kind, end)
        stop = file.tell() + (0 if kind == _VARINT else size)
        if stop > end:
            raise DecodeError
        if (number, kind) == (wanted, _SIZED) and size >= _LARGE:
            return stop
        file.seek(start)
        message.MergeFromString(file.read(stop - start))
    return None


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError


def array_of(tensor: Any, model_path: str | None, what: str) -> Any:
    """Returns the elements of one of a model's tensors, which may be sparse or external."""
    if isinstance(tensor, onnx.SparseTensorProto):
        values, places = (array_of(x, model_path, what) for x in (tensor.values, tensor.indices))
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.flat[np.ravel_multi_index(places.T, dense.shape) if places.ndim > 1 else places] = (
            values
        )
        return dense
    folder = ""
    if external_data_helper.uses_external_data(tensor):
        # ONNX stores the bytes that it reads in the message, so it gets a copy that we drop.
        tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
        for entry in tensor.external_data:
            if entry.key == "location":
                folder, entry.value = os.path.split(_file_of(what, entry.value, model_path))
    try:
        return numpy_helper.to_array(tensor, folder)
    except (ValueError, onnx.checker.ValidationError) as error:
        raise ValueError(f"cannot read {what}: {error}") from None


def _file_of(what: str, location: str, model_path: str | None) -> str:
    """Returns the real path of external data, if that lies in the model's folder.

    Where the model is a link, as in Hugging Face's cache, the folder of its target counts too.
    """
    if model_path is None:
        raise ValueError(f"{what} is in the file {location!r}, so load the model by its path")
    folder = os.path.dirname(model_path)
    real = os.path.realpath(os.path.join(folder, location))
    allowed = os.path.realpath(folder), os.path.dirname(os.path.realpath(model_path))
    if not any(os.path.commonpath([real, each]) == each for each in allowed):
        raise ValueError(f"{what} is in {location!r}, which is outside the model's folder")
    if not os.path.exists(real):
        raise FileNotFoundError(f"{what} is in the file {real}, which is missing")
    return real
