"""The functions of tensorplug.nn that widen an op, or pick between ops."""

from __future__ import annotations

from math import prod
from operator import index
from typing import NamedTuple

from tensorplug._core import Tensor, dtypes
from tensorplug._dtypes import REAL_FLOATING
from tensorplug._operands import as_tensors, is_list, widen_half
from tensorplug._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, SupportsIndex

    from tensorplug._core import Axes, Operand

    Padding = str | SupportsIndex | Sequence[Axes]


def conv(
    x: Operand,
    w: Operand,
    /,
    bias: Operand | None = None,
    *,
    stride: Axes = 1,
    padding: Padding = 0,
    dilation: Axes = 1,
    groups: int = 1,
    input_dilation: Axes = 1,
) -> Tensor:
    """The cross-correlation of `x`, (batch, in, ...), with `w`, (out, in / groups, ...).

    `padding` is a number, a number or a (low, high) pair for each spatial axis, "valid" or "same".
    `input_dilation` spreads out the elements of `x` first, as a transposed convolution does.
    """
    if isinstance(padding, (str, tuple, list)):
        x, w = as_tensors([x, w])
        if x.ndim != w.ndim:
            padding = 0  # The op refuses the ranks.
        padding = _flat_padding(
            "nn.conv", padding, x, w.shape[2:], stride, dilation, input_dilation
        )
    return ops.nn_conv(
        x,
        w,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        input_dilation=input_dilation,
    )


def max_pool(
    x: Operand,
    /,
    window: Axes,
    *,
    stride: Axes | None = None,
    padding: Padding = 0,
    dilation: Axes = 1,
) -> Tensor:
    """The greatest element, or NaN, of each window over the axes after the first two.

    `stride` defaults to `window`. `padding` is as for `conv`, and takes no part in a maximum.
    """
    (x,) = as_tensors([x])
    padding = _flat_padding("nn.max_pool", padding, x, window, stride, dilation)
    return ops.nn_max_pool(x, window, stride=stride, padding=padding, dilation=dilation)


def avg_pool(
    x: Operand,
    /,
    window: Axes,
    *,
    stride: Axes | None = None,
    padding: Padding = 0,
    dilation: Axes = 1,
) -> Tensor:
    """The mean of each window, as `max_pool` has them. Padding counts as zeros."""
    (x,) = as_tensors([x])
    padding = _flat_padding("nn.avg_pool", padding, x, window, stride, dilation)
    # A sum of halves could overflow where their mean does not.
    wide = widen_half(x)
    try:
        sums = ops.nn_sum_pool(wide, window, stride=stride, padding=padding, dilation=dilation)
    except (MemoryError, TypeError, ValueError) as error:
        raise type(error)(str(error).replace("nn.sum_pool", "nn.avg_pool")) from None
    means = sums / prod(_per_axis("nn.avg_pool", "window", window, x.ndim - 2))
    return means if wide is x else ops.astype(means, x.dtype)


def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None = None,
    scale: float | None = None,
    causal: bool | str = False,
    *,
    bias: Operand | None = None,
) -> Tensor:
    """softmax(q @ k.mT * scale + bias) @ v, on shapes (..., heads, tokens, width).

    `scale` defaults to 1 / sqrt(width). If `k` and `v` have fewer heads than `q`, consecutive
    heads of `q` share one. A query attends where `mask` is true; one that attends to nothing gives
    zeros. With `causal`, it attends to no later key: True aligns the first query with the first
    key, and "last" aligns the last with the last, as a cache of earlier keys needs.
    """
    if not isinstance(causal, str):
        if bias is None and not _may_share_heads(q, k, v):
            return ops.nn_attention(q, k, v, mask, scale, causal)
        alignment = "first" if causal else None
    else:
        alignment = causal
    return ops.nn_grouped_attention(q, k, v, mask, bias, scale=scale, causal=alignment)


class QuantizedMatrix(NamedTuple):
    w: Tensor
    scales: Tensor
    offsets: Tensor


def quantize(w: Operand, /, *, bits: int, group_size: int = 32) -> QuantizedMatrix:
    """Rounds a matrix to 4 or 8 bits a weight, for `quantized_matmul(x, *result, bits=bits)`.

    That product is close to `x @ w.T`. Each `group_size` consecutive weights of a row get evenly
    spaced levels, from their least to their greatest. Scales and offsets have the dtype of `w`.
    """
    (w,) = as_tensors([w])
    if w.dtype not in REAL_FLOATING:
        raise TypeError(f"nn.quantize: w must hold floats, not {w.dtype}")
    if w.ndim != 2 or w.shape[1] is None:
        raise ValueError(f"nn.quantize: w must be a matrix of known width, not of shape {w.shape}")
    if bits not in (4, 8):
        raise ValueError(f"nn.quantize: bits must be 4 or 8, not {bits!r}")
    (size,), columns = _per_axis("nn.quantize", "group_size", group_size, 1), w.shape[1]
    if columns % size != 0 or size * bits % 8 != 0:
        raise ValueError(
            f"nn.quantize: group_size must divide the {columns} columns of w and fill whole "
            f"bytes, which {size} weights of {bits} bits do not"
        )
    rows, top = -1 if w.shape[0] is None else w.shape[0], 2 ** int(bits) - 1
    groups = ops.reshape(widen_half(w), (rows, columns // size, size))
    least = ops.min(groups, axis=2)
    exact = (ops.max(groups, axis=2) - least) / top
    # A scale that was rounded down would leave the greatest weight out of reach.
    scales = ops.astype(exact, w.dtype)
    scales = ops.where(scales < exact, ops.nextafter(scales, float("inf")), scales)
    steps = (groups - least[..., None]) / ops.where(scales > 0, scales, 1)[..., None]
    levels = ops.astype(ops.clip(ops.round(steps), 0, top), dtypes["uint8"])
    levels = ops.reshape(levels, (rows, columns))
    packed = levels if bits == 8 else levels[:, ::2] | levels[:, 1::2] << 4
    return QuantizedMatrix(packed, scales, ops.astype(least, w.dtype))


def _may_share_heads(q: Any, k: Any, v: Any) -> bool:
    """Whether their heads need more than broadcasting, or may on some component."""
    if not (type(q) is type(k) is type(v) is Tensor):
        q, k, v = as_tensors([q, k, v])
    if q.ndim < 3 or (heads := q.shape[-3]) == 1:
        return False
    for x in k, v:
        if x.ndim > 2 and (own := x.shape[-3]) != 1 and (own != heads or own is None):
            return True
    return False


def _per_axis(caller: str, name: str, value: Any, rank: int) -> list[int]:
    """One positive integer, or one for each axis, as a list for each axis."""
    try:
        numbers = [index(number) for number in (value if is_list(value) else [value])]
    except TypeError:
        raise TypeError(f"{caller}: {name} takes integers, got {value!r}") from None
    if min(numbers, default=1) < 1:
        raise ValueError(f"{caller}: {name} must be at least 1, not {value}")
    if len(numbers) not in (1, rank):
        raise ValueError(f"{caller}: {name} has {len(numbers)} entries for {rank} axes")
    return numbers * rank if len(numbers) == 1 else numbers


def _flat_padding(
    caller: str, padding: Any, x: Tensor, window: Any, stride: Any, dilation: Any, spacing: Any = 1
) -> Any:
    """Turns words and pairs into the list that the ops take: low and high for each axis in turn."""
    rank = x.ndim - 2
    if isinstance(padding, (tuple, list)) and any(isinstance(p, (tuple, list)) for p in padding):
        pairs = [pair if isinstance(pair, (tuple, list)) else (pair, pair) for pair in padding]
        if rank > 0 and (len(pairs) not in (1, rank) or any(len(pair) != 2 for pair in pairs)):
            raise ValueError(
                f"{caller}: padding {padding} must have a number or a (low, high) pair for each "
                f"of the {rank} spatial axes"
            )
        return [side for pair in pairs for side in pair] * (rank if len(pairs) == 1 else 1)
    if not isinstance(padding, str):
        return padding
    word = padding.strip().lower()
    if word not in ("same", "valid"):
        raise ValueError(f"{caller}: padding must be numbers, 'same' or 'valid', not {padding!r}")
    if word == "valid" or rank < 1:
        return 0
    given = {"window": window, "stride": window if stride is None else stride}
    given |= {"dilation": dilation, "input_dilation": spacing}
    lists = [_per_axis(caller, name, value, rank) for name, value in given.items()]
    sides = []
    for length, size, step, gap, spread in zip(x.shape[2:], *lists, strict=True):
        if length is None and step > 1:
            raise ValueError(f"{caller}: 'same' with a stride needs known lengths, not {x.shape}")
        # The last window starts so far before the last element.
        rest = 0 if length is None else (length - 1) * spread % step
        total = max((size - 1) * gap - rest, 0)
        sides += [total // 2, total - total // 2]
    return sides
