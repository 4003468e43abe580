"""Which rows of the op table become functions of the package."""

from tensorplug import _core

# Subscripts are made of these, and `astype` has a wrapper.
_UNLISTED = {"assign", "astype", "flatnonzero", "put", "select", "slice", "update"}


def op(name: str, /) -> _core.Op:
    """Returns the function of any op, such as a plugin's "vendor.op"."""
    return _core.op(name)


def public_ops(namespace: str) -> dict[str, _core.Op]:
    """Returns the functions whose names have `namespace` before their last dot."""
    return {
        name.rpartition(".")[2]: _core.op(name)
        for name in _core.op_names()
        if name.rpartition(".")[0] == namespace and name not in _UNLISTED
    }
