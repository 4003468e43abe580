"""Tensors on devices that are made of other devices."""

from __future__ import annotations

from tensorplug import _core
from tensorplug._conversion import asarray
from tensorplug._core import Device, Tensor
from tensorplug._devices import device as open_device
from tensorplug._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def _on_host(value: object, destination: Device | str) -> Tensor:
    try:
        return value if isinstance(value, Tensor) else asarray(value, device="cpu")
    except Exception as error:
        _core.note_failure(destination, error)
        raise


def pack(parts: Sequence[object], /, *, device: Device | str, axis: int = 0) -> Tensor:
    """Moves one part to each component of `device` and joins them into one tensor.

    On a device that spans processes, each gives the parts of its own components. On a
    sharded device the parts go to the components of its mesh, as the pieces along `axis`.
    """
    if not isinstance(parts, (list, tuple)):
        raise TypeError(f"pack: expected a list or tuple of parts, got {type(parts).__name__}")
    mesh = open_device(device).mesh
    packed = _core.pack([_on_host(part, device) for part in parts], mesh or device)
    return _core.shard(packed, device, axis, None) if mesh else packed


def unpack(x: Tensor, /) -> list[Tensor]:
    """Returns the part on each component, without copying. Writes to one stay its own.

    On a sharded device these are the pieces that the components of its mesh hold.
    """
    parts = _core.unpack(x)
    return _core.unpack(parts[0]) if x.device.mesh else parts


def shard(x: object, /, *, device: Device | str, axis: int = 0, level: int | None = None) -> Tensor:
    """Splits `x` along `axis` over the components of `device`, as numpy.array_split does.

    On a device without components this moves all of `x` there. On a sharded device `level`
    names one level of the mesh to split over, and the splits on the others stay.
    """
    return _core.shard(_on_host(x, device), device, axis, level)


def unshard(x: Tensor, /, *, axis: int = 0) -> Tensor:
    """Concatenates the parts of `x` along `axis`, on the first component in this process."""
    return _core.unshard(x, axis)


def component_index(device: Device | str, /, *, level: int | None = None) -> Tensor:
    """Gives each component of `device` its own index, on all levels of a mesh or on one."""
    return ops.component_index(level=level, device=device)
