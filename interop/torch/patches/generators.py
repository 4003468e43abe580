"""Lets `torch.Generator` take the device "tp"."""

from __future__ import annotations

from typing import Any

import torch

from .._devices import is_ours
from .replacing import replace, when_imported


def apply() -> None:
    torch.Generator = Generator
    when_imported("torch._dynamo.variables.builder", _mend_dynamo)


class _AnyGenerator(type(torch._C.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        if cls is Generator:
            return isinstance(instance, torch._C.Generator)
        return bool(super().__instancecheck__(instance))


class Generator(torch._C.Generator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """One for "tp" is a CPU generator, from which each random op draws its seed."""

    def __new__(cls, device: Any = "cpu") -> Any:
        if not is_ours(device):
            return torch._C.Generator.__new__(
                torch._C.Generator if cls is Generator else cls, device
            )
        self = super().__new__(cls, "cpu")
        self._device = torch.device(device)
        return self

    @property
    def device(self) -> torch.device:
        return vars(self).get("_device") or super().device

    def __reduce__(self) -> Any:
        return type(self), (self.device,), super().__reduce__()[2]


def _mend_dynamo(builder: Any) -> None:
    """Dynamo leaves a call with a generator out of its graph, but only for PyTorch's own type."""

    @replace(builder.VariableBuilder, "_wrap")
    def _(original: Any, self: Any, value: Any) -> Any:
        return self.wrap_user_defined(value) if type(value) is Generator else original(self, value)
