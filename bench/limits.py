"""The machine's peak rate of multiply-adds and its memory bandwidth, from limits.c."""

import ctypes
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from threading import Barrier
from typing import Any

import numpy as np
from harness import Gauge, Limit, threads

LOOPS = ctypes.CDLL(str(Path(os.environ["TENSORPLUG_BUILD"], "bench", "bench_loops.so")))
LOOPS.multiply_add.argtypes = [ctypes.c_int64]
LOOPS.stream.argtypes = [ctypes.c_void_p, ctypes.c_int64, *[ctypes.c_int] * 4]

# What each core does in one sample: enough to hide the time that it takes to start.
SAMPLE_FLOPS = 2 * 10**9
SAMPLE_BYTES = 400 * 10**6


def on_cores(count: int, work: Callable[[int], None]) -> float:
    """Runs `work` on `count` cores at once, and returns the harmonic mean of their times."""
    ready = Barrier(count)

    def rate(place: int, core: int) -> float:
        os.sched_setaffinity(0, {core})
        ready.wait()
        start = time.perf_counter()
        work(place)
        return 1 / (time.perf_counter() - start)

    with ThreadPoolExecutor(count) as pool:
        return count / sum(pool.map(rate, range(count), os.sched_getaffinity(0)))


def multiply_adds(flops: float, cores: int) -> Gauge:
    """The time of so many float32 operations, all of them multiply-adds in registers."""
    sample = partial(on_cores, cores, lambda _: LOOPS.multiply_add(SAMPLE_FLOPS))
    return Gauge(lambda: sample() * flops / (cores * SAMPLE_FLOPS))


def arithmetic(flops: int, target: float = 0) -> Limit:
    return Limit({"registers": multiply_adds(flops, threads())}, flops, "GFLOP/s", target)


@cache
def memory(size: int) -> Any:
    """Aligned bytes that have been touched. NumPy asks for huge pages."""
    block = np.ones(size + 64, np.uint8)
    return block[-block.ctypes.data % 64 :]


def streams(read: int, written: int, split: int, past_cache: bool) -> float:
    """The time to read and write so many bytes, which must be in a simple ratio such as 2 to 1."""
    unit = math.gcd(read, written) // split
    inputs, outputs = read // unit, written // unit
    size = unit // threads() // 256 * 256
    each = size * (inputs + outputs)
    times = math.ceil(SAMPLE_BYTES / each)
    start = memory(read + written).ctypes.data

    def work(place: int) -> None:
        LOOPS.stream(start + place * each, size, inputs, outputs, past_cache, times)

    return on_cores(threads(), work) / times


def traffic(read: int, written: int, target: float = 0, suffices: float | None = None) -> Limit:
    """A core may get more from several streams than from one, or by writing past the cache."""
    ways = {
        f"{split}, {past_cache}": Gauge(partial(streams, read, written, split, past_cache))
        for split in ((1, 2, 4) if written else (2, 4, 8))
        for past_cache in {False, written > 0}
    }
    return Limit(ways, read + written, "GB/s", target, suffices)
