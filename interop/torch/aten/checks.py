"""Checks of arguments, with the exceptions that PyTorch raises."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import tensorplug as tp
from tensorplug import Tensor

# A program cannot raise an exception of our choosing, but it does refuse an index out of range,
# and names it. So each message of a check has an index that stands for it.
_FIRST_CODE = 2_147_000_000
_CODES: dict[str, int] = {}


def code_of(message: str) -> int:
    """Returns the index that stands for a message, of which there must be few."""
    return _CODES.setdefault(message, _FIRST_CODE + zlib.crc32(message.encode()) % 400_000)


class IndexOutOfRange(IndexError, RuntimeError):
    """PyTorch raises an IndexError for some ops, and a RuntimeError for others."""

    def __str__(self) -> str:
        text = super().__str__()
        return next((message for message, code in _CODES.items() if f" {code} " in text), text)


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def axis_of(dim: int, rank: int) -> int:
    """Counts a dim from the start. A 0-d tensor has the dims of a vector."""
    rank = rank or 1
    if not -rank <= dim < rank:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], "
            f"but got {dim})"
        )
    return dim % rank


def axes_of(dims: int | Sequence[int], rank: int) -> list[int]:
    """Counts dims from the start. Those of a 0-d tensor are checked and dropped."""
    axes = [axis_of(dim, rank) for dim in ([dims] if isinstance(dims, int) else dims)]
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"a dim appears multiple times in the list of dims {dims}")
    return axes if rank else []


def each_axis(values: int | Sequence[int], rank: int, name: str) -> list[int]:
    """Expands an argument that has one entry for each of `rank` axes, or one for all."""
    listed = [values] if isinstance(values, int) else list(values)
    if len(listed) not in (1, rank):
        raise RuntimeError(f"{name} must be one integer or {rank} of them, but got {values}")
    return listed * rank if len(listed) == 1 else listed


def check_shape(x: Tensor | None, shape: Sequence[int], name: str) -> None:
    if x is not None and x.shape != tuple(shape):
        raise RuntimeError(f"expected {name} of shape {list(shape)}, but got {list(x.shape)}")


def as_vector(x: Tensor) -> Tensor:
    """Gives a 0-d tensor the one axis that PyTorch's dims pretend it has."""
    return x if x.ndim else x[None]


def unless(bad: Tensor, x: Tensor, message: str) -> Tensor:
    """Returns a copy of `x`, or raises if any of `bad` is true.

    It reads no value, so it works in a program, as long as that uses the copy.
    """
    try:
        return tp.take(x[None], tp.astype(tp.any(bad), tp.int64) * code_of(message), axis=0)
    except IndexError:
        raise RuntimeError(message) from None
