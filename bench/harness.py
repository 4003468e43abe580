"""Times our way of doing something beside the peers', interleaved in one process."""

import statistics
import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

ROUNDS = 15
ROUND_SECONDS = 0.02
# Long enough for one library's spinning threads to sleep before the next is timed.
SETTLE_SECONDS = 0.25

# A statement avoids the cost of a Python call, which matters below a microsecond.
Work = str | Callable[[], object]


@dataclass(frozen=True)
class Case:
    """`ours` should take at most `target` times as long as the fastest of `peers`."""

    name: str
    target: float
    ours: Work
    peers: Mapping[str, Work]
    names: dict[str, Any] = field(default_factory=dict)  # For statements.
    threaded: bool = False


def measure(case: Case) -> dict[str, float]:
    """The median seconds for one run of each contender; ours is under "tensorplug"."""
    contenders = {"tensorplug": case.ours, **case.peers}
    timers = {name: timeit.Timer(work, globals=case.names) for name, work in contenders.items()}
    repeats = {name: calibrate(timer) for name, timer in timers.items()}
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            if case.threaded:
                time.sleep(SETTLE_SECONDS)
            samples[name].append(timer.timeit(repeats[name]) / repeats[name])
    return {name: statistics.median(times) for name, times in samples.items()}


def calibrate(timer: timeit.Timer) -> int:
    """Warms the work up, and finds how many runs fill a round."""
    timer.timeit(2)
    repeats = 1
    while timer.timeit(repeats) < ROUND_SECONDS:
        repeats *= 2
    return repeats


def duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 1000:
            return f"{seconds * scale:.0f} {unit}"
    return f"{seconds:.2f} s"
