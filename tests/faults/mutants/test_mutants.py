"""Measures the conformance kit by how many planted faults it finds."""

import random

import numpy as np
import pytest
from mutant_table import MUTANTS, PLUGIN
from score import FLOOR, THOROUGH, check, score
from witnesses import Witness

import tensorplug as tp
from op_table import Table

# Faults that the kit once passed.
ONCE_MISSED = [
    mutant
    for mutant in MUTANTS
    if mutant.name
    in (
        "matmul_is_a_fifth_too_large",
        "matmul_multiples_of_16_transpose_a_tile",
        "softmax_maximum_starts_at_zero",
        "sum_accumulates_in_bfloat16",
        "take_index_of_16_bits",
    )
]
SEEDED = random.Random(0).sample([mutant for mutant in MUTANTS if not mutant.is_huge], 15)


def as_params(mutants):
    return [pytest.param(m, id=m.name, marks=[pytest.mark.long] * m.is_huge) for m in mutants]


def as_arrays(value):
    """Each result in `value`, with the epsilon of its dtype, which is 0 for integers."""
    if isinstance(value, tp.Tensor):
        value = value.to_device("cpu")
        if not tp.isdtype(value.dtype, ("real floating", "complex floating")):
            return [(np.array(value), 0)]
        wide = "complex128" if value.dtype == tp.complex64 else "float64"
        return [(np.array(tp.astype(value, wide)), tp.finfo(value.dtype).eps)]
    if isinstance(value, list | tuple) and isinstance(value[-1], tp.Tensor):
        return [array for part in value for array in as_arrays(part)]
    return [(np.array(value), tp.finfo(tp.float16).eps)]


def outcome(mutant, device, second_device):
    """The witness's results, or none if it is refused for its values."""
    try:
        return as_arrays(Witness(mutant, device, second_device).evaluate())
    except (IndexError, tp.linalg.LinAlgError):
        return []


def is_beyond_rounding(found, expected, epsilon, tolerance):
    """Allows two roundings and four times the op's tolerance in float32, of the largest element."""
    if epsilon == 0 or tolerance == 0:
        return not np.array_equal(found, expected, equal_nan=epsilon != 0)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    margin = (2 * epsilon + 4 * tolerance * np.finfo(np.float32).eps) * largest
    return not np.allclose(found, expected, rtol=0, atol=margin, equal_nan=True)


@pytest.fixture(scope="module")
def table():
    tp.load_plugin(PLUGIN)
    return Table()


def test_the_table_is_large_and_its_names_differ():
    assert len({mutant.name for mutant in MUTANTS}) == len(MUTANTS) >= 120
    assert len(ONCE_MISSED) == 5


@pytest.mark.parametrize("mutant", as_params(MUTANTS))
def test_a_mutant_is_wrong_on_its_witness(mutant, table):
    expected = outcome(mutant, "cpu", "cpu")
    np.testing.assert_equal(outcome(mutant, "mutant", "mutant:1"), expected)
    found = outcome(mutant, mutant.spec, f"{mutant.spec}:1")
    tolerance = table.find_op(mutant.op.encode()).contents.tolerance
    assert found
    assert not expected or any(
        is_beyond_rounding(ours, right, epsilon, tolerance)
        for (ours, _), (right, epsilon) in zip(found, expected, strict=True)
    )


def test_the_kit_catches_a_seeded_part():
    assert score(ONCE_MISSED + SEEDED) == 1


def test_the_cases_of_that_part_pass_with_no_fault():
    """Otherwise a failure would say nothing of a mutant."""
    cases = ":".join(mutant.case for mutant in ONCE_MISSED + SEEDED)
    assert check("mutant", "--only", cases) == (0, [])


@pytest.mark.long
def test_the_kit_catches_nearly_all():
    assert score(MUTANTS) >= FLOOR


@pytest.mark.long
def test_the_device_conforms_with_no_fault():
    assert check("mutant") == (0, [])
    cases = ":".join(mutant.case for mutant in MUTANTS if mutant.is_huge)
    assert check("mutant", "--only", cases, *THOROUGH) == (0, [])


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        "add_vector_loop_has_no_tail",
        "astype_bfloat16_truncates",
        "matmul_undeclared_tf32",
        "take_index_of_16_bits",
    ],
)
def test_a_whole_run_blames_the_op_first(name):
    """The kit's other rules use these ops too."""
    (mutant,) = (mutant for mutant in MUTANTS if mutant.name == name)
    status, failures = check(mutant.spec, "--max-failures", "1")
    assert (status, failures[:1]) == (1, [mutant.case])
