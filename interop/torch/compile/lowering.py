"""Turns the nodes of a functional ATen graph into a Python function over our tensors."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import math
import operator
import os
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

import tensorplug as tp
from tensorplug._frames import line_of, placed
from tensorplug._frontend.narrowing import stand_ins
from tensorplug._scopes import timed_fallback

from . import _attention, _devices, _schemas, _storage, _windows
from ._aten import TABLE, WHOLE, seeds
from ._aten.dtypes import THEIRS, conjugated, ours
from ._result_dtypes import check_numbers
from ._schemas import Op, mapped

aten = torch.ops.aten
Function = Callable[..., Any]
# The keyword by which a random node may get a seed of its own. See _saved_seeds.py.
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
# It appears in some graphs, once Inductor has defined it.
_FMA = "prims::fma"
# They take no tensor, and so run as they are.
_ON_NUMBERS = (aten._assert_scalar.default, aten.sym_constrain_range_for_size.default)

# For an op of which only the first result is used. A program would drop the others by itself.
_FIRST_RESULT: dict[Op, Function] = {
    aten.native_layer_norm.default: WHOLE[aten.layer_norm.default],
    aten._fused_rms_norm.default: WHOLE[aten.rms_norm.default],
    aten.max_pool2d_with_indices.default: WHOLE[aten.max_pool2d.default],
}


def values_of(node: fx.Node) -> list[torch.Tensor]:
    """Returns the fake tensors that stood for the node's results while PyTorch traced."""
    return list(_schemas.tensors_in(node.meta.get("val")))


def device_for(device: torch.device) -> tp.Device:
    return tp.device("cpu") if device.type == "cpu" else _devices.named(device)


def order_of(t: torch.Tensor) -> list[int] | None:
    """Returns a fake tensor's axes in the order of memory, or None if that is their own order."""
    shape, strides = ([_hint(n) for n in each] for each in (t.shape, t.stride()))
    moving = [axis for axis in _windows.memory_order(strides) if shape[axis] != 1 and strides[axis]]
    if moving == sorted(moving):
        return None
    places = iter(moving)
    return [next(places) if axis in moving else axis for axis in range(t.ndim)]


def _hint(n: int | torch.SymInt) -> int:
    """The value of a size in the traced call. `int` would make PyTorch specialise on it."""
    hint = n if isinstance(n, int) else n.node.hint
    return 2 if hint is None else int(hint)


def unfit(t: torch.Tensor) -> str | None:
    """Describes a tensor that no program can hold."""
    if t.device.type not in ("cpu", _devices.TYPE):
        return f"a tensor on {t.device.type}"
    if t.layout is not torch.strided or t.dtype not in THEIRS.values():
        return f"a tensor of {t.dtype} and {t.layout}"
    return None


def obstacle(node: fx.Node) -> str | None:
    """Says why a graph with this node cannot be lowered, if so."""
    for reason in filter(None, map(unfit, values_of(node))):
        return reason
    op = node.target
    if isinstance(op, torch._ops.HigherOrderOperator):
        return str(op.name())
    if not _schemas.is_op(op):
        return None
    if op is aten.as_strided.default and _is_whole_storage(node.args[0]):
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


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    op = node.target
    return _schemas.is_op(op) and _schemas.is_view(op) and "_copy" not in op.name()


def base_of(node: fx.Node) -> fx.Node:
    return base_of(node.args[0]) if is_view(node) else node


def _is_whole_storage(node: fx.Node) -> bool:
    """For all the graph's shapes. If its base is an input, each call must check that too."""
    t, base = node.meta["val"], base_of(node).meta["val"]
    shape, strides = ([_hint(n) for n in each] for each in (t.shape, t.stride()))
    nbytes = math.prod(shape) * t.dtype.itemsize
    return (
        _windows.is_dense(shape, strides)
        and nbytes == _hint(t.untyped_storage().nbytes())
        and statically_known_true(
            t.numel() * t.dtype.itemsize == base.numel() * base.dtype.itemsize
        )
    )


def is_random(node: fx.Node) -> bool:
    return _schemas.is_op(node.target) and torch.Tag.nondeterministic_seeded in node.target.tags


def reads_values(node: fx.Node) -> bool:
    """Whether its result is a number that a tensor holds, or has a shape that depends on one."""
    return bool(node.meta.get("unbacked_bindings")) or node.target in (
        aten._local_scalar_dense.default,
        aten.equal.default,
    )


def can_change(node: fx.Node) -> bool:
    """Whether an input is a number, or a tensor with a dimension that is not fixed."""
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor):
        return True
    return not all(isinstance(n, int) for n in value.shape)


_is_tracing = contextvars.ContextVar("is_tracing", default=False)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    token = _is_tracing.set(True)
    try:
        yield
    finally:
        _is_tracing.reset(token)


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
            function = placed(_line_of(node), _function_for(node, function))
            kwargs = {name: value for name, value in kwargs.items() if name != "device"}
        new[node] = graph.call_function(function, args, kwargs)
    results = [
        new[node] if order is None else graph.call_function(_permuted, (new[node], order))
        for node, order in zip(outputs, map(order_at, outputs), strict=True)
    ]
    graph.output((results, [new[node] for node in updates]))
    return fx.GraphModule({}, graph).forward


def order_at(node: fx.Node) -> list[int] | None:
    value = node.meta.get("val")
    return order_of(value) if isinstance(value, torch.Tensor) else None


def _permuted(x: tp.Tensor, order: list[int]) -> tp.Tensor:
    return tp.permute_dims(x, order)


def _line_of(node: fx.Node) -> str | None:
    """The innermost line outside PyTorch that made the node, or its forward node."""
    lines = re.findall(r'^ *File "(.*)", line (\d+)', node.stack_trace or "", re.MULTILINE)
    folder = os.path.dirname(torch.__file__) + os.sep
    return next((line_of(*line) for line in lines[::-1] if not line[0].startswith(folder)), None)


def _function_for(node: fx.Node, op: Op) -> Function:
    results = values_of(node)
    operands = [each for each in node.all_input_nodes if each is not node.kwargs.get(SEED)]
    given = [t for each in operands for t in values_of(each)]
    where = (results or given)[0].device if results or given else torch.device("cpu")
    device = device_for(where)
    samples = fx.map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
    check_numbers(op, _schemas.bound(op, *samples), device)
    dtypes = [t.dtype for t in _schemas.tensors_in(samples)]
    on_host = functools.partial(_on_host, op, device, dtypes)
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


def _on_host(
    op: Op,
    device: tp.Device,
    dtypes: Sequence[torch.dtype],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    seed: tp.Tensor | None = None,
) -> Any:
    """Runs PyTorch's CPU kernel, as a host call if this is a trace.

    `dtypes` are PyTorch's for the tensors among the arguments, which the device may have narrowed.
    """
    inputs: list[tp.Tensor] = []
    mapped(tp.Tensor, inputs.append, (args, kwargs, seed))

    def call(tensors: Sequence[torch.Tensor], where: str) -> Any:
        items = iter(tensors)
        wide = iter(dtypes)
        given, options = mapped(tp.Tensor, lambda _: next(items).to(next(wide)), (args, kwargs))
        if "device" in _schemas.names(op):
            options["device"] = torch.device(where)
        return _schemas.with_tensors_for_numbers(op, given)(*given, **options)

    def run(*tensors: tp.Tensor) -> Any:
        tp.fallback.note(op.name(), device)
        return timed_fallback(op.name(), device, lambda: tensors, lambda: run_on_copies(tensors))

    def run_on_copies(tensors: Sequence[tp.Tensor]) -> Any:
        copies = [torch.from_dlpack(tp.asarray(x, device="cpu", copy=True)) for x in tensors]
        with torch.random.fork_rng([], enabled=seed is not None):
            if seed is not None:
                torch.default_generator.manual_seed(int(copies[-1]))
            result = call(copies, "cpu")
        return mapped(torch.Tensor, lambda t: _storage.import_cpu(t).to_device(device), result)

    if not _is_tracing.get():
        return run(*inputs)
    result = call(
        [torch.empty(x.shape, dtype=THEIRS[x.dtype], device="meta") for x in inputs], "meta"
    )
    specs = [
        tp.TensorSpec(tuple(t.shape), ours(t.dtype), device=device)
        for t in _schemas.tensors_in(result)
    ]

    def run_flat(*tensors: tp.Tensor) -> list[tp.Tensor]:
        results: list[tp.Tensor] = []
        mapped(tp.Tensor, results.append, run(*tensors))
        return results

    traced = iter(tp.host_call(run_flat, *inputs, returns=specs))
    return mapped(torch.Tensor, lambda _: next(traced), result)
