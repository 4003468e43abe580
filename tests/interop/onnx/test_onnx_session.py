"""InferenceSession takes what ONNX Runtime's does, and names what is wrong with the rest."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import tensorplug as tp
import tensorplug.onnx
from tensorplug.onnx import InferenceSession, backend

pytestmark = pytest.mark.peers

W = np.arange(600, dtype=np.float32).reshape(3, 200)
X = np.ones((2, 3), np.float32)


@pytest.fixture
def model(parse):
    text = (
        "m (float[n, 3] x) => (float[n, 200] y, float[3, 200] z) {y = MatMul(x, w) z = Identity(w)}"
    )
    return parse(text, w=W)


def test_a_script_changes_one_import(model, tmp_path):
    onnx.helper.set_model_props(model, {"rate": "16000"})
    onnx.save(model, tmp_path / "m.onnx")

    def script(ort):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = ort.InferenceSession(tmp_path / "m.onnx", options, ["CPUExecutionProvider"])
        session.set_providers(["CPUExecutionProvider"])
        assert "CPUExecutionProvider" in ort.get_available_providers()
        assert (ort.get_device(), options.intra_op_num_threads) == ("CPU", 0)
        listed = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
        results = session.run(["z", "y"], {"x": [[1, 2, 3]]}, ort.RunOptions())
        return listed, [x.tolist() for x in results], session.get_modelmeta().custom_metadata_map

    assert script(tensorplug.onnx) == script(onnxruntime)


def test_bytes_and_models_load_and_tensors_stay_on_the_device(model, device):
    for source in model, model.SerializeToString():
        y, _ = InferenceSession(source, device=device).run(
            None, {"x": tp.asarray(X, device=device)}
        )
        assert y.device is device
        assert_array_equal(y, X @ W)


def test_a_device_in_place_of_the_options_is_not_ignored(model):
    with pytest.raises(TypeError, match="device="):
        InferenceSession(model, "cpu")


def test_outputs_share_memory_with_nothing(parse):
    text = "m (float[2] x) => (float[2] x, float[2] w, float[2] y) {y = Identity(x)}"
    session, x = InferenceSession(parse(text, w=np.float32([3, 4]))), np.float32([1, 2])
    for output in session.run(None, {"x": x}):
        output += 10
    assert [each.tolist() for each in session.run(None, {"x": x})] == [[1, 2], [3, 4], [1, 2]]


def test_an_input_may_have_any_layout(model):
    session, x = InferenceSession(model), np.arange(12, dtype=np.float32).reshape(3, 4)
    for each in x.T[::-1], np.broadcast_to(x[0, :3], (2, 3)), x.T.astype(">f4"), x.T[:0]:
        assert_array_equal(session.run(["y"], {"x": each})[0], each @ W)


def test_a_weight_that_is_an_input_can_be_overridden(parse):
    text = "m (float[1] w, float[1] x) => (float[1] y) {v = Neg(w) y = Add(x, v)}"
    session, one = InferenceSession(parse(text, w=np.float32([5]))), np.float32([1])
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert session.run(None, {"x": one, "w": one * 3})[0] == -2
    assert session.run(None, {"x": one})[0] == -4


@pytest.mark.parametrize(
    ("names", "feed", "error", "message"),
    [
        (
            None,
            {"X": X},
            ValueError,
            r"no input 'X' and needs the input 'x'; its inputs are \['x'\]",
        ),
        (None, {"x": X[:, :2]}, ValueError, r"'x' must have the shape \['n', 3\], not \[2, 2\]"),
        (None, {"x": X[0]}, ValueError, r"'x' must have the shape \['n', 3\], not \[3\]"),
        (None, {"x": X.astype(float)}, TypeError, "'x' must have the dtype float32, not float64"),
        (None, {"x": np.array(["a"])}, TypeError, "'x' is no array of numbers"),
        (None, [X], TypeError, "expected a dict"),
        (["Y"], {"x": X}, ValueError, r"no output 'Y'; its outputs are \['y', 'z'\]"),
        ("y", {"x": X}, TypeError, "a list of names"),
        ([["y"]], {"x": X}, TypeError, "a list of names, but it holds a list"),
    ],
)
def test_a_wrong_call(model, names, feed, error, message):
    with pytest.raises(error, match=message):
        InferenceSession(model).run(names, feed)


def test_a_failing_node_is_named(parse):
    text = "m (float[n] x) => (float[a, b] y) {y = Reshape(x, s)}"
    session = InferenceSession(parse(text, s=np.array([2, 2])))
    with pytest.raises(ValueError, match=r"Reshape node 'y': .*\(3,\)"):
        session.run(None, {"x": np.float32([1, 2, 3])})
    assert session.run(None, {"x": np.float32([1, 2, 3, 4])})[0].tolist() == [[1, 2], [3, 4]]


def test_an_index_out_of_range_names_its_node(parse):
    session = InferenceSession(parse("m (int64[n] i) => (float[n, 200] y) {y = Gather(w, i)}", w=W))
    with pytest.raises(IndexError, match=r"Gather node 'y': .*index 3"):
        session.run(None, {"i": [0, 3]})


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (
            21,
            "y = com.microsoft.MatMulNBits<K = 16, N = 1, block_size = 16, bits = 2>(x, x, x)",
            "2 bits",
        ),
        (
            21,
            "y = com.microsoft.MatMulNBits<K = 16, N = 1, block_size = 16>(x, x, x, , x)",
            "g_idx",
        ),
        (
            8,
            "y = Scan<num_scan_inputs = 1, body = b (float a) => (float c) {c = Neg(a)}>(x, x)",
            "sequence_lens",
        ),
    ],
)
def test_a_form_that_we_lack_is_refused_when_loading(parse, opset, body, message):
    with pytest.raises(NotImplementedError, match=f"with {message}: .* node 'y'"):
        InferenceSession(parse(f"m (float[] x) => (float[] y) {{{body}}}", opset))


def test_the_name_of_an_op_is_not_text(model):
    with pytest.raises(ValueError, match="is not text"):
        InferenceSession(model.SerializeToString().replace(b"MatMul", b"Mat\xfful"))


def test_all_that_we_lack_is_named_at_once(parse):
    text = """m (float[2] x, string[1] s, bool c) => (float[2] y) {
        a = own.Magic(x)
        b = Cast<to = 8>(a)
        d = Relu<slope = 2.0>(x)
        y = If(c) <then_branch = t () => (float[2] e) {e = own.Magic(x)},
                   else_branch = f () => (float[2] g) {g = DeformConv(x, x, x)}>}"""
    with pytest.raises(NotImplementedError) as caught:
        InferenceSession(parse(text))
    assert str(caught.value).splitlines()[1:] == [
        "  the dtype string: input 's', Cast node 'b'",
        "  the op own.Magic of opset 1: Magic node 'a', Magic node 'e'",
        "  Relu with these inputs and attributes (got an unexpected keyword argument 'slope'): "
        "Relu node 'd'",
        "  the op DeformConv of opset 21: DeformConv node 'g'",
    ]


def test_an_attribute_that_the_opset_lacks(parse):
    text = "m (float[1, 1, 4] x) => (float[] y) {y = MaxPool<kernel_shape = [2], ceil_mode = 1>(x)}"
    with pytest.raises(NotImplementedError, match="attribute ceil_mode in opset 9: MaxPool node"):
        InferenceSession(parse(text, 9))


@pytest.mark.parametrize("opset", [6, onnx.defs.onnx_opset_version() + 1])
def test_an_opset_that_we_lack(parse, opset):
    with pytest.raises(NotImplementedError, match=f"opset {opset}, and we run 7 to"):
        InferenceSession(parse("m (float[2] x) => (float[2] y) {y = Relu(x)}", opset))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, gone)", "reads 'gone', which nothing in the model makes"),
        ("a = Neg(y) y = Neg(a)", "form a cycle"),
        ("y = Neg(x) y = Abs(x)", "two nodes make 'y'"),
        ("y = Loop<body = 1.0>(x, x)", "body of Loop node 'y' must have the type GRAPH"),
        (
            'y = own.F(x)} <domain: "own", opset_import: ["own": 1]> F (a) => (b) {b = own.F(a)',
            "nest",
        ),
    ],
)
def test_a_broken_graph(parse, body, message):
    with pytest.raises(ValueError, match=message):
        InferenceSession(parse(f"m (float[2] x) => (float[2] y) {{{body}}}"))


def test_unsorted_nodes(parse):
    session = InferenceSession(parse("m (float x) => (float y) {y = Add(a, a) a = Neg(x)}"))
    assert session.run(None, {"x": np.float32(2)}) == [-4]


def test_a_file_that_is_cut_anywhere(parse):
    data = parse("m (float[2] x) => (float[2] y) {y = Add(x, w)}", w=np.float32([1, 2]))
    del data.opset_import[1:]
    data = data.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(ValueError, match="ONNX model"):
            InferenceSession(data[:length])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4"])
def test_large_weights_in_a_file(parse, dtype, rng):
    """They are read apart from the rest of it."""
    w = rng.integers(-8, 8, (300, 500)).astype(dtype)
    op = "DequantizeLinear(w, s)" if dtype == "int4" else "Cast<to = 1>(w)"
    model = parse(f"m () => (float[] y) {{y = {op}}}", w=w, s=np.float32(1))
    del model.opset_import[1:]
    data = model.SerializeToString()
    assert_array_equal(InferenceSession(data).run(None, {})[0], w.astype(np.float32))
    for length in [*range(100), *range(len(data) - 100, len(data))]:
        with pytest.raises(ValueError, match="ONNX model"):
            InferenceSession(data[:length])
    model.graph.initializer[0].dims[0] += 1
    with pytest.raises(ValueError, match="cannot read weight 'w'"):
        InferenceSession(model.SerializeToString())


def test_external_weights(model, tmp_path):
    path, weights = tmp_path / "folder" / "m.onnx", tmp_path / "folder" / "w.bin"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="w.bin")
    assert_array_equal(InferenceSession(str(path)).run(["y"], {"x": X})[0], X @ W)
    with pytest.raises(ValueError, match="load the model by its path"):
        InferenceSession(path.read_bytes())
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(ValueError, match="cannot read weight 'w'"):
        InferenceSession(path)
    weights.unlink()
    with pytest.raises(FileNotFoundError, match=r"weight 'w' is in the file .*w\.bin"):
        InferenceSession(path)


@pytest.mark.parametrize("location", ["../outside.bin", "{}/outside.bin", "link.bin"])
def test_weights_come_only_from_the_models_folder(model, tmp_path, location):
    path = tmp_path / "folder" / "m.onnx"
    path.parent.mkdir()
    (tmp_path / "outside.bin").write_bytes(W.tobytes())
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    onnx.external_data_helper.set_external_data(
        model.graph.initializer[0], location.format(tmp_path)
    )
    model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="weight 'w'"):
        InferenceSession(path)


def test_a_model_and_its_weights_may_be_links_into_one_folder(model, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    onnx.save(model, snapshot / "m.onnx", save_as_external_data=True, location="w.bin")
    for i, file in enumerate(list(snapshot.iterdir())):
        file.symlink_to(file.rename(blobs / str(i)))
    assert_array_equal(InferenceSession(snapshot / "m.onnx").run(["y"], {"x": X})[0], X @ W)


@pytest.mark.threads
def test_threads_share_a_session(model):
    session = InferenceSession(model)
    inputs = [np.full((n % 5, 3), n, np.float32) for n in range(100)]
    with ThreadPoolExecutor(4) as pool:
        for x, (y,) in zip(
            inputs, pool.map(lambda x: session.run(["y"], {"x": x}), inputs), strict=True
        ):
            assert_array_equal(y, x @ W)


def test_a_session_frees_its_weights_at_once(model):
    before = tp.device("cpu").memory()["in_use"]
    gc.disable()
    try:
        session = InferenceSession(model)
        for _ in range(3):
            session.run(None, {"x": X})
        reference = weakref.ref(session)
        del session
        assert reference() is None
        assert tp.device("cpu").memory()["in_use"] == before
    finally:
        gc.enable()


def test_the_backend(model):
    assert backend.supports_device("CPU")
    assert not backend.supports_device("nonesuch")
    assert_array_equal(backend.run_model(model, X)["y"], X @ W)
    assert backend.run_node(onnx.helper.make_node("Sub", "ab", "c"), [3, 1])[0] == 2


def test_without_the_onnx_package(run_python):
    script = """
        import sys
        sys.modules["onnx"] = None
        try:
            import tensorplug.onnx
        except ImportError as error:
            print(error)
    """
    assert "tensorplug[onnx]" in run_python(script)
