"""Continues a text with GPT-2, whose weights are partitioned over a device's components.

    python gpt2.py --device "parallel(cpu, cpu)" "The meaning of life is"
    mpirun -n 2 python gpt2.py --device "mpi(cpu)" "The meaning of life is"

Each component holds some attention heads, some hidden units and some of the
vocabulary, so a layer takes two all-reduces. Decoding is greedy.
Needs embed.py and its packages.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from embed import find_model
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import tensorplug as tp

MODEL = "distilbert/distilgpt2"

# The keys and values of the tokens so far, by layer, for this component's heads.
Cache = dict[str, tuple[tp.Tensor, tp.Tensor]]


class Gpt2:
    def __init__(self, folder: Path, device: tp.Device) -> None:
        self.device = device
        self.config = json.loads((folder / "config.json").read_bytes())
        if self.config.get("model_type") != "gpt2":
            raise ValueError(f"{folder} does not hold a GPT-2 model")
        self.head_width: int = self.config["n_embd"] // self.config["n_head"]
        self.weights = {
            name.removeprefix("transformer."): self.place(name, array)
            for name, array in load_file(folder / "model.safetensors").items()
            if not name.endswith((".attn.bias", ".masked_bias"))  # Causal masks.
        }
        self.vocabulary = tp.shard(np.arange(self.config["vocab_size"]), device=device)

    def place(self, name: str, array: NDArray[np.float32]) -> tp.Tensor:
        """Partitions a weight over the components, or replicates a small one."""
        width, heads = self.config["n_embd"], self.config["n_head"]
        if ".c_attn." in name:  # Queries, keys and values, by head.
            by_head = array.reshape(*array.shape[:-1], 3, heads, -1).swapaxes(-3, -2)
            parts = tp.shard(by_head, device=self.device, axis=-3)
            return tp.reshape(parts, (*array.shape[:-1], -1))
        if name.endswith("attn.c_proj.weight"):
            parts = tp.shard(array.reshape(heads, -1, width), device=self.device)
            return tp.reshape(parts, (-1, width))
        if ".c_fc." in name:
            return tp.shard(array, device=self.device, axis=-1)
        if name.endswith(("mlp.c_proj.weight", "wte.weight")):
            return tp.shard(array, device=self.device)
        return tp.asarray(array, device=self.device, constant=True)

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """Up to `count` tokens, ending early with the end of a text."""
        if not 0 < len(prompt) <= self.config["n_positions"] - count:
            raise ValueError(
                f"the prompt has {len(prompt)} tokens, but needs at least one and at most "
                f"{self.config['n_positions']} with the {count} new ones"
            )
        cache: Cache = {}
        ids, start = list(prompt), 0
        for _ in range(count):
            token = int(tp.argmax(self.logits(ids, start, cache)))
            yield token
            if token == self.config["eos_token_id"]:
                return
            ids, start = [token], start + len(ids)

    def logits(self, ids: Sequence[int], start: int, cache: Cache) -> tp.Tensor:
        """Of the token after `ids`, which are the whole prompt or else one token."""
        x = self.embed(tp.asarray(ids, device=self.device))
        x = x + self.weights["wpe.weight"][start : start + len(ids)]
        for layer in range(self.config["n_layer"]):
            name = f"h.{layer}"
            attended = self.attend(self.norm(x, f"{name}.ln_1"), len(ids), f"{name}.attn", cache)
            x = x + self.combine(attended, f"{name}.attn.c_proj")
            hidden = self.linear(self.norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")
            x = x + self.combine(tp.nn.gelu(hidden, approximate=True), f"{name}.mlp.c_proj")
        return tp.all_gather(self.weights["wte.weight"] @ self.norm(x[-1], "ln_f"))

    def embed(self, ids: tp.Tensor) -> tp.Tensor:
        """Each component looks up the tokens that it has, and gives zeros for the others."""
        first, last = self.vocabulary[0], self.vocabulary[-1]
        nearest = tp.clip(ids, first, last)
        rows = tp.take(self.weights["wte.weight"], nearest - first, axis=0)
        return tp.all_reduce(tp.where((nearest == ids)[:, None], rows, 0))

    def attend(self, x: tp.Tensor, tokens: int, name: str, cache: Cache) -> tp.Tensor:
        # Components may hold different numbers of heads, hence the -1.
        by_head = tp.reshape(self.linear(x, f"{name}.c_attn"), (tokens, -1, 3, self.head_width))
        q, k, v = (tp.permute_dims(by_head[:, :, part], (1, 0, 2)) for part in range(3))
        if name in cache:
            k, v = (tp.concat(pair, axis=1) for pair in zip(cache[name], (k, v), strict=True))
        cache[name] = k, v
        attended = tp.nn.attention(q, k, v, causal=tokens > 1)
        return tp.reshape(tp.permute_dims(attended, (1, 0, 2)), (tokens, -1))

    def linear(self, x: tp.Tensor, name: str) -> tp.Tensor:
        """A layer whose outputs are partitioned."""
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def combine(self, x: tp.Tensor, name: str) -> tp.Tensor:
        """A layer whose inputs are partitioned."""
        return tp.all_reduce(x @ self.weights[f"{name}.weight"]) + self.weights[f"{name}.bias"]

    def norm(self, x: tp.Tensor, name: str) -> tp.Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return tp.nn.layer_norm(x, weight, bias, eps=self.config["layer_norm_epsilon"])


def holds_first_component(device: tp.Device) -> bool:
    """False on the MPI ranks after the first."""
    index = tp.component_index(device)
    while index.device.components:
        index = tp.unpack(index)[0]
    return int(index) == 0


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=30, help="how many to add, at most")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--device", default="parallel(cpu, cpu)", help="a spec")
    arguments = parser.parse_args()
    if arguments.tokens < 0:
        parser.error("--tokens must not be negative")

    device = tp.device(arguments.device)
    folder = find_model(arguments.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids
    tokens = list(Gpt2(folder, device).generate(prompt, arguments.tokens))
    if holds_first_component(device):
        print(tokenizer.decode(prompt + tokens))


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"gpt2.py: {error}")
