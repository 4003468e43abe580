"""Makes a random op that checkpointing repeats in the backward pass give the same values there.

PyTorch wraps such an op to save its generator's state, and then to restore it. Here that state is
a seed: a node of the forward graph draws it, and the op takes it by the keyword `SEED`.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state

from .. import _schemas
from .lowering import SEED
from .nodes import unfit
from .program import Program


def unwrap(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if node.target is run_and_save_rng_state:
            _unwrap_first_run(node)
        elif node.target is run_with_rng_state:
            _unwrap_repeat(node)


def _is_ours(value: Any) -> bool:
    return not any(map(unfit, _schemas.tensors_in(value)))


def _unwrap_first_run(node: fx.Node) -> None:
    state, result = sorted(node.users, key=lambda user: user.args[1])
    if _is_ours(result.meta["val"]):
        op, *args = node.args
        _retarget(state, torch.ops.aten.randint.default, (2**62, []), {"device": "cpu"})
        _retarget(result, op, tuple(args), {**node.kwargs, SEED: state})
        _make_seed(state)
        node.graph.erase_node(node)


def _unwrap_repeat(node: fx.Node) -> None:
    state, op, *args = node.args
    given, options = fx.map_arg((args, node.kwargs), lambda each: each.meta["val"])
    with state.meta["val"].fake_mode:
        node.meta["val"] = op(*given, **options)
    if _is_ours(node.meta["val"]):
        _retarget(node, op, tuple(args), {**node.kwargs, SEED: state})
        _make_seed(state)


def _retarget(node: fx.Node, op: _schemas.Op, args: Any, kwargs: dict[str, Any]) -> None:
    node.target, node.args, node.kwargs = op, args, kwargs


def _make_seed(state: fx.Node) -> None:
    with state.meta["val"].fake_mode:
        state.meta["val"] = torch.empty((), dtype=torch.int64, device="cpu")


def make_programs(graph: fx.Graph) -> None:
    """In a graph that runs op by op, makes each seeded op a program, so that both passes agree."""
    for node in [node for node in graph.nodes if SEED in node.kwargs]:
        is_single = isinstance(node.meta["val"], torch.Tensor)
        parts = [] if is_single else list(node.users)
        program = Program(node.all_input_nodes, [node, *parts], parts or [node], {}, ())
        with graph.inserting_before(node):
            results = program.call_in(graph, node.all_input_nodes)
        for place, output in enumerate(parts or [node]):
            _retarget(output, operator.getitem, (results, place), {})
        if parts:
            graph.erase_node(node)
