"""`tp.pad` against NumPy."""

import numpy as np
import pytest

import tensorplug as tp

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
    ],
)
def test_bad_calls(call, kind, message):
    with pytest.raises(kind, match=message):
        call(tp.ones((2, 3)))
