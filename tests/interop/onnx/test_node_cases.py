"""ONNX's own tests of single nodes pass, but for those in known_failures.txt."""

import random
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from node_cases import cases, failure

import xla_cpu

pytestmark = pytest.mark.peers

LINES = Path(__file__).with_name("known_failures.txt").read_text().splitlines()
KNOWN = [line for line in LINES if line and not line.startswith("#")]


def is_known(case):
    return any(fnmatchcase(case.name, pattern) for pattern in KNOWN)


def check_all(device):
    failures = {case.name: why for case in cases() if (why := failure(case, device))}
    known = {case.name for case in cases() if is_known(case)}
    assert {name: why for name, why in failures.items() if name not in known} == {}
    assert known <= failures.keys()
    assert len(cases()) - len(failures) >= 1950


def test_on_the_cpu():
    check_all("cpu")


def test_on_three_hooks(copyonly):
    check_all(copyonly)


def for_pjrt(case):
    """Allows float16 attention two roundings, where ONNX allows one.

    The device rounds the weights to float16, as FlashAttention does. That leaves a result within
    one rounding of the exact value, but the value that ONNX expects is as far off itself.
    """
    is_half_attention = case.name == "test_attention_4d_causal_fp16"
    return replace(case, rtol=2**-9) if is_half_attention else case


@pytest.mark.falls_back("* on pjrt*")
@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.long)])
def test_a_part_on_pjrt(count):
    chosen = random.Random(0).sample([case for case in cases() if not is_known(case)], count)
    failures = {case.name: failure(for_pjrt(case), xla_cpu.spec()) for case in chosen}
    assert {name: why for name, why in failures.items() if why} == {}


@pytest.mark.falls_back("* on chip*")
@pytest.mark.parametrize("count", [200, pytest.param(None, marks=pytest.mark.long)])
def test_without_64_bits(count, chip):
    """Outputs have the declared dtypes. A model with a dtype that the chip lacks is refused."""
    chosen = [case for case in cases() if not is_known(case)]
    chosen = random.Random(0).sample(chosen, count or len(chosen))
    failures = {case.name: why for case in chosen if (why := failure(case, chip))}
    wrong = [name for name, why in failures.items() if "on chip:0" not in why]
    assert [name for name in wrong if "float64" not in name] == []
    assert len(failures) < len(chosen) / 3
