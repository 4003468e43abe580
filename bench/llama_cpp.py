"""Times llama.cpp on a model of the Llama family, through its own programs on the PATH."""

import json
import shutil
import struct
import subprocess
from pathlib import Path

from harness import threads
from safetensors.torch import load_file

# Its nearest format to each of our forms.
FORMATS = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_1"}
SETTINGS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "vocab_size": "vocab_size",
}
# The parts of a tensor's name, as they are replaced in turn.
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "self_attn.": "attn_",
    "mlp.": "ffn_",
    "_proj": "",
}
ALIGNMENT = 32


def is_installed() -> bool:
    return all(map(shutil.which, ["llama-bench", "llama-quantize"]))


def encoded(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def write_gguf(folder: Path, path: Path) -> None:
    """A float32 file that is good only for timing: it has no tokenizer, and our rotary order."""
    config = json.loads((folder / "config.json").read_bytes())
    settings = {"general.architecture": "llama", "tokenizer.ggml.model": "none"}
    settings |= {f"llama.{name}": config[key] for name, key in SETTINGS.items()}
    weights = load_file(folder / "model.safetensors")
    head = b"GGUF" + struct.pack("<IQQ", 3, len(weights), len(settings))
    for name, value in settings.items():
        head += encoded(name)
        if isinstance(value, str):
            head += struct.pack("<I", 8) + encoded(value)
        else:
            head += struct.pack(*(("<II", 4) if isinstance(value, int) else ("<If", 6)), value)
    offset = 0
    for name, weight in weights.items():
        theirs = name
        for old, new in NAMES.items():
            theirs = theirs.replace(old, new)
        head += encoded(theirs)
        head += struct.pack(f"<I{weight.ndim}QIQ", weight.ndim, *weight.shape[::-1], 0, offset)
        offset += 4 * weight.numel() + -4 * weight.numel() % ALIGNMENT
    with path.open("wb") as file:
        file.write(head)
        for weight in weights.values():
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.write(weight.float().numpy().tobytes())


def convert(folder: Path, form: str, scratch: Path) -> Path:
    """Writes the model in that form."""
    whole, path = scratch / "float32.gguf", scratch / f"{form}.gguf"
    if not whole.exists():
        write_gguf(folder, whole)
    if not path.exists():
        command = ["llama-quantize", "--pure", str(whole), str(path), FORMATS[form]]
        subprocess.run(command, check=True, capture_output=True)
    return path


def seconds(path: Path, prompt: int = 0, decoded: int = 0, cached: int = 0) -> float:
    """The time of a prompt, or of each of some decoded tokens, after `cached` others."""
    options = {"-m": path, "-p": prompt, "-n": decoded, "-d": cached, "-t": threads(), "-r": 1}
    command = ["llama-bench", "-o", "json", *(str(x) for pair in options.items() for x in pair)]
    (run,) = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return float(run["avg_ns"]) / 1e9 / (decoded or 1)
