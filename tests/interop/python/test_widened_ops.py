"""pad, top_k and matmul with a dtype, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp
from python_calls import python_functions_run_by

WIDTHS = [
    0,
    2,
    (1,),
    (0, 3),
    [(9, 14)],
    ((1, 0), (0, 0), (2, 7)),
    [[1], [2], [0]],
    np.array([1, 2]),
]


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
def test_pad(mode, device, wrap):
    array = np.arange(1, 9, dtype=np.int16).reshape(4, 1, 2)
    x = tp.asarray(array, device=device, copy=True)
    for width in WIDTHS:
        padded = wrap(lambda x, width=width: tp.pad(x, width, mode))(x)
        np.testing.assert_array_equal(np.asarray(padded), np.pad(array, width, mode), strict=True)
        padded[...] = 0
    assert x.tolist() == array.tolist()
    assert tp.pad(x[0, 0, 0], 1, mode).tolist() == 1
    assert tp.pad(x[:0], ((0, 0), (1, 1), (0, 1)), mode).shape == (0, 3, 3)


@pytest.mark.parametrize("values", [7, 2.9, (3, 4), ((1, 2), (3, 4)), np.float32(-1)])
@pytest.mark.parametrize("dtype", ["int8", "float32", "bool"])
def test_constant_values(values, dtype, device):
    for array in np.zeros((2, 3), dtype), np.zeros((0, 1), dtype):
        padded = tp.pad(tp.asarray(array, device=device), (1, 2), constant_values=values)
        expected = np.pad(array, (1, 2), constant_values=values)
        np.testing.assert_array_equal(np.asarray(padded), expected, strict=True)


def test_gradients_of_pad(rng):
    x = rng.normal(size=(2, 3))
    tp.check_gradients(lambda x: tp.pad(x, (1, 4), "reflect"), (x,))
    tp.check_gradients(lambda x, value: tp.pad(x, (1, 2), constant_values=value), (x, 0.5))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: tp.pad(x, -1), ValueError, "pad: pad_width must not be negative"),
        (lambda x: tp.pad(x, 1.0), TypeError, "pad: pad_width takes integers"),
        (lambda x: tp.pad(x, (1, 2, 3)), ValueError, "pad: pad_width must be .* the 2 axes"),
        (lambda x: tp.pad(x, [(1, 1)] * 3), ValueError, "pad: pad_width must be"),
        (lambda x: tp.pad(x, [(1, 1), 2]), ValueError, "pad: pad_width must be"),
        (lambda x: tp.pad(x, []), ValueError, "pad: pad_width must be"),
        (lambda x: tp.pad(x, 1, "mean"), ValueError, "pad: mode must be one of constant, edge"),
        (lambda x: tp.pad(x, 1, "edge", constant_values=1), ValueError, "no constant_values"),
        (lambda x: tp.pad(x, 1, constant_values=[1] * 3), ValueError, "constant_values must be"),
        (lambda x: tp.pad(x[:0], 1, "wrap"), ValueError, "cannot extend axis 0"),
        (lambda x: tp.top_k(x, 4), ValueError, "top_k.*cannot take 4 elements"),
        (lambda x: tp.top_k(x, 1, mode="most"), ValueError, "top_k.*most"),
        (lambda x: tp.matmul(x, x.T, dtype=int), TypeError, "float64 does not fit .* int64"),
        (lambda x: tp.matmul(x, x.T, dtype="real"), TypeError, "matmul: expected a dtype"),
    ],
)
def test_bad_calls(call, kind, message):
    with pytest.raises(kind, match=message):
        call(tp.ones((2, 3)))


def test_top_k_names_its_results(wrap):
    x = tp.asarray([[3, 1], [9, 1], [3, 0]])
    found = wrap(lambda x: tp.top_k(x, 2, axis=0))(x)
    assert (found.values.tolist(), found.indices.tolist()) == ([[9, 1], [3, 1]], [[1, 0], [0, 1]])
    assert tp.top_k(x, 1, mode="smallest").values.tolist() == [[1], [1], [0]]


@pytest.mark.parametrize(
    ("first", "second", "result", "op"),
    [
        ("int8", "int8", "int32", "wide_matmul"),
        ("uint8", "int8", "int32", "wide_matmul"),
        ("uint16", "uint16", "int32", "wide_matmul"),
        ("float16", "float16", "float32", "wide_matmul"),
        (ml_dtypes.bfloat16, "int8", "float32", "wide_matmul"),
        ("int8", "int8", "int64", "matmul"),
        ("int8", "uint8", "float32", "matmul"),
        ("bool", "bool", "int32", "matmul"),
        ("float64", "float16", "float32", "matmul"),
    ],
)
def test_matmul_with_a_dtype(first, second, result, op, device, rng):
    a, b = rng.integers(0, 128, (2, 3, 70)).astype(first), rng.integers(0, 128, 70).astype(second)
    x, y = tp.asarray(a, device=device), tp.asarray(b, device=device)
    product = np.asarray(tp.matmul(x, y, dtype=result))
    np.testing.assert_array_equal(product, a.astype(result) @ b.astype(result), strict=True)
    assert f" {op}(" in tp.jit(tp.matmul).ir(x, y, dtype=result, stage="traced")


def test_a_plain_matmul_runs_no_python_code():
    x = tp.ones(2)
    assert python_functions_run_by(tp.matmul, x, x) == (2, [])
