"""How far resident memory grows while the embedding model runs on 32 x 64 tokens.

This file is also the process in which one library is measured.
"""

import re
import sys
from collections.abc import Iterator
from functools import partial

from harness import Case, memory_growth, script_gauge
from minilm import Model, embedder, model_folder, pytorch_model, tokens

THREADS = ("1", "all")


def growth(model: Model) -> int:
    """The peak during a first large call, once a small one has loaded and packed the weights."""
    model(*tokens(1, 16))
    return memory_growth(partial(model, *tokens(32, 64)))


def packed_bytes() -> int:
    program = embedder(model_folder(), "cpu").compiled.ir(*tokens(32, 64), 64, stage="device")
    return sum(map(int, re.findall(r"packed weights: (\d+) bytes", program)))


def cases() -> Iterator[Case]:
    name = f"MiniLM's memory growth, beyond {packed_bytes() / 2**20:.0f} MiB packed"
    ours, pytorch = (script_gauge(__file__, each) for each in ("tensorplug", "torch"))
    yield Case(name, 1.0, ours, {"PyTorch eager": pytorch}, unit="B", rounds=3)


if __name__ == "__main__":
    folder = model_folder()
    ours = sys.argv[1] == "tensorplug"
    print(growth(embedder(folder, "cpu").embed_tokens if ours else pytorch_model(folder)))
