"""The conformance kit on OpenXLA's real CPU library, and which ops it finds falling back."""

import random
import re

import pytest

from kit_cases import run_kit
from xla_cpu import spec

pytestmark = pytest.mark.peers

# They raise errors that depend on the values, or the shape of their result does.
ON_THE_HOST = {"flatnonzero"} | {
    f"linalg.{name}"
    for name in (
        *("cholesky", "det", "eig", "eigh", "eigvals", "eigvalsh"),
        *("inv", "qr", "slogdet", "solve", "svd", "svdvals"),
    )
}
# Cases of the kit for the branches of the lowering that float32 does not take.
SPELLED_OUT = [
    f"op.{op}/{dtype}"
    for dtype, ops in {
        "bool": "add argmin astype matmul min put",
        "int8": "argmax bitwise_left_shift bitwise_right_shift floor_divide max pow remainder",
        "uint64": "abs argsort floor_divide min sign",
        "bfloat16": "astype copysign matmul nn.attention nn.conv scatter_add sum wide_matmul",
        "float64": "cosh erf",
        "complex64": "abs astype log10 matmul real round",
    }.items()
    for op in ops.split()
]


@pytest.mark.parametrize(
    "share", [1 / 3, pytest.param(1, marks=pytest.mark.long)], ids=["some", "all"]
)
def test_the_kit_passes_and_every_primitive_is_lowered(share):
    """A whole run takes many minutes of compiling, so each op is tried in one dtype."""
    cases = run_kit(spec(), "--list").split()
    dtypes = {}
    for op, dtype in (case.split("/") for case in cases if case.startswith("op.")):
        dtypes.setdefault(op, []).append(dtype)
    op_cases = [f"{op}/{'float32' if 'float32' in own else own[-1]}" for op, own in dtypes.items()]
    # Each case is its own seed, so that a new op does not change which others are chosen.
    op_cases = [case for case in op_cases + SPELLED_OUT if random.Random(case).random() < share]
    other_cases = [case for case in cases if not case.startswith("op.")]
    report = run_kit(spec(), "--timeout", "120", "--only", ":".join(other_cases + op_cases))
    tried = {case.removeprefix("op.").split("/")[0] for case in op_cases}
    falling_back = re.search(r"^fallback +\d+(.*?)^(?:\S|$)", report, re.DOTALL | re.MULTILINE)
    assert set(falling_back[1].split()) == ON_THE_HOST & tried
