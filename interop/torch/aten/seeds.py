"""Where random ops get their seeds."""

from __future__ import annotations

from collections.abc import Callable

import torch

from tensorplug import Tensor

Seed = int | Tensor


def _from_the_cpu_generator() -> Seed:
    return int(torch.randint(2**62, (), device="cpu"))


_provider: Callable[[], Seed] = _from_the_cpu_generator


def set_seed_provider(provider: Callable[[], Seed]) -> None:
    global _provider
    _provider = provider


def next_seed() -> Seed:
    """Returns a new seed: an integer, or a 0-d tensor in a program."""
    return _provider()
