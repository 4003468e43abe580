"""Backward ops that are rare enough to be left to our tape, which repeats the forward op."""

from __future__ import annotations

import tensorplug as tp
from tensorplug import Tensor

from .dtypes import cast, widened
from .table import Function


def pulled_back(forward: Function, grad: Tensor, *inputs: Tensor) -> list[Tensor]:
    """Returns the gradient of each input of `forward`, whose result has the gradient `grad`."""
    # Copies, since a tape could not tell two inputs apart if they were the same tensor.
    sources = [tp.copy(widened(x)) for x in inputs]
    with tp.GradientTape() as tape:
        tape.watch(sources)
        result = forward(*sources)
    gradients = tape.gradient(result, sources, seeds=cast(grad, result.dtype))
    return [
        tp.zeros_like(x) if gradient is None else cast(gradient, x.dtype)
        for x, gradient in zip(inputs, gradients, strict=True)
    ]
