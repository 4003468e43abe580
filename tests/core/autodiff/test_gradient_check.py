"""check_gradients tells right derivatives from wrong ones."""

import numpy as np
import pytest

import tensorplug as tp

X = np.array([0.3, -1.2, 2.0])


def test_reports_the_worst_entry():
    weights = tp.asarray([1, 1.001, 1.1])
    wrong = tp.with_derivative(tp.sin, lambda g, y, x: g * tp.cos(x) * weights)
    message = (
        r"derivative of output 1\[2\] with respect to input 1\[2\] is -0.45776152 in \w+ mode and "
        r"-0.41614683\d by central differences, a relative error of 0.091"
    )
    with pytest.raises(AssertionError, match=message):
        tp.check_gradients(lambda a, x: (a, wrong(x)), (1.0, X))
    assert tp.check_gradients(wrong, (X,), tolerance=0.1).error == pytest.approx(1 / 11)
    assert tp.check_gradients(tp.sin, (X,)).error < 1e-8


@pytest.mark.parametrize(
    ("function", "backward"),
    [
        # The first two have the right gradient for the sum of their outputs.
        (tp.flip, lambda g, y, x: g),
        (tp.nn.softmax, lambda g, y, x: None),
        (lambda x: x * 1e-12, lambda g, y, x: g * 2e-12),
        (lambda x: x * tp.asarray([1e6, 1, 1e-6]), lambda g, y, x: g * tp.asarray([1e6, 1, 0])),
        (tp.positive, lambda g, y, x: g * float("nan")),
        (tp.positive, lambda g, y, x: g * g),  # Right in reverse mode on unit vectors.
    ],
)
def test_catches_a_wrong_rule(function, backward):
    with pytest.raises(AssertionError, match="relative error"):
        tp.check_gradients(tp.with_derivative(function, backward), (X,))


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x**3, 0.0),
        (lambda x: tp.sum(tp.nn.softmax(x)) - 1, X),
        (lambda x: x + 1e4, X),
        (tp.log, 1e12),
        (tp.exp, X.astype(np.float16)),
    ],
)
def test_rounding_raises_no_alarm(function, x):
    assert tp.check_gradients(function, (x,)).error < 1e-5


@pytest.mark.parametrize(
    ("function", "args", "error", "message"),
    [
        (tp.sin, X, TypeError, "tuple of arguments"),
        (tp.sin, (tp.arange(3),), TypeError, "no argument holds floats"),
        (tp.isnan, (X,), TypeError, "no result is a tensor of floats"),
        (lambda x: tp.astype(x, tp.float32), (X,), TypeError, "output 0 is float32"),
        (tp.sin, (np.ones(5000),), ValueError, "5000 by 5000 is past the limit"),
    ],
)
def test_errors_name_the_cause(function, args, error, message):
    with pytest.raises(error, match=message):
        tp.check_gradients(function, args)
