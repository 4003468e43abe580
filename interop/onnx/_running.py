"""Runs a graph as jitted programs, and the steps between them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorplug as tp
from tensorplug._core import outside_trace
from tensorplug._frontend.narrowing import stand_ins

from . import _planning
from ._arrays import moved
from ._evaluation import evaluate
from ._graph import Graph, Value
from ._ops.table import Kind
from ._planning import Task
from ._simplifying import simplify

MAX_PROGRAMS = 64  # How many compiled forms of each stretch are kept.
Values = dict[Value, Any]


class _Frozen(NamedTuple):
    """A tensor of the host in hashable form. A program that reads it is cached by its value."""

    dtype: tp.DType
    shape: tuple[int, ...]
    elements: tuple[Any, ...]


def _freeze(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_freeze, value))
    if value is None:
        return None
    return _Frozen(value.dtype, value.shape, tuple(tp.reshape(value, -1).tolist()))


def _thaw(frozen: Any) -> Any:
    if isinstance(frozen, _Frozen):
        return tp.reshape(
            tp.asarray(frozen.elements, dtype=frozen.dtype, device="cpu"), frozen.shape
        )
    return None if frozen is None else list(map(_thaw, frozen))


def _type_of(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_type_of, value))
    return None if value is None else (value.shape, value.dtype)


class _Stretch:
    """The tasks of one time, with what they take from earlier ones and leave for later ones."""

    def __init__(self, tasks: list[Task], device: tp.Device, host_made: set[Value]) -> None:
        self.tasks, self.device, self._host = tasks, device, tp.device("cpu")
        self.host_constants: Values = {}
        self.device_constants: Values = {}
        from_host: Values = {}
        from_device: Values = {}
        made: set[Value] = set()
        self._extras = {}
        for task in tasks:
            for value in task.from_host:
                if value.constant is not None:
                    self.host_constants[value] = moved(value.constant, "cpu")
                elif value not in made:
                    from_host[value] = None
            for value in task.from_device:
                if value.constant is not None:
                    # The copy on the host goes, unless the host needs it too.
                    self.device_constants[value] = value.constant = moved(value.constant, device)
                elif value not in made:
                    (from_host if value in host_made else from_device)[value] = None
            made.update(task.outputs)
            if task.node is not None:
                self._extras[task] = _callables(task.node.attributes, device)
        self.from_host, self.from_device = list(from_host), list(from_device)
        self.to_host: list[Value] = []
        self.to_device: list[Value] = []

    def compute(self, frozen: Sequence[Any], arguments: Sequence[Any]) -> tuple[Any, Any]:
        """Returns the values of `to_host`, frozen, and those of `to_device`."""
        host = self.host_constants | dict(
            zip(self.from_host, outside_trace(lambda: list(map(_thaw, frozen))), strict=True)
        )
        device = self.device_constants | dict(zip(self.from_device, arguments, strict=True))
        for task in self.tasks:
            if task.on_host:
                outside_trace(functools.partial(self._run, task, host, device))
            else:
                self._run(task, host, device)
        to_host = outside_trace(lambda: [_freeze(host[value]) for value in self.to_host])
        return to_host, [device[value] for value in self.to_device]

    def _run(self, task: Task, host: Values, device: Values) -> None:
        node, place = task.node, host if task.on_host else device
        if node is None:
            (value,) = task.outputs
            host[value] = moved(device[value], "cpu")
            return
        if node.guard is not None and not _is_taken(host[node.guard]):
            place.update(dict.fromkeys(node.outputs))
            return
        source = place
        if node.row.kind is Kind.SHAPE:
            source = device if node.inputs and node.inputs[0] in device else host
        else:
            for value in task.from_device:
                if value not in device:
                    device[value] = moved(host[value], self.device)
        numbers = node.row.numbers
        inputs = [x and (host if i in numbers else source)[x] for i, x in enumerate(node.inputs)]
        if task.on_host and stand_ins(self.device):
            inputs = _widened_alike(inputs, self.device)
        extras = self._extras[task]
        if body := extras.get("body"):
            extras = {"body": functools.partial(body.run, [device[x] for x in body.captures])}
        where = self._host if task.on_host else self.device
        place.update(zip(node.outputs, evaluate(node, inputs, where, **extras), strict=False))


def _widened_alike(inputs: list[Any], device: tp.Device) -> list[Any]:
    """Widens the inputs that a device without 64 bits has narrowed, if another input is wide."""
    dtypes = {x.dtype for x in inputs if isinstance(x, tp.Tensor)}
    wider = {narrow: wide for wide, narrow in stand_ins(device).items() if wide in dtypes}
    return [tp.astype(x, wider[x.dtype]) if getattr(x, "dtype", 0) in wider else x for x in inputs]


def _is_taken(guard: tp.Tensor | None) -> bool:
    return guard is not None and outside_trace(guard.item)


def _callables(attributes: dict[str, Any], device: tp.Device) -> dict[str, Any]:
    """Returns what a row gets in place of the graphs among its attributes."""
    if "body" in attributes:
        return {"body": Executable(attributes["body"], device)}
    if "read" not in attributes:
        return {}

    @functools.lru_cache(MAX_PROGRAMS)
    def prepare(types: Any) -> Callable[..., Any]:
        graph = attributes["read"](types)
        simplify(graph)
        return functools.partial(Executable(graph, device).run, [])

    return {"read": prepare}


class _Program:
    """A stretch, jitted for given values from the host. `types` only keys the cache of these."""

    def __init__(self, stretch: _Stretch, frozen: Sequence[Any], types: object) -> None:
        to_host: list[Any] = []

        def compute(*arguments: Any) -> Any:
            to_host[:], results = stretch.compute(frozen, arguments)
            return tuple(results)

        self.to_host, self.jitted = to_host, tp.jit(compute)


class Executable:
    """A graph that is ready to run. Any thread may run it."""

    def __init__(self, graph: Graph, device: tp.Device) -> None:
        self.captures, self._device = graph.captures(), device
        self._inputs, self._outputs = self.captures + graph.inputs, graph.outputs
        times = _planning.schedule(graph)
        tasks = [task for each in times for task in each]
        host_made = {x for task in tasks if task.on_host and task.node for x in task.outputs}
        self._steps: list[tuple[_Stretch, Any, list[Value]]] = []
        from_host = {value for value in graph.outputs if value in host_made}
        from_device = set(graph.outputs) - from_host
        for time, each in reversed(list(enumerate(times))):
            if not each:
                continue
            stretch = _Stretch(each, device, host_made)
            for task in each:
                wanted, left = (
                    (from_host, stretch.to_host)
                    if task.on_host
                    else (from_device, stretch.to_device)
                )
                left += filter(wanted.__contains__, task.outputs)
            last_read = [value for value in stretch.from_device if value not in from_device]
            from_host.update(stretch.from_host)
            from_device.update(stretch.from_device)
            programs = functools.lru_cache(MAX_PROGRAMS)(functools.partial(_Program, stretch))
            self._steps.append((stretch, programs if time % 2 else None, last_read))
        self._steps.reverse()
        for value in graph.outputs:
            value.constant = moved(value.constant, device)

    def run(self, captured: Sequence[Any], *inputs: Any) -> list[Any]:
        if len(captured) + len(inputs) != len(self._inputs):
            raise ValueError(
                f"its body takes {len(self._inputs) - len(captured)} inputs, not {len(inputs)}"
            )
        device = dict(zip(self._inputs, (*captured, *inputs), strict=True))
        host: Values = {}
        for stretch, programs, last_read in self._steps:
            frozen = tuple([host[value] for value in stretch.from_host])
            arguments = [device[value] for value in stretch.from_device]
            for value in last_read:
                del device[value]
            if programs is None:
                to_host, results = stretch.compute(frozen, arguments)
            else:
                program = programs(frozen, _type_of(arguments))
                try:
                    results, to_host = program.jitted(*arguments), program.to_host
                except IndexError:
                    stretch.compute(frozen, arguments)  # Op by op, the error names the node.
                    raise
            host.update(zip(stretch.to_host, to_host, strict=True))
            device.update(zip(stretch.to_device, results, strict=True))
        for value in self._outputs:
            if value not in device:
                given = _thaw(host[value]) if value in host else value.constant
                device[value] = moved(given, self._device)
        return [device[value] for value in self._outputs]
