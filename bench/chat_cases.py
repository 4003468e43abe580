"""The language model of examples/chat.py: a prompt, a decoded token, and resident memory.

Its peers are transformers, for weights that are floats, and llama.cpp if that is installed.
"""

import runpy
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import limits
import llama_cpp
import torch
from harness import Case, Gauge, Work, memory_growth, script_gauge
from transformers import AutoModelForCausalLM

import tensorplug as tp

THREADS = ("1", "all")
EXAMPLES = Path(__file__).parent.parent / "examples"
PROMPT, ROOM = 256, 320
# For each format of the weights: the bytes that one takes, counting scales and offsets, and the
# share of the memory's bandwidth that decoding should reach.
FORMS = {"float32": (4, 0.85), "bfloat16": (2, 0.85), "int8": (1.25, 0.85), "int4": (0.75, 0.7)}
WEIGHTS = 134_515_008

sys.path.append(str(EXAMPLES))
chat = runpy.run_path(str(EXAMPLES / "chat.py"))
FOLDER = chat["find_model"](chat["MODEL"])


class Ours:
    def __init__(self, form: str) -> None:
        self.model = chat["Llama"](FOLDER, tp.device("cpu"), form, ROOM)
        self.prompt = partial(self.model.step, tp.arange(PROMPT) + 100, tp.arange(PROMPT))
        self.decode = partial(self.model.step, tp.asarray([100]), tp.asarray([PROMPT]))
        self.prompt()
        self.decode()


class Transformers:
    def __init__(self, form: str) -> None:
        self.model: Any = AutoModelForCausalLM.from_pretrained(FOLDER, dtype=getattr(torch, form))
        self.model.requires_grad_(False)
        self.cache = self.prompt().past_key_values

    def prompt(self) -> Any:
        return self.model(torch.arange(PROMPT)[None] + 100, logits_to_keep=1)

    def decode(self) -> None:
        self.model(torch.tensor([[100]]), past_key_values=self.cache)
        self.cache.crop(-1)


def method(make: Callable[[], Any], name: str) -> Callable[[], object]:
    """Calls a method of a model, which is loaded only if the case is run."""
    return lambda: getattr(make(), name)()


def time_cases(form: str, scratch: Path) -> Iterator[Case]:
    ours, theirs = cache(partial(Ours, form)), cache(partial(Transformers, form))
    size, share = FORMS[form]
    weights = int(size * WEIGHTS) >> 16 << 16
    rows = [
        (f"a prompt of {PROMPT} tokens", "prompt", 0.8, None, {"prompt": PROMPT}),
        (
            "decoding",
            "decode",
            1,
            limits.traffic(weights, 0, share),
            {"decoded": 16, "cached": PROMPT},
        ),
    ]
    for name, work, target, limit, lengths in rows:

        def llama(lengths: dict[str, int] = lengths) -> float:
            return llama_cpp.seconds(llama_cpp.convert(FOLDER, form, scratch), **lengths)

        peers: dict[str, Work] = {"llama.cpp": Gauge(llama)} if llama_cpp.is_installed() else {}
        if size >= 2:
            peers["transformers"] = method(theirs, work)
        elif not peers:
            peers["transformers, bfloat16"] = method(cache(partial(Transformers, "bfloat16")), work)
        yield Case(f"{form}, {name}", target, method(ours, work), peers, limit=limit, rounds=5)


def memory_case(form: str) -> Case:
    """The peak while the model loads and runs, less its cache of keys and values."""
    ours = script_gauge(__file__, form)
    peers = {"the weights": Gauge(lambda: FORMS[form][0] * WEIGHTS)}
    return Case(f"{form}, memory", 1.25, ours, peers, unit="B", rounds=1)


def cases() -> Iterator[Case]:
    with TemporaryDirectory() as scratch:
        for form in FORMS:
            yield from time_cases(form, Path(scratch))
            yield memory_case(form)


if __name__ == "__main__":
    models: list[Ours] = []
    growth = memory_growth(lambda: models.append(Ours(sys.argv[1])))
    kept = [variable.read() for variable in models[0].model.cache.values()]
    print(growth - sum(x.size * x.dtype.itemsize for x in kept))
