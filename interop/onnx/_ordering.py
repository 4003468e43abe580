"""Sorts the nodes of one of ONNX's graphs, so that each comes after those that it reads."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from onnx import AttributeProto


def _names_read(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            own = {name for inner in attribute.g.node for name in inner.output}
            own.update(each.name for each in (*attribute.g.input, *attribute.g.initializer))
            names = itertools.chain(
                *map(_names_read, attribute.g.node), (x.name for x in attribute.g.output)
            )
            yield from (name for name in names if name not in own)


def in_order(nodes: Sequence[Any]) -> Sequence[Any]:
    """ONNX asks for sorted nodes, but tools that edit models often leave them unsorted."""
    makers: dict[str, int] = {}
    for i, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, i) != i:
                raise ValueError(f"two nodes make {name!r}")
    before = [[makers[name] for name in _names_read(node) if name in makers] for node in nodes]
    if all(max(needed, default=-1) < i for i, needed in enumerate(before)):
        return nodes
    try:
        return [
            nodes[i] for i in graphlib.TopologicalSorter(dict(enumerate(before))).static_order()
        ]
    except graphlib.CycleError as error:
        names = ", ".join(repr(nodes[i].name or nodes[i].output[0]) for i in error.args[1])
        raise ValueError(f"the nodes {names} form a cycle") from None
