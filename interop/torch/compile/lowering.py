"""Turns the nodes of a functional ATen graph into a Python function over our tensors."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx

import tensorplug as tp
from tensorplug._frames import placed
from tensorplug._frontend.narrowing import stand_ins

from .. import _attention, _devices, _schemas, _windows
from .._aten import TABLE, WHOLE, seeds
from .._aten.dtypes import conjugated, ours
from .._result_dtypes import check_numbers
from .._schemas import Op, mapped
from .fallback import run_on_host
from .nodes import is_whole_storage, order_at, source_line, unfit, values_of

aten = torch.ops.aten
Function = Callable[..., Any]
# The keyword by which a random node may get a seed of its own. See saved_seeds.py.
SEED = "saved_seed"

ROWS: dict[Op, Function] = {
    **TABLE,
    **_attention.ROWS,
    aten.sym_size.int: lambda x, dim: x.shape[dim],
    aten.sym_numel.default: lambda x: x.size,
    aten._local_scalar_dense.default: lambda x: x.item(),
    aten._assert_tensor_metadata.default: lambda *args, **kwargs: None,
    aten._conj.default: lambda x: conjugated(x) if isinstance(x, tp.Tensor) else x.conjugate(),
    torch.ops.prims.convert_element_type.default: lambda x, dtype: TABLE[aten._to_copy.default](
        x, dtype=dtype
    ),
}
# This op exists only once Inductor is imported, so it is matched by its name.
_FMA = "prims::fma"
# These ops take no tensor, and so need no row.
_ON_NUMBERS = (aten._assert_scalar.default, aten.sym_constrain_range_for_size.default)

# Quicker rows, for a node of which only the first result is used. They help a graph that runs op by
# op, since a program drops the unused results by itself.
_FIRST_RESULT: dict[Op, Function] = {
    aten.native_layer_norm.default: WHOLE[aten.layer_norm.default],
    aten._fused_rms_norm.default: WHOLE[aten.rms_norm.default],
    aten.max_pool2d_with_indices.default: WHOLE[aten.max_pool2d.default],
}


def device_for(device: torch.device) -> tp.Device:
    return tp.device("cpu") if device.type == "cpu" else _devices.named(device)


def obstacle(node: fx.Node) -> str | None:
    """Says why a graph with this node cannot be lowered, if so."""
    for reason in filter(None, map(unfit, values_of(node))):
        return reason
    op = node.target
    if isinstance(op, torch._ops.HigherOrderOperator):
        return str(op.name())
    if not _schemas.is_op(op):
        return None
    if op is aten.as_strided.default and is_whole_storage(node.args[0]):
        return None
    reads_strides = op.name().startswith(("aten::as_strided", "aten::sym_st"))
    is_obstacle = reads_strides or _schemas.written(op) or _runs_itself(node, op)
    return str(op.name()) if is_obstacle else None


def _runs_itself(node: fx.Node, op: Op) -> bool:
    """Whether it is another package's op on "tp", with a kernel for any device."""
    return (
        op.namespace not in ("aten", "prims")
        and op not in ROWS
        and any(t.device.type == _devices.TYPE for t in values_of(node))
        and _schemas.has_kernel(op.name(), "CompositeExplicitAutograd")
    )


def seeded(seed: Any) -> contextlib.AbstractContextManager[None]:
    """Within it, random ops get a sequence of seeds that follows from a 0-d tensor."""
    masks = (random.Random(count).getrandbits(62) for count in itertools.count())
    return seeds.seeds_from(lambda: seed ^ next(masks))


def lower(
    inputs: Sequence[fx.Node],
    nodes: Sequence[fx.Node],
    outputs: Sequence[fx.Node],
    updates: Iterable[fx.Node],
) -> Function:
    """Returns a function from `inputs` to a list of the `outputs` and one of the `updates`.

    Inputs and outputs have their axes in the order of memory, so that they are dense.
    """
    graph = fx.Graph()
    new: dict[fx.Node, fx.Node] = {}
    for node in inputs:
        new[node] = graph.placeholder(node.name)
    for node in inputs:
        if (order := order_at(node)) is not None:
            inverse = [order.index(axis) for axis in range(len(order))]
            new[node] = graph.call_function(_permuted, (new[node], inverse))
    for node in nodes:
        args, kwargs = fx.map_arg((node.args, node.kwargs), new.__getitem__)
        function: Any = node.target
        if _schemas.is_op(function) and function not in _ON_NUMBERS:
            function = placed(source_line(node), _function_for(node, function))
            kwargs = {name: value for name, value in kwargs.items() if name != "device"}
        new[node] = graph.call_function(function, args, kwargs)
    results = [
        new[node] if order is None else graph.call_function(_permuted, (new[node], order))
        for node, order in zip(outputs, map(order_at, outputs), strict=True)
    ]
    graph.output((results, [new[node] for node in updates]))
    return fx.GraphModule({}, graph).forward


def _permuted(x: tp.Tensor, order: list[int]) -> tp.Tensor:
    return tp.permute_dims(x, order)


def _function_for(node: fx.Node, op: Op) -> Function:
    results = values_of(node)
    operands = [each for each in node.all_input_nodes if each is not node.kwargs.get(SEED)]
    given = [t for each in operands for t in values_of(each)]
    where = (results or given)[0].device if results or given else torch.device("cpu")
    device = device_for(where)
    samples = fx.map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
    check_numbers(op, _schemas.bound(op, *samples), device)
    dtypes = [t.dtype for t in _schemas.tensors_in(samples)]
    on_host = functools.partial(run_on_host, op, device, dtypes)
    row = _row_for(node, op)
    # The bytes of a narrowed tensor are not PyTorch's.
    if op is aten.view.dtype and any(ours(t.dtype) in stand_ins(device) for t in given + results):
        row = _lacking
    if "device" in _schemas.names(op) and op is not aten._to_copy.default:
        row = functools.partial(row, device=device)
    if any(t.device != where for t in given):
        row = _across_devices(row, device, casts_first=op is aten._to_copy.default)

    def run(*args: Any, **kwargs: Any) -> Any:
        result = row(*args, **kwargs)
        return on_host(args, kwargs) if result is NotImplemented else result

    def run_seeded(*args: Any, **kwargs: Any) -> Any:
        seed = kwargs.pop(SEED)
        with seeded(seed):
            result = row(*args, **kwargs)
        return on_host(args, kwargs, seed) if result is NotImplemented else result

    return run_seeded if SEED in node.kwargs else run


def _row_for(node: fx.Node, op: Op) -> Function:
    if op is aten.as_strided.default:
        return functools.partial(_as_strided, order_at(node.all_input_nodes[0]))
    if op.name() == _FMA:
        return lambda x, y, z: TABLE[aten.add.Tensor](TABLE[aten.mul.Tensor](x, y), z)
    firsts = (user.target is operator.getitem and user.args[1] == 0 for user in node.users)
    if op in _FIRST_RESULT and all(firsts):
        first = _FIRST_RESULT[op]
        return lambda *args: x if (x := first(*args)) is NotImplemented else (x,)
    return ROWS.get(op, _lacking)


def _lacking(*args: Any, **kwargs: Any) -> Any:
    return NotImplemented


def _as_strided(
    order: list[int] | None, x: tp.Tensor, size: Any, stride: Any, storage_offset: Any = None
) -> tp.Tensor:
    if 0 in size:
        return tp.zeros(size, dtype=x.dtype, device=x.device)
    base = x if order is None else tp.permute_dims(x, order)
    return _windows.window(base, tuple(size), tuple(stride), storage_offset or 0)


def _across_devices(row: Function, device: tp.Device, casts_first: bool) -> Function:
    def bring(x: tp.Tensor) -> tp.Tensor:
        # A 0-d tensor may have a dtype that the device lacks, and our ops take it from the CPU.
        return x.to_device(device) if x.ndim or x.dtype in device.dtypes else x

    def run(*args: Any, **kwargs: Any) -> Any:
        if not casts_first or ours(kwargs.get("dtype"), args[0].dtype) not in args[0].device.dtypes:
            args = mapped(tp.Tensor, bring, args)
        return mapped(tp.Tensor, lambda x: x.to_device(device), row(*args, **kwargs))

    return run
