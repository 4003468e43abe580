"""Computes what depends on constants alone, merges equal nodes, and recognises whole ops."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Hashable
from typing import Any

import tensorplug as tp

from . import _patterns
from ._evaluation import evaluate
from ._graph import Graph, Node, Value
from ._matching import Matcher
from ._ops.table import Kind

# Constants of up to so many elements are compared by value.
_SMALL = 8


def simplify(graph: Graph) -> None:
    _rewrite(graph, {})
    _fold_the_rest(graph)


def _rewrite(graph: Graph, same: dict[Value, Value]) -> None:
    """Folds, replaces and merges nodes. `same` maps each output that is dropped to its equal."""
    uses = Counter([*(value for node in graph.nodes for value in node.reads()), *graph.outputs])
    makers: dict[Value, Node] = {}
    seen: dict[Hashable, Node] = {}
    matcher = Matcher(makers, uses)
    waiting, graph.nodes = graph.nodes[::-1], []
    while waiting:
        node = waiting.pop()
        node.inputs = [x and same.get(x, x) for x in node.inputs]
        node.guard = node.guard and same.get(node.guard, node.guard)
        if body := node.attributes.get("body"):
            _rewrite(body, same)
        # Quantised weights are folded later, since a product may yet take them as they are.
        if node.op != "DequantizeLinear" and _fold(node):
            continue
        if node.op == "Identity" and (source := node.inputs[0]):
            same.update(dict.fromkeys(node.outputs, source))
            uses[source] += sum(uses[value] for value in node.outputs) - 1
        elif replacement := _patterns.replacement(node, matcher):
            waiting += reversed(replacement)
        elif (first := seen.setdefault(_identity(node), node)) is not node:
            for value, earlier in zip(node.outputs, first.outputs, strict=True):
                same[value] = earlier
                uses[earlier] += uses[value]
        else:
            makers.update(dict.fromkeys(node.outputs, node))
            graph.nodes.append(node)
    graph.outputs = [same.get(value, value) for value in graph.outputs]
    graph.prune()


def _identity(node: Node) -> Hashable:
    """Returns a key that is equal only for nodes that give the same outputs."""
    if node.row.kind is Kind.STEPPED or node.op == "Output":
        return node
    inputs = [x and (_contents(x.constant) or x) for x in node.inputs]
    attributes = [(name, _contents(x) or repr(x)) for name, x in node.attributes.items()]
    return node.row, node.guard, len(node.outputs), *inputs, *attributes


def _contents(x: Any) -> Hashable:
    """Describes a small tensor in full. A `repr` tells 0.0 from -0.0."""
    if isinstance(x, tp.Tensor) and x.size <= _SMALL:
        return x.dtype, x.shape, repr(x.tolist())
    return None


def _fold_the_rest(graph: Graph) -> None:
    waiting, graph.nodes = graph.nodes[::-1], []
    while waiting:
        node = waiting.pop()
        if body := node.attributes.get("body"):
            _fold_the_rest(body)
        if not _fold(node):
            graph.nodes.append(node)
    graph.prune()


def _fold(node: Node) -> bool:
    """Makes the node's outputs constants, if it can."""
    if node.row.kind is Kind.STEPPED or any(x and x.constant is None for x in node.inputs):
        return False
    # The guard of a branch is None unless the enclosing branch is taken.
    if node.op == "Output" or (node.op == "Is" and node.guard is not None):
        return False
    # A node that fails is left to the run, in which its branch may never be taken.
    with contextlib.suppress(ValueError, TypeError, IndexError, NotImplementedError, MemoryError):
        results = evaluate(node, [x and x.constant for x in node.inputs], tp.device("cpu"))
        for value, result in zip(node.outputs, results, strict=False):
            value.constant = result
    return all(value.constant is not None for value in node.outputs)
