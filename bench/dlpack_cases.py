"""What an exchange costs, at two sizes to show that nothing is copied."""

from collections.abc import Iterator

import numpy as np
import torch
from harness import Case

import tensorplug as tp

THREADS = ("all",)


def cases() -> Iterator[Case]:
    for label, shape in (("4 elements", (4,)), ("16 Mi elements", (4096, 4096))):
        array = np.zeros(shape, np.float32)
        names = {
            "ours": tp.from_dlpack,
            "numpys": np.from_dlpack,
            "array": array,
            "tensor": tp.asarray(array, copy=True),
            "torch_tensor": torch.zeros(shape),
        }
        own_round = {"NumPy": "numpys(array)"}
        yield Case(f"import from NumPy, {label}", 1.25, "ours(array)", own_round, names)
        yield Case(f"export to NumPy, {label}", 1.25, "numpys(tensor)", own_round, names)
        yield Case(
            f"import from PyTorch, {label}",
            1 / 3,
            "ours(torch_tensor)",
            {"NumPy": "numpys(torch_tensor)"},
            names,
        )
