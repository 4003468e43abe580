"""Seeded random tensors."""

import math

import numpy as np
import pytest

import tensorplug as tp

PAIR = "parallel(cpu, cpu)"


def splitmix64(seed, index):
    """The word at that index in the generator's sequence."""
    state = (seed + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        state = (state ^ state >> shift) * factor % 2**64
    return state


@pytest.mark.parametrize("seed", [0, 1234567, -1, 2**63 - 1])
@pytest.mark.parametrize(
    ("dtype", "bits"), [(tp.float64, 53), (tp.float32, 24), (tp.float16, 11), (tp.bfloat16, 8)]
)
def test_uniform_is_splitmix64_on_every_device(seed, dtype, bits, device):
    words = (splitmix64(splitmix64(seed, 0), i) for i in range(6))
    expected = [[(next(words) >> 64 - bits) / 2**bits for _ in range(3)] for _ in range(2)]
    found = tp.random.uniform((2, 3), seed=seed, dtype=dtype, device=device)
    assert (found.device, found.dtype, found.tolist()) == (device, dtype, expected)


def test_normal_is_the_same_on_every_device_and_in_a_program(device):
    def draw(seed):
        return tp.random.normal(100, seed=seed, dtype=tp.float32)

    jitted = tp.jit(draw)
    for seed in 1, 2:
        expected = tp.random.normal(100, seed=seed)
        for function in draw, jitted:
            found = function(tp.asarray(seed, device=device)).tolist()
            np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [tp.float32, tp.float64])
@pytest.mark.parametrize(
    ("draw", "distribution"),
    [(tp.random.uniform, lambda x: x), (tp.random.normal, lambda x: math.erfc(-x / 2**0.5) / 2)],
)
def test_distributions(draw, distribution, dtype):
    count = 50_000
    a, b = (np.asarray(draw(count, seed=seed, dtype=dtype)) for seed in (0, 1))
    quantiles = np.array([distribution(x) for x in np.sort(a).tolist()])
    # Kolmogorov and Smirnov's test at 0.1%, and correlations within four standard errors.
    assert abs(quantiles - np.arange(count) / count).max() < 1.95 / count**0.5
    for other in b, np.roll(a, 1), np.roll(b, 1):
        assert abs(np.corrcoef(a, other)[0, 1]) < 4 / count**0.5


@pytest.mark.parametrize(
    ("low", "high"), [(0, 1), (-3, 4), (0, 2**32 - 1), (5, 3 * 2**61), (-(2**63), 2**63 - 1)]
)
@pytest.mark.parametrize("spec", ["cpu", "older"], ids=["kernel", "decomposition"])
def test_random_integers_scale_a_fraction_exactly(low, high, spec, older):
    def word(stream, i):
        return splitmix64(splitmix64(7, stream - 1), i)

    count = high - low
    fractions = [word(4, i) * 2**64 + word(5, i) * (count >= 2**32) for i in range(200)]
    found = tp.random.integers((200,), 7, low, high, device=spec)
    assert found.tolist() == [low + (fraction * count >> 128) for fraction in fractions]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"])
def test_random_integers_do_not_depend_on_the_dtype(dtype, wrap):
    low, high = int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max) + 1, 2**63 - 1)
    seed = tp.asarray([5, -9])[1]
    found = wrap(lambda seed: tp.random.integers((3, 9001), seed, low, high, dtype=dtype))(seed)
    assert found.dtype == dtype
    assert found.tolist() == tp.random.integers((3, 9001), -9, low, high).tolist()


def test_random_integers_are_uniform():
    counts = np.bincount(tp.random.integers((60_000,), 1, -2, 4, dtype=tp.int8) + 2)
    np.testing.assert_allclose(counts, [10_000] * 6, atol=400)


def test_components_differ_with_their_seeds():
    parts = tp.unpack(tp.random.normal(4, seed=7 + tp.component_index(PAIR)))
    assert [part.tolist() for part in parts] == [
        tp.random.normal(4, seed=seed).tolist() for seed in (7, 8)
    ]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"seed": 1.5}, TypeError, "seed must be integers"),
        ({"seed": [1, 2]}, ValueError, "seed must be a scalar"),
        ({"seed": 1, "dtype": tp.int32}, TypeError, "takes floats, not int32"),
        ({}, TypeError, "seed"),
    ],
)
def test_errors_name_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        tp.random.uniform(3, **arguments)
