"""examples/chat.py, held against PyTorch on the real model."""

import gc
import json
import runpy
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import tensorplug as tp
from paths import ROOT

pytestmark = pytest.mark.peers

SCRIPT = ROOT / "examples" / "chat.py"
QUESTION = "Write 'thank you' in Japanese, then an emoji."
COUNT = 24
# By form of the weights: the most that its perplexity may be above PyTorch's in float32.
EXCESS = {"float32": 1e-4, "bfloat16": 0.02, "int8": 0.01, "int4": 0.5}


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SCRIPT.parent)
        names = runpy.run_path(str(SCRIPT))
    return names | {"folder": names["find_model"](names["MODEL"])}


@pytest.fixture(scope="module")
def pytorch(example):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(example["MODEL"], dtype=torch.float32)
    return model.requires_grad_(False), AutoTokenizer.from_pretrained(example["MODEL"])


@pytest.fixture(scope="module")
def greedy(pytorch):
    """The prompt's tokens, and those of PyTorch's answer."""
    model, tokenizer = pytorch
    turns = [("system", "You are a helpful assistant."), ("user", QUESTION)]
    prompt = tokenizer.apply_chat_template(
        [{"role": role, "content": text} for role, text in turns],
        add_generation_prompt=True,
        return_tensors="pt",
        return_dict=True,
    )
    ids = prompt["input_ids"][0].tolist()
    answer = model.generate(**prompt, max_new_tokens=COUNT, do_sample=False)[0, len(ids) :].tolist()
    return ids, [token for token in answer if token != tokenizer.eos_token_id]


def test_it_streams_the_text_of_pytorch(example, pytorch, greedy, monkeypatch, capsys):
    tokenizer, answer = pytorch[1], greedy[1]
    assert any("\ufffd" in tokenizer.decode([token]) for token in answer), "no split character"
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), "--tokens", str(COUNT), QUESTION])
    example["main"]()
    assert capsys.readouterr().out == tokenizer.decode(answer).rstrip("\ufffd") + "\n"


@pytest.mark.parametrize(
    "spec",
    [
        "cpu",
        "sharded(parallel(cpu, cpu))",
        *(pytest.param(spec, marks=pytest.mark.long) for spec in ("parallel(cpu, cpu)", "pjrt")),
    ],
)
def test_the_same_greedy_tokens(spec, example, greedy):
    prompt, answer = greedy
    model = example["Llama"](example["folder"], tp.device(spec), "float32", len(prompt) + COUNT)
    assert list(model.generate(prompt)) == answer
    # What is left in the cache does not reach the next text.
    assert list(islice(model.generate(prompt), 3)) == answer[:3]


@pytest.fixture(scope="module")
def text(pytorch):
    """The tokens of a text, and PyTorch's perplexity on them."""
    model, tokenizer = pytorch
    ids = tokenizer(Path(__file__).with_name("lighthouse.txt").read_text(), return_tensors="pt")
    ids = ids["input_ids"]
    return ids[0].tolist(), model(ids, labels=ids).loss.exp().item()


@pytest.mark.parametrize("form", EXCESS)
def test_perplexity(form, example, text):
    tokens, expected = text
    model = example["Llama"](example["folder"], tp.device("cpu"), form, len(tokens))
    ids = tp.asarray(tokens)
    scores = tp.nn.log_softmax(model.step(ids, tp.arange(len(ids)), len(ids)).astype("float32"))
    found = np.exp(-tp.take_along_axis(scores[:-1], ids[1:, None]).mean().item())
    print(f"{form}: {found:.3f}; PyTorch in float32: {expected:.3f}; {len(ids)} tokens")
    assert abs(found / expected - 1) < EXCESS[form]


def test_what_the_model_cannot_take_is_refused(example, tmp_path):
    with pytest.raises(ValueError, match="at most 8192 tokens"):
        example["Llama"](example["folder"], tp.device(), "float32", 8193)
    config = json.loads((example["folder"] / "config.json").read_bytes())
    scaled = {"rope_parameters": {"rope_type": "llama3"}}
    for change in {"model_type": "gpt2"}, {"hidden_act": "gelu"}, scaled:
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(ValueError, match="does not hold a plain Llama model"):
            example["Llama"](tmp_path, tp.device(), "float32", 8)


@pytest.mark.parametrize("length", [0, 5, 100, 100_000])
def test_a_file_that_was_cut_short_is_refused(length, example, tmp_path):
    (tmp_path / "config.json").write_bytes((example["folder"] / "config.json").read_bytes())
    with (example["folder"] / "model.safetensors").open("rb") as whole:
        (tmp_path / "model.safetensors").write_bytes(whole.read(length))
    with pytest.raises(ValueError, match="is not a whole safetensors file"):
        example["Llama"](tmp_path, tp.device(), "float32", 8)


@pytest.mark.parametrize("form", EXCESS)
def test_the_device_holds_the_weights_once(form, example):
    device = tp.device("cpu")
    gc.collect()
    before = device.memory()["in_use"]
    model = example["Llama"](example["folder"], device, form, 8)
    assert len(list(model.generate([3, 4, 5]))) > 0
    each = {"float32": 4, "bfloat16": 2, "int8": 1.25, "int4": 0.75}[form]
    assert 1 <= (device.memory()["in_use"] - before) / (each * 134.5e6) < 1.15


def test_a_question_that_is_not_text_is_refused(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), b"caf\xe9".decode(errors="surrogateescape")])
    with pytest.raises(SystemExit):
        example["main"]()
    assert "the question is not valid" in capsys.readouterr().err


def test_a_model_that_transformers_saved(example, tmp_path):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 8, "vocab_size": 50, "initializer_range": 1.0}
    config = LlamaConfig(num_hidden_layers=1, num_attention_heads=2, eos_token_id=None, **sizes)
    theirs = LlamaForCausalLM(config)
    answer = theirs.generate(torch.tensor([[3, 4]]), max_new_tokens=8, do_sample=False)
    answer = answer[0, 2:].tolist()
    end = max(map(answer.index, answer))  # Of the last token that is new.
    config.eos_token_id = [min({*range(50)} - {*answer}), answer[end]]
    theirs.save_pretrained(tmp_path)
    ours = example["Llama"](tmp_path, tp.device("cpu"), "float32", 20)
    assert list(ours.generate([3, 4])) == answer[:end] != []
    assert ours.step(tp.asarray([3, 4]), tp.arange(2)).shape == (1, 50)  # Not a row for each token.
