"""A model in our own terms. Functions are inlined, and the branches of an If are flattened."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ._ops.table import Row


@dataclass(eq=False, slots=True)
class Value:
    """Stands for a tensor, a list of tensors, or None for an empty optional."""

    constant: Any = None


@dataclass(eq=False, slots=True)
class Node:
    op: str
    row: Row
    inputs: list[Value | None]  # None for one that is left out.
    outputs: list[Value]
    attributes: dict[str, Any] = field(default_factory=dict)
    label: str = ""  # The name of the node in errors.
    # In a branch of an If: a bool that says whether the branch is taken. If not, the node is
    # skipped and its outputs are None.
    guard: Value | None = None

    def reads(self) -> Iterator[Value]:
        yield from filter(None, self.inputs)
        if self.guard is not None:
            yield self.guard
        if body := self.attributes.get("body"):
            yield from body.captures()


@dataclass(eq=False)
class Graph:
    inputs: list[Value]
    nodes: list[Node]  # Each comes after those whose outputs it reads.
    outputs: list[Value]

    def captures(self) -> list[Value]:
        """Returns the values of enclosing graphs that this one reads, apart from constants."""
        own = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        read = [*(value for node in self.nodes for value in node.reads()), *self.outputs]
        return [each for each in dict.fromkeys(read) if each.constant is None and each not in own]

    def prune(self) -> None:
        """Drops the nodes that no output depends on."""
        wanted, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                wanted.update(node.reads())
                kept.append(node)
        self.nodes = kept[::-1]
