"""The model ops against their formulas in float64."""

import math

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
    special_values,
    widened,
)

pytestmark = [on_every_cpu, quietly, pytest.mark.parametrize("dtype", FLOATS, ids=str)]

SHAPES = [(1,), (7,), (0, 3), (3, 0), (5, 13), (3, 4, 37), (130, 384), (2, 5001)]


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return e / e.sum(axis, keepdims=True)


def test_softmax(cpu, rng, dtype):
    for shape in SHAPES * 2:
        x = sample(rng, shape, dtype)
        for axis in range(x.ndim):
            found = call(cpu, "nn.softmax", x, axis)
            assert_close(found, softmax(widened(x), axis), dtype, 32, case=(shape, x.strides, axis))


def test_softmax_of_special_values(cpu, dtype):
    x = np.zeros((6, 19))
    x[0], x[1], x[2, 1:], x[3, 18], x[4, 4], x[5, ::2] = 3e4, -np.inf, -np.inf, np.nan, np.inf, -3e4
    x = x.astype(dtype)
    assert_close(call(cpu, "nn.softmax", x), softmax(widened(x)), dtype, 4)
    columns = np.tile(x, (3, 1)).T.copy()
    assert_close(call(cpu, "nn.softmax", columns, 0), softmax(widened(columns), 0), dtype, 4)


def test_softmax_of_every_short_length_and_down_columns(cpu, rng, dtype):
    for shape in [*((2, n) for n in range(1, 70)), (3, 70, 601), (1, 5000, 16), (999, 3)]:
        x = random(rng, shape, dtype)
        assert_close(call(cpu, "nn.softmax", x, 1), softmax(widened(x), 1), dtype, 32, case=shape)


def test_log_softmax_along_every_axis(cpu, rng, dtype):
    special = np.zeros((6, 40), dtype)
    special[0, :5], special[1:, 5] = [3e4, -3e4, np.nan, np.inf, -np.inf], -np.inf
    strided = [sample(rng, shape, dtype) for shape in SHAPES]
    for x in [special, random(rng, (2, 21, 131), dtype), random(rng, (999, 3), dtype), *strided]:
        for axis in range(x.ndim):
            shifted = widened(x) - widened(x).max(axis, keepdims=True, initial=-np.inf)
            expected = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
            found = call(cpu, "nn.log_softmax", x, axis)
            # Near zero, the error is that of the sum of the powers.
            scale = np.maximum(abs(expected), 1)
            assert_close(found, expected, dtype, 32, scale, case=(x.shape, x.strides, axis))


def test_threads_do_not_change_results(cpu, rng, dtype):
    alone = on_one_thread(cpu)
    x = random(rng, (301, 203), dtype)
    for name, *rest in [("nn.softmax", 0), ("nn.softmax", 1), ("nn.layer_norm",)]:
        assert_same(call(cpu, name, x, *rest), call(alone, name, x, *rest), name)


def test_layer_norm(cpu, rng, dtype):
    for shape in SHAPES * 3:
        x = sample(rng, shape, dtype)
        weight, bias = (
            sample(rng, shape[-1:], dtype) if rng.random() < 0.7 else None for _ in range(2)
        )
        wide = widened(x)
        exact = (wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + 0.1)
        exact = exact if weight is None else exact * widened(weight)
        exact = exact if bias is None else exact + widened(bias)
        found = call(cpu, "nn.layer_norm", x, weight, bias, 0.1)
        assert_close(found, exact, dtype, 128, 1 + abs(exact), (shape, x.strides))


def test_layer_norm_far_from_zero(cpu, rng, dtype):
    x = (rng.standard_normal((4, 384)) + 100).astype(dtype)
    wide = widened(x)
    exact = (wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + 1e-5)
    assert_close(call(cpu, "nn.layer_norm", x), exact, dtype, 200, 1 + abs(exact))


def test_activations(cpu, dtype):
    x = np.concatenate([np.linspace(-9, 9, 3001).astype(dtype), special_values(dtype)])
    wide = widened(x)
    assert_close(call(cpu, "nn.relu", x), np.maximum(wide, 0), dtype, 0)

    wide = np.maximum(wide, -1e4)  # The formulas have no value at -inf.
    exact = wide / 2 * np.vectorize(math.erfc)(-wide / math.sqrt(2))
    inner = math.sqrt(8 / math.pi) * (wide + 0.044715 * wide**3)
    # In the left tail, an exponential magnifies the rounding of its argument.
    assert_close(call(cpu, "nn.gelu", x), exact, dtype, 4 + np.clip(wide, -40, 0) ** 2)
    slack = 4 + 3 * np.clip(-inner, 0, 800)
    assert_close(call(cpu, "nn.gelu", x, True), wide / (1 + np.exp(-inner)), dtype, slack)


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_at_the_extremes(cpu, dtype, approximate, wrap):
    x = np.tile([-np.inf, -60000, 60000, np.inf, np.nan], 7).astype(dtype)
    found = wrap(lambda x: tp.nn.gelu(-x, approximate))(tp.asarray(-x, device=cpu))
    np.testing.assert_array_equal(widened(np.asarray(found)), np.maximum(widened(x), 0))
