"""examples/gpt2.py, held against PyTorch on the real model."""

import runpy
import sys

import numpy as np
import pytest

import tensorplug as tp
from mpi_jobs import mpirun
from paths import ROOT

pytestmark = pytest.mark.peers

SCRIPT = ROOT / "examples" / "gpt2.py"
MODEL = "distilbert/distilgpt2"
PROMPT = "The best way to split a model over several machines is"
COUNT = 16


@pytest.fixture(scope="module")
def expected():
    """The prompt's tokens, the next logits, the greedy tokens, and the whole text."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    with torch.no_grad():
        logits = model(**prompt).logits[0, -1].numpy()
        tokens = model.generate(**prompt, max_new_tokens=COUNT, do_sample=False)[0].tolist()
    ids = prompt["input_ids"][0].tolist()
    return ids, logits, tokens[len(ids) :], tokenizer.decode(tokens)


# Twelve heads do not divide over five leaves.
@pytest.mark.parametrize(
    "spec", ["parallel(cpu, cpu)", "parallel(parallel(cpu, cpu, cpu, cpu), cpu)"]
)
def test_the_same_greedy_tokens(spec, expected, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    ids, logits, tokens, _ = expected
    example = runpy.run_path(str(SCRIPT))
    model = example["Gpt2"](example["find_model"](MODEL), tp.device(spec))
    assert tp.unpack(model.weights["h.0.attn.c_attn.weight"])[1].shape == (768, 1152)
    with tp.fallback(False):
        np.testing.assert_allclose(model.logits(ids, 0, {}).tolist(), logits, atol=1e-3)
        assert list(model.generate(ids, COUNT)) == tokens
    with pytest.raises(ValueError, match="the prompt has 0 tokens"):
        next(model.generate([], 1))


def test_under_mpirun(expected):
    result = mpirun(sys.executable, SCRIPT, "--device", "mpi(cpu)", "--tokens", str(COUNT), PROMPT)
    assert result.stdout == expected[3] + "\n", result.stderr
