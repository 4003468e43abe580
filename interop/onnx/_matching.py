"""Matches a pattern against the nodes that lead to a value.

In a pattern, a tuple is a node: its op, and a pattern for each input. "Op:name" also gives the
node a name. A string names any value, and a number is a constant of one element that is close to
it. A list has alternatives. The inputs of Add and Mul match in either order. If a number matched
a constant with an axis, the match has `"rank": 1`, since that axis broadcasts to the result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ._graph import Node, Value

Pattern = Any
Found = dict[str, Any]  # The values and the nodes that the pattern names.


def number(value: Value | None) -> float | None:
    """Returns the element of a constant that has one, and at most one axis."""
    constant = value and value.constant
    is_scalar = getattr(constant, "shape", None) in ((), (1,))
    return float(constant.item()) if is_scalar else None  # type: ignore[union-attr]


class Matcher:
    def __init__(self, makers: Mapping[Value, Node], uses: Mapping[Value, int]) -> None:
        self._makers = makers
        self.uses = uses  # How often each value of the model, as it was read, is used.

    def node(self, pattern: Pattern, node: Node, found: Found) -> Iterator[Found]:
        op, _, name = pattern[0].partition(":")
        if node.op != op or len(node.inputs) < len(pattern) - 1:
            return
        if name:
            found = {**found, name: node}
        yield from self._all(pattern[1:], node.inputs, found)
        if op in ("Add", "Mul"):
            yield from self._all(pattern[1:], node.inputs[::-1], found)

    def _all(
        self, patterns: Sequence[Pattern], values: Sequence[Value | None], found: Found
    ) -> Iterator[Found]:
        if not patterns:
            yield found
            return
        for more in self._value(patterns[0], values[0], found):
            yield from self._all(patterns[1:], values[1:], more)

    def _value(self, pattern: Pattern, value: Value | None, found: Found) -> Iterator[Found]:
        if isinstance(pattern, str):
            if value is not None and found.get(pattern, value) is value:
                yield {**found, pattern: value}
        elif isinstance(pattern, list):
            for alternative in pattern:
                yield from self._value(alternative, value, found)
        elif isinstance(pattern, tuple):
            if value and (maker := self._makers.get(value)) and maker.outputs[0] is value:
                yield from self.node(pattern, maker, found)
        elif value and (actual := number(value)) is not None:
            # A half holds a constant such as 1 / sqrt(2) only roughly, but 0.5 or 2 exactly.
            tolerance = 4e-3 if value.constant.dtype.itemsize == 2 else 1e-6
            if math.isclose(actual, pattern, rel_tol=tolerance if pattern % 0.5 else 0):
                yield {**found, "rank": 1} if value.constant.ndim else found
