"""Every op outside linalg and fft runs on a device that has only the primitives."""

import inspect
import re

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import COMPLEXES, FLOATS, REALS, quietly, random
from op_table import built_in_ops, constant, primitives, row_of
from paths import ROOT
from table_cases import Case, cases_of, joined, specials

pytestmark = [pytest.mark.usefixtures("chip"), quietly]

NARROW = 'chip(dtypes="float32 bfloat16 int32 bool")'
WIDE = "chip(dtypes=all)"
NO_INT64 = 'chip(dtypes="float64 float32 float16 int32 bool")'
DTYPES = {
    NARROW: [np.dtype(x) for x in (np.float32, ml_dtypes.bfloat16, np.int32, bool)],
    WIDE: REALS + COMPLEXES,
    NO_INT64: [np.dtype(np.float64), np.dtype(np.float16)],
}
COLLECTIVES = [x for x in built_in_ops() if row_of(x).flags & constant("TP_OP_COLLECTIVE")]
OPS = [x for x in built_in_ops() if not x.startswith(("linalg.", "fft.")) and x not in COLLECTIVES]
DECOMPOSED = [name for name in OPS if name not in primitives()]


def parameters_of(name):
    return list(inspect.signature(tp.op(name)).parameters)


UNARY = [name for name in DECOMPOSED if parameters_of(name) == ["x"]]
BINARY = [name for name in DECOMPOSED if parameters_of(name) == ["x1", "x2"]]
BINARY.remove("wide_matmul")


def test_the_manual_lists_the_primitives_and_they_are_at_most_30():
    section = (ROOT / "docs" / "ops.md").read_text().split("## Primitives")[1].split("\n## ")[0]
    table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(primitives())
    assert 0 < len(primitives()) <= 30


def check_samples(rng, name, spec, most_elements):
    checked = [
        case.check(spec)
        for dtype in DTYPES[spec]
        for case in cases_of(rng, name, dtype, most_elements)
    ]
    lacks_dtypes = name in ("nn.quantized_matmul", "complex")  # uint8 and complex64.
    lacks_dtypes |= spec == NO_INT64 and name.startswith("bitwise_")  # It is given only floats.
    assert any(checked) or (spec != WIDE and lacks_dtypes)


@pytest.mark.parametrize("spec", [NARROW, WIDE], ids=["narrow", "wide"])
@pytest.mark.parametrize("name", OPS)
def test_the_small_samples(name, spec, rng):
    check_samples(rng, name, spec, 2000)


@pytest.mark.long
@pytest.mark.parametrize("spec", DTYPES)
@pytest.mark.parametrize("name", OPS)
def test_all_the_samples(name, spec, rng):
    check_samples(rng, name, spec, np.inf)


@pytest.mark.parametrize("name", COLLECTIVES)
def test_the_collectives_which_have_no_samples(name):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    given = {"x": x, "like": x, "axis": 0, "split_axis": 0, "concat_axis": 1, "root": 0}
    arguments = {key: given[key] for key in parameters_of(name) if key in given}
    assert Case(name, **arguments).check(NARROW)


def spread(rng, dtype, count):
    """Values of every size, and many near 0 and near 1."""
    if dtype.kind == "c":
        real = np.dtype(f"f{dtype.itemsize // 2}")
        parts = rng.standard_normal((2, count)) * 10 ** rng.uniform(-6, 1.5, (2, count))
        return joined(*parts.astype(real), dtype)
    if dtype not in FLOATS:
        return random(rng, count, dtype)
    patterns = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    patterns = np.where(np.isnan(patterns), np.ones(1, dtype), patterns)
    small = rng.standard_normal(count) * 2.0 ** rng.uniform(-30, 0, count)
    usual = rng.standard_normal(count) * 2.0 ** rng.uniform(-2, 8, count)
    mixed = np.concatenate([x.astype(dtype) for x in (patterns, 1 + small, small, usual)])
    return rng.permutation(mixed)


@pytest.mark.parametrize("name", UNARY)
def test_one_operand_over_its_whole_range(name, rng):
    checked = [
        Case(name, x=np.concatenate([specials(dtype), spread(rng, dtype, 1000)])[None]).check(spec)
        for spec, dtypes in DTYPES.items()
        for dtype in dtypes
    ]
    assert any(checked)


@pytest.mark.parametrize("name", BINARY)
def test_two_operands_over_their_whole_ranges(name, rng):
    checked = []
    for spec, dtypes in DTYPES.items():
        for dtype in dtypes:
            x1, x2 = (
                np.concatenate([grid.ravel(), spread(rng, dtype, 1000)])
                for grid in np.meshgrid(specials(dtype), specials(dtype))
            )
            if name == "pow" and dtype.kind == "i":
                x2 &= np.iinfo(dtype).max
            checked.append(Case(name, x1=x1, x2=x2).check(spec))
    assert any(checked)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_up_to_the_edge_of_overflow(dtype, rng):
    x = np.concatenate([rng.uniform(0.5, 2, 20000), 1 + 1e-5 * rng.standard_normal(2000)])
    y = rng.uniform(-1, 1, x.size) * np.log(np.finfo(dtype).max) / np.log(x)
    assert Case("pow", x1=x.astype(dtype), x2=y.astype(dtype)).check(WIDE)
