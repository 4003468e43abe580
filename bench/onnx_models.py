"""Real ONNX models and their inputs, for onnx_cases.py and the tests.

Run as a script with a library and a model, it prints the seconds of loading and a first run, and
how far memory grew over those and two more runs.
"""

import importlib
import os
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import memory_growth
from huggingface_hub import hf_hub_download

Feed = dict[str, Any]


class Model(NamedTuple):
    path: Callable[[], str]
    feed: Callable[[int], Feed]  # For a batch size, or for a text of so many tokens.
    size: int  # The usual one.


def text(length: int, batch: int = 1) -> Feed:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def phonemes(length: int) -> Feed:
    """The first and the last of the scales turn the noise off."""
    ids = np.random.default_rng(0).integers(10, 60, (1, length))
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([length]), "scales": scales}


def noise(name: str, *shape: int) -> Callable[[int], Feed]:
    return lambda batch: {name: np.random.default_rng(0).standard_normal((batch, *shape), "f")}


def resnet() -> tuple[Any, Any]:
    import torch
    import transformers as hf

    model = hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, torch.randn(2, 3, 224, 224)


def transformer() -> tuple[Any, Any]:
    import torch

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, activation="gelu", batch_first=True)
    return torch.nn.TransformerEncoder(layer, 4), torch.randn(2, 128, 256)


def exported(make: Callable[[], tuple[Any, Any]]) -> str:
    """Exports a PyTorch model with a free batch size, once for each build folder."""
    path = Path(os.environ["TENSORPLUG_BUILD"], f"{make.__name__}.onnx")
    if not path.exists():
        import torch

        model, x = make()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            axes = {"x": {0: "batch"}}
            options = {"input_names": ["x"], "dynamic_axes": axes, "dynamo": False}
            torch.onnx.export(model.eval(), (x,), path.with_suffix(".part"), **options)
        path.with_suffix(".part").rename(path)
    return str(path)


def from_hub(repository: str, file: str) -> Callable[[], str]:
    return lambda: str(hf_hub_download(repository, file))


VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MODELS = {
    "MiniLM": Model(from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), text, 128),
    "MiniLM, quantised": Model(
        from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), text, 128
    ),
    "Piper": Model(from_hub("rhasspy/piper-voices", VOICE), phonemes, 60),
    "ResNet-50": Model(lambda: exported(resnet), noise("x", 3, 224, 224), 1),
    "transformer": Model(lambda: exported(transformer), noise("x", 128, 256), 4),
}


def session(library: str, path: str) -> Any:
    """ONNX Runtime would count the machine's cores, and not those that the process may use."""
    module = importlib.import_module(library)
    options = module.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return module.InferenceSession(path, options)


def main(library: str, name: str) -> None:
    importlib.import_module(library)
    model, seconds = MODELS[name], []
    path, feed = model.path(), model.feed(model.size)

    def work() -> None:
        start = time.perf_counter()
        loaded = session(library, path)
        for _ in range(3):
            loaded.run(None, feed)
            seconds.append(time.perf_counter() - start)

    growth = memory_growth(work)
    print(seconds[0], growth)


if __name__ == "__main__":
    main(*sys.argv[1:])
