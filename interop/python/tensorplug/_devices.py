"""Finds and opens devices, and says what they can do."""

from __future__ import annotations

from tensorplug import _core
from tensorplug._core import Device, DType
from tensorplug._dtypes import isdtype

TYPE_CHECKING = False
if TYPE_CHECKING:
    from os import PathLike

_STANDARD_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128"),
)


def device(spec: Device | str | None = None, /) -> Device:
    """Opens a spec such as "cpu", "tpu:3" or "parallel(cpu, cpu)", for good.

    With none, opens the default device: TENSORPLUG_DEVICE, or else "cpu".
    """
    return _core.device(spec)


def devices() -> list[Device]:
    """Opens every device that needs no components or options.

    The command `tensorplug devices` also says why a plugin or a device is missing.
    """
    from tensorplug._entry_points import register_folders

    register_folders()
    found = []
    for spec in _core.list_specs():
        try:
            found.append(_core.device(spec))
        except (ValueError, TypeError, RuntimeError, MemoryError, TimeoutError):
            continue
    return found


def load_plugin(path: str | PathLike[str], /) -> str:
    """Loads a plugin's shared object or Python file, and returns its kind."""
    return _core.load_plugin(path)


class __array_namespace_info__:
    """Says what the namespace and its devices can do."""

    def capabilities(self) -> dict[str, bool | int]:
        """Returns which of the standard's optional features there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """Returns the device that TENSORPLUG_DEVICE names, or else the CPU."""
        return _core.device(None)

    def devices(self) -> tuple[Device, ...]:
        """Returns the default device, and then the others of `tensorplug.devices()`."""
        return tuple(dict.fromkeys([self.default_device(), *devices()]))

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """Returns the dtypes that Python numbers and indices get on a device."""
        held = _core.device(device).dtypes

        def either(wide: str, narrow: str) -> DType:
            return _core.dtypes[wide if _core.dtypes[wide] in held else narrow]

        return {
            "real floating": either("float64", "float32"),
            "complex floating": either("complex128", "complex64"),
            "integral": either("int64", "int32"),
            "indexing": either("int64", "int32"),
        }

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """Returns those of the standard's dtypes that a device holds, by name."""
        return {
            dtype.name: dtype
            for dtype in _core.device(device).dtypes
            if dtype.name in _STANDARD_DTYPES and (kind is None or isdtype(dtype, kind))
        }
