"""matmul against NumPy."""

import numpy as np
import pytest

from kernel_cases import (
    FLOATS,
    REALS,
    assert_close,
    assert_same,
    call,
    on_every_cpu,
    quietly,
    random,
    sample,
    widened,
)

pytestmark = [on_every_cpu, quietly]

SHAPES = [
    ((5,), (5,)),
    ((37,), (37, 43)),
    ((43, 37), (37,)),
    ((9,), (2, 9, 3)),
    ((2, 3, 9), (9,)),
    ((0, 5), (5, 2)),
    ((3, 0), (0, 2)),
    ((0, 2, 3), (3, 2)),
    ((7, 1), (1, 9)),
    ((2, 3, 5), (5, 4)),
    ((4, 1, 5), (5, 4)),
    ((3, 5), (2, 5, 4)),
    ((2, 1, 13, 5), (4, 5, 35)),
    ((3, 1, 21), (3, 21, 19)),
]
# Past each size at which the work is blocked or shared among threads.
LARGE = [(200, 70, 45), (13, 1100, 150), (7, 40, 2100), (1, 700, 301), (301, 700, 1), (1, 70001, 1)]


def check(cpu, a, b):
    case = (a.shape, a.strides, b.shape, b.strides)
    found = call(cpu, "matmul", a, b)
    if a.dtype in FLOATS:
        p, q = widened(a), widened(b)
        # Repeated values round the same way each time.
        epsilons = 8 + min(a.shape[-1], 1024) / 4
        assert_close(found, p @ q, a.dtype, epsilons, abs(p) @ abs(q), case)
    else:
        assert_same(found, a @ b, case)


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_shapes_and_strides(cpu, rng, dtype):
    for left, right in SHAPES * 4:
        check(cpu, sample(rng, left, dtype), sample(rng, right, dtype))


@pytest.mark.parametrize("dtype", ["int32", "float16", "float32", "float64"])
def test_large(cpu, rng, dtype):
    dtype = np.dtype(dtype)
    for m, k, n in LARGE:
        a, b = random(rng, (m, k), dtype), random(rng, (k, n), dtype)
        for left in (a, a.T.copy().T):
            for right in (b, b.T.copy().T):
                check(cpu, left, right)
    for rows in (15, 16, 32):
        check(cpu, sample(rng, (rows, 600), dtype), random(rng, (401, 600), dtype).T)
    check(cpu, random(rng, (70, 100), dtype).T, random(rng, (70, 3000), dtype))
    check(cpu, random(rng, (3000, 5, 3), dtype), random(rng, (3000, 3, 7), dtype))
    check(cpu, random(rng, (5, 50, 64), dtype), random(rng, (96, 64), dtype).T)
    check(cpu, sample(rng, (40, 20, 33), dtype), sample(rng, (40, 33, 17), dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_edge_of_the_microkernel(cpu, rng, dtype):
    for m in range(1, 14):
        for n in [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33]:
            check(cpu, random(rng, (m, 11), dtype), random(rng, (n, 11), dtype).T)
            for depth in (11, 40):
                check(cpu, random(rng, (m, depth), dtype), random(rng, (depth, n), dtype))


def test_special_values_reach_only_their_row_and_column(cpu, rng):
    a, b = random(rng, (9, 20), np.float32), random(rng, (20, 21), np.float32)
    a[2, 3], b[19, 20] = np.inf, np.nan
    exact = (widened(a)[:, :, None] * widened(b)).sum(axis=1)
    assert_close(call(cpu, "matmul", a, b), exact, a.dtype, 8, 20)


def test_threads_do_not_change_results(cpu, rng):
    alone = cpu.replace("threads=3", "threads=1")
    for m, k, n in LARGE:
        a, b = random(rng, (m, k), np.float32), random(rng, (k, n), np.float32)
        for right in (b, b.T.copy().T):
            assert_same(call(cpu, "matmul", a, right), call(alone, "matmul", a, right), (m, k, n))
