"""Attention and its gradient against their formulas in float64."""

import itertools

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import (
    FLOATS,
    assert_close,
    assert_same,
    call,
    on_every_cpu,
    on_one_thread,
    quietly,
    random,
    sample,
    widened,
)

pytestmark = [on_every_cpu, quietly, pytest.mark.parametrize("dtype", FLOATS, ids=str)]

BOOL = np.dtype(bool)
# Batch, query heads, key heads, queries, keys, depth and width.
SIZES = [
    (1, 1, 1, 1, 1, 1, 1),
    (2, 6, 2, 1, 77, 64, 64),  # A decoding step.
    (2, 4, 4, 7, 19, 8, 17),
    (1, 6, 2, 50, 40, 16, 5),  # Bands that straddle heads, and more queries than keys.
    (1, 2, 1, 60, 800, 9, 20),  # So many keys that threads share a band.
    (1, 2, 1, 40, 1, 64, 32),  # Products with a single column.
    (1, 2, 1, 40, 70, 1, 1),
    (1, 2, 2, 3, 0, 4, 2),
    (1, 2, 1, 0, 3, 4, 2),
    (1, 2, 1, 3, 4, 0, 2),
    (1, 2, 1, 3, 4, 2, 0),
]


def weights_of(q, k, mask, bias, scale, causal):
    scores = widened(q) @ widened(k).mT * scale + (0 if bias is None else widened(bias))
    queries, keys = scores.shape[-2:]
    lead = {None: keys, "first": 0, "last": keys - queries}[causal]
    allowed = np.tri(queries, keys, lead, bool) & (True if mask is None else mask)
    scores = np.where(allowed, scores, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return np.nan_to_num(powers / powers.sum(-1, keepdims=True))


def exact_results(q, k, v, cotangent, mask, bias, scale, causal):
    """The output, dq, dk and dv."""
    batch, key_heads = k.shape[:2]
    group = q.shape[1] // key_heads
    q, cotangent = widened(q), widened(cotangent)
    k, v = (widened(x).repeat(group, 1) for x in (k, v))
    weights = weights_of(q, k, mask, bias, scale, causal)
    d_weights = cotangent @ v.mT
    d_scores = scale * weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True))
    shared = d_scores.mT @ q, weights.mT @ cotangent
    return (
        weights @ v,
        d_scores @ k,
        *(x.reshape(batch, key_heads, group, *x.shape[2:]).sum(2) for x in shared),
    )


def results(cpu, q, k, v, cotangent, mask, bias, scale, causal):
    q, k, v, cotangent, mask, bias = (
        None if x is None else tp.asarray(x, device=cpu, copy=False)
        for x in (q, k, v, cotangent, mask, bias)
    )
    options = {"scale": scale, "causal": causal}
    output = tp.op("nn.grouped_attention")(q, k, v, mask, bias, **options)
    gradients = tp.op("nn.attention_backward")(q, k, v, cotangent, mask, bias, **options)
    return [np.asarray(x) for x in (output, *gradients)]


def operands(rng, sizes, dtype):
    batch, heads, key_heads, queries, keys, depth, width = sizes
    shapes = [(heads, queries, depth), (key_heads, keys, depth)]
    shapes += [(key_heads, keys, width), (heads, queries, width)]
    return [sample(rng, (batch, *shape), dtype) for shape in shapes]


def masks_and_biases(rng, sizes, dtype):
    batch, heads, _, queries, keys, _, _ = sizes
    yield None, None
    yield np.arange(keys) < rng.integers(0, keys + 1, (batch, 1, 1, 1)), None
    yield sample(rng, (queries, 1), BOOL), sample(rng, (heads, 1, keys), dtype)
    bias = random(rng, (queries, keys), dtype)
    bias[:1], bias[:, 1::3] = -np.inf, -np.inf
    yield sample(rng, (batch, heads, queries, keys), BOOL), bias


@pytest.mark.parametrize("causal", [None, "first", "last"])
def test_grouped_attention_and_its_gradient(cpu, rng, dtype, causal):
    for sizes in SIZES:
        for mask, bias in masks_and_biases(rng, sizes, dtype):
            arguments = *operands(rng, sizes, dtype), mask, bias, rng.choice([0.25, -0.125]), causal
            pairs = zip(results(cpu, *arguments), exact_results(*arguments), strict=True)
            for index, (found, exact) in enumerate(pairs):
                assert_close(found, exact, dtype, 128, 1 + abs(exact), (sizes, index))


def test_threads_do_not_change_results(cpu, rng, dtype):
    for key_heads, causal in itertools.product([1, 3], [None, "last"]):
        arguments = *operands(rng, (1, 3, key_heads, 40, 900, 24, 40), dtype), None, None, 0.2
        alone = results(on_one_thread(cpu), *arguments, causal)
        for found, expected in zip(results(cpu, *arguments, causal), alone, strict=True):
            assert_same(found, expected, (key_heads, causal))


def test_a_decoding_step_over_a_view_of_a_cache(cpu, rng, dtype):
    q = random(rng, (2, 9, 1, 64), dtype)
    k, v = random(rng, (2, 2, 300, 3, 64), dtype).transpose(0, 1, 3, 2, 4)
    for length in 1, 32, 33, 299:
        seen = k[:, :, :length], v[:, :, :length]
        exact = exact_results(q, *seen, q, None, None, 0.125, None)[0]
        masked = call(cpu, "nn.grouped_attention", q, k, v, np.arange(300) < length)
        sliced = call(cpu, "nn.grouped_attention", q, *seen, causal="last")
        for found in masked, sliced:
            assert_close(found, exact, dtype, 64, 1 + abs(exact), length)


def test_a_few_queries_read_a_long_cache_where_it_lies(cpu, rng, dtype):
    for heads, keys, depth, width in (1, 4200, 16, 23), (8, 37, 41, 16), (3, 9, 130, 300):
        q, k, v, cotangent = operands(rng, (1, heads, 1, 1, keys, depth, width), dtype)
        exact = exact_results(q, k, v, cotangent, None, None, 0.125, None)[0]
        for arrays in (
            (q, k, v),
            (q, k.copy(), v.copy()),
            (q, *(x.copy()[..., ::-1, :] for x in (k, v))),
        ):
            found = call(cpu, "nn.grouped_attention", *arrays, scale=0.125)
            assert_close(found, exact, dtype, 64, 1 + abs(exact), (heads, keys))


@pytest.mark.parametrize("causal", [False, True])
def test_attention_broadcasts(cpu, rng, dtype, causal):
    for batches, queries, keys, depth, width in [
        (((), (), ()), 1, 1, 1, 1),
        (((), (), ()), 3, 5, 4, 2),
        (((2, 3), (2, 1), (3,)), 7, 19, 8, 17),
        (((2, 1), (3,), ()), 7, 19, 8, 17),
        (((2,), (), ()), 110, 100, 16, 5),
        (((), (), ()), 2, 600, 3, 3),
        (((0,), (), ()), 2, 3, 4, 5),
        (((), (), ()), 3, 0, 4, 2),
        (((), (), ()), 3, 4, 0, 2),
    ]:
        planes = [(queries, depth), (keys, depth), (keys, width)]
        for mask_shape in [None, (), (keys,), (queries, 1), (*batches[0], queries, keys)]:
            q, k, v = (sample(rng, b + p, dtype) for b, p in zip(batches, planes, strict=True))
            mask = None if mask_shape is None else sample(rng, mask_shape, BOOL)
            scale = float(rng.choice([0.25, -0.5, 0]))
            exact = weights_of(q, k, mask, None, scale, "first" if causal else None) @ widened(v)
            found = call(cpu, "nn.attention", q, k, v, mask, scale, causal)
            assert_close(found, exact, dtype, 64, 1 + abs(exact), (planes, mask_shape, scale))


def test_attention_on_permuted_heads(cpu, rng, dtype):
    q, k, v = (random(rng, (4, 64, 6, 32), dtype).transpose(0, 2, 1, 3) for _ in range(3))
    mask = np.arange(64) < np.array([64, 33, 1, 0]).reshape(4, 1, 1, 1)
    exact = weights_of(q, k, mask, None, 32**-0.5, None) @ widened(v)
    assert_close(call(cpu, "nn.attention", q, k, v, mask), exact, dtype, 64, 1 + abs(exact))
