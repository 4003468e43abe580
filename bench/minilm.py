"""The embedding model of examples/embed.py, and the same in JAX and in PyTorch."""

import json
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

import tensorplug as tp

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "embed.py"))
Model = Callable[[Any, Any], Any]  # From token ids and a mask to normalised embeddings.


def model_folder() -> Path:
    return Path(EXAMPLE["find_model"](EXAMPLE["MODEL"]))


def embedder(folder: Path, spec: str) -> Any:
    return EXAMPLE["Embedder"](folder, tp.device(spec))


def pytorch_model(folder: Path) -> Model:
    import torch
    from transformers import AutoModel, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model = AutoModel.from_pretrained(folder, add_pooling_layer=False)
    for weight in model.parameters():  # Or else a call would still be paging them in.
        weight.data = weight.data.clone()

    def forward(ids: Any, mask: Any) -> Any:
        ids, mask = torch.from_numpy(ids), torch.from_numpy(mask)
        with torch.inference_mode():
            states = model(ids, mask).last_hidden_state
            return torch.nn.functional.normalize((states * mask[..., None]).sum(1))

    return forward


def jax_model(folder: Path) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The same model in plain JAX: a function of (weights, ids, mask), and its weights."""
    import jax
    import jax.numpy as jnp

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
