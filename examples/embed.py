"""Embeds sentences with a BERT-style sentence transformer, on any tensorplug device.

    python embed.py --device "parallel(cpu, cpu)" "A cat sits." "A kitten rests."
    python embed.py --input lines.txt --output embeddings.npy

Needs numpy, safetensors, tokenizers, huggingface_hub and tqdm.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tqdm import tqdm

import tensorplug as tp

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
MAX_TOKENS = 256  # Longer sentences are cut, as the model's authors do.


def find_model(name: str) -> Path:
    """A folder as it is, or else the hub's model of that name."""
    folder = Path(name)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        folder = Path(snapshot_download(name, allow_patterns=FILES))
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise ValueError(f"{name} lacks {', '.join(missing)}")
    return folder


class Embedder:
    """A BERT encoder, then the mean over tokens, scaled to length 1."""

    def __init__(self, folder: Path, device: tp.Device) -> None:
        self.device = device
        self.config = json.loads((folder / "config.json").read_bytes())
        if (self.config.get("model_type"), self.config.get("hidden_act")) != ("bert", "gelu"):
            raise ValueError(f"{folder} does not hold a BERT model with GELU")
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.enable_truncation(min(MAX_TOKENS, self.config["max_position_embeddings"]))
        self.tokenizer.enable_padding()
        # The CPU shares NumPy's memory, transposed or not; other devices copy it. The promise that
        # it is constant lets the CPU pack the matrices once.
        self.weights = {
            name: tp.asarray(
                array.T if name.startswith("encoder.") else array, device=device, constant=True
            )
            for name, array in load_file(folder / "model.safetensors").items()
            if name.endswith(("weight", "bias"))
        }
        # One program for each shape of batch, with the weights as its constants.
        self.compiled = tp.jit(self.forward)

    def embed(self, sentences: Sequence[str], batch_size: int = 32) -> NDArray[np.float32]:
        """One row for each sentence. Shows progress if that takes a while."""
        result = np.empty((len(sentences), self.config["hidden_size"]), np.float32)
        # Sentences of like length share a batch, so that little of it is padding.
        order = np.argsort([len(sentence) for sentence in sentences])
        with tqdm(total=len(sentences), unit="sentence", delay=1) as progress:
            for start in range(0, len(order), batch_size):
                rows = order[start : start + batch_size]
                tokens = self.tokenizer.encode_batch([sentences[row] for row in rows])
                ids = np.array([sentence.ids for sentence in tokens])
                mask = np.array([sentence.attention_mask for sentence in tokens], bool)
                result[rows] = self.embed_tokens(ids, mask)
                progress.update(len(rows))
        return result

    def embed_tokens(self, ids: NDArray[np.int64], mask: NDArray[np.bool_]) -> NDArray[np.float32]:
        """Shards the batch over the device, and gathers the embeddings on the host."""
        ids_parts, mask_parts = (
            tp.shard(tp.from_dlpack(array), device=self.device, axis=0) for array in (ids, mask)
        )
        embeddings = tp.unshard(self.compiled(ids_parts, mask_parts, ids.shape[1]), axis=0)
        return np.from_dlpack(embeddings.to_device("cpu")).astype(np.float32, copy=False)

    def forward(self, ids: tp.Tensor, mask: tp.Tensor, tokens: int) -> tp.Tensor:
        x = tp.take(self.weights["embeddings.word_embeddings.weight"], ids, axis=0)
        x = x + self.weights["embeddings.token_type_embeddings.weight"][0]
        x = x + self.weights["embeddings.position_embeddings.weight"][:tokens]
        x = self.norm(x, "embeddings")
        keys = mask[:, None, None, :]
        for layer in range(self.config["num_hidden_layers"]):
            name = f"encoder.layer.{layer}"
            attended = self.attend(x, keys, f"{name}.attention.self", tokens)
            x = self.merge(x, attended, f"{name}.attention.output")
            hidden = tp.nn.gelu(self.linear(x, f"{name}.intermediate.dense"))
            x = self.merge(x, hidden, f"{name}.output")
        total = tp.sum(x * tp.astype(mask, x.dtype)[..., None], axis=1)
        return total / tp.sqrt(tp.sum(total * total, axis=1, keepdims=True))

    def attend(self, x: tp.Tensor, keys: tp.Tensor, name: str, tokens: int) -> tp.Tensor:
        width, heads = self.config["hidden_size"], self.config["num_attention_heads"]
        # Components may hold different numbers of sentences, hence the -1.
        by_head = (-1, tokens, heads, width // heads)
        q, k, v = (
            tp.permute_dims(tp.reshape(self.linear(x, f"{name}.{part}"), by_head), (0, 2, 1, 3))
            for part in ("query", "key", "value")
        )
        attended = tp.permute_dims(tp.nn.attention(q, k, v, mask=keys), (0, 2, 1, 3))
        return tp.reshape(attended, (-1, tokens, width))

    def merge(self, residual: tp.Tensor, x: tp.Tensor, name: str) -> tp.Tensor:
        return self.norm(residual + self.linear(x, f"{name}.dense"), name)

    def linear(self, x: tp.Tensor, name: str) -> tp.Tensor:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def norm(self, x: tp.Tensor, name: str) -> tp.Tensor:
        weight, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return tp.nn.layer_norm(x, weight, bias, eps=self.config["layer_norm_eps"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sentences", nargs="*")
    parser.add_argument("--input", type=Path, help="a UTF-8 file with one sentence to a line")
    parser.add_argument("--output", type=Path, help="a .npy file for the rows; else they print")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--device", help="a spec; by default TENSORPLUG_DEVICE, or cpu")
    parser.add_argument("--plugin", action="append", default=[], help="a plugin file to load")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--no-fallback", action="store_true", help="keep every op on the device")
    arguments = parser.parse_args()
    if not arguments.sentences and not arguments.input:
        parser.error("give sentences, or --input")
    if arguments.batch_size < 1:
        parser.error("--batch-size must be at least 1")
    if arguments.output and not arguments.output.absolute().parent.is_dir():
        parser.error(f"{arguments.output.parent} is not a folder")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    sentences = arguments.sentences
    if arguments.input:
        with arguments.input.open(encoding="utf-8-sig") as lines:
            sentences += [line.rstrip("\n") for line in lines]
    for plugin in arguments.plugin:
        tp.load_plugin(plugin)
    device = tp.device(arguments.device)
    with tp.fallback(not arguments.no_fallback):
        embedder = Embedder(find_model(arguments.model), device)
        embeddings = embedder.embed(sentences, arguments.batch_size)
    if arguments.output:
        np.save(arguments.output, embeddings)
        return
    print("similarity to the first, embedding, sentence")
    for sentence, row in zip(sentences, embeddings, strict=True):
        start = " ".join(f"{value:+.4f}" for value in row[:3])
        print(f"{row @ embeddings[0]:+.3f}  [{start} ...]  {sentence}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"embed.py: {error}")
