"""Measures our way of doing something beside the peers', interleaved in one process."""

import os
import re
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROUND_SECONDS = 0.02
# A peer that is this many times as slow as another after three rounds is not timed further.
TOO_SLOW = 3


@dataclass(frozen=True)
class Gauge:
    """Work that the harness does not time: `read` returns a measurement of its own."""

    read: Callable[[], float]

    def sample(self) -> float:
        settle()
        return self.read()


# A string is a statement. It avoids the cost of a Python call, which matters below a microsecond.
Work = str | Callable[[], object] | Gauge


@dataclass(frozen=True)
class Limit:
    """The machine's limit: a case's arithmetic or memory traffic alone, in the best of `ways`."""

    ways: Mapping[str, Work]
    amount: float  # In operations or in bytes.
    unit: str  # Of the rate: "GFLOP/s" or "GB/s".
    target: float = 0  # The least share of that rate that ours should reach.
    suffices: float | None = None  # At this share, ours passes even if it misses Case.target.


@dataclass(frozen=True)
class Case:
    """`ours` should take at most `target` times as much as the best of `peers`."""

    name: str
    target: float
    ours: Work
    peers: Mapping[str, Work]
    names: dict[str, Any] = field(default_factory=dict)  # The globals of work given as a string.
    limit: Limit | None = None
    check: Callable[[], None] | None = None  # Of our result, before it is timed.
    unit: str = "s"
    rounds: int = 15
    seconds: float = ROUND_SECONDS  # The least that a sample takes.


@dataclass(frozen=True)
class Result:
    """The medians of a case."""

    name: str
    threads: int
    unit: str
    ours: float
    peer: str
    theirs: float
    target: float
    met: bool
    share: float | None = None
    limit: str = ""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def threads() -> int:
    return len(os.sched_getaffinity(0))


def memory_growth(work: Callable[[], object]) -> int:
    """How far this process's resident memory grows during the work."""

    def resident(figure: str) -> int:
        status = Path("/proc/self/status").read_text()
        return 1024 * int(re.findall(rf"{figure}:\s*(\d+) kB", status)[0])

    Path("/proc/self/clear_refs").write_text("5")  # Starts the peak afresh.
    before = resident("VmRSS")
    work()
    return resident("VmHWM") - before


def script_gauge(script: str, *arguments: object) -> Gauge:
    """Reads the number that a script prints. In a new process, no earlier work affects it."""
    command = [sys.executable, script, *map(str, arguments)]
    return Gauge(lambda: float(subprocess.check_output(command)))


def settle() -> None:
    """Waits until no library's threads spin, so that they do not slow the next."""
    for _ in range(200):
        start = time.process_time()
        time.sleep(0.005)
        if time.process_time() - start < 0.0005:
            return


def sampler(work: Work, names: dict[str, Any], seconds: float) -> Callable[[], float]:
    """Warms the work up, and returns what takes one sample of it."""
    if isinstance(work, Gauge):
        return work.sample
    timer = timeit.Timer(work, globals=names)
    timer.timeit(1)
    repeats = 1
    while timer.timeit(repeats) < seconds:
        repeats *= 2

    def sample() -> float:
        settle()
        timer.timeit(repeats // 2)  # Wakes the threads, and fills the caches again.
        return timer.timeit(repeats) / repeats

    return sample


def race(
    groups: list[Mapping[str, Work]],
    names: dict[str, Any],
    rounds: int,
    seconds: float = ROUND_SECONDS,
) -> list[tuple[str, float]]:
    """Samples all the work in turns. Returns the name and the median of the best in each group."""
    running = [
        {name: sampler(work, names, seconds) for name, work in group.items()} for group in groups
    ]
    samples: list[dict[str, list[float]]] = [{name: [] for name in group} for group in groups]
    for done in range(rounds):
        for group, taken in zip(running, samples, strict=True):
            for name, sample in group.items():
                taken[name].append(sample())
            if done == 2:
                cut = TOO_SLOW * min(map(max, taken.values()))
                for name in [name for name in group if min(taken[name]) > cut]:
                    del group[name], taken[name]
    medians = [{name: statistics.median(each) for name, each in t.items()} for t in samples]
    return [min(group.items(), key=lambda item: item[1]) for group in medians]


def measure(case: Case) -> Result:
    if case.check:
        case.check()
    limit = case.limit
    groups = [{"ours": case.ours}, case.peers, *([limit.ways] if limit else [])]
    (_, ours), (peer, theirs), *least = race(groups, case.names, case.rounds, case.seconds)
    met, share, rate = ours <= case.target * theirs, None, ""
    if limit:
        seconds = least[0][1]
        share, rate = seconds / ours, f"{limit.amount / seconds / 1e9:.0f} {limit.unit}"
        excused = limit.suffices is not None and share >= limit.suffices
        met = (met or excused) and share >= limit.target
    return Result(
        case.name, threads(), case.unit, ours, peer, theirs, case.target, met, share, rate
    )
