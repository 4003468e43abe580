"""Calls of any op in the table, and a check of a device's results against the CPU's."""

import inspect
import math
import re

import ml_dtypes
import numpy as np

import tensorplug as tp
from kernel_cases import random, special_values
from op_table import BYTES, INDICES, MASK, OPERAND, OPERANDS, TABLE, constant, row_of
from tensorplug._core import OutOfRangeError

REFERENCE = "cpu(simd=none)"
# What an op says of a dtype that it does not take, and a device of one that it lacks.
REFUSAL = r"takes .*, not|does not hold|stands in for|imaginary part|bits of a bool"
# Like sums, these may overflow in float32 where the result does not.
OVERFLOWS_ON_THE_WAY = ("prod", "cumulative_prod", "std", "var", "nn.rms_norm")
TRAITS = {
    name: constant(f"TP_TRAIT_{name}")
    for name in [
        "SUMS_TERMS",
        "ABSOLUTE_BELOW_ONE",
        "NORMWISE",
        "ROUNDS_COMPLEX",
        "OWN_PRECISION",
        "EITHER_ZERO",
        "UNSPECIFIED",
        "FINITE_INPUTS",
        "SORTED_INPUT",
    ]
}


def has_trait(name, trait):
    return bool(row_of(name).traits & TRAITS[trait])


def is_inexact(dtype):
    return dtype.kind in "fcV"


def widened(x):
    if not isinstance(x, np.ndarray) or not is_inexact(x.dtype):
        return x
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def joined(real, imag, dtype):
    z = np.empty(np.broadcast(real, imag).shape, dtype)
    z.real, z.imag = real, imag
    return z


def specials(dtype):
    if dtype.kind != "c":
        return special_values(dtype)
    parts = np.array([0, -0.0, 0.5, 1, -1, 2, -3, np.inf, -np.inf, np.nan])
    return joined(parts[:, None], parts, dtype).ravel()


class Case:
    """One call. Arguments are by the name of their parameter, and arrays become tensors."""

    def __init__(self, name, **arguments):
        self.name, self.arguments = name, arguments

    def __repr__(self):
        shown = {key: getattr(x, "shape", x) for key, x in self.arguments.items()}
        return f"{self.name}({shown})"

    def run(self, device, convert=lambda x: x, wrap=lambda function: function):
        op = tp.op(self.name)
        parameters = inspect.signature(op).parameters

        def placed(x):
            if isinstance(x, list):
                return [placed(each) for each in x]
            return tp.asarray(convert(x), device=device)

        tensors = {
            key: placed(x) for key, x in self.arguments.items() if isinstance(x, np.ndarray | list)
        }

        def call(tensors):
            named = {**self.arguments, **tensors}
            if "device" in parameters:
                named["device"] = device
            by_place = [
                named.pop(key, parameter.default)
                for key, parameter in parameters.items()
                if parameter.kind is parameter.POSITIONAL_ONLY
            ]
            return op(*by_place, **named)

        results = wrap(call)(tensors)
        return [np.asarray(x) for x in (results if isinstance(results, tuple) else [results])]

    def check(self, device, wrap=lambda function: function):
        """Returns False if the op refuses the dtypes, or if the device lacks one."""
        try:
            rounded = self.run(REFERENCE)
            with tp.fallback(False):
                found = self.run(device, wrap=wrap)
        except (TypeError, OutOfRangeError) as error:
            if not re.search(REFUSAL, str(error)):
                raise
            return False
        if has_trait(self.name, "UNSPECIFIED"):
            assert found[0].shape == rounded[0].shape
            return True
        if is_inexact(found[0].dtype) and self.promotes_integers():
            return True
        exact = rounded if has_trait(self.name, "OWN_PRECISION") else self.run(REFERENCE, widened)
        for got, wanted in zip(found, exact, strict=True):
            assert got.shape == wanted.shape, self
            wrong = self.errors(got, wanted)
            if wrong.any():
                index = tuple(np.argwhere(wrong)[0].tolist())
                inputs = [
                    x[index]
                    for x in self.arguments.values()
                    if isinstance(x, np.ndarray) and x.shape == got.shape
                ]
                raise AssertionError(
                    f"{wrong.sum()} wrong in {got.dtype}: {inputs} at {index} gave {got[index]}, "
                    f"not {wanted[index]}, in {self}"
                )
        return True

    def promotes_integers(self):
        """To which float is then up to the device. Other cases check the op in that float."""
        x = self.arguments.get("x", self.arguments.get("x1"))
        return x is not None and not is_inexact(x.dtype) and "dtype" not in self.arguments

    def scale(self, wanted):
        size = np.abs(wanted)
        if has_trait(self.name, "SUMS_TERMS"):
            magnitudes = lambda x: abs(widened(x)) if is_inexact(x.dtype) else x  # noqa: E731
            size = np.abs(self.run(REFERENCE, magnitudes)[0])
        if has_trait(self.name, "NORMWISE"):
            size = size.max(initial=0)
        return np.maximum(size, 1) if has_trait(self.name, "ABSOLUTE_BELOW_ONE") else size

    @np.errstate(all="ignore")
    def errors(self, got, wanted):
        if not is_inexact(got.dtype):
            # Infinity becomes the limit of the dtype that stands in for one of 64 bits.
            is_narrowed = self.name == "astype" and got.dtype != wanted.dtype
            if is_narrowed and is_inexact(self.arguments["x"].dtype):
                wanted = np.clip(wanted, np.iinfo(got.dtype).min, np.iinfo(got.dtype).max)
            return got != wanted.astype(got.dtype)
        info = ml_dtypes.finfo(got.dtype)
        tolerance = row_of(self.name).tolerance
        if (
            has_trait(self.name, "ROUNDS_COMPLEX")
            and next(iter(self.arguments.values())).dtype.kind == "c"
        ):
            tolerance = 4
        if info.bits == 64:
            tolerance *= 2  # The reference may err as far.
        allowed = tolerance * (float(info.eps) * self.scale(widened(wanted)))
        allowed += tolerance * float(info.smallest_subnormal)
        rounded = widened(wanted.astype(got.dtype))
        got, wanted = widened(got), widened(wanted)
        wrong = np.zeros(got.shape, bool)
        for part in (np.real, np.imag):
            a, b = part(got), part(rounded)
            near = np.isfinite(a) & np.isfinite(part(wanted)) & (abs(a - part(wanted)) <= allowed)
            near |= np.isfinite(a) & np.isfinite(b) & ~np.isfinite(allowed)
            wrong |= ~((a == b) | (np.isnan(a) & np.isnan(b)) | near)
        if got.dtype.kind != "c" and not has_trait(self.name, "EITHER_ZERO"):
            exact_zero = (wanted == 0) & (got == 0) & (self.scale(wanted) == 0)
            if not has_trait(self.name, "SUMS_TERMS"):
                wrong |= exact_zero & (np.signbit(got) != np.signbit(wanted))
        return wrong


def operand(rng, name, shape, dtype, special):
    if special:
        values = specials(dtype)
        if name in OVERFLOWS_ON_THE_WAY or has_trait(name, "SUMS_TERMS"):
            with np.errstate(invalid="ignore"):
                size = abs(widened(values))
                values = values[(size == 0) | ((size >= 0.5) & (size < 4)) | ~np.isfinite(size)]
        return np.asarray(rng.choice(values, shape))
    return random(rng, shape, dtype)


def cases_of(rng, name, dtype, most_elements):
    """The op's samples, with random values and with special ones."""
    # A row of equal values has no variance for layer_norm to divide by.
    takes_specials = not has_trait(name, "FINITE_INPUTS") and name != "nn.layer_norm"
    # Which part of a product of complex infinities is NaN depends on the order of the factors.
    takes_specials &= not (dtype.kind == "c" and name.endswith("prod"))
    for params, shapes, attrs in TABLE.samples(name):
        if any(math.prod(shape) > most_elements for shape in shapes if shape is not None):
            continue
        for special in [False, True][: 1 + takes_specials]:
            arguments = {}
            for param in params:
                key, kind = param.name.decode(), param.kind
                if kind < OPERAND:
                    if attrs[param.position] is not None:
                        arguments[key] = attrs[param.position]
                elif kind == OPERANDS:
                    arguments[key] = [operand(rng, name, x, dtype, special) for x in shapes]
                elif param.position >= len(shapes) or (shape := shapes[param.position]) is None:
                    continue
                elif kind == INDICES:
                    length = min(shapes[0], default=1) if key == "indices" else 100
                    arguments[key] = np.asarray(rng.integers(-length, length, shape, np.int32))
                else:
                    own = {MASK: np.dtype(bool), BYTES: np.dtype(np.uint8)}.get(kind, dtype)
                    arguments[key] = operand(rng, name, shape, own, special)
            # Their values depend on the dtype, whose default differs between devices.
            if name in ("random.uniform", "random.normal"):
                arguments["dtype"] = tp.float32
            if has_trait(name, "SORTED_INPUT"):
                arguments["x1"] = np.sort(widened(arguments["x1"])).astype(dtype)
            if name == "pow" and dtype.kind == "i":
                arguments["x2"] = np.asarray(arguments["x2"] & np.iinfo(dtype).max)
            yield Case(name, **arguments)
