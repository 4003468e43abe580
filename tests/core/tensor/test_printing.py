"""How tensors print."""

import numpy as np
import pytest

import tensorplug as tp


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (np.float32(0.1), "0.1"),
        (np.array([True, False]), "[ True, False]"),
        (np.array([-128, 5], np.int8), "[-128,    5]"),
        (np.array([2**64 - 1], np.uint64), "[18446744073709551615]"),
        (np.array([-np.nan, -np.inf, 1e20]), "[  nan,  -inf, 1e+20]"),
        (np.array([[10, 0.25], [-0.5, np.inf]]), "[[10.  ,  0.25],\n        [-0.5 ,   inf]]"),
        (np.array([0.1, 1000.5, 65504], np.float16), "[    0.1,  1000.5, 65504. ]"),
        (np.array([1 - 2j], np.complex64), "[1.-2.j]"),
        (np.zeros((2, 0)), "[]"),
        (np.arange(4).reshape(2, 2).T, "[[0, 2],\n        [1, 3]]"),
        (np.arange(2000), "[   0,    1,    2, ..., 1997, 1998, 1999]"),
    ],
)
def test_values_then_shape_dtype_and_device(array, text):
    assert repr(tp.asarray(array)) == (
        f"Tensor({text}, shape={array.shape}, dtype={array.dtype}, device=cpu:0)"
    )


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16, tp.float8_e4m3fn])
def test_small_floats_print_digits_that_identify_them(dtype, rng):
    x = tp.asarray(rng.uniform(-1, 1, 200) * 2.0 ** rng.integers(-8, 9, 200), dtype=dtype)
    shown = [float(cell) for cell in repr(x).removeprefix("Tensor([").split("]")[0].split(",")]
    assert tp.asarray(shown, dtype=dtype).tolist() == x.tolist()


def test_only_what_is_shown_is_read():
    huge = tp.broadcast_to(tp.asarray(2, dtype=tp.float16), (2**50,))
    assert repr(huge).startswith("Tensor([2., 2., 2., ..., 2., 2., 2.]")


def test_many_axes_print_quickly():
    assert len(repr(tp.broadcast_to(tp.asarray(1), (2,) * 40))) < 2_000_000
