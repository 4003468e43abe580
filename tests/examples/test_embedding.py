"""examples/embed.py, held against PyTorch on the real model."""

import numpy as np
import pytest

from embedding import MODEL, SENTENCES, embed, pytorch_embeddings, run_embed

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("spec", ["cpu", "parallel(cpu, cpu)", "parallel(parallel(cpu, cpu), cpu)"])
def test_matches_pytorch_without_fallback(spec, tmp_path):
    found, _ = embed(tmp_path, "--device", spec, "--no-fallback")
    np.testing.assert_allclose(found, pytorch_embeddings(), atol=1e-4, rtol=0)


def test_three_hooks_are_enough(build, tmp_path):
    plugin = build / "tests" / "fixtures" / "tensorplug_copyonly.so"
    found, warnings = embed(tmp_path, "--plugin", plugin, "--device", "copyonly")
    np.testing.assert_allclose(found, pytorch_embeddings(), atol=1e-4, rtol=0)
    assert "matmul on copyonly:0 falls back to the CPU" in warnings


def test_model_from_a_folder(tmp_path):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    found, _ = embed(tmp_path, "--model", folder)
    np.testing.assert_allclose(found, pytorch_embeddings(), atol=1e-4, rtol=0)


def test_bad_input_names_its_cause(tmp_path):
    for option, value, cause in [
        ("--device", "gpu", "no plugin of kind gpu"),
        ("--model", tmp_path, "lacks config.json"),
    ]:
        result = run_embed(option, value, "Hi")
        assert result.returncode != 0
        assert cause in result.stderr


def test_long_input_shows_progress(tmp_path):
    lines = tmp_path / "lines.txt"
    lines.write_text(f"{SENTENCES[3]}\n" * 64)
    options = ["--batch-size", "4", "--device", "cpu(threads=1)"]
    assert "64/64" in run_embed("--input", lines, *options).stderr
