"""What an op costs when it has next to nothing to do."""

from collections.abc import Iterator

import numpy as np
from harness import Case

import tensorplug as tp


def cases() -> Iterator[Case]:
    a, b = np.ones((2, 4), np.float32)
    names = {"a": a, "b": b, "x": tp.asarray(a, copy=True), "y": tp.asarray(b, copy=True)}
    yield Case("4-element a + b", 1.0, "x + y", {"NumPy": "a + b"}, names)
