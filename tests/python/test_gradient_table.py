"""check_gradients over every row of the op table, on the row's own samples."""

import ctypes
import inspect
import math
import re
from pathlib import Path

import numpy as np
import pytest

import tensorplug as tp
from tensorplug import _core

HEADER = Path(__file__).parents[2] / "api" / "tensorplug" / "runtime.h"
MOST_ELEMENTS = 64
MASK, INDICES, OPERANDS = 18, 19, 17

# Other tests register ops of their own.
NAMES = _core.op_names()
# Their values are unspecified, or are not meant to match their derivatives.
EXEMPT = {"empty_like", "stop_gradient"}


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
    )


class Table:
    """The samples of the op table, which only the C API gives."""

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


def size(shapes):
    return sum(math.prod(shape) for shape in shapes if shape is not None)


def bind(name, params, attrs):
    """The op as a function of its inputs alone."""
    op = tp.op(name)
    signature = inspect.signature(op).parameters

    def function(*inputs):
        args, kwargs = [], {}
        for param in params:
            key = param.name.decode()
            value = inputs if param.kind == OPERANDS else (inputs if param.kind > 15 else attrs)
            if param.kind != OPERANDS:
                value = value[param.position] if param.position < len(value) else None
            if signature[key].kind is inspect.Parameter.POSITIONAL_ONLY:
                args.append(signature[key].default if value is None else value)
            elif value is not None:
                kwargs[key] = value
        return op(*args, **kwargs)

    return function


def draw(rng, name, params, shapes, low, high, is_complex):
    kinds = [param.kind for param in params if param.kind > 15]
    inputs = []
    for i, shape in enumerate(shapes):
        kind = kinds[min(i, len(kinds) - 1)]
        if shape is None:
            inputs.append(None)
            continue
        if kind == MASK:
            values = rng.random(shape) < 0.6
        elif kind == INDICES:
            values = rng.integers(-2, 2, shape)
        else:
            values = rng.uniform(low, high, shape)
            values = np.where(abs(values) < 0.1, values + 0.2, values)
            if is_complex:
                values = values + 1j * rng.uniform(0.2, 0.7, shape)
            if name.startswith("linalg.") and i == 0 and len(shape) > 1:
                # Positive definite, with eigenvalues that lie apart.
                values = values + np.eye(*shape[-2:]) * 4 * np.arange(1, shape[-1] + 1)
        inputs.append(tp.asarray(values))
    return inputs


def inexact(result):
    results = result if isinstance(result, tuple) else (result,)
    return [r for r in results if r.dtype.name.startswith(("float", "bfloat", "complex"))]


def cases(name, is_complex):
    """Functions and arguments within their domain, from the small samples that give floats."""
    rng = np.random.default_rng(0)
    samples = sorted(TABLE.samples(name), key=lambda sample: size(sample[1]))
    limit = max(MOST_ELEMENTS, next((size(s[1]) for s in samples if size(s[1]) > 1), 0))
    for params, shapes, attrs in samples:
        if size(shapes) > limit:
            return
        function = bind(name, params, attrs)
        for low, high in (-0.9, 0.9), (0.1, 0.9), (1.1, 2):
            inputs = draw(rng, name, params, shapes, low, high, is_complex)
            try:
                results = inexact(function(*inputs))
            except TypeError:  # The op does not take this dtype.
                return
            if not any(np.isnan(np.asarray(tp.astype(r, tp.complex128))).any() for r in results):
                break
        wide = all(result.dtype in (tp.float64, tp.complex128) for result in results)
        small = size(result.shape for result in results) <= 4 * MOST_ELEMENTS
        if results and wide and small and inexact(tuple(x for x in inputs if x is not None)):
            yield function, inputs


def without_phase(name, function):
    """Eigenvectors and singular vectors are only defined up to a phase."""
    if name not in ("linalg.eigh", "linalg.eig", "linalg.svd"):
        return function
    return lambda *inputs: [abs(result) for result in function(*inputs)]


def differentiable(is_complex):
    return [name for name in NAMES if name not in EXEMPT and any(cases(name, is_complex))]


REAL, COMPLEX = differentiable(False), differentiable(True)


def test_the_families_are_all_reached():
    assert {"add", "sum", "take", "matmul", "nn.attention", "sum_like", "tril"} <= set(REAL)
    assert {"multiply", "abs", "matmul"} <= set(COMPLEX)
    assert len(REAL) > 90


@pytest.mark.parametrize("name", REAL)
def test_first_order(name):
    for function, inputs in cases(name, False):
        tp.check_gradients(without_phase(name, function), inputs)


@pytest.mark.parametrize("name", COMPLEX)
def test_complex(name):
    for function, inputs in list(cases(name, True))[:4]:
        tp.check_gradients(without_phase(name, function), inputs)


@pytest.mark.parametrize("name", REAL)
def test_second_order(name):
    found = list(cases(name, False))
    sizes = [sum(x.size for x in inputs if x is not None) for _, inputs in found]
    function, inputs = found[next((i for i, n in enumerate(sizes) if n > 3), -1)]
    places = tuple(i for i, x in enumerate(inputs) if x is not None and inexact(x))

    def loss(*inputs):
        results = without_phase(name, function)(*(x if x is None else tp.copy(x) for x in inputs))
        results = inexact(tuple(results) if isinstance(results, (list, tuple)) else results)
        return sum(tp.sum(tp.sin(tp.real(result) + 0.3)) for result in results)

    tp.check_gradients(tp.grad(loss, places), inputs)
