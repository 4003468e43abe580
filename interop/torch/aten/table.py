"""The table from ATen's overloads to functions, and how a family adds its rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

TABLE: dict[torch._ops.OpOverload, Function] = {}
# Names of rows that the installed PyTorch has no overload for.
UNKNOWN: list[str] = []


def find(name: str) -> torch._ops.OpOverload | None:
    """Returns the overload of a name such as "add.Tensor", or "abs" for the default one."""
    op, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, op, None), overload or "default", None)


def row(names: str) -> Callable[[F], F]:
    """Makes a function the row of each of the overloads, whose names are separated by spaces."""

    def add(function: F) -> F:
        for name in names.split():
            overload = find(name)
            if overload is None:
                UNKNOWN.append(name)
            else:
                assert overload not in TABLE, f"two rows for {name}"
                TABLE[overload] = function
        return function

    return add


def rows(functions: Mapping[str, Function]) -> None:
    for names, function in functions.items():
        row(names)(function)
