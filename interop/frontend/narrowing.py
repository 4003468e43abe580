"""A device that lacks a dtype of 64 bits holds its values in the one of 32 bits.

PyTorch and ONNX still report the wide dtype, so they must know which one stands in for it.
"""

from __future__ import annotations

import functools

import tensorplug as tp
from tensorplug import DType, Tensor

_WIDE = tp.int64, tp.uint64, tp.float64, tp.complex128


@functools.cache
def held_dtypes(device: tp.Device) -> dict[DType, DType]:
    """Returns each dtype that a tensor on the device may be asked for, and the one that it gets."""
    held = {dtype: dtype for dtype in device.dtypes}
    for dtype in _WIDE:
        if dtype not in held:
            try:
                held[dtype] = tp.asarray([], dtype=dtype, device=device).dtype
            except TypeError:  # Nothing stands in for it.
                continue
    return held


@functools.cache
def stand_ins(device: tp.Device) -> dict[DType, DType]:
    """Returns each dtype of 64 bits that the device lacks, and the dtype that stands in for it."""
    return {wide: narrow for wide, narrow in held_dtypes(device).items() if wide is not narrow}


def seed_on(seed: int | Tensor, device: tp.Device) -> Tensor:
    """Returns a seed of 64 bits as a tensor on the device: in two halves, if that lacks int64."""
    if tp.int64 in stand_ins(device):
        seed = tp.bitcast(tp.reshape(tp.asarray(seed, device="cpu"), (1,)), tp.int32)
    return tp.asarray(seed, device=device)
