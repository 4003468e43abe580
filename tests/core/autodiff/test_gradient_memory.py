"""What derivatives keep in memory, and for how long."""

import pytest

import tensorplug as tp

SHAPE = (2, 4, 256, 64)
SIZE = 2 * 4 * 256 * 64


def in_use():
    return tp.device("cpu").memory()["in_use"]


def test_saves_only_what_derivatives_read():
    x = tp.ones(2**17)
    size, before = 2**20, in_use()
    with tp.GradientTape() as tape:
        tape.watch(x)
        y = x
        for _ in range(10):
            y = tp.exp(y * 0.01 + 1) - 2
        y = tp.sum(y)
    assert 10 * size <= in_use() - before < 11 * size
    gradient = tape.gradient(y, x)
    assert in_use() - before < 2 * size
    assert gradient.shape == x.shape


def test_frees_saved_values_as_it_goes():
    x, seen = tp.ones(2**17), []
    probe = tp.with_derivative(tp.positive, lambda g, *_: seen.append(in_use()) or g)
    before = in_use()
    with tp.GradientTape() as tape:
        tape.watch(x)
        y = probe(x)
        for _ in range(20):
            y, _ = tp.tanh(y), tp.exp(y)
    tape.gradient(y, x)
    assert seen[0] - before < 8 * 2**20


def written_to(y):
    y[0] = 0
    return y


@pytest.mark.parametrize(
    ("step", "depth"),
    [(tp.tanh, 1), (lambda y: tp.sin(y)[::-1], 2), (lambda y: written_to(y * 2), 1)],
    ids=["plain", "nested with views", "with writes"],
)
def test_forward_mode_holds_only_live_tangents(step, depth):
    x, seen = tp.ones(2**17), []

    def chain(y):
        for _ in range(100):
            y = step(y)
        seen.append(in_use())
        return y

    def derived(function):
        return lambda y: tp.jvp(function, (y,), (x,))[1]

    before = in_use()
    (derived(chain) if depth == 1 else derived(derived(chain)))(x)
    assert seen[0] - before < 20 * 2**20


def test_a_result_does_not_keep_its_tangent_after_forward_mode():
    x = tp.ones(2**17)
    before = in_use()
    result = tp.jvp(tp.exp, (x,), (x,))[0]
    assert in_use() - before < 1.5 * result.size * 8


def test_memory_is_flat_over_many_steps(run_python):
    growth = run_python(
        """
        import resource
        import tensorplug as tp

        w, x = tp.Variable(tp.ones((8, 8))), tp.ones((4, 8))

        def step():
            with tp.GradientTape() as tape:
                loss = tp.sum(tp.tanh(x @ w.read())[1:])
            w.assign_add(-0.01 * tape.gradient(loss, w))

        def after(steps, jitted=tp.jit(step)):
            for _ in range(steps):
                step()
                jitted()
            return resource.getrusage(0).ru_maxrss, x.device.memory()["in_use"]

        start = after(500)
        print(*(b - a for a, b in zip(start, after(10_000))))
    """,
        ASAN_OPTIONS="quarantine_size_mb=0:detect_leaks=0",
    )
    kilobytes, tensor_bytes = map(int, growth.split())
    assert tensor_bytes == 0
    assert kilobytes < 512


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
    x, w = tp.ones(SHAPE, dtype=dtype), tp.ones(SHAPE[-1], dtype=dtype)
    total = wrap(lambda x, w: tp.sum(function(x + 1, w, tp.astype(x, tp.int64))))
    before = in_use()
    with tp.GradientTape() as tape:
        tape.watch([x, w])
        loss = total(x, w)
    kept = in_use() - before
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


@pytest.mark.peers
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_no_op_keeps_twice_as_much_as_in_pytorch(dtype, wrap):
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
