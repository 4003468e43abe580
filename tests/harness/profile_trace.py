"""Reads the trace that a profile writes."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import tensorplug as tp


class Span(NamedTuple):
    device: str
    category: str
    name: str
    thread: int
    start: float
    end: float


def spans_in(path):
    events = json.loads(path.read_text())["traceEvents"]
    devices = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    return [
        Span(devices[e["pid"]], e["cat"], e["name"], e["tid"], e["ts"], e["ts"] + e["dur"])
        for e in events
        if e["ph"] == "X"
    ]


@contextmanager
def traced():
    """Profiles a block. The list that it gives gets the spans when the block ends."""
    spans = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        with tp.profile(path):
            yield spans
        spans += spans_in(path)


def names_of(spans):
    return [span.name for span in spans]
