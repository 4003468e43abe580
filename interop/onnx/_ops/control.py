"""Branches, loops and calls. A loop runs on the host, and calls its jitted body at each step."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from onnx import TypeProto, helper

import tensorplug as tp
from tensorplug import Device, Tensor
from tensorplug._frontend.indexing import along

from .._arrays import CODES
from .operands import Ints, axis_of, one
from .shapes import host_tensor
from .table import OWN, Kind, row

Body = Callable[..., list[Any]]

# This makes each of a model's outputs the result of a program, which shares memory with nothing.
row("Output", domain=OWN)(lambda x: x)
# An If becomes an "Is" that guards each of its branches, and a "Choose" for each of its outputs.
row("Is", numbers="condition", domain=OWN)(
    lambda condition, wanted: host_tensor(bool(one(condition)) == wanted, tp.bool)
)
row("Choose", numbers="taken", domain=OWN)(lambda taken, first, second: first if taken else second)


def _stacked(steps: list[Tensor], declared: Any, axis: int, device: Device) -> Tensor:
    """Stacks the steps' results. With no steps, the type that the body declares gives the shape."""
    if steps:
        return tp.stack(steps, axis=axis)
    shape, dtype = declared
    return tp.expand_dims(tp.zeros(shape, dtype=dtype, device=device), axis)[
        along(axis_of(axis, len(shape) + 1), slice(0))
    ]


@row("Loop", kind=Kind.STEPPED)
def _loop(
    count: Tensor | None = None,
    condition: Tensor | None = None,
    *state: Any,
    body: Body,
    declared: list[Any],
    device: Device,
) -> tuple[Any, ...]:
    going = tp.asarray(True, device=device) if condition is None else condition
    collected: list[list[Tensor]] = [[] for _ in declared[1 + len(state) :]]
    for i in itertools.count() if count is None else range(count.item()):
        if not going.item():
            break
        going, *results = body(tp.asarray(i, device=device), going, *state)
        state = tuple(results[: len(state)])
        for steps, result in zip(collected, results[len(state) :], strict=True):
            steps.append(result)
    pairs = zip(collected, declared[1 + len(state) :], strict=True)
    return *state, *(_stacked(steps, kind, 0, device) for steps, kind in pairs)


@row("Scan", kind=Kind.STEPPED)
def _scan(
    *inputs: Tensor,
    body: Body,
    declared: list[Any],
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    device: Device,
) -> tuple[Tensor, ...]:
    state = list(inputs[: len(inputs) - num_scan_inputs])
    scanned = itertools.zip_longest(inputs[len(state) :], scan_input_axes, scan_input_directions)
    lines = [tp.unstack(x, axis=axis or 0)[:: -1 if back else 1] for x, axis, back in scanned]
    if len(set(map(len, lines))) > 1:
        raise ValueError(f"its inputs have the lengths {[*map(len, lines)]}")
    collected: list[list[Tensor]] = [[] for _ in declared[len(state) :]]
    for items in zip(*lines, strict=True):
        results = body(*state, *items)
        state = results[: len(state)]
        for steps, result in zip(collected, results[len(state) :], strict=True):
            steps.append(result)
    outputs = itertools.zip_longest(
        collected, declared[len(state) :], scan_output_axes, scan_output_directions
    )
    return *state, *(
        _stacked(steps[:: -1 if back else 1], kind, axis or 0, device)
        for steps, kind, axis, back in outputs
    )


@row(
    "Scan",
    kind=Kind.STEPPED,
    until=8,
    lacks=lambda has, _: "sequence_lens" if any(has[:1]) else None,
)
def _scan_batch(
    lengths: None, *inputs: Tensor, directions: Ints = (), device: Device, **how: Any
) -> tuple[Tensor, ...]:
    results = [
        _scan(*sample, scan_input_directions=directions, device=device, **how)
        for sample in zip(*map(tp.unstack, inputs), strict=True)
    ]
    return tuple(map(tp.stack, zip(*results, strict=True)))


@row("SequenceMap", kind=Kind.STEPPED)
def _sequence_map(*inputs: Any, body: Body, declared: list[Any]) -> tuple[list[Tensor], ...]:
    columns = [x if isinstance(x, list) else [x] * len(inputs[0]) for x in inputs]
    results = [body(*items) for items in zip(*columns, strict=True)]
    return tuple([each[i] for each in results] for i in range(len(declared)))


def _type_of(x: Tensor | None) -> bytes:
    kind = TypeProto() if x is None else helper.make_tensor_type_proto(CODES[x.dtype], x.shape)
    return kind.SerializeToString()


@row("Call", kind=Kind.STEPPED, domain=OWN)
def _call(*inputs: Tensor | None, read: Callable[[tuple[bytes, ...]], Body]) -> tuple[Any, ...]:
    """An op that ONNX defines by other ops, once it knows the types of the inputs."""
    return tuple(read(tuple(map(_type_of, inputs)))(*(x for x in inputs if x is not None)))
