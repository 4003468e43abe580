"""The jitted embedding model, from token ids to normalised embeddings."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnxruntime
from harness import Case, Work, threads
from huggingface_hub import hf_hub_download
from minilm import embedder, jax_model, model_folder, pytorch_model, tokens

import tensorplug as tp

THREADS = ("1", "all")
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"  # An export of the same weights.


def steady_cases(folder: Path, batch: int, length: int, target: float) -> Iterator[Case]:
    ids, mask = tokens(batch, length)
    pytorch = partial(pytorch_model(folder), ids, mask)
    forward, weights = jax_model(folder)
    compiled = jax.jit(forward)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()  # By itself it takes every core of the machine.
    session = onnxruntime.InferenceSession(hf_hub_download(ONNX_MODEL, "onnx/model.onnx"), options)
    feed = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": ids * 0}

    def onnx() -> Any:
        total = (session.run(None, feed)[0] * mask[..., None]).sum(1)
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    def ours_on(spec: str) -> Callable[[], Any]:
        ours = partial(embedder(folder, spec).embed_tokens, ids, mask)
        for peer in (pytorch, onnx):
            np.testing.assert_allclose(ours(), peer(), atol=1e-4)
        return ours

    name, ours = f"MiniLM, {batch} x {length} tokens", ours_on("cpu")
    peers: dict[str, Work] = {
        "PyTorch eager": pytorch,
        "jax.jit": lambda: np.asarray(compiled(weights, ids, mask)),
    }
    yield Case(name, target, ours, peers)
    yield Case(f"{name}, against ONNX Runtime", 1.0, ours, {"ONNX Runtime": onnx})
    if batch > 1 and threads() > 1:
        spec = "parallel(cpu, cpu)"
        yield Case(f"{name}, on {spec}", 1.25, ours_on(spec), peers)


def first_call_case(folder: Path) -> Case:
    """Traces, compiles and runs once. Each side gets a new function, so no cache helps."""
    ids, mask = tokens(1, 16)
    model = embedder(folder, "cpu")
    forward, weights = jax_model(folder)

    def ours() -> Any:
        return np.from_dlpack(tp.jit(model.forward)(ids, mask, ids.shape[1]))

    def theirs() -> Any:
        return np.asarray(jax.jit(lambda *args: forward(*args))(weights, ids, mask))

    np.testing.assert_allclose(ours(), theirs(), atol=1e-4)
    name = "MiniLM, 1 x 16 tokens, first jitted call"
    return Case(name, 0.1, ours, {"jax.jit": theirs})


def cases() -> Iterator[Case]:
    folder = model_folder()
    yield from steady_cases(folder, 32, 64, 0.8)
    yield from steady_cases(folder, 1, 16, 0.6)
    yield first_call_case(folder)
