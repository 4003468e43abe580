"""Runs ONNX models on every tensorplug device, through the names of ONNX Runtime."""

try:
    import onnx  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("tensorplug.onnx needs the extra tensorplug[onnx]; install that") from error

from ._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._session import InferenceSession

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
