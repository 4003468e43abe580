"""The gradient of float32 attention, and a decoding step, beside PyTorch.

This file is also the process in which one library's memory is measured.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from harness import Case, memory_growth, script_gauge
from torch.nn.functional import scaled_dot_product_attention

import tensorplug as tp

THREADS = ("1", "all")
TOKENS = 4096
WIDTH = 64

Work = Callable[[], Any]


def arrays(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal((*shape, WIDTH), np.float32)


def gradients(heads: int, tokens: int, causal: bool) -> dict[str, Work]:
    """Each runs the forward pass and the backward one."""
    inputs = arrays(3, 1, heads, tokens)
    ours = tp.grad(lambda x: tp.sum(tp.nn.attention(x[0], x[1], x[2], causal=causal)))
    q, k, v = (torch.from_numpy(x).requires_grad_() for x in inputs)

    def pytorch() -> Any:
        output = scaled_dot_product_attention(q, k, v, is_causal=causal)
        return torch.autograd.grad(output.sum(), (q, k, v))

    return {"ours": partial(ours, list(map(tp.from_dlpack, inputs))), "PyTorch": pytorch}


def decoding_steps(heads: int, key_heads: int, tokens: int) -> dict[str, Work]:
    """One query for each head, against the first `tokens` keys of a longer cache."""
    inputs = arrays(1, heads, 1), *arrays(2, 1, key_heads, TOKENS)[..., :tokens, :]
    ours: list[Any] = list(map(tp.from_dlpack, inputs))
    q, k, v = map(torch.from_numpy, inputs)
    return {
        "ours": partial(tp.nn.attention, *ours),
        "PyTorch": partial(scaled_dot_product_attention, q, k, v, enable_gqa=True),
    }


def timed(name: str, works: dict[str, Work]) -> Case:
    def check() -> None:
        np.testing.assert_allclose(works["ours"](), works["PyTorch"](), 1e-4, 1e-4)

    return Case(name, 1.05, works["ours"], {"PyTorch": works["PyTorch"]}, check=check, rounds=5)


def cases() -> Iterator[Case]:
    peak = partial(script_gauge, __file__)
    for heads in 1, 4:
        name = f"grad of attention, {heads} x {TOKENS:,} tokens"
        yield timed(name, gradients(heads, TOKENS, False))
        yield timed(f"{name}, causal", gradients(heads, TOKENS, True))
        peer = {"PyTorch": peak("PyTorch", heads, TOKENS)}
        yield Case(f"memory of {name}", 2, peak("ours", heads, TOKENS), peer, unit="B", rounds=1)
    name = f"memory of that gradient, 1 x {4 * TOKENS:,} tokens"
    quarter = {"a quarter of them": peak("ours", 1, TOKENS)}
    yield Case(name, 4.5, peak("ours", 1, 4 * TOKENS), quarter, unit="B", rounds=1)
    for tokens in 128, 2048:
        name = f"a decoding step, 9 heads on 3, {tokens:,} tokens"
        yield timed(name, decoding_steps(9, 3, tokens))


if __name__ == "__main__":
    gradients(1, 16, False)[sys.argv[1]]()  # Loads the code.
    print(memory_growth(gradients(int(sys.argv[2]), int(sys.argv[3]), False)[sys.argv[1]]))
