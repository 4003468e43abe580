"""Single nodes give what ONNX Runtime gives, in cases that ONNX's own tests leave out."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import helper

from tensorplug.onnx import InferenceSession

pytestmark = pytest.mark.peers

RNG = np.random.default_rng(0)
F, I = np.float32, np.int64  # noqa: E741


def floats(*shape):
    return RNG.standard_normal(shape, F)


def octets(*shape, dtype=np.uint8):
    """With all 8 bits, ONNX Runtime's sums saturate on AVX2."""
    return RNG.integers(100, size=shape, dtype=dtype)


def node(op, *inputs, opset=21, outputs=1, **attributes):
    """Returns a model of one node, and its feed."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feed = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    domain, _, name = op.rpartition(".")
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for k, x in feed.items()
        ],
        list(map(helper.make_empty_tensor_value_info, results)),
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return pytest.param(model.SerializeToString(), feed, id=op)


def lstm(lengths, state):
    weights = floats(1, 8, 3), floats(1, 8, 2)
    return node(
        "LSTM", floats(4, 2, 3), *weights, None, np.int32(lengths), state, outputs=3, hidden_size=2
    )


def quantised_lstm(*scales):
    weights = (octets(2, n, 8, dtype=np.int8) - 50 for n in (3, 2))
    parameters = [abs(floats(*scales)) / 50, np.zeros(scales, np.int8)] * 2
    inputs = floats(4, 1, 3), *weights, floats(2, 16), *[None] * 4, *parameters
    return node(
        "com.microsoft.DynamicQuantizeLSTM",
        *inputs,
        outputs=3,
        hidden_size=2,
        direction="bidirectional",
    )


SCALE = F(0.13), np.uint8(9)
LEVELS = F(0.071), np.uint8(20)


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        node("Clip", floats(), F([0]), F([1])),
        node("Clip", F([np.inf, -1, np.nan]), F(0)),
        node("Hardmax", floats(2, 0)),
        node("MatMulInteger", octets(3), octets(2, 3, 4), octets(), octets()),
        node("NonMaxSuppression", floats(2, 400, 4), floats(2, 3, 400), I([90]), F([0.2]), F([-1])),
        node(
            "NonMaxSuppression",
            abs(floats(1, 300, 4)),
            floats(1, 1, 300),
            I([2**62]),
            F([0.4]),
            center_point_box=1,
        ),
        node(
            "QLinearMatMul",
            octets(3),
            F([0.1]),
            octets(1),
            octets(3),
            F([0.1]),
            octets(1),
            F([3]),
            octets(1),
        ),
        node("ReduceMean", floats(2, 0), I([1])),
        node("Resize", floats(1, 1, 5, 7), F([1, 1, 0.6, 2.5]), opset=10),
        node("RoiAlign", floats(1, 2, 6, 6), F([[1, 1, 1, 3], [4, 4, 2, 2]]), I([0, 0])),
        node("Shrink", np.uint8([0, 1, 7]), bias=1.0, lambd=1.0),
        node("Slice", floats(5), I([-1]), I([2**63 - 1]), I([0]), I([-1])),
        node("STFT", floats(2, 40, 1), I(3), floats(7)),
        lstm([0, 3], floats(1, 2, 2)),
        quantised_lstm(2),
        quantised_lstm(2, 8),
        node(
            "com.microsoft.FusedConv",
            floats(1, 2, 4, 4),
            floats(3, 2, 3, 3),
            floats(3),
            floats(1, 3, 2, 2),
            activation="Clip",
            activation_params=[0.0, 2.0],
        ),
        node(
            "com.microsoft.QLinearAdd",
            *[octets(4, dtype=np.int8), F(0.1), np.int8(70)] * 2,
            F(0.11),
        ),
        node(
            "com.microsoft.QLinearAveragePool",
            octets(1, 4, 4, 2),
            *SCALE,
            *LEVELS,
            kernel_shape=[3, 2],
            channels_last=1,
        ),
        node(
            "com.microsoft.QLinearConcat",
            *LEVELS,
            octets(2, 3),
            *SCALE,
            octets(2, 1),
            *LEVELS,
            axis=1,
        ),
    ],
)
def test_a_node(model, feed):
    expected = onnxruntime.InferenceSession(model).run(None, feed)
    for pair in zip(InferenceSession(model).run(None, feed), expected, strict=True):
        assert_allclose(*pair, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("opset", [11, 13])
def test_a_quantised_softmax(parse, opset):
    text = f"""m (uint8[2, 3, 4] x) => (uint8[2, 3, 4] y) {{
        y = com.microsoft.QLinearSoftmax<axis = 1, opset = {opset}>(x, s, z, t, z)}}"""
    model = parse(text, s=F(0.05), t=F(1 / 256), z=np.uint8(0)).SerializeToString()
    feed = {"x": octets(2, 3, 4)}
    found, expected = (
        each(model).run(None, feed)[0].astype(int)
        for each in (InferenceSession, onnxruntime.InferenceSession)
    )
    assert_allclose(found, expected, atol=1)


def test_each_bin_of_a_constant_frame_has_a_phase():
    window = F(np.hanning(21)[:20])
    model, feed, *_ = node("STFT", np.repeat(floats(500, 1, 1), 20, 1), I(5), window).values
    assert InferenceSession(model).run(None, feed)[0].any(axis=-1).all()


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        node("Add", floats(2), I([1, 2])),
        node("LRN", floats(2), size=3),
        node("ScatterND", floats(3, 2), I([[0], [1]]), floats(1, 2)),
        node("ScatterElements", floats(3), I([0, 1]), floats(1)),
        node("Tile", floats(2, 2), I([2])),
        lstm([9, 1], None),
        lstm([-2, 1], None),
        lstm([1, 1], floats(1, 1, 2)),
    ],
)
def test_inputs_that_do_not_fit(model, feed):
    with pytest.raises((ValueError, TypeError), match=" node 'y0': "):
        InferenceSession(model).run(None, feed)
