"""A tape keeps at most twice as much for an op as PyTorch does."""

import pytest

import tensorplug as tp

pytestmark = pytest.mark.peers

SHAPE = (2, 4, 256, 64)
SIZE = 2 * 4 * 256 * 64


def layers(torch):
    """Each as our function and PyTorch's, of x, a vector w and integers i."""
    nn = torch.nn.functional
    same = ["exp", "tanh", "sqrt", "square", "abs", "erf", "sum", "mean", "var", "std", "tril"]

    def pair(name, modules, *args):
        return [lambda x, w, i, xp=xp: getattr(xp, name)(x, *args) for xp in modules]

    return {
        **{name: pair(name, (tp, torch)) for name in same},
        **{name: pair(name, (tp.nn, nn)) for name in ("relu", "gelu", "silu", "sigmoid")},
        **{name: pair(name, (tp.nn, nn), -1) for name in ("softmax", "log_softmax")},
        "scale and shift": (lambda x, w, i: x * w + w,) * 2,
        "divide": (lambda x, w, i: x / w,) * 2,
        "times a number": (lambda x, w, i: x * 0.125,) * 2,
        "cube": (lambda x, w, i: x**3,) * 2,
        "matmul": (lambda x, w, i: x.mT @ x,) * 2,
        "rows": (lambda x, w, i: x[:, :, i[0, 0, :, 0]],) * 2,
        "clip": (lambda x, w, i: x.clip(0, 1),) * 2,
        "where": (lambda x, w, i: tp.where(i > 0, x, 0), lambda x, w, i: torch.where(i > 0, x, 0)),
        "einsum": tuple(
            lambda x, w, i, xp=xp: xp.einsum("bhtd,bhte->bde", x, x) for xp in (tp, torch)
        ),
        "vecdot": (lambda x, w, i: tp.vecdot(x, x), lambda x, w, i: torch.linalg.vecdot(x, x)),
        "layer_norm": (
            lambda x, w, i: tp.nn.layer_norm(x, w, w),
            lambda x, w, i: nn.layer_norm(x, w.shape, w, w),
        ),
        "rms_norm": (
            lambda x, w, i: tp.nn.rms_norm(x, w),
            lambda x, w, i: nn.rms_norm(x, w.shape, w),
        ),
        "logsumexp": (lambda x, w, i: tp.logsumexp(x, axis=-1), lambda x, w, i: x.logsumexp(-1)),
        "take_along_axis": (
            lambda x, w, i: tp.take_along_axis(x, i),
            lambda x, w, i: x.gather(-1, i),
        ),
        "top_k": (lambda x, w, i: tp.top_k(x, 8)[0], lambda x, w, i: x.topk(8)[0]),
        "sort": (lambda x, w, i: tp.sort(x), lambda x, w, i: x.sort()[0]),
        "attention": (
            lambda x, w, i: tp.nn.attention(x, x, x, causal=True),
            lambda x, w, i: nn.scaled_dot_product_attention(x, x, x, is_causal=True),
        ),
        "conv": (
            lambda x, w, i: tp.nn.conv(x, x[:, :, :3, :3]),
            lambda x, w, i: nn.conv2d(x, x[:, :, :3, :3]),
        ),
        "max_pool": (lambda x, w, i: tp.nn.max_pool(x, 2), lambda x, w, i: nn.max_pool2d(x, 2)),
        "avg_pool": (lambda x, w, i: tp.nn.avg_pool(x, 2), lambda x, w, i: nn.avg_pool2d(x, 2)),
    }


def kept_by_us(function, dtype, wrap):
    cpu = tp.device("cpu")
    x, w = tp.ones(SHAPE, dtype=dtype), tp.ones(SHAPE[-1], dtype=dtype)
    total = wrap(lambda x, w: tp.sum(function(x + 1, w, tp.astype(x, tp.int64))))
    before = cpu.memory()["in_use"]
    with tp.GradientTape() as tape:
        tape.watch([x, w])
        loss = total(x, w)
    kept = cpu.memory()["in_use"] - before
    assert tape.gradient(loss, x).shape == SHAPE
    return kept


def kept_by_pytorch(torch, function, dtype):
    storages = {}

    def save(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    x, w = (torch.ones(shape, dtype=dtype, requires_grad=True) for shape in (SHAPE, SHAPE[-1]))
    with torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor):
        function(x + 1, w, x.long())
    return sum(storages.values())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_no_op_keeps_twice_as_much(dtype, wrap):
    import torch

    kept = {
        name: (
            kept_by_us(ours, getattr(tp, dtype), wrap) / SIZE,
            kept_by_pytorch(torch, theirs, getattr(torch, dtype)) / SIZE,
        )
        for name, (ours, theirs) in layers(torch).items()
    }
    assert kept["exp"][0] >= 2
    assert not {name: pair for name, pair in kept.items() if pair[0] > 2 * pair[1] + 0.25}
