"""As much of the conformance kit as there is time for: every op in float32 first.

Nearly all its time is XLA's compiler, so it runs in several processes where the device allows.
"""

import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

from stage import CUDA, HOST, SPEC, report, seconds_left

COMMAND = [sys.executable, "-m", "tensorplug", "check", SPEC]
DTYPES = ["float32", "bfloat16", "int32", "complex64", "float16", "int64", "bool", "float64"]
CASES_IN_A_PROCESS = 8
MOST_PROCESSES = 16  # Each takes about 0.6 GiB of a GPU.
PARTS_BEFORE_ATTENTION = 30  # About those of float32.
SPARE_SECONDS = 5


# The kit draws few shapes for a device that compiles. These are long enough for cuDNN, and for
# causal attention to be cut into blocks.
LONG_ATTENTION = [
    ("attention", "[3, 515, 128] [3, 600, 128] [3, 600, 128] None causal=True"),
    (
        "grouped_attention",
        "[2, 4, 200, 64] [2, 2, 131, 64] [2, 2, 131, 64] None None causal='first'",
    ),
    ("attention_backward", "[3, 129, 128] [3, 300, 128] [3, 300, 128] [3, 129, 128] None None"),
    (
        "attention_backward",
        "[4, 157, 24] [2, 131, 24] [2, 131, 24] [4, 157, 24] None None causal='first'",
    ),
]


def priority(case):
    dtype = case.partition("/")[2]
    return -1 if not dtype else DTYPES.index(dtype) if dtype in DTYPES else len(DTYPES)


def can_be_shared():
    """Asks in another process, since this one would keep a TPU from the kit."""
    script = "import sys, tensorplug as tp\n"
    script += "print(tp.asarray([0], device=sys.argv[1]).__dlpack_device__()[0])"
    return int(subprocess.check_output([sys.executable, "-c", script, SPEC])) in (HOST, CUDA)


def run(cases, *shapes):
    """Returns the verdict of each case, or none if the time ran out."""
    seconds = seconds_left() - SPARE_SECONDS
    if seconds < 1:
        return []
    with tempfile.NamedTemporaryFile(suffix=".xml") as junit:
        options = ["--only", ":".join(cases), "--timeout", "60", "--junit", junit.name]
        result = subprocess.run(
            ["timeout", "--signal=KILL", f"{seconds:.0f}", *COMMAND, *options, *shapes],
            capture_output=True,
            text=True,
            errors="replace",
        )
        if seconds_left() < SPARE_SECONDS + 1 and result.returncode not in (0, 1):
            return []
        if not os.path.getsize(junit.name):
            report("failed", " ".join(cases), result.stdout + result.stderr)
            return ["failed"] * len(cases)
        verdicts = []
        for case in ElementTree.parse(junit.name).iter("testcase"):
            if (failure := case.find("failure")) is not None:
                report("failed", f"{case.get('classname')}.{case.get('name')}", failure.text)
                verdicts.append("failed")
            else:
                verdicts.append("passed" if case.find("skipped") is None else "not supported")
        return verdicts


cases = subprocess.check_output([*COMMAND, "--list"], text=True).split()
random.Random(0).shuffle(cases)
cases.sort(key=priority)
processes = min(len(os.sched_getaffinity(0)), MOST_PROCESSES) if can_be_shared() else 1
parts = [[cases[i : i + CASES_IN_A_PROCESS]] for i in range(0, len(cases), CASES_IN_A_PROCESS)]
for op, shapes in LONG_ATTENTION:
    long_cases = [f"op.nn.{op}/{dtype}" for dtype in ("float32", "bfloat16", "float16")]
    parts.insert(PARTS_BEFORE_ATTENTION, [long_cases, "--shapes", shapes])
total = sum(len(part[0]) for part in parts)
with ThreadPoolExecutor(processes) as pool:
    tally = Counter(each for found in pool.map(lambda part: run(*part), parts) for each in found)
counts = ", ".join(
    f"{tally[verdict]} {verdict}" for verdict in ("passed", "failed", "not supported")
)
if tally.total():
    report("note" if tally["failed"] else "passed", f"{tally.total()} cases of the kit", counts)
if left := total - tally.total():
    report("not run", f"{left} cases of the kit", "there was no time left; raise --minutes")
