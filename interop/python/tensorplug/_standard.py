"""The names of the array API that are neither ops nor dtypes."""

from tensorplug._assembly import (
    broadcast_arrays,
    broadcast_shapes,
    concat,
    eye,
    linspace,
    meshgrid,
    repeat,
    unstack,
)
from tensorplug._inspection import __array_namespace_info__, can_cast, finfo, iinfo, isdtype
from tensorplug._sets import nonzero, unique_all, unique_counts, unique_inverse, unique_values

__all__ = [
    "__array_api_version__",
    "__array_namespace_info__",
    "broadcast_arrays",
    "broadcast_shapes",
    "can_cast",
    "concat",
    "e",
    "eye",
    "finfo",
    "iinfo",
    "inf",
    "isdtype",
    "linspace",
    "meshgrid",
    "nan",
    "newaxis",
    "nonzero",
    "pi",
    "repeat",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
]

__array_api_version__ = "2025.12"

e = 2.718281828459045
pi = 3.141592653589793
inf = float("inf")
nan = float("nan")
newaxis = None
