"""Reductions of large tensors make no copy of them, and no tensor of all their terms."""

import numpy as np
import pytest

import tensorplug as tp

MIB = 2**20


@pytest.mark.parametrize(
    "expression",
    [
        "tp.sum(mask)",
        "tp.sum(mask, axis=0)",
        "tp.count_nonzero(mask, axis=1)",
        "tp.mean(mask)",
        "tp.vecdot(rows[:, None], rows)",
    ],
)
@pytest.mark.parametrize("wrapper", ["", "tp.jit"], ids=["eager", "jitted"])
def test_peak_memory(run_python, expression, wrapper):
    assert growth(run_python, expression, wrapper, "cpu") < 48 * MIB


@pytest.mark.parametrize("spec", ["parallel(cpu, cpu)", "copyonly"])
def test_off_the_cpu_a_sum_of_bool_makes_at_most_one_copy(run_python, spec, build):
    found = growth(run_python, "tp.sum(mask)", "", spec, TENSORPLUG_PATH=f"{build}/tests/fixtures")
    assert found < (64 + 48) * MIB


def growth(run_python, expression, wrapper, spec, **environment):
    script = f"""
        import tensorplug as tp

        def peak():
            with open("/proc/self/status") as status:
                return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024

        mask, rows = tp.ones((8192, 8192), dtype=tp.bool), tp.ones((256, 1024))
        before = peak()
        {wrapper}(lambda mask, rows: {expression})(mask, rows)
        print(peak() - before)
    """
    return int(run_python(script, TENSORPLUG_DEVICE=spec, **environment))


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "count_nonzero", "any", "all"])
@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions_in_parts(rng, name, axis, keepdims, wrap):
    x = rng.choice(np.int8([-1, 0, 1, 1]), (3, 1201, 701))
    found = wrap(lambda x: getattr(tp, name)(x, axis=axis, keepdims=keepdims))(tp.asarray(x))
    expected = getattr(np, name)(x, axis=axis, keepdims=keepdims)
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-12, strict=True)


def test_the_gradient_of_a_sum_in_parts():
    gradient = tp.grad(lambda x: tp.sum(x, dtype=tp.float64))(tp.ones(3 * MIB, dtype=tp.float32))
    np.testing.assert_array_equal(gradient, np.ones(3 * MIB, np.float32), strict=True)


@pytest.mark.parametrize("dtype", [np.int16, np.float16, np.float64, np.complex64])
@pytest.mark.parametrize(
    ("first", "second", "axis"),
    [((70, 1, 50), (60, 50), -1), ((50, 70, 1), (50, 1, 60), 0), ((2**18,), (2**18,), -1)],
)
def test_a_large_vecdot(rng, dtype, first, second, axis, wrap):
    unit = 1 + 1j if dtype is np.complex64 else 1
    a, b = ((rng.integers(-1, 2, shape) * unit).astype(dtype) for shape in (first, second))
    found = wrap(lambda a, b: tp.vecdot(a, b, axis=axis))(tp.asarray(a), tp.asarray(b))
    np.testing.assert_array_equal(np.asarray(found), np.vecdot(a, b, axis=axis), strict=True)
