"""The ops of neural networks on XLA's CPU library: its own forms, and the cases at their edges."""

import numpy as np
import pytest

import tensorplug as tp

pytestmark = pytest.mark.peers

DTYPES = ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float32", "float64"]
EDGES = [0.0, -0.0, 1.0, 1.0, -3.0, np.inf, -np.inf, -np.inf, np.nan, -np.nan]


def agree(function, *arrays, tolerance=0):
    """As one program on pjrt, and op by op on the CPU."""
    expected = function(*(tp.asarray(array) for array in arrays))
    found = tp.jit(function)(*(tp.asarray(array, device="pjrt") for array in arrays))
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), tolerance, tolerance)


def with_ties(rng, shape, dtype):
    if "float" in dtype:
        return tp.asarray(rng.choice(EDGES, shape), dtype=dtype)
    ends = (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array([*ends, 0, 1], dtype)[rng.integers(4, size=shape)]


@pytest.mark.parametrize(
    ("function", "form"),
    [
        (lambda x: tp.nn.conv(x, x, padding=1), "stablehlo.convolution"),
        (lambda x: tp.nn.max_pool(x, 2), "stablehlo.reduce_window"),
        (lambda x: tp.nn.avg_pool(x, 2), "stablehlo.reduce_window"),
        (lambda x: tp.pad(x, 1), "stablehlo.pad"),
        (lambda x: tp.top_k(x, 2).indices, "chlo.top_k"),
        (lambda x: tp.bitcast(x, "uint8"), "stablehlo.bitcast_convert"),
        (tp.nn.silu, "stablehlo.logistic"),
        (
            lambda x: tp.matmul(*[x.astype("int8")] * 2, dtype="int32"),
            "4xi8>) -> (tensor<1x2x4x4xi32",
        ),
    ],
)
def test_xla_gets_its_own_op(function, form):
    x = tp.ones((1, 2, 4, 4), dtype="float32", device="pjrt")
    assert form in tp.jit(function).ir(x, stage="device")


@pytest.mark.parametrize("seed", range(12))
def test_convolution_and_its_gradients(seed):
    rng = np.random.default_rng(seed)
    rank, groups = rng.choice([1, 2, 2, 3, 4]), rng.integers(1, 4)
    stride, dilation, spread, window = rng.integers(1, 4 if rank < 3 else 3, (4, rank))
    padding = rng.integers(-3, 4, (rank, 2))
    lengths = np.maximum((window - 1) * dilation - padding.sum(1), 0) // spread + 2
    x = rng.normal(size=(2, groups * rng.integers(1, 3), *lengths))
    w = rng.normal(size=(groups * rng.integers(1, 3), x.shape[1] // groups, *window))
    given = {"stride": stride, "dilation": dilation, "input_dilation": spread, "groups": groups}

    def loss(*inputs):
        y = tp.nn.conv(*inputs, padding=padding.tolist(), **given)
        return tp.sin(y).sum(), y

    def both(*inputs):
        gradients, y = tp.grad(loss, (0, 1, 2), has_aux=True)(*inputs)
        return y, *gradients

    agree(both, x, w, rng.normal(size=len(w)), tolerance=1e-10)


def test_a_convolution_that_crops(rng):
    """Given this padding itself, XLA sums the wrong elements."""
    x, w = rng.normal(size=(2, 2, 4, 3)), rng.normal(size=(6, 2, 2, 2))
    y = tp.nn.conv(tp.asarray(x, device="pjrt"), w, stride=(2, 3), padding=((-3, 2), (-2, 2)))
    np.testing.assert_allclose(y[:, :, 0, 0].tolist(), x[:, :, 3, 2] @ w[:, :, 0, 0].T)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_pooling_with_ties_nan_and_padding(dtype, rng):
    forms = [
        {"window": (2, 3), "stride": 1, "padding": (1, 0, 2, 1)},
        {"window": 2, "stride": (1, 2), "padding": 3, "dilation": (6, 3)},  # Some are all padding.
    ]
    ops = [tp.op(f"nn.{name}_pool") for name in ("max", "argmax", "sum")[: 2 + ("float" in dtype)]]

    def pooled(x):
        empty = [op(x[:, :, :0], 3, padding=2) for op in ops]
        return [op(x, **form) for op in ops for form in forms] + empty

    agree(pooled, with_ties(rng, (2, 2, 4, 5), dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_top_k_with_ties_and_nan(dtype, rng):
    def picked(x):
        return [
            part
            for mode in ("largest", "smallest")
            for k, axis in ((0, 0), (2, 0), (1, 1), (30, 1), (40, 1))
            for part in tp.top_k(x, k, axis=axis, mode=mode)
        ]

    agree(picked, with_ties(rng, (3, 40), dtype))


def test_top_k_of_what_a_step_has_written():
    scores = tp.Variable(tp.asarray([1.0, 5.0, 2.0], device="pjrt"))

    @tp.jit
    def step(place):
        x = scores.read()
        x[place] = 9.0
        scores.assign(x)
        return tp.take(x, tp.top_k(x, 2).indices)

    assert step(tp.asarray([2], device="pjrt")).tolist() == [9, 5]
    with pytest.raises(IndexError):
        step(tp.asarray([3], device="pjrt"))
    assert scores.read().tolist() == [1, 5, 9]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float8_e5m2", "complex64"])
def test_padding_that_crops(dtype, rng):
    forms = [((-5, 1), (4, -2), (0, 2)), ((2, -4), (-5, 1), (1, 0)), ((-1, 0), (-1, 9), (3, 1))]

    def padded(x, value):
        return [
            tp.op("pad")(part, value, low=low, high=high, interior=interior)
            for part, (low, high, interior) in [*((x, form) for form in forms), (x[:0], (1, 2, 3))]
        ]

    agree(padded, tp.asarray(rng.integers(0, 3, (3, 4)), dtype=dtype), tp.ones((), dtype=dtype))


@pytest.mark.parametrize(
    "source", ["uint8", "float16", "float32", "int64", "complex64", "complex128"]
)
def test_bitcast_keeps_every_bit(source, rng):
    # Among them are subnormal numbers and NaNs with payloads.
    array = rng.choice(np.array([0, 0, 1, 0x7F, 0x80, 0xFF], np.uint8), (9, 32)).view(source)
    targets = ["int8", "uint16", "float32", "float64", "complex64", "complex128"]
    found = tp.jit(lambda x: [tp.bitcast(x, to) for to in targets])(
        tp.asarray(array, device="pjrt")
    )
    for y, to in zip(found, targets, strict=True):
        assert (y.shape, np.asarray(y).tobytes()) == (array.view(to).shape, array.tobytes())


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_wide_products_are_exact_and_wrap(dtype, rng):
    for length in 29, 30, 31, 32:  # Uploads are padded from the third length on.
        a, b = with_ties(rng, (2, 3, length), dtype), with_ties(rng, (length, 2), dtype)
        found = tp.matmul(tp.asarray(a, device="pjrt"), tp.asarray(b, device="pjrt"), dtype="int32")
        assert found.tolist() == (a.astype("int32") @ b.astype("int32")).tolist()


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_stay_packed(bits, rng):
    w = tp.nn.quantize(tp.asarray(rng.normal(size=(5, 64)), device="pjrt"), bits=bits)
    product = tp.jit(lambda x: tp.nn.quantized_matmul(x, *w, bits=bits))
    x = rng.normal(size=(2, 3, 64))
    assert f"tensor<5x{8 * bits}xui8>" in product.ir(tp.asarray(x, device="pjrt"), stage="device")
    expected = tp.nn.quantized_matmul(x, *(part.to_device("cpu") for part in w), bits=bits)
    np.testing.assert_allclose(product(tp.asarray(x, device="pjrt")).tolist(), expected.tolist())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sigmoid_is_accurate_in_its_tail(dtype):
    x = np.array([-np.inf, -80, -30, -10, 0, 10, 1e30, np.inf, np.nan], dtype)
    found = tp.nn.sigmoid(tp.asarray(x, device="pjrt")).tolist()
    np.testing.assert_allclose(found, 1 / (1 + np.exp(-x.astype(float))), 16 * np.finfo(dtype).eps)


def test_a_large_product_reads_each_new_right_operand(rng):
    """Each transposed copy gets the address of the last, which XNNPACK would take it for."""
    x = rng.standard_normal((1, 1500, 384), np.float32)
    weights = rng.standard_normal((6, 384, 384), np.float32)
    on_device = [tp.asarray(each, device="pjrt") for each in (x, *weights)]
    for w, there in zip(weights, on_device[1:], strict=True):
        np.testing.assert_allclose(on_device[0] @ there.mT, x @ w.T, atol=1e-3)


@pytest.mark.parametrize("causal", [None, "first", "last"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.03)])
@pytest.mark.parametrize(("queries", "keys"), [(40, 35), (515, 530), (515, 200)])
def test_attention_with_shared_heads_and_hidden_rows(rng, queries, keys, dtype, tolerance, causal):
    def both(q, k, v, g, mask, bias):
        options = {"causal": causal, "scale": 0.3}
        y = tp.op("nn.grouped_attention")(q, k, v, mask, bias, **options)
        unbiased = tp.op("nn.grouped_attention")(q, k, v, mask[0], **options)
        return [y, unbiased, *tp.op("nn.attention_backward")(q, k, v, g, mask, bias, **options)]

    shapes = [(4, queries, 8), (2, keys, 8), (2, keys, 4), (4, queries, 4), (4, queries, keys)]
    *operands, bias = (tp.asarray(rng.normal(size=shape), dtype=dtype) for shape in shapes)
    bias[:, 9] = -np.inf
    agree(both, *operands, rng.random((queries, keys)) < 0.7, bias, tolerance=tolerance)


def test_attention_of_no_width_has_a_gradient_for_its_values():
    q, v = np.ones((1, 3, 0), "f4"), np.arange(6, dtype="f4").reshape(1, 3, 2)
    agree(tp.op("nn.attention_backward"), q, q, v, v, tolerance=1e-6)


@pytest.mark.parametrize(
    "b", [(2, 1, 5, 3), (1, 1, 5, 3), (1, 4, 5, 3), (2, 1, 1, 5, 3), (1, 5, 3)]
)
def test_a_product_whose_right_side_is_shared(rng, b):
    agree(lambda a, b: [a @ b], rng.normal(size=(2, 4, 6, 5)), rng.normal(size=b), tolerance=1e-12)


@pytest.mark.parametrize(("values", "cotangent"), [(30, 2000), (1, 1e-4)])
def test_the_gradient_of_attention_leaves_the_range_of_float16(rng, values, cotangent):
    q, k, v, g = (
        (size * rng.normal(size=(1, 64, 64))).astype("f2") for size in (0.1, 0.1, values, cotangent)
    )
    backward = tp.op("nn.attention_backward")
    found = tp.jit(lambda *x: [-d for d in backward(*x)])(
        *(tp.asarray(x, device="pjrt") for x in (q, k, v, g))
    )
    for ours, exact in zip(
        found, backward(*(tp.asarray(x, dtype="float64") for x in (q, k, v, g))), strict=True
    ):
        wanted = -np.asarray(exact)
        np.testing.assert_allclose(ours, wanted, atol=1e-3 * abs(wanted).max() + 2**-24)


def test_attention_to_huge_values_does_not_overflow():
    q, k, v = np.zeros((1, 4), "f4"), np.zeros((1000, 4), "f4"), np.full((1000, 1), 1e36, "f4")
    agree(lambda *x: [tp.nn.attention(*x)], q, k, v, tolerance=1e-4)


def test_a_program_of_only_the_gradient_of_attention(rng):
    with tp.fallback(False):
        agree(tp.op("nn.attention_backward"), *rng.normal(size=(4, 2, 5, 3)), tolerance=1e-12)
