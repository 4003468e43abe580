"""The namespace under tapes and tp.jit, where random samples do not reach."""

import numpy as np
import pytest

import tensorplug as tp

INF = float("inf")


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (tp.max, [3, 1, 3], [0.5, 0, 0.5]),
        (lambda x: tp.minimum(x, 1), [0, 1, 2], [1, 0.5, 0]),
        (tp.prod, [2, 0, 3], [0, 6, 0]),
        (tp.prod, [[0, 2], [0, 3]], [[0, 0], [0, 0]]),
        (tp.cumulative_prod, [2, 0, 3, 0, 5], [1, 8, 0, 0, 0]),
        (tp.abs, [0, -2], [0, -1]),
        (lambda x: x**0, [0, -2], [0, 0]),
        (lambda x: x**2, [0, -2], [0, -4]),
        (lambda x: 0**x, [1, 2], [0, 0]),
        (tp.std, [2, 2], [0, 0]),
        (lambda x: tp.hypot(x, 0), [0, -2], [0, -1]),
        (lambda x: tp.atan2(x, 0), [0], [0]),
        (lambda x: tp.logaddexp(x, 0), [-INF, 0, INF], [0, 0.5, 1]),
        (tp.asinh, [1e200], [1e-200]),
        (lambda x: tp.sort(x)[:2] * tp.asarray([1, 10]), [5, 5, 4], [10, 0, 1]),
        (tp.unique_values, [5, 4, 5], [1, 1, 0]),
        (lambda x: tp.repeat(x, [2, 0, 3]), [1, 1, 1], [2, 0, 3]),
    ],
)
def test_gradients_at_ties_zeros_and_infinities(function, x, expected):
    found = tp.grad(lambda x: tp.sum(function(x)))(tp.asarray(x, dtype=tp.float64))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_the_second_derivative_of_a_product_with_a_zero():
    _, row = tp.jvp(tp.grad(tp.prod), (tp.asarray([2.0, 0, 3]),), (tp.asarray([0.0, 1, 0]),))
    assert row.tolist() == [3, 0, 2]


@pytest.mark.parametrize("reduce", [tp.mean, tp.max])
def test_counts_past_the_range_of_a_half(reduce):
    gradient = tp.grad(lambda x: reduce(x) * 1024)(tp.ones(2**17, dtype=tp.float16))
    assert tp.unique_values(gradient).tolist() == [2**-7]


def masked(x):
    y = x * 1
    y[x > 0] = 2
    return y


STATIC = {
    "broadcast_arrays": lambda x: tp.broadcast_arrays(x[:, :1], x)[0],
    "concat": lambda x: tp.concat([x, x[0]], axis=None),
    "cumulative_prod": lambda x: tp.cumulative_prod(x, axis=0, include_initial=True),
    "diff": lambda x: tp.diff(x, axis=0, n=2, prepend=x),
    "mask": masked,
    "meshgrid": lambda x: tp.meshgrid(x[0], x[:, 0])[1],
    "prod": lambda x: tp.prod(x, axis=0),
    "repeat": lambda x: tp.repeat(x, 2, axis=1),
    "repeat by a NumPy integer": lambda x: tp.repeat(x, np.int64(2)),
    "roll": lambda x: tp.roll(x, 5),
    "sort": lambda x: tp.sort(x, axis=0),
    "std": lambda x: tp.std(x, axis=0, correction=1),
    "take_along_axis": lambda x: tp.take_along_axis(x, tp.argmax(x, axis=1, keepdims=True)),
    "tile": lambda x: tp.tile(x, (2, 2)),
    "two indices": lambda x: x[tp.argmax(x, axis=0), tp.argmin(x, axis=0)],
    "unstack": lambda x: tp.unstack(x, axis=1)[2],
}


@pytest.mark.parametrize("name", STATIC)
def test_jitted_is_eager(name, rng, device):
    jitted = tp.jit(STATIC[name])
    for _ in range(2):
        x = tp.asarray(rng.standard_normal((4, 4)), device=device)
        np.testing.assert_allclose(jitted(x), STATIC[name](x), rtol=1e-12)


@pytest.mark.parametrize("name", STATIC)
def test_uneven_shards_get_the_gradients_of_their_parts(name, rng):
    gradient = tp.grad(lambda x: tp.sum(tp.sin(STATIC[name](x))))
    shards = tp.shard(rng.standard_normal((9, 4)), device="parallel(cpu, cpu)")
    for found, part in zip(tp.unpack(gradient(shards)), tp.unpack(shards), strict=True):
        np.testing.assert_allclose(found, gradient(part), rtol=1e-9)
