"""What only the C API gives of the op table."""

import ctypes
import re

from paths import ROOT
from tensorplug import _core

HEADER = ROOT / "api" / "tensorplug" / "runtime.h"


def constant(name):
    """The value of a flag or an enumerator in types.h."""
    text = (HEADER.parent / "types.h").read_text()
    base, shift = re.search(rf"\b{name} = (\d+)(?: << (\d+))?", text).groups("0")
    return int(base) << int(shift)


# The kinds of a parameter that is an input. All those below OPERAND are attributes.
OPERAND, OPERANDS, MASK, INDICES, BYTES = (
    constant(f"TP_{name}") for name in ("OPERAND", "OPERANDS", "MASK", "INDICES", "BYTES")
)


class Ints(ctypes.Structure):
    _fields_ = (("data", ctypes.POINTER(ctypes.c_int64)), ("size", ctypes.c_size_t))


class Value(ctypes.Union):
    _fields_ = (
        ("i", ctypes.c_int64),
        ("f", ctypes.c_double),
        ("ints", Ints),
        ("dtype", ctypes.c_uint32),
        ("string", ctypes.c_char_p),
    )


class Attr(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("value", Value))


class Sample(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("shapes", ctypes.POINTER(Attr)),
        ("num_inputs", ctypes.c_size_t),
        ("attrs", ctypes.POINTER(Attr)),
        ("num_attrs", ctypes.c_size_t),
    )


class Param(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("kind", ctypes.c_int),
        ("flags", ctypes.c_uint32),
        ("position", ctypes.c_size_t),
    )


class Op(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("doc", ctypes.c_char_p),
        ("params", ctypes.POINTER(ctypes.POINTER(Param))),
        ("num_params", ctypes.c_size_t),
        ("num_results", ctypes.c_size_t),
        ("flags", ctypes.c_uint32),
        ("tolerance", ctypes.c_int32),
        ("traits", ctypes.c_uint32),
    )


class Table:
    """The rows and their samples."""

    def __init__(self):
        runtime = ctypes.CDLL(_core.__file__).tp_runtime
        runtime.restype = ctypes.POINTER(ctypes.c_void_p)
        body = HEADER.read_text().partition("typedef struct TpRuntime {")[2]
        names = ["struct_size", "abi_version", *re.findall(r"^  \w[^(]*\(\*(\w+)\)", body, re.M)]
        names = [name for name in names if name != "visit"]
        slots = dict(zip(names, runtime(1 << 16)[: len(names)], strict=True))
        self.find_op = ctypes.CFUNCTYPE(ctypes.POINTER(Op), ctypes.c_char_p)(slots["op_find"])
        self.dtype_name = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_uint32)(slots["dtype_name"])
        self.op_sample = ctypes.CFUNCTYPE(
            ctypes.POINTER(Sample), ctypes.POINTER(Op), ctypes.c_size_t
        )(slots["op_sample"])

    def read(self, attr):
        value = attr.value
        return [
            lambda: None,
            lambda: bool(value.i),
            lambda: value.i,
            lambda: value.f,
            lambda: tuple(value.ints.data[: value.ints.size]),
            lambda: _core.dtypes[self.dtype_name(value.dtype).decode()],
            lambda: value.string.decode(),
        ][attr.kind]()

    def samples(self, name):
        """Each as the op's parameters, the shapes of its inputs and its attributes."""
        op = self.find_op(name.encode())
        params = [param.contents for param in op.contents.params[: op.contents.num_params]]
        for i in range(1000):
            if not (sample := self.op_sample(op, i)):
                return
            shapes = [self.read(s) for s in sample.contents.shapes[: sample.contents.num_inputs]]
            attrs = [self.read(a) for a in sample.contents.attrs[: sample.contents.num_attrs]]
            yield params, shapes, attrs


TABLE = Table()


def row_of(name):
    return TABLE.find_op(name.encode()).contents


def built_in_ops():
    """Other tests register plugins' ops."""
    namespaces = {"", "fft", "linalg", "nn", "random"}
    return [name for name in _core.op_names() if name.rpartition(".")[0] in namespaces]


def primitives():
    flag = constant("TP_OP_PRIMITIVE")
    return [name for name in built_in_ops() if row_of(name).flags & flag]
