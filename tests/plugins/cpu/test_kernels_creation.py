"""The creation ops against NumPy."""

import numpy as np

import tensorplug as tp
from kernel_cases import (
    NUMBERS,
    REALS,
    assert_close,
    assert_same,
    call,
    on_every_cpu,
    quietly,
    sample,
)

pytestmark = [on_every_cpu, quietly]


def test_arange(cpu):
    for dtype in NUMBERS:
        for bounds in [(0, 0, 1), (3, 100, 7), (99, 2, -5)]:
            found = tp.arange(*bounds, dtype=getattr(tp, dtype.name), device=cpu)
            assert_same(found, np.arange(*bounds).astype(dtype), dtype)
    assert_same(tp.arange(70_001, device=cpu), np.arange(70_001))
    assert_same(tp.arange(0.5, 9, 0.25, device=cpu), np.arange(0.5, 9, 0.25))
    extremes = (-(2**63), 2**63 - 1, 2**62 + 1)
    assert tp.arange(*extremes, device=cpu).tolist() == list(range(*extremes))


def test_long_ranges(cpu):
    """The longer is written past the caches."""
    for dtype, count in [*((dtype, 40_001) for dtype in NUMBERS), (np.dtype(float), 2_100_001)]:
        where = {"dtype": getattr(tp, dtype.name), "device": cpu}
        assert_same(tp.arange(count, **where), np.arange(count).astype(dtype), dtype)
        for endpoint in (True, False):
            ends = (0 if dtype.kind == "u" else -100.5, 99.5, count)
            exact = np.linspace(*ends, endpoint=endpoint)
            found = np.asarray(tp.linspace(*ends, endpoint=endpoint, **where))
            if dtype.name == "bfloat16":  # NumPy would round twice.
                assert np.all(abs(found.astype(float) - exact) <= abs(exact) / 256)
            else:
                assert_same(found, np.linspace(*ends, endpoint=endpoint, dtype=dtype), dtype)


def test_creation(cpu, rng):
    for dtype in REALS:
        where = {"dtype": getattr(tp, dtype.name), "device": cpu}
        for shape in [(), (2, 0), (3, 5), (70_001,)]:
            assert tp.empty(shape, **where).shape == shape
            assert_same(tp.zeros(shape, **where), np.zeros(shape, dtype))
            assert_same(tp.ones(shape, **where), np.ones(shape, dtype))
            assert_same(tp.full(shape, True, **where), np.ones(shape, dtype))
        assert_same(tp.eye(3, 5, k=1, **where), np.eye(3, 5, 1, dtype))
        x = sample(rng, (2, 4, 3), dtype)
        assert call(cpu, "empty_like", x).shape == x.shape
        assert_same(call(cpu, "zeros_like", x), np.zeros_like(x))
        assert_same(call(cpu, "ones_like", x), np.ones_like(x))
        assert_same(call(cpu, "full_like", x, True), np.ones_like(x))
        assert_same(call(cpu, "tril", x, k=-1), np.tril(x, -1))
        assert_same(call(cpu, "triu", x, k=1), np.triu(x, 1))
    found = np.asarray(tp.linspace(1, 9, 50, device=cpu))
    assert_close(found, np.linspace(1, 9, 50), np.float64, 2)
