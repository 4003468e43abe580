"""The engine that runs backward passes."""

from __future__ import annotations

import re
from typing import Any

import torch

_ONE_ACCELERATOR = (
    "PyTorch cannot differentiate tensors on its own GPU devices once tensorplug.torch is "
    "imported, since it has one accelerator in a process; move them to "
    'tensorplug.torch.device("cuda"), or train them in another process'
)


class _Engine(torch._C._ImperativeEngine):  # type: ignore[misc]
    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        # The engine would have a thread for tp:0 alone. On this one, `tp.fallback` holds too.
        with torch.autograd.set_multithreading_enabled(False):
            try:
                return super().run_backward(*args, **kwargs)
            except RuntimeError as error:
                # PyTorch's assertion that a GPU's tensors have the accelerator's streams.
                if re.search(r"_stream\b.* INTERNAL ASSERT FAILED", str(error)):
                    raise RuntimeError(_ONE_ACCELERATOR) from None
                raise


def apply() -> None:
    torch.autograd.Variable._execution_engine = _Engine()
