"""What the shared helpers offer beyond PyTorch's ops, whose own samples test the rest."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorplug as tp
from tensorplug._frontend import convolution, indexing, pooling


def test_it_imports_no_other_library(run_python):
    script = """
        import sys
        from tensorplug._frontend import convolution, indexing, norms, pooling, resampling
        print(sorted({"numpy", "onnx", "torch"} & set(sys.modules)))
    """
    assert run_python(script).strip() == "[]"


@pytest.mark.parametrize(
    ("reduce", "ufunc"),
    [("sum", np.add), ("prod", np.multiply), ("max", np.maximum), ("min", np.minimum)],
)
def test_scatters_combine_repeated_and_negative_indices(reduce, ufunc, rng, wrap):
    x, values = rng.uniform(0.5, 2, (4, 3)), rng.uniform(0.5, 2, (37, 2))
    index = rng.integers(-4, 4, (37, 2))
    expected = x.copy()
    ufunc.at(expected, (index, np.arange(2)), values)
    operands = [tp.asarray(each) for each in (x, index, values)]
    assert_allclose(wrap(indexing.scatter_elements)(*operands, 0, reduce), expected)
    with pytest.raises(IndexError):
        wrap(indexing.scatter_elements)(operands[0], operands[1] + 1, operands[2], 0, reduce)


def test_a_subscript_whose_arrays_stand_apart(rng):
    x, values = rng.normal(size=(3, 4, 5)), rng.normal(size=(2, 4))
    first, last = np.array([2, -3]), np.array([1, -1])
    arrays = [tp.asarray(first), None, tp.asarray(last)]
    result = indexing.scatter_at(tp.asarray(x, copy=True), arrays, tp.asarray(values))
    x[first, :, last] = values
    assert_array_equal(result, x)


@pytest.mark.parametrize("count_padding", [False, True])
def test_averages_with_uneven_padding_and_an_overhanging_window(count_padding):
    x = tp.asarray([[[1.0, 2, 3, 4, 5, 6, 7]]])
    windows = pooling.Windows([4], [3], [2], [0], [1], ceil_mode=True)
    expected = [3 / (4 if count_padding else 2), 14 / 4, 18 / 3]
    assert_allclose(pooling.avg_pool(x, windows, count_padding)[0, 0], expected)


def test_the_gradients_of_a_convolution_with_uneven_padding(rng):
    x, weight = tp.asarray(rng.normal(size=(2, 4, 9))), tp.asarray(rng.normal(size=(6, 2, 3)))
    geometry = convolution.Geometry(stride=[2], low=[3], dilation=[2], groups=2)
    result = convolution.conv(x, weight, None, geometry, high=[0])
    grad = tp.asarray(rng.normal(size=result.shape))
    # The result is linear in each operand, so each gradient gives the same inner product.
    product = tp.sum(result * grad).item()
    of_x = convolution.conv_transpose(grad, weight, None, geometry, [9])
    of_weight = convolution.weight_gradient(x, grad, geometry, [3])
    assert tp.sum(of_x * x).item() == pytest.approx(product)
    assert tp.sum(of_weight * weight).item() == pytest.approx(product)
