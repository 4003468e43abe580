"""What check.py tells a stage, and how the stage reports back."""

import json
import os
import sys
import time
import traceback
from importlib.util import find_spec

import tensorplug as tp

SPEC, _FINDINGS, _DEADLINE = sys.argv[1:4]
HOST, CUDA = 1, 2  # DLPack's types of memory.


def seconds_left():
    return float(_DEADLINE) - time.time()


def report(verdict, name, text=""):
    """`verdict` is "passed", "failed", "not run" or "note"."""
    with open(_FINDINGS, "a") as findings:
        print(json.dumps([verdict, name, text]), file=findings)


def check(name, function, *arguments):
    """Reports whether the function raises, with the text that it returns."""
    try:
        report("passed", name, function(*arguments) or "")
    except Exception:
        report("failed", name, traceback.format_exc())


def check_while_there_is_time(functions):
    longest = 0
    for name, function in functions.items():
        before = seconds_left()
        if before < 2 * longest:
            report("not run", name, "there was no time left")
        else:
            check(name, function)
            longest = max(longest, before - seconds_left())


def is_installed(package):
    if find_spec(package) is None:
        report("not run", package, "it is not installed")
    return find_spec(package) is not None


def open_device():
    """Returns the device, and DLPack's type and number for its memory. Keeps JAX to the same."""
    device = tp.device(SPEC)
    memory, number = tp.asarray([0], device=device).__dlpack_device__()
    os.environ["JAX_PLATFORMS"] = "cuda" if memory == CUDA else "cpu"
    return device, memory, number
