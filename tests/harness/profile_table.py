"""Reads the table that a profile prints."""

import re
from typing import NamedTuple

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}


class Line(NamedTuple):
    calls: int
    seconds: float
    moved: str
    shapes: str


def seconds(text):
    return 0 if text == "-" else float(text.split()[0]) * SECONDS[text.split()[1]]


def cells(profile, title):
    (section,) = (part for part in str(profile).split("\n\n") if part.startswith(title))
    return [re.split(r"  +", line) for line in section.splitlines()[2:]]


def ops(profile, device):
    """The lines of a device, by op and by how it ran."""
    return {
        (op, how): Line(int(calls), seconds(time), moved, "".join(shapes))
        for op, how, calls, time, _, moved, *shapes in cells(profile, f"{device} took ")
    }


def advice(profile, device):
    """What each kernel to write would replace, in their order."""
    lines = cells(profile, f"Kernels to write for {device},")
    return {kernel: instead for kernel, _, instead in lines}
