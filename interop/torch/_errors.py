"""Programs catch PyTorch's exceptions, so ours become those."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

import tensorplug as tp

from ._aten.checks import IndexOutOfRange


def translated(error: Exception) -> Exception:
    """Returns the exception that PyTorch raises where we raise `error`."""
    kind: type[Exception] = RuntimeError
    if isinstance(error, tp.linalg.LinAlgError):
        kind = torch.linalg.LinAlgError
    elif isinstance(error, MemoryError):
        kind = torch.OutOfMemoryError
    elif isinstance(error, IndexError):
        kind = IndexOutOfRange
    return kind(str(error))


def translating(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (IndexError, ValueError, MemoryError) as error:
            raise translated(error) from error.__cause__

    return run
