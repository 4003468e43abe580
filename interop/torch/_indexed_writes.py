"""Writes through indices that cost only the elements that they touch, as a key-value cache needs.

Their functional forms copy the whole tensor, which is quicker only for a small one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _dispatch, _storage
from ._errors import translating

aten = torch.ops.aten
_SMALL_BYTES = 1 << 16

_copy_all_and_put = _dispatch.kernel_for(aten.index_put_.default)
_copy_all_and_copy = _dispatch.kernel_for(aten.index_copy_.default)


@translating
def _try_write(t: Tensor, indices: Sequence[Tensor | None], values: Tensor) -> bool:
    given = [index for index in indices if index is not None]
    if not isinstance(values, Tensor) or values.dtype is not t.dtype or values.device != t.device:
        return False
    if not given or any(x.dtype is not torch.int64 or x.device != t.device for x in given):
        return False
    target = _storage.view_of(t)
    if target is None or not t.is_contiguous():
        return False
    key = tuple(slice(None) if index is None else _storage.read(index) for index in indices)
    target[key] = _storage.read(values)
    return True


def _index_put(t: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False) -> Any:
    if t.nbytes >= _SMALL_BYTES and not accumulate and _try_write(t, indices, values):
        return t
    return _copy_all_and_put(t, indices, values, accumulate)


def _index_copy(t: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    if t.nbytes >= _SMALL_BYTES and index.ndim == 1 and -t.ndim <= dim < t.ndim:
        axis = dim % t.ndim
        if source.shape == (*t.shape[:axis], len(index), *t.shape[axis + 1 :]):
            # Here a negative index is an error, so it becomes one that is out of range.
            checked = index.masked_fill(index < 0, t.shape[axis])
            if _try_write(t, [*[None] * axis, checked], source):
                return t
    return _copy_all_and_copy(t, dim, index, source)


# By the name of the overload.
KERNELS: dict[str, Callable[..., Any]] = {"index_put_": _index_put, "index_copy_": _index_copy}
