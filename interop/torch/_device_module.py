"""This module is `torch.tp`, which is to our devices what `torch.cuda` is to GPUs."""

from __future__ import annotations

from contextlib import nullcontext
from typing import TypeAlias

import torch

from . import _devices
from ._aten import seeds

Where: TypeAlias = torch.device | str | int | None

_initialized = True  # Checkpointing restores a device's generator only if this is true.


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    """Returns how many devices have an index so far."""
    return _devices.count()


def current_device() -> int:
    return 0


def set_device(device: Where) -> None:
    if _devices.named(device) is not _devices.at(0):
        raise RuntimeError(
            '"tp" alone always means tp:0, which TENSORPLUG_DEVICE chooses; name any other device'
        )


def device(device: Where) -> nullcontext[None]:
    """PyTorch enters this around calls that name their device."""
    return nullcontext()


def get_device_name(device: Where = None) -> str:
    """Returns the device's spec."""
    return str(_devices.named(device))


def synchronize(device: Where = None) -> None:
    _devices.named(device).synchronize()


def memory_allocated(device: Where = None) -> int:
    """Returns the bytes in use, or 0 if the device does not count them."""
    return _devices.named(device).memory()["in_use"] or 0


def memory_reserved(device: Where = None) -> int:
    """Returns the bytes in use and those that the device keeps for reuse."""
    memory = _devices.named(device).memory()
    return (memory["in_use"] or 0) + (memory["cached"] or 0)


def memory_stats(device: Where = None) -> dict[str, int]:
    """Returns the two figures above, under PyTorch's names."""
    return {
        "allocated_bytes.all.current": memory_allocated(device),
        "reserved_bytes.all.current": memory_reserved(device),
    }


def max_memory_allocated(device: Where = None) -> int:
    raise NotImplementedError(
        f"{get_device_name(device)} keeps no peak of its memory; memory_allocated gives the "
        "bytes in use now"
    )


max_memory_reserved = max_memory_allocated


def reset_peak_memory_stats(device: Where = None) -> None:
    """Does nothing, since no device keeps a peak."""


reset_accumulated_memory_stats = reset_peak_memory_stats


def mem_get_info(device: Where = None) -> tuple[int, int]:
    """Returns the bytes that are free, and the limit."""
    limit = _devices.named(device).memory()["limit"]
    if limit is None:
        raise RuntimeError(f"{get_device_name(device)} does not report a limit of its memory")
    return limit - memory_allocated(device), limit


def empty_cache() -> None:
    """Does nothing: a device frees its cache by itself when memory runs short."""


def manual_seed(seed: int) -> None:
    seeds.generator.manual_seed(seed)


manual_seed_all = manual_seed


def seed() -> None:
    seeds.generator.seed()


def initial_seed() -> int:
    return int(seeds.generator.initial_seed())


def get_rng_state(device: Where = None) -> torch.Tensor:
    return seeds.generator.get_state()


def set_rng_state(new_state: torch.Tensor, device: Where = None) -> None:
    seeds.generator.set_state(new_state.cpu())


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.bfloat16, torch.float16]
