"""The interface of `onnx.backend`, through which ONNX's own tests run.

A device is one of our specs. "CPU" means the default device, since ONNX's runner knows no other.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import tensorplug as tp

from ._session import InferenceSession

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _device(name: str) -> tp.Device:
    return tp.device(None if name == "CPU" else name.lower() if name.startswith("CUDA") else name)


class _Prepared(base.BackendRep):  # type: ignore[misc]
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._results = base.namedtupledict("Outputs", [x.name for x in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Takes a dict, a list in the order of the model's inputs, or one array."""
        if not isinstance(inputs, Mapping):
            names = [each.name for each in self._session.get_inputs()]
            inputs = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            if len(inputs) > len(names):
                raise ValueError(f"the model has {len(names)} inputs, but got {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=False))
        return self._results(*self._session.run(None, inputs))


class Backend(base.Backend):  # type: ignore[misc]
    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> _Prepared:
        return _Prepared(InferenceSession(model, device=_device(device)))

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> Any:
        given = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        untyped = helper.make_empty_tensor_value_info
        graph = helper.make_graph(
            [node], "node", list(map(untyped, given)), list(map(untyped, filter(None, node.output)))
        )
        version = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device).run(given)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            _device(device)
        except (ValueError, RuntimeError, OSError):
            return False
        return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
