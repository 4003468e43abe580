"""Runs the conformance kit, and says which of its cases, as patterns for `--only`."""

import subprocess

import pytest

from paths import BUILD

# For a device that treats all dtypes alike, such as one that forwards every op.
OPS_IN_FLOAT32 = "-op.*/float64:op.*/*float16:op.*/*int*:op.*/bool:op.*/complex*"
# As a test's parameter: the short form for CI, and the whole for `./dev release-check`.
SHORT_AND_WHOLE = [
    pytest.param(OPS_IN_FLOAT32, id="float32"),
    pytest.param("*", id="all", marks=pytest.mark.long),
]


def run_kit(spec, *options):
    """Returns the report of a run, which must pass."""
    command = [BUILD / "tools" / "tensorplug", "check", spec, *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=3600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
