"""Arrays on devices that plugins provide.

The functions follow the Python array API standard. Those that are ops come from
the runtime's op table, as does the stub that describes this module.
"""

from tensorplug import _core, _ops, _standard, nn, random
from tensorplug._composite import component_index, pack, shard, unpack, unshard
from tensorplug._conversion import asarray, astype, result_type
from tensorplug._core import Device, DType, Tensor, Variable, from_dlpack
from tensorplug._core import __version__ as __version__
from tensorplug._devices import device, devices, load_plugin
from tensorplug._gradient_check import check_gradients
from tensorplug._gradients import GradientTape, grad, jvp, value_and_grad, with_derivative
from tensorplug._jit import TensorSpec, host_call, jit
from tensorplug._ops import op
from tensorplug._scopes import fallback, fallback_counts, profile
from tensorplug._standard import *  # noqa: F403

__all__ = [
    "DType",
    "Device",
    "GradientTape",
    "Tensor",
    "TensorSpec",
    "Variable",
    "asarray",
    "astype",
    "check_gradients",
    "component_index",
    "device",
    "devices",
    "fallback",
    "fallback_counts",
    "from_dlpack",
    "grad",
    "host_call",
    "jit",
    "jvp",
    "load_plugin",
    "nn",
    "op",
    "pack",
    "profile",
    "random",
    "result_type",
    "shard",
    "unpack",
    "unshard",
    "value_and_grad",
    "with_derivative",
]
__all__ += _standard.__all__

# Tensors of these dtypes only pass through, from one library to another.
_CARRIED = {"bcomplex32", "complex32", "float128", "handle", "int128", "uint128"}

_generated = {
    **{name: dtype for name, dtype in _core.dtypes.items() if name not in _CARRIED},
    **_ops.public_ops("", without=__all__),
}
globals().update(_generated)
__all__ += _generated

# These import `typing`, which takes longer than the rest of the package.
_LAZY = ("fft", "linalg", "tensordot")
__all__ += _LAZY


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'tensorplug' has no attribute {name!r}")
    from importlib import import_module

    module = import_module("tensorplug.fft" if name == "fft" else "tensorplug.linalg")
    return globals().setdefault(name, module.tensordot if name == "tensordot" else module)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
