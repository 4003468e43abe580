"""Graphs of several nodes give what ONNX Runtime gives, in the programs that we promise."""

from unittest import mock

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnxruntime import quantization

import tensorplug as tp
from tensorplug.onnx import InferenceSession

pytestmark = pytest.mark.peers

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def check(model, *feeds, device="cpu", atol=1e-5):
    """Returns the ops of each program."""
    ours = InferenceSession(model, device=device)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model if isinstance(model, str) else model.SerializeToString()
    theirs = onnxruntime.InferenceSession(source, options)
    for feed in feeds:
        for found, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert_allclose(found, expected, rtol=1e-4, atol=atol, strict=True)
    return [
        [task.node.op for task in stretch.tasks if not task.on_host and task.node.op != "Output"]
        for stretch, programs, _ in ours._executable._steps
        if programs
    ]


def over_x(parse, body, opset=13, **weights):
    """A model from float x to float y. Its body may use a few constants by their names."""
    numbers = {"half": 0.5, "one": 1, "two": 2, "three": 3, "root2": 2**0.5, "eps": 1e-5}
    weights |= {name: np.float32(number) for name, number in numbers.items()}
    return parse(f"m (float[] x) => (float[] y) {{{body}}}", opset, **weights)


NORM = """m = ReduceMean<axes = [{0}]>(x) d = Sub(x, m) s = Pow(d, two)
    v = ReduceMean<axes = [{0}]>(s) e = Add(v, eps) r = Sqrt(e) n = Div(d, r)
    p = Mul(g, n) y = Add(p, b)"""
RMS = """s = Mul(x, x) v = ReduceMean<axes = [-1]>(s) e = Add(v, eps) r = Sqrt(e) i = Div(one, r)
    n = Mul(x, i) y = Mul(n, g)"""
ERF = "a = Div(x, root2) e = Erf(a) p = Add(one, e) "
TANH = """c = Pow(x, three) k = Constant<value_float = 0.044715>() d = Mul(c, k) s = Add(x, d)
    j = Constant<value_float = 0.7978846>() u = Mul(s, j) t = Tanh(u) p = Add(t, one) """


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        (NORM.format(-1), ["Normalize"]),
        (NORM.format(1), ["Normalize"]),
        (NORM.format("0, 2"), ["Normalize"]),
        (RMS, ["Normalize"]),
        (ERF + "q = Mul(x, p) y = Mul(q, half)", ["Gelu"]),
        (ERF + "q = Mul(half, x) y = Mul(q, p)", ["Gelu"]),
        (TANH + "q = Mul(p, half) y = Mul(x, q)", ["Gelu"]),
        ("s = Sigmoid(x) y = Mul(s, x)", ["Silu"]),
        (ERF + "q = Mul(x, p) y = Mul(q, two)", ["Div", "Erf", "Add", "Mul", "Mul"]),
        ("a = Neg(x) b2 = Neg(x) y = Add(a, b2)", ["Neg", "Add"]),
        ("s = Sigmoid(x) i = Identity(s) y = Mul(i, x)", ["Silu"]),
        (
            NORM.format(-1).replace(
                "n = Div(d,", "o = ReduceMean<axes = [0]>(x) c = Sub(x, o) n = Div(c,"
            ),
            [
                "ReduceMean",
                "Sub",
                "Square",
                "ReduceMean",
                "Add",
                "Sqrt",
                "ReduceMean",
                "Sub",
                "Div",
                "Mul",
                "Add",
            ],
        ),
    ],
)
def test_spelled_out_ops_are_recognised(parse, body, ops, device):
    model = over_x(parse, body, g=floats(4), b=floats(4))
    assert check(model, {"x": floats(2, 3, 4)}, device=device) == [ops]


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", ["", "<axis = -1>", "<axis = 2>"])
@pytest.mark.parametrize(
    "scores",
    [
        "a = MatMul(x, k) s = Div(a, two)",
        "a = MatMul(x, k) c = Mul(half, a) s = Add(bias, c)",
        "a = MatMul(x, k) s = Add(a, wide)",
        "q = Mul(x, half) j = Mul(k, half) a = MatMul(q, j) s = Where(hidden, low, a)",
    ],
)
def test_spelled_out_attention(parse, opset, axis, scores):
    body = f"k = Transpose<perm = [0, 1, 3, 2]>(x) {scores} w = Softmax{axis}(s) y = MatMul(w, x)"
    weights = {"bias": floats(1, 5), "wide": floats(3, 1, 1, 1, 5), "hidden": floats(5, 5) > 0}
    weights["hidden"][0] = True
    model = over_x(parse, body, opset, low=np.finfo(np.float32).min, **weights)
    (ops,) = check(model, {"x": floats(2, 3, 5, 4)})
    assert "Attend" in ops
    assert "MatMul" not in ops


@pytest.mark.parametrize("keys", [(2, 4, 3), (1, 4, 3)], ids=["fused", "broadcast"])
def test_hidden_keys_take_no_part(parse, keys, device):
    """One key is NaN, and all are hidden from the first query."""
    k, hidden = floats(*keys), np.array([[1, 1, 1], [0, 1, 0], [1, 1, 0]], bool)
    k[..., 1] = np.nan
    weights = {"k": k, "hidden": hidden, "v": floats(2, 3, 5), "zero": np.float32(0)}
    scores = "a = MatMul(x, k) s = Where(hidden, low, a) w = Softmax(s) "
    for low, rest in [
        (-3e38, "y = MatMul(w, v)"),
        (-np.inf, "n = IsNaN(w) u = Where(n, zero, w) y = MatMul(u, v)"),
    ]:
        model = over_x(parse, scores + rest, low=np.float32(low), **weights)
        assert check(model, {"x": floats(2, 3, 4)}, device=device) == [["Attend"]]


@pytest.mark.parametrize("body", ["y = Pow(x, c)", ERF + "q = Mul(x, p) y = Mul(q, h)"])
def test_the_constants_of_a_pattern_broadcast(parse, body):
    model = over_x(parse, body, c=np.float32([2]), h=np.float32([0.5]))
    check(model, {"x": floats()}, {"x": floats(2, 3)})


@pytest.mark.parametrize(
    "step",
    [
        "u = SequenceInsert(s, g) t = Identity(u)",
        """k = Greater(g, half) t = If(k) <then_branch = a () => (r) {r = SequenceInsert(s, g)},
                                           else_branch = b () => (r) {r = Identity(s)}>""",
    ],
    ids=["always", "sometimes"],
)
def test_a_loop_that_appends_to_a_list_is_not_traced_at_each_step(parse, step, device):
    body = f"""none = SequenceEmpty() n = Size(x)
        items = Loop(n, , none) <
          body = l (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {{
            d = Identity(c) g = Gather(x, i) {step}}}>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(items)"""
    model, x = over_x(parse, body, 21), floats(100)
    with mock.patch.object(tp, "jit", wraps=tp.jit) as jit:
        check(model, {"x": x}, device=device)
    assert 0 < jit.call_count < 10


def test_shape_arithmetic_cuts_nothing(parse, device):
    body = """s = Shape(x) n = Gather(s, zero) u = Unsqueeze(n, zeros) t = Concat<axis = 0>(u, rest)
        f = Reshape(x, t) c = ConstantOfShape<value = bool[1] {1}>(u) places = NonZero(c)
        big = Greater(n, limit)
        g = If(big) <then_branch = a () => (float[] r) {r = Gather(f, places)},
                     else_branch = b () => (float[] r) {r = Squeeze(f, zeros)}>
        y = Neg(g)"""
    ints = {"zero": 0, "zeros": [0], "rest": [-1], "limit": 1}
    model = over_x(parse, body, **{name: np.array(x) for name, x in ints.items()})
    feeds = [{"x": floats(n, 2, 3)} for n in (4, 1, 2, 4)]
    assert len(check(model, *feeds, device=device)) == 1


def test_independent_shapes_that_depend_on_data_share_a_cut(parse, device):
    body = """p = Greater(x, half) q = Less(x, half) i = NonZero(p) j = NonZero(q)
        k = Concat<axis = 1>(i, j) y = Gather(x, k)"""
    feeds = [{"x": floats(n)} for n in (9, 9, 0, 1)]
    assert len(check(over_x(parse, body), *feeds, device=device)) == 2


def test_nested_branches_and_loops_see_outer_values(parse, device):
    body = """total = ReduceSum<keepdims = 0>(x) positive = Greater(total, half)
        y = If(positive) <
          then_branch = a () => (float[] r) {
            last, r = Loop(three_times, positive, x) <
              body = l (int64 i, bool c, float[] v) => (bool d, float[] u, float[] o) {
              s = ReduceSum<keepdims = 0>(v) d = Less(s, hundred) o = Mul(v, total)
              u = If(d) <then_branch = t () => (float[] z) {z = Concat<axis = 0>(o)},
                         else_branch = e () => (float[] z) {z = Identity(x)}>}>},
          else_branch = b () => (float[] r) {
            r = If(always) <then_branch = t () => (float[] z) {z = Neg(x)},
                            else_branch = e () => (float[] z) {z = Reshape(x, wrong)}>}>"""
    weights = {"three_times": np.array(3), "hundred": np.float32(100), "always": np.array(True)}
    model = over_x(parse, body, wrong=np.array([7]), **weights)
    check(model, *({"x": np.float32([v, 1])} for v in (1, -5, 20, 200)), device=device)


def test_local_functions(parse):
    text = """m (float[] x) => (float[] y) {a = own.F<k = 0.5>(x) y = own.F(a)}
        <domain: "own", opset_import: ["": 13]>
        F <k> (v) => (w) {w = LeakyRelu<alpha: float = @k>(v)}"""
    assert check(parse(text, 13), {"x": floats(8)}) == [["LeakyRelu", "LeakyRelu"]]


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)'),
        (9, "y = Slice<starts = [1, -9], ends = [9, -1], axes = [1, 3]>(x)"),
        (9, "y = Pad<pads = [0, 0, 1, 2, 0, 0, -1, 1], value = 2.0>(x)"),
        (9, "y = Clip<min = -0.5>(x)"),
        (9, "y, i = TopK<k = 2, axis = 1>(x)"),
        (10, "y = Resize(x, scales)"),
        (11, "a, y = Split<split = [1, 3], axis = 1>(x)"),
        (11, "a = Unsqueeze<axes = [0, -1]>(x) y = Squeeze<axes = [0]>(a)"),
        (11, "y = LogSoftmax<axis = 2>(x)"),
        (11, "y = ReduceSum<axes = [1, -1]>(x)"),
        (13, 'y = Resize<mode = "linear">(x, , scales)'),
        (
            13,
            "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], "
            "ceil_mode = 1, count_include_pad = 1>(x)",
        ),
        (13, 'y = ConvTranspose<strides = [2, 3], auto_pad = "SAME_LOWER", group = 2>(x, w)'),
        (13, "y = com.microsoft.FastGelu(x, five)"),
        (
            13,
            "r = Reshape(x, rows) y = com.microsoft.SkipLayerNormalization(r, r, five, five, five)",
        ),
    ],
)
def test_older_opsets_and_onnx_runtimes_own_ops(parse, opset, body):
    weights = {"scales": np.float32([1, 1, 2, 1.5]), "w": floats(4, 1, 3, 3), "five": floats(5)}
    model = over_x(parse, body, opset, rows=np.array([2, -1, 5]), **weights)
    check(model, {"x": floats(2, 4, 6, 5)})


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_with_lengths(parse, op, gates, device):
    body = f"""a, h = {op}<hidden_size = 3, direction = "bidirectional", clip = 2.0>(x, w, r, b, n)
        y = Add(a, h)"""
    weights = {
        "w": floats(2, 3 * gates, 4),
        "r": floats(2, 3 * gates, 3),
        "b": floats(2, 6 * gates),
    }
    check(over_x(parse, body, n=np.int32([5, 2]), **weights), {"x": floats(5, 2, 4)}, device=device)


def test_random_ops_draw_anew_at_each_run(parse):
    model = over_x(parse, "y = RandomNormalLike<mean = 3.0, seed = 1.0>(x)")
    session, feed = InferenceSession(model), {"x": floats(10000)}
    first, second = (session.run(None, feed)[0] for _ in range(2))
    assert_allclose(
        [first.mean(), first.std(), np.corrcoef(first, second)[0, 1]], [3, 1, 0], atol=0.05
    )
    assert (InferenceSession(model).run(None, feed)[0] == first).all()


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_quantised_models_multiply_integers(parse, tmp_path, form, per_channel):
    text = """m (float[1, 32, 6, 6] x) => (float[1, 5] y) {
        c = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, w, b) r = Relu(c)
        d = Conv<group = 8>(r, e) p = GlobalAveragePool(d) f = Flatten(p)
        g = Gemm<transB = 1>(f, u, b) y = MatMul(g, v)}"""
    shapes = {"w": (8, 32, 3, 3), "b": (8,), "e": (8, 1, 3, 3), "u": (8, 8), "v": (8, 5)}
    model = parse(text, 13, **{name: floats(*shape) / 8 for name, shape in shapes.items()})
    del model.opset_import[1:]
    path, feed = str(tmp_path / "q.onnx"), {"x": floats(1, 32, 6, 6)}
    # With all 8 bits, ONNX Runtime's sums saturate on AVX2.
    options = {"per_channel": per_channel, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(
            model, path, weight_type=quantization.QuantType.QUInt8, **options
        )
    else:
        feeds = iter([feed])
        reader = type("Reader", (), {"get_next": lambda self: next(feeds, None)})()
        quantization.quantize_static(model, path, reader, quantization.QuantFormat[form], **options)
    (ops,) = check(path, feed, atol=2e-3)
    assert {"Conv", "Gemm", "MatMul"}.isdisjoint(ops)


@pytest.mark.parametrize("zeros", ["", ", z"])
def test_weights_of_four_bits(parse, zeros):
    body = (
        f"y = com.microsoft.MatMulNBits<K = 40, N = 6, bits = 4, block_size = 16>(x, w, s{zeros})"
    )
    w, z = (RNG.integers(256, size=shape, dtype=np.uint8) for shape in [(6, 3, 8), (6, 2)])
    check(over_x(parse, body, w=w, s=floats(6, 3), z=z), {"x": floats(2, 3, 40)}, atol=1e-4)


def test_a_seed_gives_the_same_values_without_int64(parse, chip):
    model = over_x(parse, "y = RandomUniformLike<seed = 1.0>(x)")
    here, there = (InferenceSession(model, device=device) for device in ("cpu", chip))
    feed = {"x": floats(100)}
    assert (here.run(None, feed)[0] == there.run(None, feed)[0]).all()


def test_a_value_from_a_device_without_int64_meets_a_shape(parse, chip):
    body = "i = ArgMax(x) n = Shape(x) length = Add(i, n) y = ConstantOfShape(length)"
    check(over_x(parse, body), {"x": np.float32([1, 5, 2])}, device=chip)
