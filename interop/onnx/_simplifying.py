"""Computes what depends on constants alone, and replaces spelled-out ops with whole ones."""

from __future__ import annotations

import contextlib
from collections import Counter

import tensorplug as tp

from . import _patterns
from ._evaluation import evaluate
from ._graph import Graph, Node, Value
from ._matching import Matcher
from ._ops.table import Kind


def simplify(graph: Graph) -> None:
    _rewrite(graph)
    _fold_the_rest(graph)


def _rewrite(graph: Graph) -> None:
    uses = Counter([*(value for node in graph.nodes for value in node.reads()), *graph.outputs])
    makers: dict[Value, Node] = {}
    matcher = Matcher(makers, uses)
    waiting, graph.nodes = graph.nodes[::-1], []
    while waiting:
        node = waiting.pop()
        if body := node.attributes.get("body"):
            _rewrite(body)
        # Quantised weights wait, since a product may take them as they are.
        if node.op != "DequantizeLinear" and _fold(node):
            continue
        if replacement := _patterns.replacement(node, matcher):
            waiting += reversed(replacement)
        else:
            makers.update(dict.fromkeys(node.outputs, node))
            graph.nodes.append(node)
    graph.prune()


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
    if node.op == "Is" and node.guard is not None:  # It is None unless its own branch is taken.
        return False
    # A node that fails is left to the run, in which its branch may never be taken.
    with contextlib.suppress(ValueError, TypeError, IndexError, NotImplementedError, MemoryError):
        results = evaluate(node, [x and x.constant for x in node.inputs], tp.device("cpu"))
        for value, result in zip(node.outputs, results, strict=False):
            value.constant = result
    return all(value.constant is not None for value in node.outputs)
