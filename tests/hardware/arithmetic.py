"""Results that XLA would get wrong on a GPU, if it were left alone."""

from functools import partial

import numpy as np
from numpy.testing import assert_array_equal

import tensorplug as tp
from stage import check, open_device

device, _, _ = open_device()


def both_ways(function, *arrays):
    """The function's result, eager and then jitted, as NumPy's arrays."""
    for run in (function, tp.jit(function)):
        with tp.fallback(False):
            yield np.asarray(run(*(tp.asarray(array, device=device) for array in arrays)))


def whole_quotients():
    quotient, divisor = np.mgrid[-999:1000, 1:1000].astype(np.float32)
    for function in (tp.divide, tp.floor_divide):
        for found in both_ways(function, quotient * divisor, divisor):
            assert_array_equal(found, quotient)


def special_quotients():
    values = np.float32([0, -0.0, 1, -2, 2**-100, 2**100, np.inf, -np.inf, np.nan])
    a, b = np.meshgrid(values, values)
    with np.errstate(all="ignore"):
        wanted = a / b
    for found in both_ways(tp.divide, a, b):
        assert_array_equal(found, wanted)
        assert_array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]))


def a_product_of_halves_is_rounded_once():
    a, b = np.float16([1 + 2**-10, -1]), np.float16([1 + 2**-10, 1 + 2**-9])
    for found in both_ways(tp.matmul, a * 256, b * 256):
        assert found == 2**-4


def a_convolution_of_halves_overflows():
    x, w = np.full((2, 3, 6, 4), 200, np.float16), np.full((4, 3, 3, 3), -200, np.float16)
    for found in both_ways(lambda x, w: tp.nn.conv(x, w, padding=1), x, w):
        assert_array_equal(found, -np.inf)


def convolve_in_bfloat16(*operands, groups=1):
    halves = (tp.astype(each, tp.bfloat16) for each in operands)
    return tp.astype(tp.nn.conv(*halves, groups=groups), tp.float32)


def a_convolution_is_rounded_after_its_bias():
    for groups in (1, 8):
        w = np.zeros((8, 8 // groups, 1, 2), np.float32)
        w[:, 0] = [256, 1]
        operands = np.ones((2, 8, 4, 4), np.float32), w, np.full(8, -256, np.float32)
        for found in both_ways(partial(convolve_in_bfloat16, groups=groups), *operands):
            assert_array_equal(found, 1)


def a_convolution_with_one_result_is_rounded_once():
    x = np.full((1, 1, 1), 17, np.float32)
    for found in both_ways(convolve_in_bfloat16, x, x, np.float32([-288])):
        assert found == 1


for function in (
    whole_quotients,
    special_quotients,
    a_product_of_halves_is_rounded_once,
    a_convolution_of_halves_overflows,
    a_convolution_is_rounded_after_its_bias,
    a_convolution_with_one_result_is_rounded_once,
):
    check(function.__name__.replace("_", " "), function)
