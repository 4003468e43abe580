"""Which of the conformance kit's cases a test runs, as patterns for `--only`."""

import pytest

# For a device that treats all dtypes alike, such as one that forwards every op.
OPS_IN_FLOAT32 = "-op.*/float64:op.*/*float16:op.*/*int*:op.*/bool:op.*/complex*"
# As a test's parameter: the short form for CI, and the whole for `./dev release-check`.
SHORT_AND_WHOLE = [
    pytest.param(OPS_IN_FLOAT32, id="float32"),
    pytest.param("*", id="all", marks=pytest.mark.long),
]
