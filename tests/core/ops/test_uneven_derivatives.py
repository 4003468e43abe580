"""Derivatives of the model ops on a parallel device whose parts differ in shape."""

import pytest
from numpy.testing import assert_allclose

import tensorplug as tp

PAIR = "parallel(cpu, cpu)"


def conv(groups):
    return lambda x, w: tp.nn.conv(x, w, stride=2, padding=1, groups=groups)


def cached(q, kv, bias=None):
    return tp.nn.attention(q, kv, kv, causal="last", bias=bias)


# A function, and the shapes of its inputs on a component that has the length n.
CASES = {
    "conv, batch": (conv(1), lambda n: [(n, 2, 5), (4, 2, 3)]),
    "conv, inputs": (conv(1), lambda n: [(2, n, 5), (4, n, 3)]),
    "conv, outputs": (conv(1), lambda n: [(2, 3, 5), (n, 3, 3)]),
    "conv, all three": (conv(1), lambda n: [(n + 1, n, 5), (n + 2, n, 3)]),
    "groups, batch": (conv(2), lambda n: [(n, 6, 5, 4), (4, 3, 3, 2)]),
    "groups, inputs": (conv(2), lambda n: [(3, 2 * n, 5), (4, n, 3)]),
    "groups, outputs": (conv(2), lambda n: [(2, 6, 5), (2 * n, 3, 3)]),
    "attention, keys": (cached, lambda n: [(4, 2, 3), (2, n, 3)]),
    "attention, queries": (cached, lambda n: [(2, n, 3), (2, 2, 3)]),
    "attention, both": (cached, lambda n: [(2, n, 3), (2, n + 2, 3), (n + 2,)]),
    "logsumexp": (lambda x: tp.exp(tp.logsumexp(x, axis=(0, 2))), lambda n: [(n, 2, 3)]),
}


def derivatives(function, inputs):
    """The gradient, and products with the Hessian in both modes."""
    gradient = tp.grad(lambda inputs: (function(*inputs) ** 2).sum())
    first, forward = tp.jvp(gradient, (inputs,), ([x * x for x in inputs],))
    reverse = tp.grad(lambda inputs: sum((g * g).sum() for g in gradient(inputs)))(inputs)
    return first + forward + reverse


def packed(parts):
    return [tp.pack(pair, device=PAIR) for pair in zip(*parts, strict=True)]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("least", [0, 1], ids=["one part empty", "uneven"])
def test_first_and_second_derivatives(name, least, wrap, rng):
    function, shapes = CASES[name]
    parts = [[tp.asarray(rng.standard_normal(s)) for s in shapes(n)] for n in (3, least)]
    found = wrap(lambda inputs: derivatives(function, inputs))(packed(parts))
    for i, part in enumerate(parts):
        for ours, expected in zip(found, derivatives(function, part), strict=True):
            assert_allclose(tp.unpack(ours)[i], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (conv(1), lambda n: [(1, 1, n + 3), (1, 1, 2)]),
        (conv(2), lambda n: [(n, 2 * n, 3), (2, n, 2)]),
        (cached, lambda n: [(1, 2, n), (1, 2, n), (2,)]),
        (lambda x: tp.pad(x, 1, "edge"), lambda n: [(n,)]),
        (lambda x: tp.split(x, 2)[0], lambda n: [(2 * n,)]),
        (lambda x: tp.einsum("abc,dec->abde", x, x), lambda n: [(n, 2, 2)]),
    ],
)
def test_what_needs_equal_parts_says_so(function, shapes):
    inputs = packed([[tp.ones(shape) for shape in shapes(n)] for n in (2, 3)])
    with pytest.raises((ValueError, TypeError), match="between the components"):
        derivatives(function, inputs)


def gradients(function, *inputs):
    return tp.grad(lambda *x: tp.sum(tp.exp(function(*x) / 64)), tuple(range(len(inputs))))(*inputs)


# Each takes a batch of shape (n, 4, 6, 2) and weights of shape (2, 2, 3, 2).
LAYERS = {
    "conv": lambda x, w: tp.op("nn.conv")(x, w, w[:, 0, 0, 0], groups=2, stride=2, padding=1),
    "max_pool": lambda x, w: tp.op("nn.max_pool")(x * w[0, 0, 0], 2, stride=1),
    "sum_pool": lambda x, w: tp.op("nn.sum_pool")(x * w[0, 0, 0], 2, padding=1),
    "pad": lambda x, w: tp.op("pad")(x, w[0, 0, 0, 0], low=[0, 1, -1, 0], high=[0, 0, 2, 1]),
    "attention": lambda x, w: tp.nn.attention(x, w[0, 0], x[:, :, :3], causal=True),
    "grouped_attention": lambda x, w: tp.op("nn.grouped_attention")(
        x, x[:, :2, :3], w[0], None, w[0, 0, :, 0], causal="last"
    ),
    "quantized_matmul": lambda x, w: tp.op("nn.quantized_matmul")(
        x,
        tp.full((3, 1), 75, dtype=tp.uint8, device=x.device),
        w[0, 0, :, :1],
        w[1, 0, :, 1:],
        bits=4,
    ),
    "top_k": lambda x, w: tp.op("top_k")(x * w[0, 0, 0], 2, axis=2)[0],
    "rms_norm": lambda x, w: tp.nn.rms_norm(x, w[0, 0, 0]),
    "layer_norm": lambda x, w: tp.nn.layer_norm(x, w[0, 0, 0], w[1, 0, 0]),
    "logsumexp": lambda x, w: tp.logsumexp(x * w[0, 0, 0], axis=(1, 3)),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("batch", [2, 4], ids=["one part empty", "uneven"])
def test_gradients_over_an_uneven_batch(name, batch, wrap, rng):
    x, w = (tp.asarray(rng.standard_normal(s)) for s in [(batch, 4, 6, 2), (2, 2, 3, 2)])
    three = tp.device("parallel(cpu, cpu, cpu)")
    dx, dw = wrap(lambda *inputs: gradients(LAYERS[name], *inputs))(
        tp.shard(x, device=three, axis=0), w.to_device(three)
    )
    expected = gradients(LAYERS[name], x, w)
    assert_allclose(tp.concat(tp.unpack(dx)), expected[0], atol=1e-12)
    assert_allclose(sum(tp.unpack(dw)), expected[1], atol=1e-12)


def test_the_gradient_of_attention_over_uneven_groups_of_heads(wrap, rng):
    shapes = [(9, 4, 5), (3, 7, 5), (3, 7, 2)]
    whole = [tp.asarray(rng.standard_normal(shape)) for shape in shapes]
    parts = [tp.pack(tp.split(x, [len(x) // 3 * 2]), device=PAIR) for x in whole]
    found = wrap(lambda *inputs: gradients(tp.nn.attention, *inputs))(*parts)
    for ours, expected in zip(found, gradients(tp.nn.attention, *whole), strict=True):
        assert_allclose(tp.concat(tp.unpack(ours)), expected, atol=1e-12)


@pytest.mark.parametrize("name", ["nn.max_pool", "nn.sum_pool"])
def test_a_gradient_along_an_uneven_axis_names_the_way_out(name):
    x = tp.shard(tp.ones((1, 1, 5)), device=PAIR, axis=2)
    with pytest.raises(ValueError, match=f"{name}.*between the components; unpack"):
        tp.grad(lambda x: tp.op(name)(x, 2)[0].sum())(x)


def test_the_gradient_of_top_k_along_an_uneven_axis():
    x = tp.shard(tp.asarray([1.0, 3, 2, 5, 4]), device=PAIR)
    assert tp.unshard(tp.grad(lambda x: tp.top_k(x, 1)[0].sum())(x)).tolist() == [0, 1, 0, 1, 0]
