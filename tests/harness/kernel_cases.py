"""Inputs and checks for the tests that hold the CPU kernels against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp

BOOL = [np.dtype(bool)]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
FLOATS = [*HALVES, np.dtype(np.float32), np.dtype(np.float64)]
NUMBERS = INTEGERS + FLOATS
REALS = BOOL + NUMBERS
COMPLEXES = [np.dtype(np.complex64), np.dtype(np.complex128)]
# One dtype of each size, for ops that only move elements.
SIZES = [np.dtype(name) for name in ("uint8", "int16", "float32", "complex64", "complex128")]


def _instruction_sets():
    """Those that this machine runs, as the refusal of another lists them."""
    with pytest.raises(ValueError, match="must be one of") as refusal:
        tp.device("cpu(simd=unknown)")
    return str(refusal.value).split("one of ")[1].split(", not")[0].split(", ")


INSTRUCTION_SETS = _instruction_sets()

# Three threads split work unevenly, whatever the machine has.
on_every_cpu = pytest.mark.parametrize(
    "cpu", [f"cpu(simd={name}, threads=3)" for name in INSTRUCTION_SETS], ids=INSTRUCTION_SETS
)
quietly = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def on_one_thread(cpu):
    """The spec of the same instruction set as one of `on_every_cpu`, with no other threads."""
    assert "threads=3" in cpu
    return cpu.replace("threads=3", "threads=1")


def special_values(dtype):
    if dtype in BOOL:
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = [info.min, info.min + 1, -7, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max]
        return np.array([value for value in values if value >= info.min], dtype)
    info = ml_dtypes.finfo(dtype)
    limits = [info.smallest_subnormal, info.smallest_normal, info.max, np.inf]
    values = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 20, 88.5, 100, 200, *map(float, limits)])
    return np.concatenate([values, -values, [np.nan]]).astype(dtype)


def random(rng, shape, dtype):
    if dtype in BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        return np.asarray(values >> rng.integers(0, info.bits, shape, dtype))
    values = np.asarray(rng.standard_normal(shape))
    if np.dtype(dtype).kind == "c":
        values = np.asarray(values + 1j * rng.standard_normal(shape))
    return values.astype(dtype)


def _dense(rng, array):
    return array


def _permuted(rng, array):
    order = rng.permutation(array.ndim)
    return array.transpose(order).copy().transpose(np.argsort(order))


def _stepped(rng, array):
    steps = rng.choice([-2, -1, 1, 2], array.ndim)
    room = np.zeros(np.array(array.shape, int) * abs(steps), array.dtype)
    view = room[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = array
    return view


def _repeated(rng, array):
    kept = (slice(None) if rng.random() < 0.5 else slice(1) for _ in array.shape)
    return np.broadcast_to(array[(*kept, ...)], array.shape)


def _misaligned(rng, array):
    view = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), offset=1)
    view[...] = array
    return view


WRITABLE_LAYOUTS = [_dense, _permuted, _stepped, _misaligned]
LAYOUTS = [*WRITABLE_LAYOUTS, _repeated]


def sample(rng, shape, dtype, layouts=LAYOUTS):
    """Random values, laid out in memory in a random way."""
    return layouts[rng.integers(len(layouts))](rng, random(rng, shape, dtype))


def call(cpu, name, *arguments, **keywords):
    """Runs an op on arrays where they lie, with no fallback, and gives an array."""

    def share(value):
        if isinstance(value, list):
            return [share(item) for item in value]
        is_array = isinstance(value, np.ndarray)
        return tp.asarray(value, device=cpu, copy=False) if is_array else value

    with tp.fallback(False):
        result = tp.op(name)(*map(share, arguments), **keywords)
    return np.asarray(result)


def widened(array):
    """Floats as float64, in which references are computed."""
    return array.astype(np.float64) if array.dtype in FLOATS else array


def assert_same(found, expected, case=""):
    """Equal in dtype, shape and value; zeros in their sign too."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), case
    found, expected = widened(found), widened(expected)
    if not np.array_equal(found, expected, equal_nan=found.dtype.kind in "fc"):
        np.testing.assert_array_equal(found, expected, err_msg=str(case))
    if found.dtype.kind == "f":
        zeros = expected == 0
        assert np.array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros])), case


def assert_close(found, exact, dtype, epsilons, scale=None, case=""):
    """Within so many epsilons of `scale`, which is by default the exact value."""
    exact = np.asarray(exact)
    assert (found.dtype, found.shape) == (dtype, exact.shape), case
    info = ml_dtypes.finfo(dtype)
    found, rounded = widened(found), widened(exact.astype(dtype))
    scale = np.maximum(abs(exact) if scale is None else scale, float(info.smallest_normal))
    # Halves are computed in float32, and rounded once.
    bound = (0.51 if dtype in HALVES else epsilons) * float(info.eps) * scale
    near = np.isfinite(rounded) & (abs(found - exact) <= bound)
    right = near | (found == rounded) | (np.isnan(found) & np.isnan(exact))
    assert right.all(), f"{case}: found {found[~right][:5]}, expected {exact[~right][:5]}"
