"""Models from the hub run unchanged, match PyTorch's CPU, and need none of its kernels.

CI runs small random configurations, and the real ResNet-50. The long forms have the hub's weights.
"""

import copy

import pytest
import torch
import transformers as hf
from torch.testing import assert_close

import tensorplug as tp
import tensorplug.torch
import xla_cpu

pytestmark = [
    pytest.mark.peers,
    pytest.mark.falls_back("* on minimal:*", but=["*::*"]),
    pytest.mark.filterwarnings("error:tensorplug cannot compile"),
]


def tokens(*shape):
    return torch.randint(5, 90, shape)


def prompt(name, text):
    return dict(hf.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt"))


def generate(model, inputs):
    result = model.generate(
        **inputs,
        max_new_tokens=3 if model.num_parameters() < 10**7 else 12,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return result.sequences, result.logits


def classify(model, inputs):
    with torch.no_grad():
        return model(**inputs).logits


def fine_tune(model, inputs):
    optimizer, losses = torch.optim.AdamW(model.train().parameters(), 2e-5), []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append(model(**inputs).loss)
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    assert losses[-1] < losses[0]
    return torch.stack(losses).detach()


def sound():
    """Two seconds of a rising tone, as Whisper's features."""
    time = torch.arange(32000) / 16000
    extract = hf.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    tone = torch.sin(2000 * time * (1 + time)).numpy()
    return dict(extract(tone, sampling_rate=16000, return_tensors="pt"))


def labelled_texts():
    mask = torch.arange(8) < torch.tensor([[8], [5]])
    return {
        "input_ids": tokens(2, 8),
        "attention_mask": mask.long(),
        "labels": torch.tensor([0, 1]),
    }


SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4}
NO_DROPOUT = {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
# By name: the class, what is done with it, its inputs, and what makes it small.
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": (
        hf.AutoModelForCausalLM,
        generate,
        lambda: {"input_ids": tokens(1, 6)},
        {**SMALL, "num_key_value_heads": 2, "head_dim": 4, "intermediate_size": 24},
    ),
    "google-t5/t5-small": (
        hf.AutoModelForSeq2SeqLM,
        generate,
        lambda: prompt("google-t5/t5-small", "translate English to German: The house is small."),
        {"d_model": 16, "d_ff": 24, "d_kv": 4, "num_layers": 1, "num_decoder_layers": 1},
    ),
    "openai/whisper-tiny": (
        hf.AutoModelForSpeechSeq2Seq,
        generate,
        sound,
        {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8},
    ),
    "microsoft/resnet-50": (
        hf.AutoModelForImageClassification,
        classify,
        lambda: {"pixel_values": torch.randn(1, 3, 224, 224)},
        None,
    ),
    "google/vit-base-patch16-224": (
        hf.AutoModelForImageClassification,
        classify,
        lambda: {"pixel_values": torch.randn(1, 3, 224, 224)},
        {**SMALL, "intermediate_size": 24},
    ),
    "distilbert/distilbert-base-uncased": (
        hf.AutoModelForSequenceClassification,
        fine_tune,
        labelled_texts,
        {"dim": 16, "hidden_dim": 24, "n_layers": 1, "n_heads": 4, "vocab_size": 100},
    ),
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((name, size), marks=[pytest.mark.long] if small and size == "real" else [])
        for name, (*_, small) in MODELS.items()
        for size in (["small", "real"] if small else ["real"])
    ],
    ids=lambda case: f"{case[0].partition('/')[2]}-{case[1]}",
)
def case(request, tmp_path_factory):
    """A model, what is done with it, its inputs, and what PyTorch's CPU gives."""
    name, size = request.param
    kind, use, make_inputs, small = MODELS[name]
    options = NO_DROPOUT if use is fine_tune else {}
    torch.manual_seed(0)
    if size == "small":
        folder = tmp_path_factory.mktemp("model")
        model = kind.from_config(hf.AutoConfig.from_pretrained(name, **small))
        if use is generate:
            model.generation_config = hf.GenerationConfig.from_pretrained(name)
        model.save_pretrained(folder)
        name = folder
    model = kind.from_pretrained(name, dtype=torch.float32, **options)
    inputs = make_inputs()
    return model, use, inputs, use(copy.deepcopy(model), inputs)


def check(case, spec, compiled=False):
    model, use, inputs, expected = case
    device = tensorplug.torch.device(spec)
    model = copy.deepcopy(model).to(device)
    if compiled:
        torch.compiler.reset()
        model.forward = torch.compile(model.forward, backend="tensorplug")
    result = use(model, {name: x.to(device) for name, x in inputs.items()})
    assert_close(result, expected, check_device=False, atol=2e-3, rtol=2e-3)


def test_on_the_cpu_device(case):
    check(case, "cpu")


def test_on_the_scaffolded_plugin(case, minimal):
    check(case, minimal)


def test_compiled_on_pjrt(case):
    with tp.fallback(False):
        check(case, xla_cpu.spec(), compiled=True)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_on_a_chip_with_only_the_primitives(case, compiled, chip):
    with tp.fallback(False):
        check(case, "chip(memory=4096)", compiled)
