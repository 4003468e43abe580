"""Derivatives of the model ops where parts differ, held against those of each part alone."""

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
