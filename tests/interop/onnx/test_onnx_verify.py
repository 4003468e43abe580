"""The device `verify` names the node of an ONNX model whose kernel is wrong."""

import numpy as np
import pytest

import tensorplug.onnx
from verify_reports import line_of, report_of

pytestmark = pytest.mark.peers


def test_it_names_the_node_and_the_line(chip, parse, rng):
    def run(session):
        session.run(None, {"x": np.ones((2, 1100), np.float32)})

    model = parse(
        "g (float[2, 1100] x) => (float[2, 3] y) { deep = MatMul(x, w) y = Tanh(deep) }",
        w=rng.standard_normal((1100, 3)).astype(np.float32),
    )
    session = tensorplug.onnx.InferenceSession(model, device="verify(chip(fault=deep_matmul))")
    report = report_of(run, session)
    assert report["headline"].startswith("matmul at MatMul node 'deep': ")
    assert report["line"] == line_of(run)
