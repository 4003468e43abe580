"""`tp.matmul` with a dtype for its result, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp
from python_calls import python_functions_run_by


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


@pytest.mark.parametrize(
    ("dtype", "message"),
    [(int, "float64 does not fit .* int64"), ("real", "matmul: expected a dtype")],
)
def test_a_bad_dtype_is_refused(dtype, message):
    x = tp.ones((2, 3))
    with pytest.raises(TypeError, match=message):
        tp.matmul(x, x.T, dtype=dtype)
