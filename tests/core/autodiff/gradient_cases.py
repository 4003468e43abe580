"""The differentiable rows of the op table, as functions with arguments from their samples."""

import inspect
import math

import numpy as np

import tensorplug as tp
from op_table import BYTES, INDICES, MASK, OPERAND, OPERANDS, TABLE
from tensorplug import _core

MOST_ELEMENTS = 64

# Read as the tests are collected, before any of them registers an op of its own.
NAMES = _core.op_names()
# Their values are unspecified, or are not meant to match their derivatives.
EXEMPT = {"empty_like", "stop_gradient"}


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
            if param.kind == OPERANDS:
                value = inputs
            else:
                values = inputs if param.kind >= OPERAND else attrs
                value = values[param.position] if param.position < len(values) else None
            if signature[key].kind is inspect.Parameter.POSITIONAL_ONLY:
                args.append(signature[key].default if value is None else value)
            elif value is not None:
                kwargs[key] = value
        return op(*args, **kwargs)

    given = {p.name.decode(): attrs[p.position] for p in params if p.kind < OPERAND}
    function.attrs = {k: signature[k].default if v is None else v for k, v in given.items()}
    return function


def draw(rng, name, params, shapes, low, high, is_complex):
    kinds = [param.kind for param in params if param.kind >= OPERAND]
    inputs = []
    for i, shape in enumerate(shapes):
        kind = kinds[min(i, len(kinds) - 1)]
        if shape is None:
            inputs.append(None)
            continue
        if kind == MASK:
            values = rng.random(shape) < 0.6
        elif kind == BYTES:
            values = rng.integers(0, 256, shape, np.uint8)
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
