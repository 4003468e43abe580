"""Finds and opens devices."""

from __future__ import annotations

from tensorplug import _core
from tensorplug._core import Device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from os import PathLike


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
    """Loads a plugin's shared object and returns its kind."""
    return _core.load_plugin(path)
