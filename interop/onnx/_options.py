"""The settings that scripts give ONNX Runtime. We take them, but only the device matters."""

from __future__ import annotations

import enum
import types


class SessionOptions(types.SimpleNamespace):
    """Takes any attribute, and changes nothing."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        pass


class GraphOptimizationLevel(enum.Enum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.Enum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


def get_available_providers() -> list[str]:
    return ["TensorplugExecutionProvider"]
