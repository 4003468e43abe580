"""examples/embed.py, held against PyTorch on the real model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.peers

EMBED = Path(__file__).parents[2] / "examples" / "embed.py"
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# With batches of 4, the last is one sentence, which leaves a component empty.
SENTENCES = [
    "A cat sits on the mat.",
    "",
    "Ein Satz über Straßen, 東京 and emoji 🙂",
    "The quick brown fox jumps over the lazy dog. " * 40,
    "Hello",
]


@pytest.fixture(scope="module")
def expected():
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(MODEL)(
        SENTENCES, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    with torch.no_grad():
        states = AutoModel.from_pretrained(MODEL)(**tokens).last_hidden_state
    mask = tokens["attention_mask"][..., None]
    return torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1)).numpy()


def run_embed(*arguments):
    return subprocess.run(
        [sys.executable, EMBED, *arguments], capture_output=True, text=True, timeout=600
    )


def embed(tmp_path, *options):
    lines, output = tmp_path / "lines.txt", tmp_path / "out.npy"
    lines.write_text("\n".join(SENTENCES), encoding="utf-8-sig", newline="\r\n")
    result = run_embed("--input", lines, "--output", output, "--batch-size", "4", *options)
    assert result.returncode == 0, result.stderr
    return np.load(output), result.stderr


@pytest.mark.parametrize("spec", ["cpu", "parallel(cpu, cpu)", "parallel(parallel(cpu, cpu), cpu)"])
def test_matches_pytorch_without_fallback(spec, expected, tmp_path):
    found, _ = embed(tmp_path, "--device", spec, "--no-fallback")
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


def test_three_hooks_are_enough(build, expected, tmp_path):
    plugin = build / "tests" / "fixtures" / "tensorplug_copyonly.so"
    found, warnings = embed(tmp_path, "--plugin", plugin, "--device", "copyonly")
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)
    assert "matmul on copyonly:0 falls back to the CPU" in warnings


def test_model_from_a_folder(expected, tmp_path):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    found, _ = embed(tmp_path, "--model", folder)
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


def test_bad_input_names_its_cause(tmp_path):
    assert "no plugin of kind gpu" in run_embed("--device", "gpu", "Hi").stderr
    assert "lacks config.json" in run_embed("--model", tmp_path, "Hi").stderr


def test_long_input_shows_progress(tmp_path):
    lines = tmp_path / "lines.txt"
    lines.write_text(f"{SENTENCES[3]}\n" * 64)
    options = ["--batch-size", "4", "--device", "cpu(threads=1)"]
    assert "64/64" in run_embed("--input", lines, *options).stderr
