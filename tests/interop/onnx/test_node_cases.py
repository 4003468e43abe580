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


def test_each_known_failure_names_a_case():
    names = [case.name for case in cases()]
    assert [line for line in KNOWN if not any(fnmatchcase(name, line) for name in names)] == []


def test_on_the_cpu():
    check_all("cpu")


def test_on_three_hooks(copyonly):
    check_all(copyonly)


# Off the CPU, these results are within the kit's bounds, but not within ONNX's tolerances.
TOLERANCES = {
    # XLA rounds the weights to float16, as FlashAttention does. That leaves a result within one
    # rounding of the exact value, but the value that ONNX expects is as far off itself.
    "test_attention_4d_causal_fp16": {"rtol": 2**-9},
    # 1 + tanh(x) cancels near -1, so the last bits of tanh become a large relative error.
    "test_geglu_tanh": {"atol": 1e-6},
    "test_geglu_tanh_expanded": {"atol": 1e-6},
}


def sample(chosen, count):
    chosen = random.Random(0).sample(chosen, count or len(chosen))
    return [replace(case, **TOLERANCES.get(case.name, {})) for case in chosen]


@pytest.mark.falls_back("* on pjrt*")
@pytest.mark.parametrize("count", [100, pytest.param(None, marks=pytest.mark.long)])
def test_on_pjrt(count):
    """The device lacks the dtype float8_e8m0fnu."""
    chosen = [case for case in cases() if not is_known(case) and "cast_e8m0" not in case.name]
    chosen = sample(chosen, count)
    assert {case.name: why for case in chosen if (why := failure(case, xla_cpu.spec()))} == {}


@pytest.mark.falls_back("* on chip*")
@pytest.mark.parametrize("count", [200, pytest.param(None, marks=pytest.mark.long)])
def test_without_64_bits(count, chip):
    """Outputs have the declared dtypes. A model with a dtype that the chip lacks is refused."""
    chosen = sample([case for case in cases() if not is_known(case)], count)
    failures = {case.name: why for case in chosen if (why := failure(case, chip))}
    wrong = [name for name, why in failures.items() if "on chip:0" not in why]
    assert [name for name in wrong if "float64" not in name] == []
    assert len(failures) < len(chosen) / 3
