"""A jitted program rounds, overflows and wraps after each op, as the ops do one by one."""

import operator
import random

import numpy as np
import pytest

import tensorplug as tp
from xla_cpu import spec

pytestmark = pytest.mark.peers


def on_xla(values, dtype):
    return tp.astype(tp.asarray(values, device=spec()), getattr(tp, dtype))


@pytest.mark.parametrize(
    ("function", "dtype", "given", "expected"),
    [
        (lambda x: x / 1e-5, "float16", [0, 0.001], [0, 100.0625]),
        (lambda x: x / 49, "float64", [49], [1]),
        (lambda x: tp.log(tp.exp(x)), "float32", [95], [np.inf]),
        (lambda x: tp.exp(x) * tp.exp(-x), "float32", [100], [np.nan]),
        (lambda x: tp.sqrt(x * x), "float32", [1e20], [np.inf]),
        (lambda x: (x + 1e8) - 1e8, "float32", [1], [0]),
        (lambda x: x * 1e30 * 1e-30, "float32", [1e10], [np.inf]),
        (lambda x: 1 / (x + 0), "float32", [-0.0], [np.inf]),
        (lambda x: x * x - (-x) * (-x), "float32", [1000.1], [0]),
        (lambda x: x * (x < 0), "float32", [np.inf], [np.nan]),
        (lambda x: x * x / x, "float16", [300], [np.inf]),
        (lambda x: (x + 256) - 256, "bfloat16", [0.5], [0]),
        (lambda x: x - tp.astype(tp.astype(x, tp.bfloat16), x.dtype), "float32", [257], [1]),
        (lambda x: tp.abs(x * x), "int32", [50000], [2**32 - 50000**2]),
        (lambda x: x + 1 > 5, "int32", [2**31 - 1], [False]),
        (tp.nn.layer_norm, "float32", [1000] * 768, [0] * 768),
        (lambda x: tp.nn.softmax(x * 0.1), "float32", [3e12, 0], [1, 0]),
    ],
)
def test_ops_are_not_merged(function, dtype, given, expected):
    for run in (function, tp.jit(function)):
        np.testing.assert_array_equal(run(on_xla(given, dtype)).tolist(), expected)


def test_a_known_exponent_changes_only_the_last_bits():
    def powers(x):
        return [tp.exp(x * 30) ** n for n in (0.5, 2)] + [x**n for n in (-1, -0.5, 0, 0.5, 1, 2, 3)]

    x = on_xla([0.0, -0.0, 0.1, -3, 4, 1e20, np.inf, -np.inf, np.nan], "float32")
    for found, eager in zip(tp.jit(powers)(x), powers(x), strict=True):
        np.testing.assert_allclose(found.tolist(), eager.tolist(), rtol=3e-7)


def through(dtype):
    return lambda x: tp.astype(tp.astype(x, dtype), x.dtype)


def as_number(compare):
    return lambda a, b: tp.astype(compare(a, b), a.dtype)


# The second operand may be a Python number.
ANY_NUMBER = [operator.add, operator.sub, operator.mul] * 3 + [
    lambda a, b: b - a,
    lambda a, b: -a,
    lambda a, b: a * a,
    lambda a, b: a[::-1],
    lambda a, b: a * tp.broadcast_to(a[7], a.shape),
    lambda a, b: a + tp.zeros_like(a),
    as_number(operator.eq),
]
REAL = [
    lambda a, b: tp.abs(a),
    lambda a, b: tp.sign(a),
    lambda a, b: tp.where(a < b, a, b),
    lambda a, b: through(tp.int8)(a),
    operator.floordiv,
    operator.mod,
    tp.maximum,
    tp.minimum,
    as_number(operator.ge),
    as_number(operator.lt),
]
INEXACT = [operator.truediv, lambda a, b: b / a] * 2 + [
    lambda a, b, f=f: f(a) for f in (tp.exp, tp.log, tp.sqrt) * 2
]
FLOAT = [
    lambda a, b, f=f: f(a)
    for f in (tp.tanh, tp.log1p, tp.floor, tp.nn.relu, through(tp.float16), through(tp.bfloat16))
] + [lambda a, b: tp.abs(a) ** tp.flip(a)]
INTEGER = [operator.and_, operator.xor, lambda a, b: a >> 3, lambda a, b: a << 5]

FLOAT_NUMBERS = [0.0, -0.0, 1, -1, 2, 0.5, 3, 49, 1e-4, 0.1, 6e4]
FLOAT_VALUES = [*FLOAT_NUMBERS, np.inf, -np.inf, np.nan, 95, -95, 300, 1e20, -1e-20, 1e200, 1000.1]
INTEGER_NUMBERS = [0, 1, 2, 3, 4, 7, 100, 127]
INTEGER_VALUES = [*INTEGER_NUMBERS, -1, -128, 50000, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]
KINDS = {
    "float": (ANY_NUMBER + REAL + INEXACT + FLOAT, FLOAT_NUMBERS, FLOAT_VALUES),
    "int": (ANY_NUMBER + REAL + INTEGER, INTEGER_NUMBERS, INTEGER_VALUES),
}


def random_program(seed, ops, numbers):
    """Each op reads the value before it, and a number or any earlier value."""

    def program(x, y):
        choose = random.Random(seed)
        values = [y, x]
        for _ in range(choose.randint(2, 6)):
            first = values[-1] if choose.random() < 0.8 else choose.choice(values)
            second = choose.choice(numbers if choose.random() < 0.4 else values)
            values.append(choose.choice(ops)(first, second))
        return values[-1]

    return program


@pytest.mark.parametrize(
    ("dtype", "seeds"),
    [(dtype, range(20)) for dtype in ("float32", "float16", "int32")]
    + [
        pytest.param(dtype, range(20, 320), marks=pytest.mark.long)
        for dtype in ("float32", "float16", "bfloat16", "float64", "int8", "int32", "int64")
    ],
)
def test_random_elementwise_programs_give_their_eager_results(dtype, seeds):
    ops, numbers, special = KINDS["int" if "int" in dtype else "float"]
    spread = np.random.default_rng(0).normal(0, 30, 10).astype(np.asarray(special).dtype)
    values = np.concatenate([special, spread])
    x, y = (on_xla(grid.ravel(), dtype) for grid in np.meshgrid(values, values))
    for start in seeds[::20]:
        programs = {seed: random_program(seed, ops, numbers) for seed in range(start, start + 20)}
        jitted = tp.jit(lambda x, y, programs=programs: [f(x, y) for f in programs.values()])
        for (seed, program), found in zip(programs.items(), jitted(x, y), strict=True):
            eager = program(x, y)
            np.testing.assert_array_equal(found.tolist(), eager.tolist(), f"seed {seed}")
