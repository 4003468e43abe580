"""The table's rows fit their schemas, and cover core ATen."""

import inspect

import pytest
import torch

from tensorplug.torch._aten import TABLE, WHOLE
from tensorplug.torch._aten.table import UNKNOWN, find

pytestmark = pytest.mark.peers

# Rows for ops that not every supported release of PyTorch has.
RECENT = ("_upsample_lanczos2d_aa", "rand_like.generator", "randn_like.generator", "randint_like.")
# These are about strides and storage, which the device and the compiler see to.
NOT_ABOUT_VALUES = ("as_strided", "resize_", "sym_", "_local_scalar_dense")


def test_every_row_names_an_overload():
    assert [name for name in UNKNOWN if not name.startswith(RECENT)] == []


def test_no_row_writes():
    assert [op for op in TABLE if op._schema.is_mutable] == []


def test_every_row_takes_the_most_and_the_fewest_arguments_of_its_schema():
    """The device takes a TypeError to mean a dtype that it lacks, which would hide such a slip."""
    misfits = []
    for op, function in (TABLE | WHOLE).items():
        signature = inspect.signature(function)
        for optional in (True, False):
            given = [
                each for each in op._schema.arguments if optional or not each.has_default_value()
            ]
            args = [None for each in given if not each.kwarg_only]
            try:
                signature.bind(*args, **{each.name: None for each in given if each.kwarg_only})
            except TypeError as error:
                misfits.append(f"{op._schema}: {error}")
    assert misfits == []


def test_core_aten_has_rows():
    names = [name[6:] for name in torch._C._dispatch_get_all_op_names() if name[:6] == "aten::"]
    core = [op for op in map(find, names) if op is not None and torch.Tag.core in op.tags]
    assert len(core) > 150
    lacking = [
        op.name()
        for op in core
        if op not in TABLE
        and not op.name()[6:].startswith(NOT_ABOUT_VALUES)
        and not op._schema.is_mutable
        # PyTorch turns these into others before a device or a compiler sees them.
        and not torch._C._dispatch_has_kernel_for_dispatch_key(
            op.name(), "CompositeImplicitAutograd"
        )
    ]
    assert lacking == []
