"""PyTorch's own samples give on our devices what they give on its CPU.

known_failures.txt has the exceptions. The long tests run every sample, the others a seeded part.
"""

import json
import re
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

pytestmark = [pytest.mark.peers, pytest.mark.falls_back("aten::* on *")]

FOLDER = Path(__file__).parent
MAIN = "ops:cpu:float32"
OTHERS = [
    "ops:copyonly:float32",
    "ops:traced:float32",
    "ops:cpu:int64",
    "ops:cpu:bool",
    "ops:cpu:bfloat16",
    "errors:cpu:float32",
    "modules:cpu:float32",
    "modules:copyonly:float32",
    "optimizers:cpu:float32",
    "optimizers:copyonly:float32",
]
LINES = (FOLDER / "known_failures.txt").read_text().splitlines()
KNOWN = [line.split(maxsplit=2) for line in LINES if line and not line.startswith("#")]


def outcomes(*arguments):
    command = [sys.executable, FOLDER / "pytorch_suites.py", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-500:] + result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def is_known(outcome):
    return any(
        fnmatchcase(outcome["run"], run) and fnmatchcase(outcome["entry"], entry)
        for run, entry, _reason in KNOWN
    )


def has_failed(outcome):
    """An entry fails too if PyTorch's CPU ran none of its good samples."""
    return bool(outcome["failures"]) or not (outcome["compared"] or "errors" in outcome["run"])


def check(found):
    assert [each for each in found if has_failed(each) and not is_known(each)] == []


def check_coverage(found):
    passed = [each for each in found if not has_failed(each)]
    assert len(passed) >= 660
    assert sum(not each["cpu_kernels"] for each in passed) >= 550


def test_two_samples_of_every_op():
    found = outcomes(MAIN, "--samples=2")
    check(found)
    check_coverage(found)


def test_two_samples_of_a_part_of_the_rest():
    found = outcomes(*OTHERS, "--samples=2", "--stride=4")
    assert {each["run"] for each in found} == set(OTHERS)
    check(found)


@pytest.mark.falls_back("linalg.* on chip:0")
@pytest.mark.parametrize("stride", [8, pytest.param(1, marks=pytest.mark.long)])
def test_a_chip_refuses_only_dtypes_and_values_that_it_cannot_hold(stride):
    found = outcomes("ops:chip:float32", "ops:chip:int64", "--samples=2", f"--stride={stride}")
    for each in found:  # Those that ask for float64 are compared at its precision.
        if "with_dtype" in each["entry"] or re.search("cannot hold|not fit", str(each["failures"])):
            each["failures"], each["compared"] = [], 1
    check([each | {"run": each["run"].replace("chip", "cpu")} for each in found])


@pytest.mark.long
@pytest.mark.parametrize("run", [MAIN, *OTHERS])
def test_every_sample(run):
    found = outcomes(run)
    assert found
    check(found)
    if run in (MAIN, "ops:copyonly:float32"):
        check_coverage(found)
    assert [each["entry"] for each in found if is_known(each) and not has_failed(each)] == []
