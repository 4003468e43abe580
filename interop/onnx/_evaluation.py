"""Calls the row of one node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorplug as tp
from tensorplug._core import outside_trace
from tensorplug._frames import placed

from ._graph import Node


def evaluate(node: Node, inputs: list[Any], device: tp.Device, **more: Any) -> Sequence[Any]:
    """Returns the node's outputs. The inputs that its row takes as numbers must be on the CPU."""
    row = node.row
    for place in row.lists:
        if place < len(inputs) and inputs[place] is not None:
            inputs[place] = outside_trace(inputs[place].tolist)
    if "device" in row.parameters:
        more["device"] = device
    try:
        result = placed(node.label, row.function)(*inputs, **node.attributes | more)
    except (
        ValueError,
        TypeError,
        NotImplementedError,
        LookupError,
        ArithmeticError,
        AttributeError,
    ) as error:
        # Python's own errors come from a row that met a wrong rank, a zero or the like.
        if type(error) in (IndexError, KeyError, ZeroDivisionError, OverflowError, AttributeError):
            raise ValueError(
                f"{node.label}: an input or attribute is not valid ({error})"
            ) from error
        raise type(error)(f"{node.label}: {error}") from None
    results = result if type(result) is tuple else (result,)
    if len(results) < len(node.outputs):
        raise ValueError(f"{node.label} has {len(node.outputs)} outputs, but gives {len(results)}")
    return results
