"""A product of bools needs only a float32 kernel and casts."""

import numpy as np
import pytest

import tensorplug as tp

PRODUCTS = []  # The operands' dtypes in each call of the kernel.


@tp.plugin("float_products")
class FloatProducts:
    dtypes = "float32 bool"

    def copy_to_device(self, array):
        return array

    def copy_from_device(self, payload):
        return payload

    def find_kernel(self, op, operands, result):
        def matmul(a, b):
            PRODUCTS.append((a.dtype, b.dtype))
            return np.asarray(a @ b)

        if op == "astype":
            return lambda x, dtype: x.astype(dtype)
        return matmul if op == "matmul" and operands == np.float32 else None


def check_product(a, b):
    PRODUCTS.clear()
    with tp.fallback(False):
        product = tp.asarray(a, device="float_products") @ tp.asarray(b, device="float_products")
    assert product.device is tp.device("float_products")
    assert [(np.float32, np.float32)] == PRODUCTS
    np.testing.assert_array_equal(np.asarray(product), a @ b, strict=True)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7, 5), (5, 9)),
        ((5,), (5,)),
        ((5,), (2, 5, 9)),
        ((2, 1, 7, 5), (3, 5, 4)),
        ((3, 0), (0, 2)),
    ],
)
def test_it_stays_on_the_device_and_equals_numpy(rng, left, right):
    check_product(rng.random(left) < 0.4, rng.random(right) < 0.4)


def test_a_count_of_terms_that_would_wrap_in_a_byte_is_still_true():
    check_product(np.ones((2, 256), bool), np.tile([True, False], (256, 1)))
