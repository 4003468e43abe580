"""Runs a row of several ops as one program when its tensors are large."""

from __future__ import annotations

import functools
from typing import Any

import tensorplug as tp

from .table import F

# From this many elements on, the passes over memory that a program saves soon repay its tracing.
LARGE = 2**16


def fused(function: F) -> F:
    """The first argument is a tensor. Pass no float: each new one would be traced anew."""
    program = tp.jit(function)

    @functools.wraps(function)
    def run(x: tp.Tensor, *args: Any, **kwargs: Any) -> Any:
        return (program if x.size >= LARGE else function)(x, *args, **kwargs)

    return run  # type: ignore[return-value]
