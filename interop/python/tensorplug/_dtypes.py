"""The kinds and limits of dtypes, and how they promote."""

from __future__ import annotations

import sys

from tensorplug import _core
from tensorplug._core import DType, Tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorplug._core import DTypeLike


def _named(*prefixes: str) -> frozenset[DType]:
    return frozenset(dtype for name, dtype in _core.dtypes.items() if name.startswith(prefixes))


BOOL, INT64 = _core.dtypes["bool"], _core.dtypes["int64"]
INTEGRAL = _named("int", "uint")
REAL_FLOATING = _named("float", "bfloat")
COMPLEX = _named("complex", "bcomplex")
INEXACT = REAL_FLOATING | COMPLEX

_KINDS = {
    "bool": _named("bool"),
    "signed integer": _named("int"),
    "unsigned integer": _named("uint"),
    "integral": INTEGRAL,
    "real floating": REAL_FLOATING,
    "complex floating": COMPLEX,
    "numeric": INTEGRAL | INEXACT,
}
# The bits of a float's fraction, and its greatest exponent.
_FORMATS = {"float16": (10, 15), "bfloat16": (7, 127), "float32": (23, 127), "float64": (52, 1023)}
_PARTS = {"complex64": "float32", "complex128": "float64"}

# What stands for each dtype. NumPy's ways are added as they are met.
_SPELLINGS: dict[object, DType] = {
    **_core.dtypes,  # type: ignore[dict-item]
    **{kind: _core.dtypes[name] for kind, name in ((float, "float64"), (complex, "complex128"))},
    bool: BOOL,
    int: INT64,
}


def find_dtype(value: object) -> DType | None:
    """Returns the dtype that a name, a type or a dtype of NumPy stands for, if there is one."""
    numpy = sys.modules.get("numpy")
    if not isinstance(value, (str, type, numpy.dtype if numpy else str)):
        return None
    if (dtype := _SPELLINGS.get(value)) is not None:
        return dtype
    try:
        import numpy as np

        theirs = np.dtype(value)
    except (ImportError, SyntaxError, TypeError, ValueError):
        return None
    # NumPy calls its long double "float128", whatever format that has.
    if not theirs.isnative or theirs.char == "g" or theirs.name not in _core.dtypes:
        return None
    return _SPELLINGS.setdefault(value, _core.dtypes[theirs.name])


def to_dtype(caller: str, value: object) -> DType:
    """Returns the dtype that `value` is or stands for."""
    dtype = value if isinstance(value, DType) else find_dtype(value)
    if dtype is None:
        raise TypeError(
            f"{caller}: expected a dtype such as tensorplug.float32, numpy.float32 or 'float32', "
            f"got {value!r}"
        )
    return dtype


def _dtype_of(caller: str, value: DTypeLike | Tensor) -> DType:
    return value.dtype if isinstance(value, Tensor) else to_dtype(caller, value)


class _Limits:
    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class finfo(_Limits):
    """The limits of a floating-point dtype, or of each part of a complex one."""

    def __init__(self, type: DTypeLike | Tensor, /) -> None:
        name = _dtype_of("finfo", type).name
        name = _PARTS.get(name, name)
        if name not in _FORMATS:
            raise ValueError(f"finfo: {name} is not a floating-point dtype with arithmetic")
        fraction, exponent = _FORMATS[name]
        self.dtype: DType = _core.dtypes[name]
        self.bits: int = 8 * self.dtype.itemsize
        self.eps: float = 2.0**-fraction
        self.max: float = (2 - self.eps) * 2.0**exponent
        self.min: float = -self.max
        self.smallest_normal: float = 2.0 ** (1 - exponent)


class iinfo(_Limits):
    """The limits of an integer dtype."""

    def __init__(self, type: DTypeLike | Tensor, /) -> None:
        self.dtype: DType = _dtype_of("iinfo", type)
        if self.dtype not in INTEGRAL:
            raise ValueError(f"iinfo: {self.dtype} is not an integer dtype")
        self.bits: int = 8 * self.dtype.itemsize
        self.min: int = -(1 << self.bits - 1) if isdtype(self.dtype, "signed integer") else 0
        self.max: int = self.min + (1 << self.bits) - 1


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether `dtype` is a given dtype, of a given kind, or any in a tuple of those.

    The kinds are "bool", "signed integer", "unsigned integer", "integral",
    "real floating", "complex floating" and "numeric".
    """
    dtype = to_dtype("isdtype", dtype)
    if isinstance(kind, tuple):
        return sum(isdtype(dtype, one) for one in kind) > 0  # Unlike `any`, it checks them all.
    if not isinstance(kind, str):
        return dtype is to_dtype("isdtype", kind)
    members = _KINDS.get(" ".join(kind.lower().split()))
    if members is None:
        raise ValueError(f"isdtype: {kind!r} is none of the kinds {', '.join(map(repr, _KINDS))}")
    return dtype in members


def result_type(*arrays_and_dtypes: Tensor | DTypeLike | complex) -> DType:
    """Returns the dtype that tensors, dtypes and Python numbers promote to."""
    return _core.result_type(arrays_and_dtypes)


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Whether `from_` promotes to `to`, which a tensor's device must also hold."""
    to = to_dtype("can_cast", to)
    dtypes = (_dtype_of("can_cast", from_), to)
    if isinstance(from_, Tensor) and to not in from_.device.dtypes:
        return False
    try:
        return _core.result_type(dtypes) is to
    except TypeError:  # Such as float8, which is never promoted.
        return False
