"""`x += y` and its kin write straight over x where nothing else can see the difference."""

import operator

import numpy as np
import pytest

import tensorplug as tp

OPERATORS = [operator.iadd, operator.isub, operator.imul, operator.itruediv]


@pytest.mark.parametrize("apply", OPERATORS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "complex64"])
@pytest.mark.parametrize("size", [3, 50_000])
def test_values(apply, dtype, size):
    array = (np.arange(2 * size) % 9).reshape(2, size).astype(dtype)
    x = tp.asarray(array, copy=True)
    for other in (2, 0.5, np.array([[2], [4]], dtype), np.full(size, 0.25, dtype)):
        apply(array, other)
        assert apply(x, tp.asarray(other) if isinstance(other, np.ndarray) else other) is x
    np.testing.assert_array_equal(x, array, strict=True)


def test_it_makes_no_temporary():
    device = tp.device("cpu(threads=9)")  # No other test leaves blocks in its cache.
    x = tp.ones(1 << 20, device=device)
    before = device.memory()
    x += 1
    x *= 3
    assert device.memory()["cached"] - before["cached"] < 1 << 20
    assert x.min().item() == x.max().item() == 6


def test_views_exports_and_programs_see_the_write():
    x = tp.ones((64, 64), dtype=tp.float32)
    product = tp.jit(lambda row, x: row @ x)
    rows = tp.ones((4, 64), dtype=tp.float32)
    for expected in (64, 128, 192):
        assert product(rows, x)[0, 0].item() == product(rows, x)[0, 0].item() == expected
        x += 1
    view, shared = x[0], np.asarray(x)
    x += x.T
    assert view[0].item() == shared[5, 5] == 8


@pytest.mark.parametrize(
    ("apply", "other", "error"),
    [
        (operator.iadd, 0.5, TypeError),
        (operator.itruediv, 2, TypeError),
        (operator.iadd, 2**40, OverflowError),
        (operator.iadd, np.ones((1, 2), np.int32), ValueError),
        (operator.iadd, np.ones(2, np.float32), TypeError),
        (operator.ipow, np.array([2, -1], np.int32), ValueError),
    ],
)
def test_a_refused_operand_changes_nothing(apply, other, error):
    x = tp.asarray([2, 3], dtype=tp.int32) * 1
    with pytest.raises(error):
        apply(x, other)
    assert x.tolist() == [2, 3]


def test_a_fork_while_other_threads_add(run_python):
    script = """
        import os, threading, time
        import tensorplug as tp

        def add():
            x = tp.ones(1 << 20)
            while True:
                x += 1

        for _ in range(8):
            threading.Thread(target=add, daemon=True).start()
        time.sleep(0.3)
        if (child := os.fork()) == 0:
            thread = threading.Thread(target=int)  # Its end frees the others' stacks.
            thread.start()
            thread.join()
            y = tp.ones(2)
            y[0] = 6
            os._exit(int(y.sum()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        os._exit(0)
    """
    assert run_python(script) == "7\n"
