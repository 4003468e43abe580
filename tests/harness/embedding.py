"""Runs examples/embed.py, and PyTorch on the same model and sentences."""

import functools
import subprocess
import sys

import numpy as np

from paths import ROOT

EMBED = ROOT / "examples" / "embed.py"
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# With batches of 4, the last is one sentence, which leaves a component empty.
SENTENCES = [
    "A cat sits on the mat.",
    "",
    "Ein Satz über Straßen, 東京 and emoji 🙂",
    "The quick brown fox jumps over the lazy dog. " * 40,
    "Hello",
]


@functools.cache
def pytorch_embeddings():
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
