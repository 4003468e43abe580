"""The NumPy arrays that a traced function converted, and so copied into its program.

If one of them changes afterwards, the program is outdated, and the function is traced again.
"""

from __future__ import annotations

import sys
import weakref
from _thread import _local

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_tracing = _local()  # Its `arrays` is the innermost ImportedArrays that is open on the thread.


class ImportedArrays:
    """Notes the arrays while it is open. Afterwards it is true until one of them changes."""

    def __init__(self) -> None:
        # By address and layout: a weak reference to the array's owner, and its place in that.
        self._noted: dict[object, tuple[Any, tuple[Any, ...]]] = {}
        self._kept: list[tuple[Any, bytes]] = []
        self.has_changed = False

    def __enter__(self) -> ImportedArrays:
        self._outer = getattr(_tracing, "arrays", None)
        _tracing.arrays = self
        return self

    def __exit__(self, *error: object) -> None:
        _tracing.arrays = self._outer
        # An array that has gone was the function's own, and nobody can change it.
        for reference, (shape, dtype, offset, strides) in self._noted.values():
            if (owner := reference()) is not None:
                array = sys.modules["numpy"].ndarray(shape, dtype, owner, offset, strides)
                self._kept.append((array, array.tobytes()))
        self._noted.clear()

    def __bool__(self) -> bool:
        if any(array.tobytes() != old for array, old in self._kept):
            self._kept, self.has_changed = [], True
        return not self.has_changed

    def is_needed(self) -> bool:
        return bool(self._kept)


def note(array: Any) -> None:
    """Is told of each NumPy array that is copied into a program."""
    if (arrays := getattr(_tracing, "arrays", None)) is None or array.size == 0:
        return
    owner = array
    while isinstance(owner.base, sys.modules["numpy"].ndarray):
        owner = owner.base
    if owner.flags.forc:
        address = array.ctypes.data
        place = array.shape, array.dtype, address - owner.ctypes.data, array.strides
        arrays._noted[address, place] = weakref.ref(owner), place
