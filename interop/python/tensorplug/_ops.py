"""Which rows of the op table become functions of the package."""

from __future__ import annotations

from tensorplug import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

# Subscripts, decompositions and derivatives are made of these.
_UNLISTED = {"assign", "complex", "flatnonzero", "put", "scatter_add", "select", "slice", "update"}
# The other ops that take a shape from a tensor serve only derivatives.
_LISTED_LIKES = {"empty_like", "full_like", "ones_like", "zeros_like"}


def op(name: str, /) -> _core.Op:
    """Returns the function of any op, such as a plugin's "vendor.op"."""
    return _core.op(name)


def public_ops(namespace: str, without: Container[str] = ()) -> dict[str, _core.Op]:
    """Returns the functions whose names have `namespace` before their last dot.

    `without` names those that the namespace hides or wraps.
    """
    functions = {}
    for name in _core.op_names():
        prefix, _, last = name.rpartition(".")
        unlisted = name in _UNLISTED or (name.endswith("_like") and name not in _LISTED_LIKES)
        if prefix == namespace and not unlisted and last not in without:
            functions[last] = _core.op(name)
    return functions
