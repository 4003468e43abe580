"""The embedding model of examples/embed.py, from token ids to normalised embeddings."""

import json
import runpy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from harness import Case
from safetensors.numpy import load_file

import tensorplug as tp

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "embed.py"))
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"  # An export of the same weights.


def jax_model(folder: Path) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The same model in plain JAX: a function of (weights, ids, mask), and its weights."""
    config = json.loads((folder / "config.json").read_bytes())
    heads, eps = config["num_attention_heads"], config["layer_norm_eps"]

    def forward(weights: dict[str, Any], ids: Any, mask: Any) -> Any:
        def linear(x: Any, name: str) -> Any:
            return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

        def norm(x: Any, name: str) -> Any:
            x = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + eps)
            return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

        x = weights["embeddings.word_embeddings.weight"][ids]
        x = x + weights["embeddings.token_type_embeddings.weight"][0]
        x = norm(x + weights["embeddings.position_embeddings.weight"][: ids.shape[1]], "embeddings")
        for layer in range(config["num_hidden_layers"]):
            name = f"encoder.layer.{layer}"
            q, k, v = (
                linear(x, f"{name}.attention.self.{part}").reshape(*ids.shape, heads, -1)
                for part in ("query", "key", "value")
            )
            attended = jax.nn.dot_product_attention(q, k, v, mask=mask[:, None, None, :])
            x = x + linear(attended.reshape(x.shape), f"{name}.attention.output.dense")
            x = norm(x, f"{name}.attention.output")
            hidden = jax.nn.gelu(linear(x, f"{name}.intermediate.dense"), approximate=False)
            x = norm(x + linear(hidden, f"{name}.output.dense"), f"{name}.output")
        total = (x * mask[..., None]).sum(1)
        return total / jnp.linalg.norm(total, axis=1, keepdims=True)

    weights = {
        name: jnp.asarray(array.T if name.startswith("encoder.") else array)
        for name, array in load_file(folder / "model.safetensors").items()
        if name.endswith(("weight", "bias"))
    }
    return forward, weights


def tokens(batch: int, length: int) -> tuple[Any, Any]:
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    return ids, np.ones(ids.shape, bool)


def steady_cases(folder: Path, batch: int, length: int, target: float) -> Iterator[Case]:
    import onnxruntime
    import torch
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel, logging

    logging.set_verbosity_error()
    ids, mask = tokens(batch, length)
    model = AutoModel.from_pretrained(folder, add_pooling_layer=False)
    torch_ids, torch_mask = torch.from_numpy(ids), torch.from_numpy(mask)
    forward, weights = jax_model(folder)
    compiled = jax.jit(forward)
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_MODEL, "onnx/model.onnx"))
    feed = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": ids * 0}

    def pytorch() -> Any:
        with torch.inference_mode():
            states = model(torch_ids, torch_mask).last_hidden_state
            return torch.nn.functional.normalize((states * torch_mask[..., None]).sum(1))

    def onnx() -> Any:
        total = (session.run(None, feed)[0] * mask[..., None]).sum(1)
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    def ours_on(spec: str) -> Callable[[], Any]:
        ours = partial(EXAMPLE["Embedder"](folder, tp.device(spec)).embed_tokens, ids, mask)
        for peer in (pytorch, onnx):
            np.testing.assert_allclose(ours(), peer(), atol=1e-4)
        return ours

    name, ours = f"MiniLM, {batch} x {length} tokens", ours_on("cpu")
    peers = {"PyTorch eager": pytorch, "jax.jit": lambda: np.asarray(compiled(weights, ids, mask))}
    yield Case(name, target, ours, peers, threaded=True)
    yield Case(name, 1.0, ours, {"ONNX Runtime": onnx}, threaded=True)
    if batch > 1:
        spec = "parallel(cpu, cpu)"
        yield Case(f"{name}, on {spec}", 1.25, ours_on(spec), peers, threaded=True)


def first_call_case(folder: Path) -> Case:
    """Traces, compiles and runs once. Each side gets a new function, so no cache helps."""
    ids, mask = tokens(1, 16)
    embedder = EXAMPLE["Embedder"](folder, tp.device("cpu"))
    forward, weights = jax_model(folder)

    def ours() -> Any:
        return np.from_dlpack(tp.jit(embedder.forward)(ids, mask, ids.shape[1]))

    def theirs() -> Any:
        return np.asarray(jax.jit(lambda *args: forward(*args))(weights, ids, mask))

    np.testing.assert_allclose(ours(), theirs(), atol=1e-4)
    name = "MiniLM, 1 x 16 tokens, first jitted call"
    return Case(name, 0.1, ours, {"jax.jit": theirs}, threaded=True)


def cases() -> Iterator[Case]:
    folder = EXAMPLE["find_model"](EXAMPLE["MODEL"])
    yield from steady_cases(folder, 32, 64, 0.8)
    yield from steady_cases(folder, 1, 16, 0.6)
    yield first_call_case(folder)
