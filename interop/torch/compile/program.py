"""Runs the computing part of a compiled graph on PyTorch's tensors."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx

import tensorplug as tp

from .. import _devices, _native, _schemas, _storage
from .._aten import seeds
from .._aten.dtypes import cast, ours
from .._errors import translating
from . import lowering, resizing
from .buffers import Buffers
from .fallback import tracing
from .frozen import as_constant
from .nodes import can_change, dtype_of, index_of, is_random, order_at, reads_values

# Compiling costs several runs, so a graph whose shapes change runs op by op until one set of
# shapes has come this often among the most recent sets. Fewer are remembered than `tp.jit` keeps.
_SIGHTINGS_TO_COMPILE = 3
_REMEMBERED_SHAPES = 48


class Program:
    """Computes `outputs` from `inputs` through `nodes`.

    `updates` has the new value of each input that the graph writes to, and `frozen` the inputs
    that the user promises not to change.
    """

    def __init__(
        self,
        inputs: Sequence[fx.Node],
        nodes: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        updates: dict[fx.Node, fx.Node],
        frozen: Collection[fx.Node],
    ) -> None:
        self._input_orders = [order_at(node) for node in inputs]
        self._output_orders = [order_at(node) for node in outputs]
        self._output_indices = [index_of(node) for node in outputs]
        self._output_dtypes = [dtype_of(node) for node in outputs]
        self._updated = [inputs.index(node) for node in updates]
        self._function = lowering.lower(inputs, nodes, outputs, updates.values())
        self._jitted = tp.jit(self._compute)
        self._forget_variables()
        self._frozen = {place for place, node in enumerate(inputs) if node in frozen}
        self._lock = threading.RLock()

        seeded = [node for node in nodes if is_random(node)]
        on_device = any(index_of(node) is not None for node in seeded)
        self._generator = seeds.generator if on_device else torch.default_generator
        self._is_random = any(lowering.SEED not in node.kwargs for node in seeded)
        self._reads_values = any(map(reads_values, nodes))
        self._changing = [place for place, node in enumerate(inputs) if can_change(node)]
        self._sightings: OrderedDict[tuple[object, ...], int] = OrderedDict()
        fixed = [place for place in self._updated if place not in self._changing]
        self._buffers = Buffers(fixed, self._forget_variables)

    def _forget_variables(self) -> None:
        self._jitted_in_place = tp.jit(self._compute)

    def call_in(self, graph: fx.Graph, inputs: Sequence[fx.Node]) -> fx.Node:
        """Adds a node that gives the list of the outputs."""
        return graph.call_function(lambda *args: self.run(*args), tuple(inputs))

    @translating
    def run(self, *args: Any) -> list[Any]:
        if not self._updated:
            return self._call(args)
        with self._lock:
            return self._call(args)

    def _call(self, args: tuple[Any, ...]) -> list[Any]:
        is_compiled = self._should_compile(args)
        blocks = self._buffers.blocks_in(args) if is_compiled else {}
        operands = [
            self._import(place, x) if isinstance(x, torch.Tensor) and place not in blocks else x
            for place, x in enumerate(args)
        ]
        seed = tp.asarray(seeds.draw(self._generator), device="cpu") if self._is_random else None
        if blocks:
            with self._buffers.lent(args, blocks, operands), tracing():
                results, updates = self._jitted_in_place(seed, *operands)
        elif is_compiled:
            with tracing():
                results, updates = self._jitted(seed, *operands)
        else:
            results, updates = _separated(self._compute(seed, *operands), operands)
        for place, value in zip(self._updated, updates, strict=True):
            if value is None:
                continue
            if args[place].is_cpu:
                _storage.write_cpu(args[place], value)
            else:
                _storage.write(args[place], value, is_new=True)
        return list(
            map(_export, results, self._output_orders, self._output_indices, self._output_dtypes)
        )

    def _compute(self, seed: tp.Tensor | None, *operands: Any) -> tuple[list[Any], list[Any]]:
        values = [x.read() if isinstance(x, tp.Variable) else x for x in operands]
        with lowering.seeded(seed):
            results, updates = self._function(*values)
        for i, place in enumerate(self._updated):
            if isinstance(operands[place], tp.Variable):
                operands[place].assign(updates[i])
                updates[i] = None
        return results, updates

    def _should_compile(self, args: tuple[Any, ...]) -> bool:
        if self._reads_values or not self._changing:
            return not self._reads_values
        key = tuple(getattr(args[place], "shape", args[place]) for place in self._changing)
        with self._lock:
            count = self._sightings[key] = self._sightings.pop(key, 0) + 1
            if len(self._sightings) > _REMEMBERED_SHAPES:
                self._sightings.popitem(last=False)
        return count >= _SIGHTINGS_TO_COMPILE

    def _import(self, place: int, t: torch.Tensor) -> tp.Tensor:
        order = self._input_orders[place]
        if not t.is_cpu:
            x = None if t.is_neg() else _native.try_read(t, order or ())
            return _permuted(_storage.read(t), order) if x is None else x
        # An inference tensor has no version, by which a write would be noticed.
        is_frozen = place in self._frozen and not t.is_inference()
        return _permuted(as_constant(t) if is_frozen else _storage.import_cpu(t), order)


def _permuted(x: tp.Tensor, order: list[int] | None) -> tp.Tensor:
    return x if order is None else tp.permute_dims(x, order)


def _separated(results: Any, operands: list[Any]) -> Any:
    """Gives results that were computed op by op memory of their own, as a program's have."""
    seen = [x for x in operands if isinstance(x, tp.Tensor)]

    def separate(x: tp.Tensor) -> tp.Tensor:
        seen.append(_storage.separated(x, x.device, seen))
        return seen[-1]

    return _schemas.mapped(tp.Tensor, separate, results)


def _export(x: Any, order: list[int] | None, index: int | None, dtype: torch.dtype | None) -> Any:
    """`x` has its axes in `order`, and is for the CPU if `index` is None."""
    if not isinstance(x, tp.Tensor):
        return x
    if index is None:
        t = resizing.on_cpu(cast(x.to_device("cpu"), ours(dtype, x.dtype)))
    else:
        t = _storage.wrap(_storage.separated(x, _devices.at(index), ()), index, dtype)
    if order is None:
        return t
    shape, strides = (
        [each[order.index(i)] for i in range(t.ndim)] for each in (t.shape, t.stride())
    )
    return torch._C._dynamo.guards._reinterpret_tensor(t, tuple(shape), tuple(strides), 0)
