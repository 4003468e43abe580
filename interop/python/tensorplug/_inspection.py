"""What the array API lets a library ask about dtypes and devices."""

from __future__ import annotations

from tensorplug import _core, _devices
from tensorplug._core import Device, DType, Tensor

# The dtypes of each kind, by how their names start.
_KINDS = {
    "bool": ("bool",),
    "signed integer": ("int",),
    "unsigned integer": ("uint",),
    "integral": ("int", "uint"),
    "real floating": ("float", "bfloat"),
    "complex floating": ("complex", "bcomplex"),
    "numeric": ("int", "uint", "float", "bfloat", "complex", "bcomplex"),
}
_STANDARD_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128"),
)
# The bits of a float's fraction, and its greatest exponent.
_FORMATS = {"float16": (10, 15), "bfloat16": (7, 127), "float32": (23, 127), "float64": (52, 1023)}
_PARTS = {"complex64": "float32", "complex128": "float64"}


def _checked(caller: str, dtype: object) -> DType:
    if not isinstance(dtype, DType):
        raise TypeError(f"{caller}: expected a dtype such as tensorplug.float32, got {dtype!r}")
    return dtype


def _dtype_of(caller: str, value: DType | Tensor) -> DType:
    return value.dtype if isinstance(value, Tensor) else _checked(caller, value)


class _Limits:
    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class finfo(_Limits):
    """The limits of a floating-point dtype, or of each part of a complex one."""

    def __init__(self, type: DType | Tensor, /) -> None:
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

    def __init__(self, type: DType | Tensor, /) -> None:
        self.dtype: DType = _dtype_of("iinfo", type)
        if not isdtype(self.dtype, "integral"):
            raise ValueError(f"iinfo: {self.dtype} is not an integer dtype")
        self.bits: int = 8 * self.dtype.itemsize
        self.min: int = -(1 << self.bits - 1) if isdtype(self.dtype, "signed integer") else 0
        self.max: int = self.min + (1 << self.bits) - 1


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether `dtype` is a given dtype, of a given kind, or any in a tuple of those.

    The kinds are "bool", "signed integer", "unsigned integer", "integral",
    "real floating", "complex floating" and "numeric".
    """
    _checked("isdtype", dtype)
    if isinstance(kind, tuple):
        return sum(isdtype(dtype, one) for one in kind) > 0  # Unlike `any`, it checks them all.
    if not isinstance(kind, str):
        return dtype is _checked("isdtype", kind)
    prefixes = _KINDS.get(" ".join(kind.lower().split()))
    if prefixes is None:
        raise ValueError(f"isdtype: {kind!r} is none of the kinds {', '.join(map(repr, _KINDS))}")
    return dtype.name.startswith(prefixes)


def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    """Whether `from_` promotes to `to`, which a tensor's device must also hold."""
    dtypes = (_dtype_of("can_cast", from_), _checked("can_cast", to))
    if isinstance(from_, Tensor) and to not in from_.device.dtypes:
        return False
    try:
        return _core.result_type(dtypes) is to
    except TypeError:  # Such as float8, which is never promoted.
        return False


class __array_namespace_info__:
    """Says what the namespace and its devices can do."""

    def capabilities(self) -> dict[str, bool | int]:
        """Returns which of the standard's optional features there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """Returns the device that TENSORPLUG_DEVICE names, or else the CPU."""
        return _core.device(None)

    def devices(self) -> tuple[Device, ...]:
        """Returns the default device, and then the others of `tensorplug.devices()`."""
        return tuple(dict.fromkeys([self.default_device(), *_devices.devices()]))

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """Returns the dtypes that Python numbers and indices get on a device."""
        held = _core.device(device).dtypes

        def either(wide: str, narrow: str) -> DType:
            return _core.dtypes[wide if _core.dtypes[wide] in held else narrow]

        return {
            "real floating": either("float64", "float32"),
            "complex floating": either("complex128", "complex64"),
            "integral": either("int64", "int32"),
            "indexing": _core.dtypes["int64"],
        }

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """Returns those of the standard's dtypes that a device holds, by name."""
        return {
            dtype.name: dtype
            for dtype in _core.device(device).dtypes
            if dtype.name in _STANDARD_DTYPES and (kind is None or isdtype(dtype, kind))
        }
