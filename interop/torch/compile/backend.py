"""The backend of `torch.compile`.

AOTAutograd makes functional ATen graphs of the forward and backward passes. Each becomes a
program, but for the views at its end. PyTorch takes those, so they alias as it expects.
"""

from __future__ import annotations

import copy
import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._decomp import _core_aten_decompositions_post_autograd
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from .. import _attention, _schemas
from .._patches.compiler import hide_from_dynamo
from . import lowering, saved_seeds
from .nodes import base_of, is_view
from .program import Program

aten = torch.ops.aten
_CPU_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
hide_from_dynamo(torch._dynamo.trace_rules)


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: dict[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph from Dynamo. `mode` is taken for Inductor's sake, and changes nothing."""
    if unknown := sorted(set(options or ()) - {"freeze"}):
        raise ValueError(f"the tensorplug backend has no option {unknown[0]!r}; it has 'freeze'")
    for node in module.graph.nodes:
        if node.target is torch._C._nn.scaled_dot_product_attention:
            node.target = _scaled_dot_product_attention
    module.recompile()
    freezes = bool((options or {}).get("freeze"))
    return aot_autograd(
        fw_compiler=_compile,
        inference_compiler=functools.partial(_compile, freezes=freezes),
        decompositions=_decompositions(),
        keep_inference_input_mutations=True,
    )(module, example_inputs)


def _scaled_dot_product_attention(*args: Any, **kwargs: Any) -> torch.Tensor:
    is_plain = not (
        torch._C._is_any_autocast_enabled() or torch._C._are_functorch_transforms_active()
    )
    is_plain &= all(t.is_cpu for t in _schemas.tensors_in((args, kwargs)))
    result = _attention.whole_or_none(*args, **kwargs) if is_plain else None
    if result is None:
        return torch.nn.functional.scaled_dot_product_attention(*args, **kwargs)
    return result


@functools.cache
def _decompositions() -> dict[_schemas.Op, Callable[..., Any]]:
    """Returns how AOTAutograd is to break up the ops that have no row.

    Ops that write are left out, since its functionalization removes them.
    """
    found: dict[_schemas.Op, Callable[..., Any]] = {
        op: functools.partial(op.redispatch, _CPU_KEY) for op in _foreach_ops()
    }
    # PyTorch's loops for these two write in place, which a functional graph must not.
    found[aten._foreach_copy.default] = lambda xs, ys, *_: list(map(aten.copy.default, xs, ys))
    found[aten._foreach_zero.default] = lambda xs: list(map(torch.zeros_like, xs))
    return {
        op: function
        for op, function in (_core_aten_decompositions_post_autograd() | found).items()
        if op not in lowering.ROWS and not _schemas.written(op)
    }


def _foreach_ops() -> list[_schemas.Op]:
    """The ops on lists of tensors that optimizers use. On the CPU, each is a loop of plain ops."""
    names = torch._C._dispatch_get_all_op_names()
    return [_schemas.find(name) for name in names if name.startswith("aten::_foreach_")]


def _compile(module: fx.GraphModule, example_inputs: Sequence[Any], freezes: bool = False) -> Any:
    graph = module.graph
    saved_seeds.unwrap(graph)
    for node in graph.nodes:
        if not _is_write_to_input(node) and (reason := lowering.obstacle(node)):
            message = f"tensorplug cannot compile a graph with {reason}, so it runs op by op"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return make_boxed_func(_op_by_op(module))

    # `as_strided` reaches all of a storage, and PyTorch does not tell an input from a part of one.
    sources = graph.find_nodes(op="call_function", target=aten.as_strided.default)
    bases = set(map(base_of, sources))
    placeholders = graph.find_nodes(op="placeholder")
    strided = [place for place, node in enumerate(placeholders) if node in bases]
    if not strided:
        return make_boxed_func(_as_program(module, freezes))
    otherwise, usually = _op_by_op(module), _as_program(module, freezes)

    def run(*args: Any) -> Any:
        are_whole = all(args[i].nbytes == args[i].untyped_storage().nbytes() for i in strided)
        return (usually if are_whole else otherwise)(*args)

    return make_boxed_func(run)


def _op_by_op(module: fx.GraphModule) -> Callable[..., Any]:
    graph = copy.deepcopy(module.graph)
    saved_seeds.make_programs(graph)
    return fx.GraphModule(module, graph).forward


def _as_program(module: fx.GraphModule, freezes: bool) -> Callable[..., Any]:
    graph = module.graph
    writes = [node for node in graph.nodes if _is_write_to_input(node)]
    updates: dict[fx.Node, fx.Node] = {}
    for node in writes:
        # Unlike `copy_`, `copy` gives the value with the target's dtype, shape and device.
        node.replace_all_uses_with(node.args[0])
        node.target = aten.copy.default
        updates[node.args[0]] = node
    end = graph.output_node()
    views, outputs = _trailing_views(end)
    inputs = [node for node in graph.nodes if node.op in ("placeholder", "get_attr")]
    computed = [node for node in graph.nodes if node.op == "call_function"]
    nodes = _needed(computed, [*outputs, *updates.values()])

    frozen = set()
    if freezes:
        places = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        placeholders = [node for node in inputs if node.op == "placeholder"]
        frozen = {placeholders[place] for place in places} - set(updates)
    used = [node for node in inputs if node in updates or not nodes.keys().isdisjoint(node.users)]
    program = Program(used, list(nodes), outputs, updates, frozen)

    outer = fx.Graph()
    new = {node: outer.node_copy(node) for node in inputs}
    results = program.call_in(outer, [new[node] for node in used])
    for place, node in enumerate(outputs):
        new[node] = outer.call_function(operator.getitem, (results, place))
    for node in [*views, end]:
        new[node] = outer.node_copy(node, new.__getitem__)
    return fx.GraphModule(module, outer).forward


def _is_write_to_input(node: fx.Node) -> bool:
    return node.target is aten.copy_.default and node.args[0].op == "placeholder"


def _trailing_views(end: fx.Node) -> tuple[list[fx.Node], list[fx.Node]]:
    """Returns the views that lead to the graph's results, and what must be computed for those."""
    wanted, views, outputs = set(end.all_input_nodes), [], []
    for node in reversed(end.graph.nodes):
        if node in wanted and node.op == "call_function":
            if is_view(node):
                views.append(node)
                wanted.update(node.all_input_nodes)
            else:
                outputs.append(node)
    return views[::-1], outputs[::-1]


def _needed(nodes: list[fx.Node], results: list[fx.Node]) -> dict[fx.Node, None]:
    """Returns, in order, the nodes that the results depend on or that check something."""
    wanted = set(results)
    for node in reversed(nodes):
        if node in wanted or not node.users:
            wanted.update([node, *node.all_input_nodes])
    return dict.fromkeys(node for node in nodes if node in wanted)
