"""Arrays on devices that plugins provide.

The functions follow the Python array API standard. Those that are ops come from
the runtime's op table, as does the stub that describes this module.
"""

from tensorplug import _core, _ops, nn, random
from tensorplug._assembly import (
    broadcast_arrays,
    broadcast_shapes,
    concat,
    eye,
    linspace,
    meshgrid,
    repeat,
    tensordot,
    unstack,
)
from tensorplug._composite import component_index, pack, shard, unpack, unshard
from tensorplug._conversion import asarray, astype
from tensorplug._core import Device, DType, Tensor, Variable, from_dlpack
from tensorplug._core import __version__ as __version__
from tensorplug._devices import __array_namespace_info__, device, devices, load_plugin
from tensorplug._dtypes import can_cast, finfo, iinfo, isdtype, result_type
from tensorplug._gradient_check import check_gradients
from tensorplug._gradients import GradientTape, grad, jvp, value_and_grad, with_derivative
from tensorplug._host_call import TensorSpec, host_call
from tensorplug._jit import jit
from tensorplug._ops import op
from tensorplug._scopes import fallback, fallback_counts, profile
from tensorplug._sets import nonzero, unique_all, unique_counts, unique_inverse, unique_values

__all__ = [
    "DType",
    "Device",
    "GradientTape",
    "Tensor",
    "TensorSpec",
    "Variable",
    "__array_api_version__",
    "__array_namespace_info__",
    "asarray",
    "astype",
    "broadcast_arrays",
    "broadcast_shapes",
    "can_cast",
    "check_gradients",
    "component_index",
    "concat",
    "device",
    "devices",
    "e",
    "eye",
    "fallback",
    "fallback_counts",
    "finfo",
    "from_dlpack",
    "grad",
    "host_call",
    "iinfo",
    "inf",
    "isdtype",
    "jit",
    "jvp",
    "linspace",
    "load_plugin",
    "meshgrid",
    "nan",
    "newaxis",
    "nn",
    "nonzero",
    "op",
    "pack",
    "pi",
    "profile",
    "random",
    "repeat",
    "result_type",
    "shard",
    "tensordot",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unpack",
    "unshard",
    "unstack",
    "value_and_grad",
    "with_derivative",
]

__array_api_version__ = "2025.12"

e = 2.718281828459045
pi = 3.141592653589793
inf = float("inf")
nan = float("nan")
newaxis = None

# Tensors of these dtypes only pass through, from one library to another.
_CARRIED = {"bcomplex32", "complex32", "float128", "handle", "int128", "uint128"}

# A function from above takes the place of the op that it widens.
_generated = {
    **{name: dtype for name, dtype in _core.dtypes.items() if name not in _CARRIED},
    **{name: function for name, function in _ops.public_ops("").items() if name not in __all__},
}
globals().update(_generated)
__all__ += _generated

# These import `typing`, which takes longer than the rest of the package.
_LAZY = ("fft", "linalg")
__all__ += _LAZY


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'tensorplug' has no attribute {name!r}")
    from importlib import import_module

    return import_module(f"tensorplug.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
