"""Real models give what ONNX Runtime gives."""

import importlib

import numpy as np
import onnxruntime
import pytest

import xla_cpu
from paths import BUILD, ROOT
from tensorplug.onnx import InferenceSession

pytestmark = pytest.mark.peers

# Two sizes of input for each.
SIZES = {
    "MiniLM": (5, 12),
    "MiniLM, quantised": (5, 12),
    "Piper": (5, 9),
    "ResNet-50": (1, 2),
    "transformer": (1, 3),
}


@pytest.fixture(scope="module", params=SIZES)
def case(request):
    """A model's path, and inputs with ONNX Runtime's outputs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "bench")
        patch.setenv("TENSORPLUG_BUILD", str(BUILD))
        model = importlib.import_module("onnx_models").MODELS[request.param]
        path = model.path()
    theirs = onnxruntime.InferenceSession(path)
    feeds = map(model.feed, SIZES[request.param])
    return path, [(feed, theirs.run(None, feed)[0]) for feed in feeds]


def check(case, device, count=2):
    path, runs = case
    session = InferenceSession(path, device=device)
    for feed, expected in runs[:count]:
        (found,) = session.run(None, feed)
        if "quantized" not in path:
            np.testing.assert_allclose(found, expected, atol=1e-3, strict=True)
        else:
            # A last bit can move an activation to the next level, and that spreads. The float
            # model differs from this one by 0.06 on average.
            assert np.abs(found - expected).mean() < 0.03


def test_on_the_cpu(case):
    check(case, "cpu")


@pytest.mark.falls_back("* on minimal:*")
def test_on_the_scaffolded_plugin(case, minimal):
    check(case, minimal)


@pytest.mark.falls_back("flatnonzero on pjrt*")
@pytest.mark.parametrize("count", [1, pytest.param(2, marks=pytest.mark.long)])
def test_on_pjrt(case, count):
    check(case, xla_cpu.spec(), count)


@pytest.mark.parametrize(
    "case", ["MiniLM", pytest.param("ResNet-50", marks=pytest.mark.long)], indirect=True
)
def test_on_a_chip_with_only_the_primitives(case, chip):
    check(case, chip, 1)
