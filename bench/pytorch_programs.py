"""Unchanged programs of the transformers library, for torch_cases.py.

Run as a script with a program's name, a device and a backend, it prints the seconds of the first
call, and how far memory grew over loading and three calls, beyond any packed copy of the weights.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from harness import memory_growth

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
Program = Callable[[], Any]
LOADED: list[int] = []  # The bytes of each model's weights.

hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()


def load(kind: Any, name: str, device: str, backend: str | None, **options: Any) -> Any:
    torch.manual_seed(0)
    model = kind.from_pretrained(name, dtype=torch.float32, **options)
    for weight in model.parameters():  # Or else a call would still be paging them in.
        weight.data = weight.data.to(device, copy=True)
    model.to(device)
    if backend:
        model.forward = torch.compile(model.forward, backend=backend)
    LOADED.append(sum(weight.nbytes for weight in model.parameters()))
    return model


def tokens(device: str, *shape: int) -> Any:
    return torch.randint(1000, 20000, shape, generator=torch.Generator().manual_seed(0)).to(device)


def encoding(device: str, backend: str | None = None, shape: tuple[int, int] = (8, 64)) -> Program:
    model, ids = load(hf.AutoModel, ENCODER, device, backend), tokens(device, *shape)
    return torch.no_grad()(lambda: model(ids).last_hidden_state.cpu())  # type: ignore[no-any-return]


def encoding_a_sentence(device: str, backend: str | None = None) -> Program:
    return encoding(device, backend, (1, 16))


def encoding_many_lengths(device: str, backend: str | None = None) -> Program:
    model = load(hf.AutoModel, ENCODER, device, backend)
    texts = [tokens(device, 1, length) for length in range(8, 208)]
    return torch.no_grad()(  # type: ignore[no-any-return]
        lambda: torch.cat([model(ids).pooler_output for ids in texts]).cpu()
    )


def classifying(device: str, backend: str | None = None) -> Program:
    model = load(hf.AutoModelForImageClassification, "microsoft/resnet-50", device, backend)
    image = torch.randn(1, 3, 224, 224).to(device)
    return torch.no_grad()(lambda: model(image).logits.cpu())  # type: ignore[no-any-return]


def decoding(device: str, backend: str | None = None) -> Program:
    """One token, after 64 in a cache of fixed size."""
    model, ids = load(hf.AutoModelForCausalLM, DECODER, device, backend), tokens(device, 1, 65)
    cache = hf.StaticCache(model.config, max_cache_len=128)
    with torch.no_grad():
        type(model).forward(model, ids[:, :64], past_key_values=cache)
    last, position = ids[:, 64:].clone(), torch.tensor([[64]], device=device)

    def step() -> Any:
        with torch.no_grad():
            for layer in cache.layers:
                layer.cumulative_length.fill_(64)
            return model(last, position_ids=position, past_key_values=cache).logits.cpu()

    return step


def generating(device: str, backend: str | None = None, count: int = 200) -> Program:
    model, ids = load(hf.AutoModelForCausalLM, DECODER, device, backend), tokens(device, 1, 16)
    return lambda: model.generate(ids, max_new_tokens=count, min_new_tokens=count).cpu()


def training(device: str, backend: str | None = None) -> Program:
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = load(hf.AutoModelForSequenceClassification, ENCODER, device, backend, **no_dropout)
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5)
    ids, labels = tokens(device, 8, 64), (torch.arange(8) % 2).to(device)

    def step() -> Any:
        optimizer.zero_grad()
        loss = model(ids, labels=labels).loss
        loss.backward()
        optimizer.step()
        return loss.detach().cpu()

    return step


def main(name: str, device: str, backend: str = "") -> None:
    if device == "tp":
        import tensorplug.torch  # noqa: F401
    seconds = []

    def work() -> None:
        program = globals()[name](device, backend)
        for _ in range(3):
            start = time.perf_counter()
            program()
            seconds.append(time.perf_counter() - start)

    growth = memory_growth(work)
    packs = backend == "tensorplug" and name != "training"
    print(seconds[0], growth - packs * LOADED[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
