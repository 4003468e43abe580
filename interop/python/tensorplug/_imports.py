"""The NumPy and PyTorch arrays in host memory that a traced function copied into its program.

If one of them changes afterwards, the program is outdated, and the function is traced again.
"""

from __future__ import annotations

import sys
import weakref
from _thread import _local
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_tracing = _local()  # Its `arrays` is the innermost ImportedArrays that is open on the thread.


class ImportedArrays:
    """Notes the arrays while it is open. Afterwards it is true until one of them changes."""

    def __init__(self) -> None:
        # By address and layout: a function that gives the array if it is still alive, and its
        # bytes. Those are None if it changed between two uses, as a buffer that is refilled does.
        self._noted: dict[object, tuple[Callable[[], Any], bytes | None]] = {}
        self._kept: list[tuple[Any, bytes]] = []
        self.has_changed = False

    def __enter__(self) -> ImportedArrays:
        self._outer = getattr(_tracing, "arrays", None)
        _tracing.arrays = self
        return self

    def __exit__(self, *error: object) -> None:
        _tracing.arrays = self._outer
        # An array that has gone was the function's own, and nobody can change it.
        for get, old in self._noted.values():
            if (array := get()) is not None:
                self._kept.append((array, array.tobytes() if old is None else old))
        self._noted.clear()

    def __bool__(self) -> bool:
        if any(array.tobytes() != old for array, old in self._kept):
            self._kept, self.has_changed = [], True
        return not self.has_changed

    def is_needed(self) -> bool:
        return bool(self._kept)


def note(array: Any) -> None:
    """Notes an array that is being copied into a program. from_dlpack calls this."""
    arrays, numpy = getattr(_tracing, "arrays", None), sys.modules.get("numpy")
    if arrays is None or numpy is None:
        return
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor) and array.device.type == "cpu":
        plain = array.detach().resolve_conj().resolve_neg()
        array = plain.view(torch.int16) if plain.dtype is torch.bfloat16 else plain
        with suppress(TypeError):  # NumPy lacks its dtype.
            array = array.numpy()
    if not isinstance(array, numpy.ndarray):
        return
    key = array.ctypes.data, array.shape, array.dtype, array.strides
    now = array.tobytes()
    get, old = arrays._noted.get(key, (lambda: None, None))
    is_refilled = get() is not None and old != now
    arrays._noted[key] = _reference_to(array), None if is_refilled else now


def _reference_to(array: Any) -> Callable[[], Any]:
    """A weak reference to the memory behind a view. It is strong if NumPy does not own that."""
    ndarray, owner = sys.modules["numpy"].ndarray, array
    while isinstance(owner.base, ndarray):
        owner = owner.base
    if not (owner.flags.owndata and owner.flags.forc and array.size):
        return lambda: array
    offset, weak = array.ctypes.data - owner.ctypes.data, weakref.ref(owner)
    shape, dtype, strides = array.shape, array.dtype, array.strides
    return lambda: (
        None if (base := weak()) is None else ndarray(shape, dtype, base, offset, strides)
    )
