"""Random calls of the ops of real models, each with the same call in PyTorch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import tensorplug as tp


@dataclass
class Case:
    inputs: list[np.ndarray]  # The floats. Both functions hold any others.
    attrs: dict
    ours: Callable
    theirs: Callable


def case(name, inputs, attrs, theirs):
    return Case(inputs, attrs, lambda *x: tp.op(name)(*x, **attrs), theirs)


def ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def length(rng, most):
    """Now and then 0."""
    return int(rng.integers(1, most + 1)) * (rng.random() > 0.05)


def tied(rng, shape):
    return rng.integers(-3, 4, shape) / 2


def padded(torch, x, lows, highs, interiors, value=0.0):
    """Along the last axes."""
    for axis, (low, high, interior) in enumerate(zip(lows, highs, interiors, strict=True)):
        x = x.movedim(axis - len(lows), -1)
        inner = max((x.shape[-1] - 1) * (interior + 1) + 1, 0)
        before = max(low, 0)
        whole = torch.zeros(*x.shape[:-1], before + inner + max(high, 0), dtype=x.dtype) + value
        whole[..., before : before + inner : interior + 1] = x
        x = whole[..., before - low : before + inner + high].movedim(-1, axis - len(lows))
    return x


def windows(x, window, stride, dilation):
    """With a new last axis, of the elements of each window."""
    for axis, (size, step, gap) in enumerate(zip(window, stride, dilation, strict=True)):
        x = x.unfold(2 + axis, (size - 1) * gap + 1, step)[..., ::gap]
    return x.flatten(2 + len(window))


def conv(rng, torch):
    rank = int(rng.choice([1, 2, 2, 2, 3, 4]))
    groups = int(rng.choice([1, 1, 2, 5]))
    most = {1: 40, 2: 14, 3: 5, 4: 3}[rank]
    channels, out = (int(rng.choice([1, 1, 2, 3, 9, 18])) for _ in range(2))
    window = ints(rng, 1, 4 if rank < 3 else 2, rank)
    stride, dilation, spacing = (ints(rng, 1, rng.choice([1, 2, 3]), rank) for _ in range(3))
    lows, highs = (ints(rng, rng.choice([0, 0, -2]), 3, rank) for _ in range(2))
    sizes = [
        max(size, -((low + high - (k - 1) * d) // s) + 1)
        for size, low, high, k, d, s in zip(
            ints(rng, 1, most, rank), lows, highs, window, dilation, spacing, strict=True
        )
    ]
    shapes = [(length(rng, 3), channels * groups, *sizes), (out * groups, channels, *window)]
    shapes += [(out * groups,)] * int(rng.integers(2))

    def theirs(x, w, bias=None):
        x = padded(torch, x, lows, highs, [s - 1 for s in spacing])
        if rank <= 3:
            return getattr(torch, f"conv{rank}d")(x, w, bias, stride, 0, dilation, groups)
        taps = windows(x, window, stride, dilation).unflatten(1, (groups, channels))
        y = torch.einsum("ngc...t,goct->ngo...", taps, w.flatten(2).unflatten(0, (groups, out)))
        return y.flatten(1, 2) + (0 if bias is None else bias.reshape(-1, *[1] * rank))

    attrs = {"stride": stride, "dilation": dilation, "groups": groups, "input_dilation": spacing}
    attrs["padding"] = [side for pair in zip(lows, highs, strict=True) for side in pair]
    return case("nn.conv", [rng.standard_normal(shape) for shape in shapes], attrs, theirs)


def pool(name, rng, torch):
    rank = int(rng.choice([1, 2, 2, 3]))
    window, stride = ints(rng, 1, 4, rank), ints(rng, 1, 3, rank)
    dilation = ints(rng, 1, rng.choice([1, 2]), rank)
    lows, highs = ([int(rng.integers(k)) for k in window] for _ in range(2))
    sizes = [k * d + int(rng.integers(20 // rank)) for k, d in zip(window, dilation, strict=True)]

    def theirs(x):
        if name == "nn.sum_pool":
            x = padded(torch, x, lows, highs, [0] * rank)
            return windows(x, window, stride, dilation).sum(-1)
        x = padded(torch, x, lows, highs, [0] * rank, -math.inf)
        return getattr(torch, f"max_pool{rank}d")(x, window, stride, 0, dilation)

    attrs = {"window": window, "stride": stride, "dilation": dilation}
    attrs["padding"] = [side for pair in zip(lows, highs, strict=True) for side in pair]
    return case(name, [tied(rng, (length(rng, 2), int(rng.integers(1, 5)), *sizes))], attrs, theirs)


def pad(rng, torch):
    shape = [length(rng, 6) for _ in range(rng.integers(1, 4))]
    interior = ints(rng, 0, rng.choice([0, 2]), len(shape))
    low = ints(rng, -4, 4, len(shape))
    high = [max(h, -n - a) for h, n, a in zip(ints(rng, -4, 4, len(low)), shape, low, strict=True)]
    inputs = [rng.standard_normal(shape), *[rng.standard_normal(())] * int(rng.integers(2))]
    attrs = {"low": low, "high": high, "interior": interior}
    return case("pad", inputs, attrs, lambda x, *v: padded(torch, x, low, high, interior, *v))


def attention(rng, torch):
    batch = [length(rng, 3) for _ in range(rng.integers(2))]
    key_heads = int(rng.integers(1, 4))
    heads = key_heads * int(rng.integers(1, 4))
    queries, keys = (length(rng, rng.choice([2, 9, 70])) for _ in range(2))
    width, value_width = ints(rng, 1, 20, 2)
    key_batch = batch if rng.random() < 0.7 else [1] * len(batch)
    shapes = [(*batch, heads, queries, width), (*key_batch, key_heads, keys, width)]
    shapes.append((*key_batch, key_heads, keys, value_width))

    def broadcast():
        full = [*batch, heads, queries, keys]
        return [n if rng.random() < 0.6 else 1 for n in full[rng.integers(len(full)) :]]

    shapes += [broadcast()] * int(rng.integers(2))
    mask = rng.random(broadcast()) < 0.7 if rng.random() < 0.5 else None
    attrs = {"causal": [None, "first", "last"][rng.integers(3)], "scale": [None, 0.3][width % 2]}

    def ours(q, k, v, bias=None):
        allowed = None if mask is None else tp.asarray(mask, device=q.device)
        return tp.op("nn.grouped_attention")(q, k, v, allowed, bias, **attrs)

    def theirs(q, k, v, bias=0):
        allowed = torch.ones(queries, keys, dtype=bool)
        if attrs["causal"]:
            allowed = allowed.tril(keys - queries if attrs["causal"] == "last" else 0)
        if mask is not None:
            allowed = allowed & torch.tensor(mask)
        bias = torch.where(allowed, bias + torch.zeros((), dtype=q.dtype), -math.inf)
        k, v = (x.repeat_interleave(heads // key_heads, -3) for x in (k, v))
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            y = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, bias, scale=attrs["scale"]
            )
        return y + sum(x[..., :0].sum() for x in (q, k, v))

    return Case([rng.standard_normal(shape) for shape in shapes], attrs, ours, theirs)


def quantized_matmul(rng, torch):
    bits = int(rng.choice([4, 8]))
    rows, groups, size = length(rng, 40), int(rng.integers(1, 4)), int(rng.choice([2, 6, 32, 64]))
    levels = rng.integers(0, 2**bits, (rows, groups * size), np.uint8)
    packed = levels if bits == 8 else levels[:, ::2] + 16 * levels[:, 1::2]
    batch = [length(rng, 9) for _ in range(rng.integers(3))]
    inputs = [rng.standard_normal((*batch, groups * size))]
    inputs += [rng.standard_normal((rows, groups)) / scale for scale in (2**bits, 1)]

    def ours(x, scales, offsets):
        w = tp.asarray(packed, device=x.device)
        return tp.op("nn.quantized_matmul")(x, w, scales, offsets, bits=bits)

    def theirs(x, scales, offsets):
        spread = [each.repeat_interleave(size, 1) for each in (scales, offsets)]
        return x @ (torch.tensor(levels) * spread[0] + spread[1]).T

    return Case(inputs, {"bits": bits}, ours, theirs)


def wide_matmul(rng, torch):
    m, k, n = (length(rng, 40) for _ in range(3))
    shapes = [(m, k), (k,), (2, m, k)][rng.integers(3)], [(k, n), (k,), (2, k, n)][rng.integers(3)]
    return case("wide_matmul", [rng.standard_normal(shape) for shape in shapes], {}, torch.matmul)


def lines(rng):
    """A shape, and one of its axes that is not empty."""
    shape = [length(rng, 5) for _ in range(rng.integers(3))]
    axis = int(rng.integers(len(shape) + 1))
    shape.insert(axis, int(rng.integers(3, rng.choice([9, 300]))))
    return shape, axis


def top_k(rng, torch):
    shape, axis = lines(rng)
    k, largest = int(rng.integers(min(shape[axis], rng.choice([4, 300])) + 1)), rng.random() < 0.5
    attrs = {"axis": axis, "mode": "largest" if largest else "smallest"}
    return Case(
        [rng.integers(-20, 20, shape) / 4],
        attrs,
        lambda x: tp.op("top_k")(x, k, **attrs)[0],
        lambda x: x.sort(dim=axis, descending=bool(largest), stable=True)[0].narrow(axis, 0, k),
    )


def along_an_axis(name, peer):
    def make(rng, torch):
        shape, axis = lines(rng)
        x = rng.standard_normal(shape) * 4 + rng.choice([0, 200])
        return case(name, [x], {"axis": axis}, lambda x: getattr(torch, peer)(x, axis))

    return make


def logsumexp(rng, torch):
    shape = [length(rng, 12) for _ in range(rng.integers(1, 4))]
    axes = rng.permutation(len(shape))[: rng.integers(1, 3)].tolist()
    attrs = {"axis": axes, "keepdims": bool(rng.integers(2))}
    x = rng.standard_normal(shape) * 4 + rng.choice([0, 900])
    return case("logsumexp", [x], attrs, lambda x: x.logsumexp(axes, attrs["keepdims"]))


def norm(name, most_weights):
    def make(rng, torch):
        shape, axis = lines(rng)
        shape.append(shape.pop(axis))
        shapes = [shape, *[shape[-1:]] * int(rng.integers(most_weights + 1))]
        peer = getattr(torch.nn.functional, name)
        return case(
            f"nn.{name}",
            [rng.standard_normal(shape) + 1 for shape in shapes],
            {"eps": 0.01},
            lambda x, *weights: peer(x, shape[-1:], *weights, eps=0.01),
        )

    return make


def activation(name):
    def make(rng, torch):
        x = rng.standard_normal(lines(rng)[0]) * rng.choice([1, 60])
        return case(f"nn.{name}", [x], {}, getattr(torch.nn.functional, name))

    return make


CASES = {
    "conv": conv,
    "max_pool": lambda rng, torch: pool("nn.max_pool", rng, torch),
    "sum_pool": lambda rng, torch: pool("nn.sum_pool", rng, torch),
    "pad": pad,
    "attention": attention,
    "quantized_matmul": quantized_matmul,
    "wide_matmul": wide_matmul,
    "top_k": top_k,
    "log_softmax": along_an_axis("nn.log_softmax", "log_softmax"),
    "logsumexp": logsumexp,
    "layer_norm": norm("layer_norm", 2),
    "rms_norm": norm("rms_norm", 1),
    "sigmoid": activation("sigmoid"),
    "silu": activation("silu"),
}
