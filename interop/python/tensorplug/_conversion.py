"""Makes tensors from Python values and other arrays, and changes their dtype."""

from __future__ import annotations

import sys

from tensorplug import _core
from tensorplug._core import Device, DType, Tensor
from tensorplug._dtypes import to_dtype
from tensorplug._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tensorplug._core import DTypeLike


def asarray(
    obj: object,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: Device | str | None = None,
    copy: bool | None = None,
    constant: bool = False,
) -> Tensor:
    """Converts a number, nested lists, a buffer or any library's array to a tensor.

    Python numbers become bool, int64, float64 or complex128, or the 32-bit type on
    a device without those. With no `device`, a tensor stays where it is and host
    data goes to the default device. Memory is shared where it can be, unless `copy`
    is True; if `copy` is False, a copy is a ValueError.

    With `constant`, you promise that the shared memory will not change. The tensor is
    then read-only, and jitted functions and tapes need not read it anew.
    """
    if constant:
        return _core.promise_constant(asarray(obj, dtype=dtype, device=device, copy=copy))
    try:
        if copy is not None and not isinstance(copy, bool):
            raise TypeError(f"asarray: copy must be True, False or None, not {copy!r}")
        if isinstance(obj, Tensor):
            return _convert("asarray", obj, dtype, device, copy)
        if isinstance(obj, (int, float, complex, list, tuple, range)):
            if copy is False:
                raise ValueError(f"asarray: a Python {type(obj).__name__} needs a copy")
            tensor = _core.from_values(obj, dtype, device)
            if tensor is not None:
                return tensor
            assert isinstance(obj, (list, tuple))
            if device is None:
                device = next((item.device for item in obj if isinstance(item, Tensor)), None)
            return ops.stack([asarray(item, dtype=dtype, device=device) for item in obj])
        # A front end's tensor, such as PyTorch's on "tp", may be one of ours already.
        if hasattr(obj, "__tensorplug__") and (own := obj.__tensorplug__(copy)) is not None:
            return _convert("asarray", own, dtype, device, copy)
        shared = _share(obj, device, copy)
        if device is None and shared.device.kind == "cpu":
            device = _core.device(None)
        return _convert("asarray", shared, dtype, device, copy)
    except Exception as error:
        _core.note_failure(
            obj.device if device is None and isinstance(obj, Tensor) else device, error
        )
        raise


def astype(
    x: Tensor, dtype: DTypeLike, /, *, copy: bool = True, device: Device | str | None = None
) -> Tensor:
    """Casts to `dtype`. If `copy` is False and nothing changes, returns `x` itself."""
    if not isinstance(x, Tensor):
        raise TypeError(f"astype: expected a tensor, got {type(x).__name__}")
    if device is None and isinstance(dtype, DType) and dtype is not x.dtype:
        return ops.astype(x, dtype)  # The general way costs as much again as a small cast.
    return _convert("astype", x, to_dtype("astype", dtype), device, True if copy else None)


class PyTorchData:
    """Offers the elements of a PyTorch tensor whose own `__dlpack__` might refuse.

    It does for a tensor that requires a gradient, has a lazy sign, or is not on the current GPU.
    """

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor.detach().resolve_conj().resolve_neg()

    def __dlpack_device__(self) -> object:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, **keywords: object) -> object:
        with sys.modules["torch"].cuda.device_of(self._tensor):
            return self._tensor.__dlpack__(**keywords)


def _share(obj: object, device: Device | str | None, copy: bool | None) -> Tensor:
    """Imports another library's array, without a copy if there is a way."""
    forbid = False if copy is False else None
    if hasattr(obj, "__dlpack__"):
        try:
            return _core.from_dlpack(obj, copy=forbid)
        except BufferError as refusal:
            if copy is False and not hasattr(obj, "__array_interface__"):
                raise ValueError(f"asarray: {refusal}") from refusal
            if not hasattr(obj, "__array__"):
                return _core.from_dlpack(obj, device="cpu" if device is None else device)
    if hasattr(obj, "__array__"):
        from tensorplug._numpy import from_array

        return from_array(obj, forbid)
    try:
        memory = memoryview(obj)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"asarray: cannot make a tensor of {type(obj).__name__}") from None
    return _core.from_buffer(memory, forbid)


def _convert(
    caller: str, x: Tensor, dtype: DTypeLike | None, device: Device | str | None, copy: bool | None
) -> Tensor:
    target = x.device if device is None else _core.device(device)
    dtype = x.dtype if dtype is None else to_dtype(caller, dtype)
    if dtype is x.dtype:
        if target is x.device and not copy:
            return x
        return _core.transfer(x, target, copy)
    if copy is False:
        raise ValueError(f"{caller}: converting {x.dtype} to {dtype} needs a copy")
    if target is x.device:
        return ops.astype(x, dtype)
    # The target need not hold the old dtype, nor the source the new one.
    if dtype not in x.device.dtypes:
        x = x.to_device("cpu")
    return ops.astype(x, dtype).to_device(target)
