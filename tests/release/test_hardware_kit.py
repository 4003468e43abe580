"""The bundle of `./dev hardware-kit`, on XLA's CPU library and a machine with no network."""

import os
import re
import subprocess
import sys

import pytest

from machine import Machine, hiding
from paths import BUILD, ROOT

CHECK = [sys.executable, "tensorplug-hardware-kit/check.py"]


@pytest.fixture(scope="module")
def machine(bundle, tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("hardware"))
    machine.run("tar", "xzf", bundle)
    machine.sandbox = [*hiding(ROOT, BUILD), "--unshare-net"]
    return machine


def test_the_bundle_is_small(bundle):
    assert bundle.stat().st_size <= 50 << 20


def test_a_device_that_works_passes(machine):
    """In two runs, since the kit takes all the time that is left."""
    stages = ["arithmetic", "exchange", "failures", "collectives", "models", "training"]
    machine.run(*CHECK, "pjrt", "--only", *stages)
    report = (machine.folder / "report.md").read_text()
    assert int(re.search(r"^(\d+) passed, 0 failed, 1 not run", report, re.MULTILINE)[1]) > 30
    assert re.search(r"time for the gradient in float32: .* of PyTorch eager .* of jax.jit", report)
    assert "**passed**: training the convolutions, eager" in report

    output = machine.run(
        *CHECK, "pjrt", "--only", "kit", "--minutes", "0.5", "--report", os.devnull
    )
    assert re.search(r"\*\*passed\*\*: \d+ cases of the kit", output)
    assert int(re.search(r"in (\d+) seconds", output)[1]) <= 31


def test_a_device_that_does_not_open_fails_at_once(machine):
    machine.run(*CHECK, "pjrt:9", succeeds=False)
    report = (machine.folder / "report.md").read_text()
    assert "**failed**: opening the device: cannot open pjrt:9" in report
    assert "## Kit" not in report


def test_a_python_that_is_not_there_is_named():
    result = subprocess.run([ROOT / "dev", "hardware-kit", "3.99"], capture_output=True, text=True)
    assert (result.returncode, "there is no python3.99" in result.stderr) == (2, True)
