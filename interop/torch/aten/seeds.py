"""Where random ops get their seeds. Ours have no state, so each call takes a new seed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from tensorplug import Tensor

Seed = int | Tensor

# For all the devices, so that a seed gives the same values on each.
generator = torch._C.Generator()
generator.manual_seed(torch.initial_seed())


class _Source(threading.local):
    provider: Callable[[], Seed] | None = None


_source = _Source()


def draw(source: torch.Generator) -> int:
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return int(torch.randint(2**62, (), generator=source, device="cpu"))


@contextmanager
def seeds_from(provider: Callable[[], Seed]) -> Iterator[None]:
    outer, _source.provider = _source.provider, provider
    try:
        yield
    finally:
        _source.provider = outer


def next_seed() -> Seed:
    """Returns a new seed: an integer, or a 0-d tensor in a program."""
    return draw(generator) if _source.provider is None else _source.provider()
