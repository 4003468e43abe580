"""The embedding model of examples/embed.py, from token ids to normalised embeddings."""

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import Case
from transformers import AutoModel, logging

import tensorplug as tp


def cases() -> Iterator[Case]:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "embed.py"))
    folder = example["find_model"](example["MODEL"])
    logging.set_verbosity_error()
    model = AutoModel.from_pretrained(folder, add_pooling_layer=False)
    ids = np.random.default_rng(0).integers(1000, 30000, (32, 64))
    mask = np.ones(ids.shape, bool)
    torch_ids, torch_mask = torch.from_numpy(ids), torch.from_numpy(mask)

    def pytorch() -> torch.Tensor:
        with torch.inference_mode():
            states = model(torch_ids, torch_mask).last_hidden_state
            return torch.nn.functional.normalize((states * torch_mask[..., None]).sum(1))

    for spec in ("cpu", "parallel(cpu, cpu)"):
        ours = partial(example["Embedder"](folder, tp.device(spec)).embed_tokens, ids, mask)
        np.testing.assert_allclose(ours(), pytorch().numpy(), atol=1e-4)
        name = f"MiniLM, 32 x 64 tokens, on {spec}"
        yield Case(name, 1.25, ours, {"PyTorch eager": pytorch}, threaded=True)
