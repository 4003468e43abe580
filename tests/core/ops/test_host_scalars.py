"""A Python number beside a narrow float is not rounded before the op."""

import numpy as np
import pytest

import tensorplug as tp
import xla_cpu

ARITHMETIC = ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow"]
ARITHMETIC += ["atan2", "hypot", "logaddexp"]


@pytest.fixture(
    params=["cpu", "parallel(cpu, cpu)", "copyonly", pytest.param("pjrt", marks=pytest.mark.peers)]
)
def device(request):
    if request.param == "copyonly":
        return request.getfixturevalue("copyonly")
    return tp.device(xla_cpu.spec() if request.param == "pjrt" else request.param)


@pytest.mark.parametrize(
    ("dtype", "values", "function", "expected"),
    [
        (tp.float16, [0.25, 0], lambda x: x * 65536.0, [16384, 0]),
        (tp.float16, [8750], lambda x: x / 70000, [0.125]),
        (tp.float16, [32768], lambda x: x * 2.0**-30, [2.0**-15]),
        (tp.float16, [2048], lambda x: 2049 - x, [1]),
        (tp.bfloat16, [256], lambda x: x - 257, [-1]),
        (tp.bfloat16, [2.0**-100, 0], lambda x: x * 2.0**200, [2.0**100, 0]),
        (tp.float32, [2.0**-100, 0], lambda x: x / 2.0**-200, [2.0**100, 0]),
        (tp.complex64, [2.0**-100, 0], lambda x: x * (2.0**200 * 1j), [2.0**100 * 1j, 0]),
    ],
)
def test_arithmetic(device, wrap, dtype, values, function, expected):
    found = wrap(function)(tp.asarray(values, dtype=dtype, device=device))
    assert (found.dtype, found.device, found.tolist()) == (dtype, device, expected)


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16], ids=str)
@pytest.mark.parametrize("name", ARITHMETIC)
def test_halves_round_the_result_of_float32(name, dtype, wrap):
    op = tp.op(name)
    x = tp.asarray([0.001, 0.3, 1, 1.5, 7, 300, 60000], dtype=dtype)
    for number in 0.1, 1e-8, 2049, 70000.0:
        for function in lambda x, n=number: op(x, n), lambda x, n=number: op(n, x):
            found = wrap(function)(x)
            assert found.dtype == dtype
            assert found.tolist() == tp.astype(function(tp.astype(x, tp.float32)), dtype).tolist()


def test_a_comparison_rounds_a_number_only_within_the_range(device, wrap):
    def compare(x):
        return x == 70000, x > 70000, x < 1e-10, x == 0.1

    found = wrap(compare)(tp.asarray([0, 0.1, np.inf], dtype=tp.float16, device=device))
    assert [x.tolist() for x in found] == [[0, 0, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0]]


def test_in_place_and_under_a_tape(device, wrap):
    x = tp.asarray([0.25, 0], dtype=tp.float16, device=device)
    gradient = wrap(tp.grad(lambda x: tp.sum(x * 65536.0 * 0.125)))(x)
    assert (gradient.dtype, gradient.tolist()) == (tp.float16, [8192, 8192])
    x *= 65536.0
    assert (x.dtype, x.tolist()) == (tp.float16, [16384, 0])
