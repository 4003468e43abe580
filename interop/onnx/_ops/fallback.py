"""Runs an op with NumPy, where our ops cannot express it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._scopes import timed_fallback


def run_with_numpy(op: str, compute: Callable[..., Any], *inputs: Tensor) -> Any:
    """Does the op with NumPy, as `compute(*arrays)`. Off the CPU, that is a fallback."""

    def run() -> Any:
        return compute(*(np.asarray(x.to_device("cpu")) for x in inputs))

    name, device = f"onnx::{op}", inputs[0].device
    if device.kind == "cpu":
        return run()
    tp.fallback.note(name, device)
    return timed_fallback(name, device, lambda: inputs, run)
