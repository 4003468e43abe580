"""Tells `torch.compile` of "tp", whichever backend a program names."""

from __future__ import annotations

from typing import Any

import torch

from .. import _schemas
from .._devices import is_ours
from .replacing import replace, when_imported


def apply() -> None:
    _mend_inductor()
    when_imported("torch._dynamo.trace_rules", hide_from_dynamo)


def hide_from_dynamo(trace_rules: Any) -> None:
    """Keeps Dynamo from compiling our kernels, where a part of a compiled function runs eagerly."""
    trace_rules.add("tensorplug")


def _mend_inductor() -> None:
    """Inductor, the default backend, has no code for "tp"."""

    @replace(torch._TorchCompileInductorWrapper, "__call__")
    def _(original: Any, self: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        values = [node.meta.get("example_value") for node in module.graph.nodes]
        if not any(is_ours(t.device) for t in _schemas.tensors_in(values)):
            return original(self, module, *args, **kwargs)
        from .._compile.backend import backend

        return backend(module, *args)
