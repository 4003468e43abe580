"""Runs the computing part of a compiled graph on PyTorch's tensors."""

from __future__ import annotations

import itertools
import random
import threading
import weakref
from collections import OrderedDict
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx

import tensorplug as tp

from . import _devices, _lowering, _native, _random, _schemas, _storage
from ._aten.dtypes import ours
from ._errors import translating

# Compiling costs several runs, so a graph whose shapes change runs op by op until one set of
# shapes has come this often among the most recent sets. Fewer are remembered than `tp.jit` keeps.
_SIGHTINGS_TO_COMPILE = 3
_REMEMBERED_SHAPES = 48
# A smaller buffer is quicker to replace than to update in place.
_IN_PLACE_BYTES = 1 << 16


class _Buffer:
    """A variable that holds the elements of a block that the program updates, between calls."""

    def __init__(self, t: torch.Tensor) -> None:
        device = _devices.named(t.device)
        self.variable = tp.Variable(tp.zeros(tuple(t.shape), dtype=ours(t.dtype), device=device))
        self._block: _native.Block | None = None

    def take(self, t: torch.Tensor, block: _native.Block) -> None:
        if block.tensor is not self.variable:
            if self._block is not None and self._block.tensor is self.variable:
                self._block.tensor = self.variable.read()
            self.variable.assign(_storage.read(t))
            self._block, block.tensor = block, self.variable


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
        self._input_orders = [_lowering.order_at(node) for node in inputs]
        self._output_orders = [_lowering.order_at(node) for node in outputs]
        self._output_indices = [_index_of(node) for node in outputs]
        self._updated = [inputs.index(node) for node in updates]
        self._function = _lowering.lower(inputs, nodes, outputs, updates.values())
        self._jitted = tp.jit(self._compute)
        self._frozen = {place for place, node in enumerate(inputs) if node in frozen}
        self._buffers: dict[int, _Buffer] = {}
        self._lock = threading.RLock()

        seeded = [node for node in nodes if _lowering.is_random(node)]
        on_device = any(_index_of(node) is not None for node in seeded)
        self._generator = _random.generator if on_device else torch.default_generator
        self._is_random = bool(seeded)
        self._reads_values = any(map(_lowering.reads_values, nodes))
        self._changing = [place for place, node in enumerate(inputs) if _lowering.can_change(node)]
        self._sightings: OrderedDict[tuple[object, ...], int] = OrderedDict()

    @translating
    def run(self, *args: Any) -> list[Any]:
        if not self._updated:
            return self._call(args)
        with self._lock:
            return self._call(args)

    def _call(self, args: tuple[Any, ...]) -> list[Any]:
        is_compiled = self._should_compile(args)
        operands = list(args)
        for place in self._updated if is_compiled else ():
            if place not in self._changing:
                operands[place] = self._variable_for(place, args[place])
        for place, operand in enumerate(operands):
            if isinstance(operand, torch.Tensor):
                operands[place] = self._import(place, operand)
        seed = None
        if self._is_random:
            seed = tp.asarray(_random.draw(self._generator), device="cpu")
        if is_compiled:
            with _lowering.tracing():
                results, updates = self._jitted(seed, *operands)
        else:
            results, updates = _separated(self._compute(seed, *operands), operands)
        for place, value in zip(self._updated, updates, strict=True):
            if value is None:
                continue
            if args[place].is_cpu:
                _storage.import_cpu(args[place])[...] = value
            else:
                _storage.write(args[place], value, is_new=True)
        return list(map(_export, results, self._output_orders, self._output_indices))

    def _compute(self, seed: tp.Tensor | None, *operands: Any) -> tuple[list[Any], list[Any]]:
        values = [x.read() if isinstance(x, tp.Variable) else x for x in operands]
        masks = (random.Random(count).getrandbits(62) for count in itertools.count())
        with _random.seeds_from(lambda: seed ^ next(masks)):  # type: ignore[operator]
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

    def _variable_for(self, place: int, t: torch.Tensor) -> tp.Variable | torch.Tensor:
        if t.is_cpu or t.nbytes < _IN_PLACE_BYTES or not t.is_contiguous():
            return t
        block, _ = _storage.locate(t)
        if block.shared or block.nbytes != t.nbytes:
            return t
        if place not in self._buffers:
            self._buffers[place] = _Buffer(t)
        self._buffers[place].take(t, block)
        return self._buffers[place].variable

    def _import(self, place: int, t: torch.Tensor) -> tp.Tensor:
        order = self._input_orders[place]
        if not t.is_cpu:
            x = _native.try_read(t, order or ())
            return _permuted(_storage.read(t), order) if x is None else x
        return _permuted(_constant(t) if place in self._frozen else _storage.import_cpu(t), order)


def _permuted(x: tp.Tensor, order: list[int] | None) -> tp.Tensor:
    return x if order is None else tp.permute_dims(x, order)


# By the id of a frozen tensor. What is packed stays with our tensor, so all graphs share that.
_constants: dict[int, tuple[object, tp.Tensor]] = {}


def _constant(t: torch.Tensor) -> tp.Tensor:
    """A change that PyTorch has noticed, as by `load_state_dict`, makes a new constant."""
    state = t.data_ptr(), t.shape, t.dtype, None if t.is_inference() else t._version
    known = _constants.get(id(t))
    if known is None:
        weakref.finalize(t, _constants.pop, id(t))
    if known is None or known[0] != state:
        known = _constants[id(t)] = state, tp.asarray(tp.from_dlpack(t.detach()), constant=True)
    return known[1]


def _separated(results: Any, operands: list[Any]) -> Any:
    """Gives results that were computed op by op memory of their own, as a program's have."""
    seen = [x for x in operands if isinstance(x, tp.Tensor)]

    def separate(x: tp.Tensor) -> tp.Tensor:
        seen.append(_storage.separated(x, x.device, seen))
        return seen[-1]

    return _schemas.mapped(tp.Tensor, separate, results)


def _export(x: Any, order: list[int] | None, index: int | None) -> Any:
    """`x` has its axes in `order`, and is for the CPU if `index` is None."""
    if not isinstance(x, tp.Tensor):
        return x
    if index is None:
        t = torch._C._from_dlpack(x.to_device("cpu").__dlpack__())
    else:
        t = _storage.wrap(_storage.separated(x, _devices.at(index), ()), index)
    if order is None:
        return t
    shape, strides = (
        [each[order.index(i)] for i in range(t.ndim)] for each in (t.shape, t.stride())
    )
    return torch._C._dynamo.guards._reinterpret_tensor(t, tuple(shape), tuple(strides), 0)


def _index_of(node: fx.Node) -> int | None:
    """Returns the index of the node's device, or None for the CPU."""
    values = _lowering.values_of(node)
    return None if not values or values[0].device.type == "cpu" else values[0].device.index
