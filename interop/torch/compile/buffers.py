"""Lets a compiled program update large inputs in place, such as a key-value cache.

A program can update only a `tp.Variable`, and is compiled for that very variable. So each such
input has a variable of its own. The block of the tensor that was passed last holds the variable in
place of its elements, until `elements` in _storage.py takes them back.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

import tensorplug as tp

from .. import _storage
from .._native import Block

# A smaller tensor is quicker to replace than to update in place.
_IN_PLACE_BYTES = 1 << 16
# A variable is freed with its tensor, and a new variable costs a compilation. So once one has been
# freed, a tensor gets a new one only after it was passed in so many calls in a row.
_CALLS_FOR_A_NEW_VARIABLE = 16


class _Buffer:
    """One input. `forget` frees the programs that hold its variable."""

    def __init__(self, forget: Callable[[], None]) -> None:
        self._forget = forget
        self._variable: tp.Variable | None = None
        self._latest: Callable[[], Block | None] = lambda: None
        self._calls_to_wait = self._calls_required = 0

    def wants(self, block: Block) -> bool:
        """Notes the block of a call, and says whether it should have the variable."""
        latest = self._latest()
        if latest is not block:
            if latest is not None and latest.tensor is self._variable:
                _storage.elements(latest, tp.uint8)
            self._latest = weakref.ref(block, self._free)
            self._calls_to_wait = self._calls_required
        self._calls_to_wait -= 1
        return self._variable is not None or self._calls_to_wait < 0

    def lend(self, t: torch.Tensor, block: Block) -> tp.Variable:
        """The caller has the block's lock."""
        if self._variable is None:
            self._variable = tp.Variable(_storage.read(t))
        elif block.tensor is not self._variable:
            self._variable.assign(_storage.read(t))
        block.tensor = self._variable
        return self._variable

    def _free(self, _: object) -> None:
        if self._variable is not None:
            self._variable, self._calls_required = None, _CALLS_FOR_A_NEW_VARIABLE
            self._forget()


class Buffers:
    """The inputs at `places`, which a program updates. One thread uses it at a time."""

    def __init__(self, places: list[int], forget: Callable[[], None]) -> None:
        self._buffers = {place: _Buffer(forget) for place in places}

    def blocks_in(self, args: tuple[Any, ...]) -> dict[int, Block]:
        """Returns, by place, the blocks that this call is to update in place."""
        return {
            place: block
            for place, buffer in self._buffers.items()
            if (block := _whole_block(args[place])) is not None and buffer.wants(block)
        }

    @contextlib.contextmanager
    def lent(
        self, args: tuple[Any, ...], blocks: dict[int, Block], to: list[Any]
    ) -> Iterator[None]:
        """Puts variables among the operands. Meanwhile, other threads' uses of the blocks wait."""
        with contextlib.ExitStack() as locks:
            for block in sorted(blocks.values(), key=id):
                locks.enter_context(_storage.lock_of(block))
            for place, block in blocks.items():
                to[place] = self._buffers[place].lend(args[place], block)
            yield


def _whole_block(t: torch.Tensor) -> Block | None:
    if t.is_cpu or t.nbytes < _IN_PLACE_BYTES or not t.is_contiguous() or t.is_neg() or t.is_conj():
        return None
    block, _ = _storage.locate(t)
    return None if block.shared or block.nbytes != t.nbytes else block
