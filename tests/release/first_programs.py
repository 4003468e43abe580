"""The programs that a user runs first, and their checks on a machine."""

import shutil

from paths import ROOT

TORCH_MODEL = """
import torch

model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Flatten())
x = torch.randn(2, 3, 8, 8)
expected = model(x)
(slope,) = torch.autograd.grad(expected.sum(), model[0].weight)
# PyTorch finds the backend by its entry point, so this needs no import of ours.
torch.testing.assert_close(torch.compile(model, backend="tensorplug")(x), expected)

import tensorplug.torch

device = tensorplug.torch.device("cpu")
found = model.to(device)(x.to(device))
found.sum().backward()
torch.testing.assert_close(found.cpu(), expected)
torch.testing.assert_close(model[0].weight.grad.cpu(), slope, rtol=1e-4, atol=1e-4)
"""

ONNX_MODEL = """
import numpy as np, onnx, tensorplug.onnx

onnx.save(onnx.parser.parse_model('''
    <ir_version: 10, opset_import: ["": 21]>
    layer (float[n, 3] x, float[3, 4] w) => (float[n, 4] y) { z = MatMul(x, w) y = Relu(z) }
'''), "model.onnx")
rng = np.random.default_rng(0)
x, w = rng.standard_normal((5, 3), np.float32), rng.standard_normal((3, 4), np.float32)
(y,) = tensorplug.onnx.InferenceSession("model.onnx").run(None, {"x": x, "w": w})
np.testing.assert_allclose(y, np.maximum(x @ w, 0), atol=1e-5)
"""

MODELS = {"onnx": ONNX_MODEL, "torch": TORCH_MODEL}  # By the extra that each needs.


def check_demo(machine):
    shutil.copy(ROOT / "examples" / "demo.py", machine.folder)
    assert "parallel(cpu:0, cpu:0)" in machine.run("python", "demo.py")


def check_front_ends(machine, extras):
    """Each front end runs its model if its extra is installed, and otherwise names the extra."""
    for name, script in MODELS.items():
        if name in extras:
            machine.run("python", "-c", script)
        else:
            output = machine.run("python", "-c", f"import tensorplug.{name}", succeeds=False)
            assert f"pip install 'tensorplug[{name}]'" in output.splitlines()[-1]
