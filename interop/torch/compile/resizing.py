"""Hands a program's results to PyTorch's CPU without a copy, and still lets users resize them.

PyTorch cannot resize memory that it did not allocate. So such a result moves to memory of
PyTorch's when it is first resized.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

import tensorplug as tp

from .._patches.replacing import replace

CAN_SWAP = hasattr(torch.UntypedStorage, "_swap_data_ptr_")


def on_cpu(x: tp.Tensor) -> torch.Tensor:
    _mend()
    t = torch._C._from_dlpack(x.to_device("cpu").__dlpack__())
    t.untyped_storage()._is_program_result = True
    return t


@functools.cache
def _mend() -> None:
    for name in ("resize_", "resize_as_"):

        @replace(torch.Tensor, name)
        def _(original: Any, self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if type(self) is torch.Tensor and self.is_cpu and torch._C._has_storage(self):
                _move(self.untyped_storage(), self)
            return original(self, *args, **kwargs)

    @replace(torch.UntypedStorage, "resize_")
    def _(original: Any, self: Any, size: int) -> Any:
        if CAN_SWAP:
            _move(self, None)
        return original(self, size)


def _move(storage: Any, t: Any) -> None:
    if not getattr(storage, "_is_program_result", False) or storage.resizable():
        return
    if CAN_SWAP:  # All its views move with it.
        storage._swap_data_ptr_(storage.clone())
    elif torch._C._storage_Use_Count(storage._cdata) > 2:  # `t` and `storage` hold two.
        raise RuntimeError(
            f"PyTorch {torch.__version__} cannot resize a compiled function's result that has "
            "views or is one; clone it first"
        )
    elif not t.requires_grad:
        t.set_(storage.clone(), t.storage_offset(), t.shape, t.stride())
