"""The op table, and which of its rows become functions of the package."""

from __future__ import annotations

from tensorplug import _core

# Subscripts, decompositions and derivatives are made of these.
_UNLISTED = {"assign", "complex", "flatnonzero", "put", "scatter_add", "select", "slice", "update"}
_UNLISTED |= {"assign_at", "take_at"}
# The functions that widen an op pick these.
_UNLISTED |= {
    "nn.argmax_pool",
    "nn.attention_backward",
    "nn.grouped_attention",
    "nn.sum_pool",
    "wide_matmul",
}
# The other ops that take a shape from a tensor serve only derivatives.
_LISTED_LIKES = {"empty_like", "full_like", "ones_like", "zeros_like"}

_BUILT_IN = {name: _core.op(name) for name in _core.op_names()}

TYPE_CHECKING = False


class _Table:
    """Every op as an attribute, with an underscore for its dot: `ops.linalg_inv`."""

    def __init__(self) -> None:
        vars(self).update({name.replace(".", "_"): op for name, op in _BUILT_IN.items()})

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> _core.Op: ...


ops = _Table()


def op(name: str, /) -> _core.Op:
    """Returns the function of any op, such as a plugin's "vendor.op"."""
    if not isinstance(name, str):
        raise TypeError(f"op: expected the name of an op, got {type(name).__name__}")
    return _core.op(name)


def public_ops(namespace: str) -> dict[str, _core.Op]:
    """Returns the functions whose names have `namespace` before their last dot."""
    functions = {}
    for name, function in _BUILT_IN.items():
        prefix, _, last = name.rpartition(".")
        if prefix != namespace or name in _UNLISTED:
            continue
        if name in _LISTED_LIKES or not name.endswith("_like"):
            functions[last] = function
    return functions
