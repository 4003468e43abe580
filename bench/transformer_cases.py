"""The gradient of a four-layer transformer at 2,048 tokens: its peak memory and its time."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from harness import Case, memory_growth, script_gauge

import tensorplug as tp

THREADS = ("all",)
LAYERS, TOKENS, WIDTH, HEADS, WORDS = 4, 2048, 384, 6, 4096

Weights = dict[str, Any]


def random_weights() -> Weights:
    layer = {"qkv": (WIDTH, 3 * WIDTH), "out": (WIDTH, WIDTH), "up": (WIDTH, 4 * WIDTH)}
    shapes = layer | {"down": (4 * WIDTH, WIDTH), "norm1": (WIDTH,), "norm2": (WIDTH,)}
    shapes = {f"{name}.{i}": shape for name, shape in shapes.items() for i in range(LAYERS)}
    rng = np.random.default_rng(0)
    return {
        name: rng.standard_normal(shape, np.float32) * 0.05 + (len(shape) == 1)
        for name, shape in (shapes | {"words": (WORDS, WIDTH)}).items()
    }


class Ours:
    norm, gelu, log_softmax = tp.nn.layer_norm, tp.nn.gelu, tp.nn.log_softmax
    moveaxis = tp.moveaxis

    @staticmethod
    def attend(q: Any, k: Any, v: Any) -> Any:
        return tp.nn.attention(q, k, v, causal=True)


class PyTorch:
    gelu, log_softmax, moveaxis = torch.nn.functional.gelu, torch.log_softmax, torch.moveaxis

    @staticmethod
    def norm(x: Any, weight: Any) -> Any:
        return torch.nn.functional.layer_norm(x, weight.shape, weight)

    @staticmethod
    def attend(q: Any, k: Any, v: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def loss(w: Weights, nn: Any, tokens: Any, places: Any) -> Any:
    x = w["words"][tokens[:-1]]
    for i in range(LAYERS):
        qkv = (nn.norm(x, w[f"norm1.{i}"]) @ w[f"qkv.{i}"]).reshape(1, TOKENS, 3 * HEADS, -1)
        heads = nn.moveaxis(qkv, 1, 2)
        mixed = nn.attend(*(heads[:, j * HEADS : (j + 1) * HEADS] for j in range(3)))
        x = x + nn.moveaxis(mixed, 2, 1).reshape(TOKENS, WIDTH) @ w[f"out.{i}"]
        x = x + nn.gelu(nn.norm(x, w[f"norm2.{i}"]) @ w[f"up.{i}"]) @ w[f"down.{i}"]
    return -nn.log_softmax(x @ w["words"].T, -1)[places, tokens[1:]].mean()


def gradient(library: str) -> Callable[[], Weights]:
    indices = np.random.default_rng(1).integers(WORDS, size=TOKENS + 1), np.arange(TOKENS)
    if library == "PyTorch":
        w = {name: torch.tensor(x, requires_grad=True) for name, x in random_weights().items()}
        given = [torch.tensor(each) for each in indices]
        return lambda: dict(
            zip(w, torch.autograd.grad(loss(w, PyTorch, *given), list(w.values())), strict=True)
        )
    ours = {name: tp.asarray(x, copy=True) for name, x in random_weights().items()}
    tokens, places = (tp.asarray(each, copy=True) for each in indices)
    derive = tp.grad(lambda w: loss(w, Ours, tokens, places))
    run = tp.jit(derive) if library == "jitted" else derive
    return lambda: run(ours)


def cases() -> Iterator[Case]:
    theirs = gradient("PyTorch")
    for mode in "eager", "jitted":
        ours = gradient(mode)

        def check(ours: Callable[[], Weights] = ours) -> None:
            np.testing.assert_allclose(ours()["qkv.0"], theirs()["qkv.0"], atol=1e-4)

        name = f"gradient of a transformer, {mode}"
        yield Case(name, 1.05, ours, {"PyTorch": theirs}, check=check, rounds=3)
        peers = {"PyTorch": script_gauge(__file__, "PyTorch")}
        yield Case(
            f"memory of the {name}", 2, script_gauge(__file__, mode), peers, unit="B", rounds=1
        )


if __name__ == "__main__":
    print(memory_growth(gradient(sys.argv[1])))
