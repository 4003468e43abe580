"""What the tests of programs expect of the `compiler` device in tests/fixtures/."""

import pytest

# It compiles only a few ops, so that a program is split between it and the CPU.
UNCOMPILED_OPS_FALL_BACK = pytest.mark.falls_back(
    "* on compiler:*", but=["add on *", "matmul on *", "multiply on *"]
)
