"""Eager float32 convolution and pooling beside PyTorch, in the better of its two layouts.

This file is also the process in which one library's memory is measured.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from harness import Case, memory_growth, script_gauge

import tensorplug as tp

THREADS = ("1", "all")
LAYOUTS = {"PyTorch": torch.contiguous_format, "PyTorch, channels last": torch.channels_last}

Work = Callable[[], Any]


class Layer(NamedTuple):
    inputs: int
    outputs: int
    side: int
    window: int
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        channels = f"{self.inputs} to {self.outputs}" if self.groups == 1 else f"{self.groups}"
        kind = "conv" if self.groups == 1 else "depthwise"
        return f"{kind} {self.window}x{self.window}/{self.stride}, {channels} at {self.side}"


RESNET_18 = [
    Layer(3, 64, 224, 7, 2),
    Layer(64, 64, 56, 3),
    Layer(64, 128, 56, 3, 2),
    Layer(64, 128, 56, 1, 2),
    Layer(128, 128, 28, 3),
    Layer(128, 256, 28, 3, 2),
    Layer(128, 256, 28, 1, 2),
    Layer(256, 256, 14, 3),
    Layer(256, 512, 14, 3, 2),
    Layer(256, 512, 14, 1, 2),
    Layer(512, 512, 7, 3),
]
# The channels, side, window and stride of layers of MobileNet, EfficientNet and ConvNeXt.
DEPTHWISE = [
    (144, 56, 3, 1),
    (96, 112, 3, 2),
    (384, 14, 3, 1),
    (240, 28, 5, 1),
    (144, 56, 5, 2),
    (96, 56, 7, 1),
    (192, 28, 7, 2),
]
LAYERS = RESNET_18 + [Layer(c, c, side, k, step, groups=c) for c, side, k, step in DEPTHWISE]


def operands(layer: Layer, batch: int) -> list[Any]:
    """The input, the weights and a cotangent."""
    side = -(-layer.side // layer.stride)
    shapes = [
        (batch, layer.inputs, layer.side, layer.side),
        (layer.outputs, layer.inputs // layer.groups, layer.window, layer.window),
        (batch, layer.outputs, side, side),
    ]
    return list(map(partial(np.random.default_rng(0).standard_normal, dtype=np.float32), shapes))


def settings(layer: Layer) -> dict[str, Any]:
    return {"stride": layer.stride, "padding": layer.window // 2, "groups": layer.groups}


def our_passes(layer: Layer, arrays: list[Any]) -> tuple[Work, Work]:
    x, w, cotangent = (tp.asarray(array, device="cpu", copy=True) for array in arrays)
    forward = partial(tp.nn.conv, x, w, **settings(layer))
    with tp.GradientTape(persistent=True) as tape:
        tape.watch([x, w])
        y = forward()
    return forward, partial(tape.gradient, y, [x, w], seeds=cotangent)


def pytorch_passes(layer: Layer, arrays: list[Any], layout: Any) -> tuple[Work, Work]:
    x, w, cotangent = (torch.from_numpy(a).clone(memory_format=layout) for a in arrays)
    conv = partial(torch.nn.functional.conv2d, **settings(layer))
    forward = partial(conv, x.detach(), w.detach())
    y = conv(x.requires_grad_(), w.requires_grad_())
    return forward, partial(torch.autograd.grad, y, [x, w], cotangent, retain_graph=True)


def compare(ours: Work, theirs: Work) -> None:
    results = (r if isinstance(r, list | tuple) else [r] for r in (ours(), theirs()))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * float(expected.abs().max()))


def case(name: str, ours: Work, peers: dict[str, Work]) -> Case:
    return Case(name, 1.05, ours, peers, check=partial(compare, ours, peers["PyTorch"]), rounds=7)


def pooling_cases(batch: int) -> Iterator[Case]:
    for name, shape, window, stride, padding in [
        ("max_pool", (batch, 64, 112, 112), 3, 2, 1),
        ("avg_pool", (batch, 128, 56, 56), 2, 2, 0),
    ]:
        x = torch.randn(shape)
        ours = partial(
            getattr(tp.nn, name), tp.from_dlpack(x), window, stride=stride, padding=padding
        )
        theirs = getattr(torch.nn.functional, f"{name}2d")
        peers: dict[str, Work] = {
            peer: partial(theirs, x.clone(memory_format=layout), window, stride, padding)
            for peer, layout in LAYOUTS.items()
        }
        yield case(f"{name} {window}x{window}/{stride}, batch {batch}", ours, peers)


def growth(peer: str) -> int:
    """The memory for both passes of a layer whose input, unfolded into windows, takes 441 MiB."""
    layer = Layer(16, 16, 192, 7)
    passes = our_passes if peer == "ours" else partial(pytorch_passes, layout=LAYOUTS[peer])
    passes(layer._replace(side=16), operands(layer._replace(side=16), 1))[1]()
    arrays = operands(layer, 4)
    return memory_growth(lambda: passes(layer, arrays)[1]())


def cases() -> Iterator[Case]:
    for batch in 1, 8:
        for layer in LAYERS:
            arrays = operands(layer, batch)
            ours = our_passes(layer, arrays)
            theirs = {peer: pytorch_passes(layer, arrays, form) for peer, form in LAYOUTS.items()}
            for i, direction in enumerate(["forward", "backward"]):
                peers = {peer: passes[i] for peer, passes in theirs.items()}
                yield case(f"{layer}, batch {batch}, {direction}", ours[i], peers)
        yield from pooling_cases(batch)
    gauges = {peer: script_gauge(__file__, peer) for peer in ["ours", *LAYOUTS]}
    name = "memory of a 7x7 conv, forward and backward"
    yield Case(name, 1.05, gauges.pop("ours"), gauges, unit="B", rounds=1)


if __name__ == "__main__":
    print(growth(sys.argv[1]))
