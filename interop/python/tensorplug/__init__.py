"""Arrays on devices that plugins provide.

The functions follow the Python array API standard. Those that are ops come from
the runtime's op table, as does the stub that describes this module.
"""

import _thread
import os as _os

from tensorplug import _core, _ops, nn, random
from tensorplug import _methods as _methods
from tensorplug._core import Device, DType, Tensor, Variable, from_dlpack
from tensorplug._core import __version__ as __version__

__array_api_version__ = "2025.12"

e = 2.718281828459045
pi = 3.141592653589793
inf = float("inf")
nan = float("nan")
newaxis = None

# What is written in Python, by module. Each is imported at the first use of one of its names.
_MODULES = {
    "_assembly": "broadcast_arrays broadcast_shapes concat eye linspace matmul meshgrid repeat "
    "split tensordot unstack",
    "_composite": "component_index pack shard unpack unshard",
    "_conversion": "asarray astype",
    "_devices": "__array_namespace_info__ device devices load_plugin",
    "_dtypes": "can_cast finfo iinfo isdtype result_type",
    "_einsum": "einsum",
    "_gradient_check": "check_gradients",
    "_gradients": "GradientTape grad jvp value_and_grad with_derivative",
    "_host_call": "TensorSpec host_call",
    "_jit": "jit",
    "_ops": "op",
    "_padding": "pad",
    "_plugin": "plugin",
    "_scopes": "fallback fallback_counts profile",
    "_sets": "nonzero top_k unique_all unique_counts unique_inverse unique_values",
    "fft": "fft",
    "linalg": "linalg",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

# Tensors of these dtypes only pass through, from one library to another.
_CARRIED = {"bcomplex32", "complex32", "float128", "handle", "int128", "uint128"}

# A function in Python takes the place of the op that it widens.
_generated = {
    **{name: dtype for name, dtype in _core.dtypes.items() if name not in _CARRIED},
    **{name: function for name, function in _ops.public_ops("").items() if name not in _HOMES},
}
globals().update(_generated)

__all__ = ["DType", "Device", "Tensor", "Variable", "from_dlpack", "nn", "random"]
__all__ += ["__array_api_version__", "e", "inf", "nan", "newaxis", "pi"]
__all__ += [*_HOMES, *_generated]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorplug' has no attribute {name!r}")
    # Importing importlib would take longer than this.
    module = __import__(f"tensorplug.{_HOMES[name]}", fromlist=["__name__"])
    return globals().setdefault(name, module if _HOMES[name] == name else getattr(module, name))


def _import_the_rest() -> None:
    """Imports the lazy modules before a fork, if there are other threads.

    The child would wait for ever for a module that another thread was importing.
    """
    if _thread._count():
        for module in (_MODULES.keys() - {"_plugin"}) | {"_frames", "_indexing"}:
            __import__(f"tensorplug.{module}")


_os.register_at_fork(before=_import_the_rest)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
