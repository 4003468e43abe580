"""The settings that scripts give ONNX Runtime. We take them, but only the device matters."""

from __future__ import annotations

import enum
import types


class SessionOptions(types.SimpleNamespace):
    """Takes any attribute, and changes nothing."""

    intra_op_num_threads = inter_op_num_threads = 0

    def add_session_config_entry(self, key: str, value: str) -> None:
        pass

    def add_free_dimension_override_by_name(self, name: str, length: int) -> None:
        pass


class RunOptions(types.SimpleNamespace):
    """Takes any attribute, and changes nothing."""

    def add_run_config_entry(self, key: str, value: str) -> None:
        pass


class GraphOptimizationLevel(enum.Enum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.Enum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


def get_available_providers() -> list[str]:
    """Lists the CPU provider too, since scripts expect every ONNX Runtime to have it."""
    return ["TensorplugExecutionProvider", "CPUExecutionProvider"]


def get_device() -> str:
    """Always "CPU". Scripts choose providers by it, and for "GPU" would ask for CUDA's."""
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Changes nothing, since we log nothing."""
