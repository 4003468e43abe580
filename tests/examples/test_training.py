"""examples/train.py on each kind of device, and the embedding model's gradients."""

import re
import runpy
import subprocess
import sys

import numpy as np
import pytest

import mpi_jobs
import tensorplug as tp
import xla_cpu
from paths import ROOT

pytestmark = pytest.mark.peers

EXAMPLES = ROOT / "examples"
TRAIN = EXAMPLES / "train.py"


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(TRAIN))


@pytest.fixture(scope="module")
def expected(example):
    """The first 50 losses, by PyTorch from the same weights and batches."""
    import torch

    start = example["Trainer"](tp.device("cpu")).read()
    w = {name: torch.tensor(np.array(value), requires_grad=True) for name, value in start.items()}
    optimizer = torch.optim.SGD(w.values(), lr=example["RATE"], momentum=example["MOMENTUM"])
    images, labels = map(torch.from_numpy, example["load_data"]()[0])
    losses = []
    for step in range(50):
        rows = np.random.default_rng(step).choice(len(labels), example["BATCH"], replace=False)
        scores = (images[rows] @ w["w1"] + w["b1"]).relu() @ w["w2"] + w["b2"]
        loss = torch.nn.functional.cross_entropy(scores, labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def train(*options):
    command = [sys.executable, TRAIN, "--losses", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def losses(result):
    assert result.returncode == 0, result.stderr
    return [float(loss) for loss in re.findall(r"^step \d+: loss (.*)", result.stdout, re.M)]


def check(result, expected):
    assert len(losses(result)) == 2000
    np.testing.assert_allclose(losses(result)[:50], expected, atol=1e-4, rtol=0)
    (accuracy,) = re.findall(r"held-out accuracy .*: (.*)%", result.stdout)
    assert float(accuracy) >= 97
    assert "2000/2000" in result.stderr
    assert "falls back" not in result.stderr


@pytest.mark.parametrize("spec", ["cpu", "parallel(cpu, cpu)", "parallel(cpu, cpu, cpu)"])
def test_trains_as_pytorch_does(spec, expected):
    check(train("--device", spec), expected)


def test_trains_on_xla(expected):
    check(train("--device", xla_cpu.spec()), expected)


def test_trains_under_mpirun(expected, tmp_path):
    path = tmp_path / "digits.safetensors"
    options = ["--losses", "--device", "mpi(cpu)", "--checkpoint", path]
    check(mpi_jobs.mpirun(sys.executable, TRAIN, *options), expected)
    assert list(tmp_path.iterdir()) == [path]


def test_resumes_on_another_device(expected, tmp_path):
    from safetensors.numpy import load_file

    path = tmp_path / "digits.safetensors"
    first = train("--steps", "20", "--checkpoint", path)
    rest = train("--steps", "50", "--checkpoint", path, "--device", "parallel(cpu, cpu)")
    np.testing.assert_allclose(losses(first) + losses(rest), expected, atol=1e-4, rtol=0)
    assert load_file(path)["steps"] == 50
    assert list(tmp_path.iterdir()) == [path]


def test_a_foreign_checkpoint_is_refused(example, tmp_path):
    from safetensors.numpy import save_file

    path, trainer = tmp_path / "other", example["Trainer"](tp.device("cpu"))
    path.write_text("notes")
    with pytest.raises(ValueError, match="other is not a safetensors file"):
        trainer.resume(path)
    save_file({"w1": np.ones(3)}, path)
    with pytest.raises(ValueError, match=r"other lacks w1 of shape \(64, 128\)"):
        trainer.resume(path)


def test_the_embedding_models_gradients_match_pytorch(rng):
    import torch
    from transformers import AutoModel

    embed = runpy.run_path(str(EXAMPLES / "embed.py"))
    folder = embed["find_model"](embed["MODEL"])
    ids = rng.integers(1000, 1010, (3, 7))
    mask = np.arange(7) < np.array([[7], [2], [5]])
    direction = rng.normal(size=(3, 384)).astype(np.float32)

    model = AutoModel.from_pretrained(folder, add_pooling_layer=False)
    states = model(torch.from_numpy(ids), torch.from_numpy(mask)).last_hidden_state
    pooled = torch.nn.functional.normalize((states * torch.from_numpy(mask)[..., None]).sum(1))
    (pooled * torch.from_numpy(direction)).sum().backward()
    wanted = {name: parameter.grad.numpy() for name, parameter in model.named_parameters()}

    for spec, wrap in ("cpu", lambda f: f), ("parallel(cpu, cpu)", tp.jit):
        embedder = embed["Embedder"](folder, tp.device(spec))

        def loss(weights, ids, mask, direction, embedder=embedder):
            embedder.weights = weights
            return tp.sum(embedder.forward(ids, mask, 7) * direction)

        weights = {name: embedder.weights[name] for name in wanted}
        batch = [tp.shard(array, device=spec) for array in (ids, mask, direction)]
        with tp.fallback(False):
            gradients = wrap(tp.grad(loss))(weights, *batch)
        for name, gradient in gradients.items():
            found = np.asarray(tp.all_reduce(gradient).to_device("cpu"))
            found = found.T if name.startswith("encoder.") else found
            tolerance = 1e-4 * abs(wanted[name]).max() + 1e-6
            np.testing.assert_allclose(found, wanted[name], atol=tolerance, rtol=0, err_msg=name)
