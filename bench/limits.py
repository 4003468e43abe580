"""The machine's peak rate of multiply-adds and its memory bandwidth, from limits.c."""

import ctypes
import math
import os
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Limit, Work, threads

LOOPS = ctypes.CDLL(str(Path(os.environ["TENSORPLUG_BUILD"], "bench", "bench_loops.so")))
LOOPS.multiply_add.argtypes = [ctypes.c_int, ctypes.c_int64]
LOOPS.stream.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, *[ctypes.c_int] * 3]


def arithmetic(flops: int, target: float = 0) -> Limit:
    """The time of so many float32 operations, all of them multiply-adds in registers."""
    ways = {"registers": partial(LOOPS.multiply_add, threads(), flops)}
    return Limit(ways, flops, "GFLOP/s", target)


@cache
def memory(size: int) -> Any:
    """Aligned bytes that have been touched. NumPy asks for huge pages."""
    block = np.ones(size + 64, np.uint8)
    return block[-block.ctypes.data % 64 :]


def traffic(read: int, written: int, target: float = 0, suffices: float | None = None) -> Limit:
    """The time to read and write so many bytes, whose ratio is one of small numbers."""
    address = memory(read + written).ctypes.data
    ways: dict[str, Work] = {}
    # One core may get more from several streams at once than from one.
    for split in (1, 2) if written else (1, 4):
        size = math.gcd(read, written) // split
        loop = partial(LOOPS.stream, threads(), address, size, read // size, written // size)
        ways[f"{split} streams"] = partial(loop, False)
        if written:
            ways[f"{split} streams, past the cache"] = partial(loop, True)
    return Limit(ways, read + written, "GB/s", target, suffices)
