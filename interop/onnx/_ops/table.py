"""The table from ONNX's ops to functions, and how a family adds its rows.

A row takes a node's inputs by position, with None for one that is left out, and its attributes by
name. So an attribute that a later opset made an input needs no second row. It returns a tensor, or
a tuple of them. If it has a parameter `device`, that gets the device to make tensors on, and one
named `outputs` gets the node's number of outputs.
"""

from __future__ import annotations

import enum
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
# Given whether a node has each input, and its attributes, names what the row cannot do, if any.
Lacks = Callable[[list[bool], Mapping[str, Any]], str | None]

MICROSOFT = "com.microsoft"  # ONNX Runtime's own ops.
OWN = "tensorplug"  # The ops that only we put into a graph.


class Kind(enum.Enum):
    TRACED = enum.auto()  # It can be part of a program.
    SHAPE = enum.auto()  # It reads only its input's shape, and gives a tensor on the host.
    DYNAMIC = enum.auto()  # The shape of its result depends on its inputs' values.
    STEPPED = enum.auto()  # It runs anew at each call, between programs.
    # It picks or changes an item of a sequence. It is traced only if a program made the sequence.
    LIST = enum.auto()


class Row:
    def __init__(self, function: Function, numbers: str, kind: Kind, lacks: Lacks | None) -> None:
        self.function, self.kind, self.lacks = function, kind, lacks
        self._signature = inspect.signature(function)
        self.parameters = list(self._signature.parameters)
        # The places of the inputs whose values the function reads. It gets those at `lists` as
        # Python's numbers or lists, and those that it annotates as Tensor as tensors on the host.
        self.numbers = frozenset(map(self.parameters.index, numbers.split()))
        hints = [each.annotation for each in self._signature.parameters.values()]
        self.lists = [i for i in self.numbers if hints[i] != "Tensor"]
        self.is_random = self.parameters[:1] == ["seed"]
        self.mistake = functools.lru_cache(64)(self._mistake)

    def default(self, attribute: str) -> Any:
        return self._signature.parameters[attribute].default

    def _mistake(self, inputs: int, attributes: tuple[str, ...]) -> str | None:
        """Says why the function cannot take so many inputs and these attributes, or gives None."""
        named = dict.fromkeys(attributes) | (
            {"device": None} if "device" in self.parameters else {}
        )
        try:
            self._signature.bind(*range(inputs), **named)
        except TypeError as error:
            return str(error)
        return None


# By domain and op, and then by the last opset that the row is for.
_TABLE: dict[tuple[str, str], dict[float, Row]] = {}


def row(
    ops: str,
    numbers: str = "",
    kind: Kind = Kind.TRACED,
    domain: str = "",
    until: float = math.inf,
    lacks: Lacks | None = None,
) -> Callable[[F], F]:
    """Makes a function the row of each of the ops. Names are separated by spaces."""

    def add(function: F) -> F:
        for op in ops.split():
            versions = _TABLE.setdefault((domain, op), {})
            assert until not in versions, f"two rows for {op}"
            versions[until] = Row(function, numbers, kind, lacks)
        return function

    return add


def rows(functions: Mapping[str, Function], domain: str = "") -> None:
    for ops, function in functions.items():
        row(ops, domain=domain)(function)


def find(domain: str, op: str, opset: float) -> Row | None:
    versions = _TABLE.get((domain, op), {})
    lasts = [last for last in versions if last >= opset]
    return versions[min(lasts)] if lasts else None


def own(op: str) -> Row:
    """Returns the row for a node that we add: one of our ops, or the newest form of ONNX's."""
    found = find(OWN, op, math.inf) or find("", op, math.inf)
    assert found is not None, op
    return found


def choice(name: str, value: Any, choices: Mapping[Any, Any]) -> Any:
    """Returns what an attribute's value stands for."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]
