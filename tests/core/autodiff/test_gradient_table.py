"""check_gradients over every row of the op table, on the row's own samples."""

import numpy as np
import pytest

import tensorplug as tp
from gradient_cases import COMPLEX, REAL, bind, cases, draw, inexact, size, without_phase
from op_table import TABLE


def test_the_families_are_all_reached():
    assert {"add", "sum", "take", "matmul", "nn.attention", "sum_like", "tril"} <= set(REAL)
    assert {"multiply", "abs", "matmul"} <= set(COMPLEX)
    assert len(REAL) > 90


@pytest.mark.parametrize("name", REAL)
def test_first_order(name):
    for function, inputs in cases(name, False):
        tp.check_gradients(without_phase(name, function), inputs)


@pytest.mark.parametrize("name", COMPLEX)
def test_complex(name):
    for function, inputs in list(cases(name, True))[:4]:
        tp.check_gradients(without_phase(name, function), inputs)


@pytest.mark.parametrize("name", REAL)
def test_second_order(name):
    found = list(cases(name, False))
    sizes = [sum(x.size for x in inputs if x is not None) for _, inputs in found]
    function, inputs = found[next((i for i, n in enumerate(sizes) if n > 3), -1)]
    places = tuple(i for i, x in enumerate(inputs) if x is not None and inexact(x))

    def loss(*inputs):
        results = without_phase(name, function)(*(x if x is None else tp.copy(x) for x in inputs))
        results = inexact(tuple(results) if isinstance(results, (list, tuple)) else results)
        return sum(tp.sum(tp.sin(tp.real(result) + 0.3)) for result in results)

    tp.check_gradients(tp.grad(loss, places), inputs)


@pytest.mark.parametrize("name", REAL)
def test_an_empty_tensor_gives_zeros_and_not_none(name, rng, wrap):
    """A source has a gradient at each sample of the op, or at none."""
    present = {}
    for params, shapes, attrs in TABLE.samples(name):
        if size(shapes) > 1000:
            continue
        inputs = draw(rng, name, params, shapes, 0.1, 0.9, False)
        sources = {i: x for i, x in enumerate(inputs) if x is not None and inexact(x)}
        with tp.GradientTape() as tape:
            tape.watch(sources)
            function = bind(name, params, attrs)
            results = inexact(
                wrap(lambda *xs, f=function: f(*(x if x is None else tp.copy(x) for x in xs)))(
                    *inputs
                )
            )
        if not results:
            continue
        for i, gradient in tape.gradient(results, sources).items():
            assert present.setdefault(i, gradient is not None) == (gradient is not None), shapes
            if gradient is not None and not any(result.size for result in results):
                np.testing.assert_array_equal(gradient, np.zeros(shapes[i]), strict=True)
    assert present
