"""wide_matmul and nn.quantized_matmul against NumPy, eagerly and in programs."""

import itertools

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import (
    FLOATS,
    HALVES,
    LAYOUTS,
    assert_close,
    assert_same,
    call,
    on_every_cpu,
    on_one_thread,
    quietly,
    random,
    widened,
)

pytestmark = [on_every_cpu, quietly]

FLOAT32 = np.dtype(np.float32)
INTEGERS = [np.dtype(name) for name in ("int8", "uint8", "int16")]
# Rows, depth and columns on each side of the sizes at which a method or a block ends.
SIZES = [
    *itertools.product([1, 2, 3, 7, 33], [1, 7, 31, 32, 45], [1, 3, 15, 16, 37]),
    (1, 1601, 301),
    (4, 803, 523),
    (50, 1601, 150),
    (200, 70, 300),
    (301, 777, 2),
    (301, 777, 1),
    (530, 131, 150),
]
BATCHES = [
    ((37,), (37,)),
    ((37,), (2, 37, 43)),
    ((2, 43, 37), (37,)),
    ((2, 3, 5), (5, 20)),
    ((2, 1, 13, 5), (4, 5, 35)),
    ((0, 5), (5, 2)),
    ((3, 0), (0, 2)),
]


def integers(rng, shape, dtype):
    """They fill their range, so that an instruction that saturates would show."""
    info = np.iinfo(dtype)
    return rng.integers(info.min, info.max, shape, dtype, endpoint=True)


def laid_out(rng, array):
    return LAYOUTS[rng.integers(len(LAYOUTS))](rng, array)


def exact_product(a, b):
    return np.asarray(a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64).astype(np.int32)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_products_are_exact(cpu, rng, dtype):
    for m, k, n in SIZES:
        a, b = integers(rng, (m, k), dtype), integers(rng, (k, n), dtype)
        for x, y in (a, b), (a, b.T.copy().T), (laid_out(rng, a), laid_out(rng, b)):
            found = call(cpu, "wide_matmul", x, y)
            assert_same(found, exact_product(x, y), (m, k, n, x.strides, y.strides))
    for shapes in BATCHES * 3:
        a, b = (laid_out(rng, integers(rng, shape, dtype)) for shape in shapes)
        assert_same(call(cpu, "wide_matmul", a, b), exact_product(a, b), shapes)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_products_of_the_extremes(cpu, dtype):
    extremes = np.iinfo(dtype).min, np.iinfo(dtype).max
    for rows, x, y, order in itertools.product([1, 20], extremes, extremes, "CF"):
        a, b = np.full((rows, 70), x, dtype), np.full((70, 40), y, dtype, order)
        assert_same(call(cpu, "wide_matmul", a, b), exact_product(a, b), (rows, x, y, order))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_products_of_halves_keep_float32(cpu, rng, dtype):
    for shapes in [*BATCHES, ((50, 400), (400, 70))]:
        a, b = (laid_out(rng, random(rng, shape, dtype)) for shape in shapes)
        found, size = call(cpu, "wide_matmul", a, b), abs(widened(a)) @ abs(widened(b))
        assert_close(found, widened(a) @ widened(b), FLOAT32, 4, size, shapes)


# Each method for large halves, with rests on every side and several pieces of depth.
HALF_SIZES = [
    *itertools.product([1, 2, 4, 5, 7, 13, 25], [16, 131, 403], [16, 47, 273]),
    *itertools.product([273], [45, 131], [1, 2, 7, 16, 17]),
    *[(1, 8203, 70), (3, 8203, 100), (70, 8203, 1), (70, 8203, 3)],
    *[(530, 803, 150), (100, 70, 1100), (1, 5, 1000), (9, 1, 5000)],
]


def orientations(a, b):
    return itertools.product([a, a.mT.copy().mT], [b, b.mT.copy().mT])


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_large_halves_are_read_where_they_lie(cpu, rng, dtype):
    shapes = [((m, k), (k, n)) for m, k, n in HALF_SIZES]
    shapes += [((3, rows, 90), (2, 1, 90, 77)) for rows in (1, 3, 20)]
    shapes += [((2, 77, 90), (2, 90, 2)), ((2, 3, 90), (90, 77))]
    for pair in shapes:
        # Small integers have exact sums in any order.
        a, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in pair)
        for x, y in [*orientations(a, b), (laid_out(rng, a), laid_out(rng, b))]:
            exact, case = widened(x) @ widened(y), (pair, x.strides, y.strides)
            assert np.array_equal(call(cpu, "wide_matmul", x, y), exact), case
            assert np.array_equal(call(cpu, "matmul", x, y), exact.astype(dtype)), case


@pytest.mark.parametrize("rows", [1, 3, 20])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_infinities_and_nans_of_halves_reach_only_their_sums(cpu, rng, dtype, rows):
    a, b = (rng.integers(1, 5, shape).astype(dtype) for shape in [(rows, 101), (101, 75)])
    b[90, 3], b[100, 60], b[7, 74] = np.inf, -np.inf, np.nan
    a[1:2, 92] = np.inf
    exact = (widened(a)[..., None] * widened(b)).sum(1).astype(FLOAT32)
    for x, y in orientations(a, b):
        assert_same(call(cpu, "wide_matmul", x, y), exact, (x.strides, y.strides))


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("exponents", [(-130, 90), (90, -130), (-70, -70), (-56, -56), (-57, -73)])
def test_subnormal_factors_and_sums_of_bfloat16_are_kept(cpu, rng, exponents, rows):
    a, b = (
        (rng.integers(-7, 8, shape) * 2.0**exponent).astype(HALVES[1])
        for shape, exponent in zip([(rows, 101), (101, 75)], exponents, strict=True)
    )
    for x, y in orientations(a, b):
        assert np.array_equal(call(cpu, "wide_matmul", x, y), widened(a) @ widened(b))


@pytest.mark.parametrize("columns", [16, 40, 300])
def test_rows_of_bfloat16_in_whole_words_need_no_copy(cpu, rng, columns):
    whole, b = (rng.integers(-7, 8, s).astype(HALVES[1]) for s in [(650, 604), (602, columns)])
    # Only a subnormal at the end of a late row keeps its sums from being zero.
    whole[-2] = 0
    whole[-2, 602] = 2.0**-130
    b *= HALVES[1].type(2.0**40)
    for a in whole[:, 1:603].copy(), whole[:, 1:603], whole[::-1, 1:603]:
        assert np.array_equal(call(cpu, "wide_matmul", a, b), widened(a) @ widened(b))


@pytest.mark.parametrize("shape", [(1, 600, 1001), (4, 600, 1001), (300, 900, 401), (999, 600, 2)])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_threads_do_not_change_products_of_halves(cpu, rng, dtype, shape):
    a, b = random(rng, shape[:2], dtype), random(rng, shape[1:], dtype)
    a[0, 5] = b[5, -1] = 1e-30  # The blocks that hold these may take another loop.
    alone, size = on_one_thread(cpu), abs(widened(a)) @ abs(widened(b))
    for x, y in orientations(a, b):
        found = call(cpu, "wide_matmul", x, y)
        assert_same(found, call(alone, "wide_matmul", x, y))
        assert_close(found, widened(a) @ widened(b), FLOAT32, 4, size)


@pytest.mark.parametrize("dtype", [*HALVES, *INTEGERS], ids=str)
@pytest.mark.parametrize("shape", [(1, 200), (3, 200), (40, 200), (200, 1), (200, 3), (200, 16)])
def test_programs_add_to_narrow_products(cpu, rng, dtype, shape):
    @tp.jit
    def layer(x, w, bias, residual):
        return tp.abs(tp.op("wide_matmul")(x, w) + bias + residual)

    wide = FLOAT32 if dtype in HALVES else np.int32
    a, b = (rng.integers(0, 9, s).astype(dtype) for s in [(shape[0], 1601), (1601, shape[1])])
    addends = [rng.integers(-50000, 0, s).astype(wide) for s in (shape[1], shape)]
    exact = abs(exact_product(a, b) + sum(addends)).astype(wide)
    for pair in orientations(a, b):
        assert_same(layer(*(tp.asarray(x, device=cpu) for x in (*pair, *addends))), exact)


def quantized(rng, columns, groups, group, bits, dtype):
    """The bytes, scales and offsets of weights from about -1 to 1."""
    scales = (rng.uniform(1, 2, (columns, groups)) / 2**bits).astype(dtype)
    offsets = rng.uniform(-1, -0.5, (columns, groups)).astype(dtype)
    return integers(rng, (columns, groups * group * bits // 8), np.uint8), scales, offsets


def dequantized(w, scales, offsets, bits):
    q = np.stack([w & 15, w >> 4], -1) if bits == 4 else w
    weights = q.reshape(*scales.shape, -1) * widened(scales)[..., None]
    return (weights + widened(offsets)[..., None]).reshape(len(w), -1)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_quantized_products(cpu, rng, dtype, bits):
    # The last three cross blocks of depth within a group, and within a byte.
    groupings = [(1, 2), (5, 6), (3, 16), (3, 32), (2, 48), (1, 64), (7, 128), (1, 770), (201, 2)]
    groupings += [(4, 16), (6, 32)]  # A vector may take two of these groups at once.
    batches = [((), 1), ((1,), 70), ((2,), 5), ((3,), 18), ((2, 3), 7), ((7,), 16), ((20,), 150)]
    for (groups, group), (batch, columns) in itertools.product(groupings, batches):
        dense = random(rng, (*batch, groups * group), dtype)
        dense = dense, *quantized(rng, columns, groups, group, bits, dtype)
        for x, *w in dense, [laid_out(rng, array) for array in dense]:
            exact = widened(x) @ dequantized(*w, bits).T
            found = call(cpu, "nn.quantized_matmul", x, *w, bits=bits)
            # Weights have the precision of float32, whatever x has.
            size = abs(widened(x)).sum(-1, keepdims=True) * np.finfo(np.float32).eps
            size = 4 * size / float(tp.finfo(dtype).eps) + abs(exact)
            assert_close(found, exact, dtype, 1, size, (groups, group, batch, columns))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("extreme", [np.inf, np.nan, 1e38])
def test_quantized_products_of_extreme_activations(cpu, rng, bits, extreme):
    x, w = random(rng, (2, 64), FLOAT32), quantized(rng, 40, 2, 32, bits, FLOAT32)
    x[1, 5] = extreme
    exact = widened(x) @ dequantized(*w, bits).T
    size = abs(widened(x)).sum(-1, keepdims=True)
    found = call(cpu, "nn.quantized_matmul", x, *w, bits=bits)
    assert_close(found, exact, FLOAT32, 4, np.nan_to_num(size, posinf=1))


@pytest.mark.parametrize("bits", [4, 8])
def test_quantized_products_of_tiny_activations(cpu, rng, bits):
    x, w = random(rng, (1, 64), FLOAT32) * 2.0**-120, quantized(rng, 40, 2, 32, bits, FLOAT32)
    found, size = call(cpu, "nn.quantized_matmul", x, *w, bits=bits), abs(widened(x)).sum()
    assert_close(found, widened(x) @ dequantized(*w, bits).T, FLOAT32, 4, size)


@pytest.mark.parametrize("bits", [4, 8])
def test_quantized_products_in_pieces_of_padded_rows(cpu, rng, bits):
    for rows, columns, group in (1, 195, 32), (1, 4099, 16), (3, 1002, 64):
        x = random(rng, (rows, 576), FLOAT32)
        w, *groups = quantized(rng, columns, 576 // group, group, bits, FLOAT32)
        padded = np.pad(w, [(0, 0), (0, 5)])[:, :-5]
        found = call(cpu, "nn.quantized_matmul", x, padded, *groups, bits=bits)
        size = abs(widened(x)).sum(-1, keepdims=True)
        assert_close(found, widened(x) @ dequantized(w, *groups, bits).T, FLOAT32, 4, size)


@pytest.mark.parametrize("rows", [1, 5, 200])
def test_threads_do_not_change_quantized_products(cpu, rng, rows):
    x, w = random(rng, (rows, 512), FLOAT32), quantized(rng, 1001, 16, 32, 4, FLOAT32)
    alone = on_one_thread(cpu)
    assert_same(*(call(device, "nn.quantized_matmul", x, *w, bits=4) for device in (cpu, alone)))


@pytest.mark.parametrize("rows", [1, 30])
def test_programs_fuse_a_bias_and_an_activation(cpu, rng, rows):
    def check(op, arrays, exact, **attributes):
        bias = np.arange(-150, 150).astype(exact.dtype)
        x, *captured = (tp.asarray(array, device=cpu) for array in arrays)

        @tp.jit
        def layer(x, bias):
            return tp.maximum(tp.op(op)(x, *captured, **attributes) + bias, 0)

        arguments = x, tp.asarray(bias, device=cpu)
        np.testing.assert_allclose(layer(*arguments), np.maximum(exact + bias, 0), 0, 1e-4)
        if "simd=none" not in cpu:  # There, the ops are decomposed.
            assert layer.ir(*arguments, stage="device").count("steps: 1,") == 1

    a, b = integers(rng, (rows, 96), np.int8), integers(rng, (96, 300), np.int8)
    check("wide_matmul", (a, b), exact_product(a, b))
    a, b = (random(rng, x.shape, HALVES[1]) for x in (a, b))
    check("wide_matmul", (a, b), (widened(a) @ widened(b)).astype(np.float32))
    x, w = a.astype(np.float32), quantized(rng, 300, 3, 32, 4, FLOAT32)
    check("nn.quantized_matmul", (x, *w), (x @ dequantized(*w, 4).T).astype(np.float32), bits=4)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_programs_pack_integer_weights_until_they_change(cpu, rng, dtype):
    a, b = integers(rng, (3, 101), dtype), integers(rng, (101, 150), dtype)
    x, w = (tp.asarray(array, device=cpu, copy=True) for array in (a, b))
    product = tp.jit(lambda x: tp.op("wide_matmul")(x, w[:, 1::2]))
    assert "packed arg1" in product.ir(x, stage="device") or "simd=none" in cpu
    for value in 1, 2, 3:
        for _ in range(3):  # It packs a matrix that it sees again.
            assert_same(product(x), exact_product(a, b[:, 1::2]))
        w[value], b[value] = value, value
