"""The ops of real models at their edges: bad calls, integers and special values."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorplug as tp

NAN, INF = np.nan, np.inf


@pytest.fixture(params=["cpu", "older"])
def anywhere(request):
    """A device with kernels for these ops, and one that decomposes them."""
    return request.getfixturevalue("older") if request.param == "older" else tp.device("cpu")


def run(name, *inputs, device="cpu", **attrs):
    inputs = [tp.asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in inputs]
    results = tp.op(name)(*inputs, **attrs)
    if isinstance(results, tuple):
        return [np.array(result.to_device("cpu")) for result in results]
    return np.array(results.to_device("cpu"))


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


IMAGE, FILTER = ones(1, 4, 5, 6), ones(6, 4, 3, 3)
PACKED, SCALES = ones(3, 8, dtype=np.uint8), ones(3, 2)
# The op, its inputs, its attributes, and a part of the message.
REFUSED = [
    ("nn.conv", [ones(4, 5), FILTER], {}, "shapes (4, 5) and (6, 4, 3, 3)"),
    ("nn.conv", [IMAGE, ones(6, 3, 3, 3)], {}, "has 4 channels, but w of shape (6, 3, 3, 3)"),
    ("nn.conv", [IMAGE, FILTER], {"groups": 2}, "2 channels in each of 2 groups"),
    ("nn.conv", [IMAGE, FILTER], {"groups": 4}, "6 output channels cannot be divided into 4"),
    ("nn.conv", [IMAGE, FILTER], {"groups": 0}, "groups must be at least 1, not 0"),
    ("nn.conv", [IMAGE, FILTER, ones(4)], {}, "bias has shape (4,), but w has 6"),
    ("nn.conv", [IMAGE, FILTER], {"stride": (1, 0)}, "stride must be at least 1, but is (1, 0)"),
    ("nn.conv", [IMAGE, FILTER], {"stride": 2**62}, "stride must be at most 1099511627776"),
    ("nn.conv", [IMAGE, FILTER], {"padding": (1, 2, 3)}, "padding (1, 2, 3) does not match the 2"),
    ("nn.conv", [IMAGE, FILTER], {"padding": -3}, "padding (-3, -3) crops more than all of axis 2"),
    (
        "nn.conv",
        [IMAGE, FILTER],
        {"dilation": 3},
        "window of 3 with dilation 3 does not fit axis 2",
    ),
    ("nn.conv", [IMAGE, ones(6, 4, 0, 3)], {}, "(6, 4, 0, 3) has an empty window"),
    ("nn.conv", [IMAGE, FILTER], {"padding": 2**40, "stride": 2**40}, "the padded input"),
    ("nn.max_pool", [ones(5, 6), 2], {}, "(batch, channels, ...), but has shape (5, 6)"),
    ("nn.max_pool", [IMAGE, 0], {}, "window must be at least 1, but is 0"),
    ("nn.max_pool", [IMAGE, 6], {}, "window of 6 does not fit axis 2 of shape (1, 4, 5, 6)"),
    ("nn.max_pool", [IMAGE, 2], {"padding": 2}, "padding (2, 2) of axis 2 must be less than the 2"),
    ("nn.max_pool", [IMAGE, 2**28], {"stride": 2**27, "padding": 2**28 - 1}, "than 2^31 places"),
    ("nn.sum_pool", [IMAGE, 2], {"padding": -1}, "padding must be at least 0, but is -1"),
    ("pad", [ones(3)], {"low": -2, "high": -2}, "padding (-2, -2) crops more than all of axis 0"),
    ("pad", [ones(3)], {"low": 0, "high": 0, "interior": -1}, "interior must be at least 0"),
    ("pad", [ones(3), ones(2)], {"low": 1, "high": 1}, "value must be a scalar"),
    ("nn.quantized_matmul", [ones(16), PACKED, SCALES, SCALES], {"bits": 3}, "4 or 8, not 3"),
    ("nn.quantized_matmul", [ones(16), PACKED, SCALES, SCALES], {"bits": 8}, "16 columns, but a"),
    ("nn.quantized_matmul", [ones(8), PACKED, *[ones(3, 3)] * 2], {"bits": 8}, "into 3 groups"),
    ("nn.quantized_matmul", [ones(8), PACKED, SCALES, ones(3)], {"bits": 8}, "(3, 2) and (3,)"),
    ("nn.quantized_matmul", [ones(8), ones(3, 8), SCALES, SCALES], {"bits": 8}, "must be uint8"),
    ("nn.grouped_attention", [ones(6, 2, 2), *[ones(4, 2, 2)] * 2], {}, "6 heads, which is no"),
    ("nn.grouped_attention", [*[ones(2, 2)] * 3, None, ones(3)], {}, "bias"),
    ("nn.grouped_attention", [*[ones(2, 2)] * 3, None, ones(2) > 0], {}, "pass it as the mask"),
    (
        "nn.attention",
        [ones(96, 0), ones(2**60, 0), np.broadcast_to(ones(1), (2**60, 1))],
        {},
        "keys",
    ),
    ("nn.grouped_attention", [ones(2, 2)] * 3, {"causal": "up"}, "first or last, not `up`"),
    ("nn.attention_backward", [*[ones(1, 2, 2)] * 3, ones(1, 3, 2)], {}, "cotangent has shape"),
    ("nn.attention_backward", [ones(2, 2)] * 4, {}, "need an axis of heads"),
    ("top_k", [ones(3), 4], {}, "cannot take 4 elements from axis 0 of shape (3,)"),
    ("bitcast", [ones(3), tp.float64], {}, "(3,) does not hold a whole number of float64"),
    ("bitcast", [ones(3, dtype=np.uint8), tp.bool], {}, "use astype"),
    ("random.integers", [(2,), 0, 3, 3], {}, "low 3 is not below high 3"),
    ("random.integers", [(2,), 0, 0, 257], {"dtype": tp.uint8}, "not hold all of [0, 257)"),
]


@pytest.mark.parametrize(("name", "inputs", "attrs", "words"), REFUSED, ids=[r[3] for r in REFUSED])
def test_a_bad_call_names_the_op_and_the_numbers(name, inputs, attrs, words):
    with pytest.raises(
        (ValueError, TypeError, IndexError, MemoryError), match=f"{name}.*{re.escape(words)}"
    ):
        run(name, *inputs, **attrs)


@pytest.mark.parametrize("first", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("second", [np.int8, np.uint8])
def test_a_wide_product_of_integers_is_exact(first, second, anywhere, rng):
    a = rng.choice([np.iinfo(first).min, np.iinfo(first).max, 1], (7, 130)).astype(first)
    b = rng.choice([np.iinfo(second).min, np.iinfo(second).max], (130, 19)).astype(second)
    expected = a.astype(np.int32) @ b.astype(np.int32)
    assert_array_equal(run("wide_matmul", a, b, device=anywhere), expected, strict=True)


def test_a_wide_product_of_halves_does_not_overflow(anywhere):
    x = np.full(300, 300, np.float16)
    assert_array_equal(run("wide_matmul", x, x, device=anywhere), np.float32(27e6), strict=True)


@pytest.mark.parametrize(
    ("row", "greatest", "indices"),
    [
        (np.float32([1, NAN, NAN, 2, 2]), [1, NAN, NAN, NAN, 2, 2], [0, 1, 1, 2, 3, 4]),
        (np.float32([-INF, -INF, 0]), [-INF, -INF, 0, 0], [0, 0, 2, 2]),
        (np.int8([-128, -128, -5]), [-128, -128, -5, -5], [0, 0, 2, 2]),
        (np.uint64([0, 2**64 - 1]), [0, 2**64 - 1, 2**64 - 1], [0, 1, 1]),
    ],
)
def test_padding_takes_no_part_in_a_maximum(row, greatest, indices, anywhere):
    call = {"window": 2, "stride": 1, "padding": 1, "device": anywhere}
    found = run("nn.max_pool", row[None, None], **call)
    assert_array_equal(found[0, 0], np.array(greatest, row.dtype), strict=True)
    assert_array_equal(run("nn.argmax_pool", row[None, None], **call)[0, 0], indices)


def test_a_window_that_steps_over_every_element_has_no_gradient(anywhere):
    attrs = {"window": 2, "stride": 1, "padding": 2, "dilation": 3}
    x = tp.ones((2, 1, 2), device=anywhere)
    assert_array_equal(run("nn.argmax_pool", x, **attrs)[1, 0], [1, -1, 0])
    gradient = tp.grad(lambda x: tp.sum(tp.op("nn.max_pool")(x, **attrs)))(x)
    assert gradient.tolist() == [[[1, 1]], [[1, 1]]]


@pytest.mark.parametrize(
    ("window", "stride", "dilation", "padding"),
    [(5, 1, 1, (0, 0)), (9, 2, 1, (3, 12)), (13, 3, 2, (30, 1))],
)
def test_the_gradient_of_sums_that_overlap(window, stride, dilation, padding, anywhere, rng):
    attrs = {"stride": [stride, 2], "dilation": [dilation, 2], "padding": [*padding, 0, 0]}
    with tp.GradientTape() as tape:
        x = tp.zeros((2, 3, 41, 4), device=anywhere)
        tape.watch(x)
        y = tp.op("nn.sum_pool")(x, [window, 2], **attrs)
    seeds = rng.standard_normal(y.shape)
    expected = np.zeros((2, 3, 41 + sum(padding), 4))
    for i in range(y.shape[2]):
        expected[:, :, i * stride :: dilation, ::2][:, :, :window] += seeds[:, :, i, None]
    found = tape.gradient(y, x, seeds=seeds).to_device("cpu")
    assert_allclose(found, expected[:, :, padding[0] :][:, :, :41], atol=1e-12)


def test_the_gradient_of_a_moving_average_makes_nothing_large():
    gradient = tp.jit(tp.grad(lambda x: tp.nn.avg_pool(x, 500, stride=1).sum()))
    shapes = re.findall(r"\w\[([\d, ]+)\]", gradient.ir(tp.TensorSpec((1, 1, 10_000), "float32")))
    assert max(np.prod([int(n) for n in shape.split(",")]) for shape in shapes) == 10_000


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8, np.uint64, bool])
@pytest.mark.parametrize("k", [1, 5, 700])
@pytest.mark.parametrize("order", [np.asarray, np.sort], ids=["shuffled", "ascending"])
def test_top_k_keeps_the_order_of_equals_and_puts_nan_first(dtype, k, order, anywhere, rng):
    x = order(rng.integers(0, 100, (3, 700))).astype(dtype)
    if x.dtype.kind == "f":
        x[1, [5, 600]] = NAN
    keys = np.nan_to_num(x.astype(float), nan=INF)
    for mode, sign in ("largest", -1), ("smallest", 1):
        values, indices = run("top_k", x, k, mode=mode, device=anywhere)
        assert_array_equal(indices, np.argsort(sign * keys, kind="stable")[:, :k], strict=True)
        assert_array_equal(values, np.take_along_axis(x, indices, 1), strict=True)


def test_top_k_names_its_results_and_what_it_refuses(wrap):
    x = tp.asarray([[3, 1], [9, 1], [3, 0]])
    found = wrap(lambda x: tp.top_k(x, 2, axis=0))(x)
    assert (found.values.tolist(), found.indices.tolist()) == ([[9, 1], [3, 1]], [[1, 0], [0, 1]])
    assert tp.top_k(x, 1, mode="smallest").values.tolist() == [[1], [1], [0]]
    with pytest.raises(ValueError, match=r"top_k.*cannot take 4 elements"):
        tp.top_k(x, 4)
    with pytest.raises(ValueError, match=r"top_k.*most"):
        tp.top_k(x, 1, mode="most")


@pytest.mark.parametrize("to", ["uint8", "int16", "float16", "int32", "float64", "complex64"])
def test_bitcast_is_a_copy_of_numpys_view(to, wrap, rng):
    a = rng.standard_normal((4, 6)).astype(np.float32)
    x = tp.asarray(a, copy=True)
    found = wrap(lambda x: tp.op("bitcast")(x.T, getattr(tp, to)))(x)
    x[...] = 0
    expected = a.T.copy().view(to)
    assert (found.shape, np.asarray(found).tobytes()) == (expected.shape, expected.tobytes())


def test_a_gradient_through_a_bitcast_of_floats_is_refused():
    with pytest.raises(TypeError, match="bitcast has no derivative"):
        tp.grad(lambda x: tp.sum(tp.op("bitcast")(x, tp.float32)))(tp.ones(2))


def test_the_logistic_functions_and_logsumexp_at_the_extremes(anywhere):
    x = np.float32([-INF, -200, 0, 200, INF, NAN])
    assert_array_equal(run("nn.sigmoid", x, device=anywhere), [0, 0, 0.5, 1, 1, NAN])
    assert_array_equal(run("nn.silu", x, device=anywhere), [0, 0, 0, 200, INF, NAN])
    pairs = np.stack([x, x], 1)
    expected = np.logaddexp(x[:-1], x[:-1])
    assert_allclose(run("logsumexp", pairs, axis=1, device=anywhere), [*expected, NAN], 1e-6)
    assert run("logsumexp", ones(0), device=anywhere) == -INF


@pytest.mark.parametrize("bias", [(2, 1, 1500), (1500, 1500)])
def test_attention_in_blocks_of_queries_gives_the_same(bias, older, rng):
    inputs = [rng.standard_normal(s) for s in [(2, 1500, 4), (1, 1500, 4), (1, 1500, 3), bias]]

    def fused(q, k, v, bias):
        return tp.op("nn.grouped_attention")(q, k, v, None, bias, causal="last", scale=0.5)

    def plain(q, k, v, bias):
        past = tp.tril(tp.ones((1500, 1500), dtype=tp.bool))
        return tp.nn.softmax(tp.where(past, q @ k.mT * 0.5 + bias, -INF)) @ v

    def gradients(attention, device):
        gradient = tp.grad(lambda operands: tp.sum(tp.exp(attention(*operands) / 64)))
        return gradient([tp.asarray(x, device=device) for x in inputs])

    for ours, expected in zip(gradients(fused, older), gradients(plain, "cpu"), strict=True):
        assert_allclose(ours.to_device("cpu"), expected, atol=1e-11)
