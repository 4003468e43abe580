"""InferenceSession, as ONNX Runtime has it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import tensorplug as tp

from . import _signature
from ._loading import load
from ._options import get_available_providers
from ._reading import Reader
from ._running import Executable
from ._signature import NodeArg
from ._simplifying import simplify

# Before this version of the format, all the weights had to be listed among the inputs.
_FIRST_WITH_DEFAULTS = 4


class InferenceSession:
    """A model that is ready to run on `device`, which by default is the default device.

    The model is a path, bytes or an `onnx.ModelProto`. ONNX Runtime's other arguments are taken,
    and change nothing. Any thread may call `run`.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        disabled_optimizers: object = None,
        device: tp.Device | str | None = None,
    ) -> None:
        if isinstance(sess_options, str | tp.Device):
            raise TypeError("the second argument is a SessionOptions; pass a device as `device=`")
        self._device = tp.device(device)
        model, arrays, path = load(path_or_bytes)
        graph = model.graph
        weights = {each.name for each in graph.initializer}
        weights.update(each.values.name for each in graph.sparse_initializer)
        has_defaults = model.ir_version >= _FIRST_WITH_DEFAULTS
        self._arguments = {
            each.name: _signature.describe(each)
            for each in graph.input
            if has_defaults or each.name not in weights
        }
        self._defaults = weights & self._arguments.keys()
        self._outputs = [_signature.describe(each) for each in graph.output]
        self._metadata = SimpleNamespace(
            producer_name=model.producer_name,
            graph_name=graph.name,
            graph_description=graph.doc_string,
            domain=model.domain,
            description=model.doc_string,
            version=model.model_version,
            custom_metadata_map={each.key: each.value for each in model.metadata_props},
        )
        ours = Reader(self._device, path, model.functions).model(model, arrays)
        del model, graph, arrays  # Weights that are transformed or moved can then be freed.
        simplify(ours)
        self._executable = Executable(ours, self._device)
        # A weight that a run overrides is no constant, so that takes a graph of its own.
        source = path or path_or_bytes
        prepare = functools.partial(_prepare, source if self._defaults else None, self._device)
        self._overriding = functools.lru_cache(2)(prepare)

    def get_inputs(self) -> list[NodeArg]:
        return [each for name, each in self._arguments.items() if name not in self._defaults]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [each for name, each in self._arguments.items() if name in self._defaults]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_modelmeta(self) -> SimpleNamespace:
        return self._metadata

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """Changes nothing, since the session has its device."""

    def disable_fallback(self) -> None:
        """Changes nothing, since a session never moves to another device."""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """Returns the named outputs, or all.

        They are NumPy arrays. If any input is a tensorplug tensor, they are tensors on the device.
        """
        places = self._places_of(output_names)
        if not isinstance(input_feed, Mapping):
            raise TypeError(f"run: expected a dict of inputs, got {type(input_feed).__name__}")
        overridden = self._defaults & input_feed.keys()
        taken = [
            each
            for name, each in self._arguments.items()
            if name in overridden or name not in self._defaults
        ]
        unknown = [name for name in input_feed if name not in self._arguments]
        missing = [x.name for x in taken if x.name not in input_feed and not x.is_optional]
        if unknown or missing:
            faults = [f"has no input {name!r}" for name in unknown]
            faults += [f"needs the input {name!r}" for name in missing]
            names = [each.name for each in self.get_inputs()]
            raise ValueError(f"the model {' and '.join(faults)}; its inputs are {names}")
        inputs = [
            _signature.checked(each, input_feed.get(each.name), self._device) for each in taken
        ]
        executable = self._overriding(frozenset(overridden)) if overridden else self._executable
        results = executable.run([], *inputs)
        if any(map(_has_tensor, input_feed.values())):
            return [results[place] for place in places]
        return [_signature.reported(self._outputs[place], results[place]) for place in places]

    def _places_of(self, output_names: Sequence[str] | None) -> Sequence[int]:
        if isinstance(output_names, str):
            raise TypeError(f"run: expected a list of names, such as [{output_names!r}], or None")
        if not output_names:
            return range(len(self._outputs))
        if wrong := [type(name).__name__ for name in output_names if not isinstance(name, str)]:
            raise TypeError(f"run: expected a list of names, but it holds a {wrong[0]}")
        places = {each.name: place for place, each in enumerate(self._outputs)}
        if unknown := [name for name in output_names if name not in places]:
            raise ValueError(f"the model has no output {unknown[0]!r}; its outputs are {[*places]}")
        return [places[name] for name in output_names]


def _has_tensor(value: object) -> bool:
    return isinstance(value[0] if isinstance(value, (list, tuple)) and value else value, tp.Tensor)


def _prepare(source: Any, device: tp.Device, overridden: frozenset[str]) -> Executable:
    model, arrays, path = load(source)
    graph = Reader(device, path, model.functions).model(model, arrays, overridden)
    simplify(graph)
    return Executable(graph, device)
