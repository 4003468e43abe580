"""matmul against NumPy."""

import itertools

import numpy as np
import pytest

from kernel_cases import (
    FLOATS,
    REALS,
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
# On each side of the sizes at which another method is chosen, or the result is made in parts.
THIN = [
    (2, 70, 4500),
    (5, 4100, 520),
    (1, 4100, 520),
    (12, 130, 801),
    (24, 40, 1500),
    (90, 300, 700),
    (4500, 70, 2),
    (1300, 150, 7),
    (1100, 33, 31),
    (1, 3000, 9),
    (3, 900, 70),
    (3000, 9, 1),
    (8, 9001, 8),
    (33, 5000, 40),
]


def layouts(rng, m, k, n, dtype):
    """Operands with dense rows and with dense columns, in each combination."""
    a, b = random(rng, (m, k), dtype), random(rng, (k, n), dtype)
    return itertools.product((a, a.T.copy().T), (b, b.T.copy().T))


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


@pytest.mark.parametrize("dtype", ["int32", "int64", "float16", "float32", "float64"])
def test_large(cpu, rng, dtype):
    dtype = np.dtype(dtype)
    for m, k, n in LARGE:
        for a, b in layouts(rng, m, k, n, dtype):
            check(cpu, a, b)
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


@pytest.mark.parametrize("dtype", ["int16", "uint64", "float32", "float64"])
def test_thin_products(cpu, rng, dtype):
    for shape in THIN:
        for a, b in layouts(rng, *shape, np.dtype(dtype)):
            check(cpu, a, b)
        check(cpu, a[::-1, ::2], b[::2, ::-1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_batches_of_small_products(cpu, rng, dtype):
    for m, k, n in itertools.product([1, 2, 7], [1, 3, 16, 41], [1, 3, 9, 18]):
        a, b = random(rng, (3, 90, m, k), dtype), random(rng, (3, 90, k, n), dtype)
        check(cpu, a, b)
        check(cpu, a[:, ::-1], b.mT.copy().mT[:1])
        check(cpu, a.mT.copy().mT[:, :, None], b[:, :1, None])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rows_that_are_whole_pages_apart(cpu, rng, dtype):
    """A wide product copies them, so that they do not compete for the cache."""
    a, b = random(rng, (133, 1024), dtype)[:, 5:406], random(rng, (401, 1300), dtype)
    for left in (a, a[::-1], a.T.copy().T):
        check(cpu, left, b)
    assert_same(call(cpu, "matmul", a, b), call(cpu, "matmul", a.copy(), b), dtype)


def test_a_long_dot_product_is_summed_pairwise(cpu):
    """No sum takes more than 512 terms in order, each with half an epsilon of error."""
    x = np.full(4_000_003, 0.1, np.float32)
    assert call(cpu, "matmul", x, x) == pytest.approx(widened(x) @ widened(x), rel=3e-5)


@pytest.mark.parametrize("shape", [(9, 20, 21), (2, 43, 21), (1, 43, 1), (21, 301, 3)], ids=str)
def test_special_values_reach_only_their_row_and_column(cpu, rng, shape):
    for a, b in layouts(rng, *shape, np.float32):
        a[-1, -4], b[-1, 0] = np.inf, np.nan if shape[2] > 1 else 1
        exact = (widened(a)[:, :, None] * widened(b)).sum(axis=1)
        assert_close(call(cpu, "matmul", a, b), exact, a.dtype, 8, shape[1])


def test_threads_do_not_change_results(cpu, rng):
    alone = on_one_thread(cpu)
    for shape in LARGE + THIN:
        for a, b in layouts(rng, *shape, np.float32):
            assert_same(call(cpu, "matmul", a, b), call(alone, "matmul", a, b), shape)
    for batch, m, k, n in [(500, 5, 40, 3), (2, 50, 200, 90), (5, 3, 300, 300)]:
        a, b = random(rng, (batch, m, k), np.float32), random(rng, (batch, n, k), np.float32).mT
        assert_same(call(cpu, "matmul", a, b), call(alone, "matmul", a, b), (batch, m, k, n))
