"""Answers a question with a language model of the Llama family, on any device.

    python chat.py "Why is the sky blue?"
    python chat.py --weights int4 --device "sharded(parallel(cpu, cpu))" "Why is the sky blue?"

One jitted step takes the new tokens, adds their keys and values to a cache, and scores the next
token. Decoding is greedy. On a sharded device the weights and the cache are split. Needs embed.py
and its packages.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from embed import find_model
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tensorplug as tp

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = (
    "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)
# For each form of the weights: the dtype of all other numbers, and the bits of a quantised weight.
FORMS = {
    "float32": (tp.float32, None),
    "bfloat16": (tp.bfloat16, None),
    "int8": (tp.float32, 8),
    "int4": (tp.float32, 4),
}
STORED = {"BF16": tp.bfloat16, "F16": tp.float16, "F32": tp.float32}
# The settings that this code assumes.
PLAIN = {
    "attention_bias": False,
    "mlp_bias": False,
    "hidden_act": "silu",
    "rope_scaling": None,
    "rope_type": "default",
}

Layer = Callable[[tp.Tensor], tp.Tensor]


@dataclass
class Stored:
    """A tensor in a mapped file, where it takes memory only as it is read."""

    data: tp.Tensor  # Its bytes, since NumPy has no bfloat16.
    dtype: tp.DType

    def converted(self, convert: Callable[[tp.Tensor], Sequence[tp.Tensor]]) -> list[tp.Tensor]:
        """Converts a matrix a few rows at a time, so that the temporaries stay small."""
        whole: list[tp.Tensor] = []
        for row in range(0, len(self.data), 16):
            parts = convert(tp.bitcast(self.data[row : row + 16], self.dtype))
            whole = whole or [tp.repeat(part[:1], len(self.data), axis=0) for part in parts]
            for kept, part in zip(whole, parts, strict=True):
                kept[row : row + 16] = part
        return whole


class Checkpoint:
    """The tensors of a safetensors file."""

    def __init__(self, path: Path) -> None:
        self.path, size = path, path.stat().st_size
        with path.open("rb") as file:
            self.start = 8 + int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(self.start - 8)) if self.start <= size else {}
        header.pop("__metadata__", None)
        if not header or any(self.start + e["data_offsets"][1] > size for e in header.values()):
            raise ValueError(f"{path} is not a whole safetensors file; fetch it again")
        self.entries = {
            name.removeprefix("model.").removesuffix(".weight"): entry
            for name, entry in header.items()
        }

    def __getitem__(self, name: str) -> Stored:
        entry = self.entries[name]
        begin, end = entry["data_offsets"]
        data = np.memmap(self.path, mode="c", offset=self.start + begin, shape=end - begin)
        rows = tp.from_dlpack(data).reshape(*entry["shape"][:-1], -1)
        return Stored(rows, STORED[entry["dtype"]])


class Llama:
    """The model, with a cache that has room for so many tokens."""

    def __init__(self, folder: Path, device: tp.Device, form: str, room: int) -> None:
        self.config = config = json.loads((folder / "config.json").read_bytes())
        config |= config.get("rope_parameters") or {}  # Where newer files have them.
        is_plain = all(config.get(name, value) == value for name, value in PLAIN.items())
        if config.get("model_type") != "llama" or not is_plain:
            raise ValueError(f"{folder} does not hold a plain Llama model")
        if room > config["max_position_embeddings"]:
            raise ValueError(f"the model takes at most {config['max_position_embeddings']} tokens")
        self.device, self.room = device, room
        self.dtype, self.bits = FORMS[form]
        file = Checkpoint(folder / "model.safetensors")
        self.layers = self.word_layers(file)
        self.layers |= {n: self.layer(n, file[n]) for n in file.entries if n != "embed_tokens"}

        self.width = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
        exponents = tp.arange(0, self.width, 2, dtype="float32", device=device) / self.width
        self.frequencies = 1 / config["rope_theta"] ** exponents
        shape = config["num_key_value_heads"], room, self.width
        empty = self.place(tp.zeros(shape, dtype=self.dtype, device=device), axis=0)
        names = [name for name in self.layers if name.endswith(("k_proj", "v_proj"))]
        self.cache = {name: tp.Variable(empty) for name in names}

    def place(self, x: tp.Tensor, axis: int) -> tp.Tensor:
        """Moves `x` to the device, split along `axis` if that is a sharded one."""
        if self.device.mesh:
            return tp.shard(x, device=self.device, axis=axis)
        return x.to_device(self.device)

    def floats(self, weight: Stored) -> tp.Tensor:
        return weight.converted(lambda rows: [rows.astype(self.dtype)])[0]

    def layer(self, name: str, weight: Stored) -> Layer:
        """A norm for a vector, and a product for a matrix."""
        bits = self.bits
        if weight.data.ndim == 1:
            gain = tp.bitcast(weight.data, weight.dtype).astype(self.dtype).to_device(self.device)
            return partial(tp.nn.rms_norm, weight=gain, eps=self.config["rms_norm_eps"])
        if bits is None:
            # The last product of each half of a block sums over what the others split.
            axis = 0 if name.endswith(("o_proj", "down_proj")) else 1
            matrix = self.place(self.floats(weight).T, axis)
            return lambda x: x @ matrix
        parts = weight.converted(lambda rows: tp.nn.quantize(rows.astype(self.dtype), bits=bits))
        w, scales, offsets = (self.place(part, axis=0) for part in parts)
        return lambda x: tp.nn.quantized_matmul(x, w, scales, offsets, bits=bits)

    def word_layers(self, file: Checkpoint) -> dict[str, Layer]:
        """The lookup of tokens' vectors, and their scoring, unless `lm_head` has its own matrix."""
        if self.bits is None:
            words = self.place(self.floats(file["embed_tokens"]), axis=0)
            return {"words": partial(words.take, axis=0), "lm_head": lambda x: x @ words.T}
        # The exact vectors stay in the file, of which the CPU reads only the rows that it needs.
        exact = file["embed_tokens"]
        rows = self.place(exact.data, axis=0)

        def look_up(ids: tp.Tensor) -> tp.Tensor:
            return tp.bitcast(rows.take(ids, axis=0), exact.dtype).astype(self.dtype)

        if "lm_head" in file.entries:
            return {"words": look_up}
        return {"words": look_up, "lm_head": self.layer("lm_head", file["embed_tokens"])}

    @tp.jit
    def step(self, ids: tp.Tensor, positions: tp.Tensor, last: int = 1) -> tp.Tensor:
        """The logits after each of the `last` tokens. The cache must hold all earlier positions."""
        angles = positions.astype("float32")[:, None] * self.frequencies
        cos, sin = tp.cos(angles).astype(self.dtype), tp.sin(angles).astype(self.dtype)
        visible = tp.arange(self.room, device=self.device) <= positions[:, None]

        def heads(name: str, x: tp.Tensor) -> tp.Tensor:
            return self.layers[name](x).reshape(len(ids), -1, self.width).swapaxes(0, 1)

        def rotated(x: tp.Tensor) -> tp.Tensor:
            a, b = tp.split(x, 2, axis=-1)
            return tp.concat([a * cos - b * sin, b * cos + a * sin], axis=-1)

        def cached(name: str, new: tp.Tensor) -> tp.Tensor:
            kept = self.cache[name].read()
            kept[:, positions] = new
            self.cache[name].assign(kept)
            return kept

        f = self.layers
        x = f["words"](ids)
        for i in range(self.config["num_hidden_layers"]):
            q, k, v, out = (f"layers.{i}.self_attn.{name}_proj" for name in "qkvo")
            y = f[f"layers.{i}.input_layernorm"](x)
            keys, values = cached(k, rotated(heads(k, y))), cached(v, heads(v, y))
            y = tp.nn.attention(rotated(heads(q, y)), keys, values, mask=visible)
            x = x + f[out](y.swapaxes(0, 1).reshape(len(ids), -1))

            gate, up, down = (f[f"layers.{i}.mlp.{name}_proj"] for name in ("gate", "up", "down"))
            y = f[f"layers.{i}.post_attention_layernorm"](x)
            x = x + down(tp.nn.silu(gate(y)) * up(y))
        return f["lm_head"](f["norm"](x[-last:]))

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """The tokens that follow, until the answer ends or the cache is full."""
        ids, ends = list(prompt), self.config["eos_token_id"]
        for end in range(len(ids), self.room):
            positions = tp.arange(end - len(ids), end, device=self.device)
            token = int(self.step(tp.asarray(ids, device=self.device), positions).argmax())
            if token in (ends if isinstance(ends, list) else [ends]):
                return
            yield token
            ids = [token]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=200, help="the longest answer")
    parser.add_argument("--weights", choices=FORMS, default="float32")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--device", help="a spec")
    arguments = parser.parse_args()
    if arguments.tokens < 0:
        parser.error("--tokens must not be negative")
    if any("\ud800" <= character <= "\udfff" for character in arguments.question):
        parser.error(f"the question is not valid {sys.getfilesystemencoding()}")

    device, folder = tp.device(arguments.device), find_model(arguments.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(TEMPLATE.format(arguments.question)).ids
    model = Llama(folder, device, arguments.weights, room=len(prompt) + arguments.tokens)
    # A token may end inside a character, whose bytes the stream then holds back.
    stream = DecodeStream(skip_special_tokens=True)
    for token in model.generate(prompt):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"chat.py: {error}")
