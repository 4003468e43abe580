"""Products of a row and a column against NumPy."""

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
    widened,
)

pytestmark = [on_every_cpu, quietly]

LENGTHS = [*range(31, 100), 2047, 2048, 2049, 32_767, 32_768, 70_001]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_term_is_added_once(cpu, rng, dtype):
    for length in LENGTHS:
        a, b = rng.choice([-2, -1, 1, 2], (2, 3, length))
        x, y = a.astype(dtype), b.astype(dtype)
        exact = np.vecdot(a, b).astype(dtype)
        assert_same(call(cpu, "matmul", x[0], y[0]), exact[0], length)
        assert_same(call(cpu, "matmul", x[:, None], y[..., None]).ravel(), exact, length)
        assert_same(call(cpu, "vecdot", x, y), exact, length)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_an_infinity_in_any_position(cpu, dtype):
    x = np.ones((77, 1, 77), dtype)
    x[range(77), 0, range(77)] = np.inf
    assert np.all(widened(call(cpu, "matmul", x, np.ones((77, 77, 1), dtype))) == np.inf)


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_long_products_stay_accurate_on_any_number_of_threads(cpu, dtype):
    x = np.full(1 << 20, 0.1, dtype)
    found = call(cpu, "matmul", x, x)
    assert_close(found, widened(x) @ widened(x), dtype, 64)
    assert_same(call(on_one_thread(cpu), "matmul", x, x), found)


def test_a_program_finishes_each_product(cpu, rng):
    a, b, bias = (rng.integers(-3, 4, s) for s in [(5, 3, 1, 70), (3, 70, 1), (5, 3, 1, 1)])
    f = tp.jit(lambda a, b, bias: tp.abs(a @ b + bias))
    found = f(*(tp.asarray(x, dtype=tp.float32, device=cpu) for x in (a, b, bias)))
    assert np.array_equal(found, abs(a @ b + bias))
