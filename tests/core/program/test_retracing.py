"""A float that makes a jitted function trace at every call is pointed out, once."""

import warnings

import numpy as np
import pytest

import tensorplug as tp


def step(x, rate=1.0, *more, options=None):
    return x * float(rate) * (options or {"decay": 1.0})["decay"]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda f, x, value: f(x, value), "of its argument 'rate'"),
        (lambda f, x, value: f(x, np.float32(value)), "of its argument 'rate'"),
        (lambda f, x, value: f(x, rate=value), "of its argument 'rate'"),
        (lambda f, x, value: f(x, 1.0, options={"decay": value}), "in its argument 'options'"),
        (lambda f, x, value: f(x, 1.0, 0.5, value) * value, "of its argument 3"),
    ],
)
def test_the_warning_names_the_argument_and_the_caller(call, named):
    jitted = tp.jit(step)
    with pytest.warns(RuntimeWarning, match=f"step is traced .*{named}.*0-d tensor") as caught:
        results = [call(jitted, tp.asarray(2.0), i / 4).item() for i in range(20)]
    assert [warning.filename for warning in caught] == [__file__]
    assert results == [i / 2 for i in range(20)]


def test_a_method_names_its_own_argument():
    class Model:
        @tp.jit
        def scaled(self, x, factor):
            return x * factor

    model = Model()
    for i in range(4):
        model.scaled(tp.ones(1), float(i))
    with pytest.warns(RuntimeWarning, match=r"scaled .* 'factor'"):
        model.scaled(tp.ones(1), 4.0)


def test_a_few_values_and_other_retracing_give_no_warning():
    jitted = tp.jit(step)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for size in range(12):
            rate = [0.5, 0.25, 0.0, float("nan")][size % 4]
            np.testing.assert_array_equal(jitted(tp.ones(size), rate, size), np.full(size, rate))
