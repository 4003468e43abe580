"""Touching a few elements costs in step with those, not with their tensor.

The `ranged` device has no kernels, so the bytes that it moves measure all the work. On the CPU, the
memory that is allocated does.
"""

import ctypes
import os

import numpy as np
import pytest

import tensorplug as tp

pytestmark = pytest.mark.falls_back("* on ranged:*")
ON_RANGED = pytest.mark.parametrize("spec", ["ranged", "parallel(ranged, ranged)"])


@pytest.fixture(scope="module")
def bytes_moved(build):
    """Returns a function that runs another and says how many bytes that moved."""
    path = build / "tests" / "faults" / "tensorplug_ranged.so"
    tp.load_plugin(path)
    counter = ctypes.c_size_t.in_dll(ctypes.CDLL(path), "ranged_bytes_moved")

    def measure(function):
        before = counter.value
        function()
        return counter.value - before

    return measure


def write_elements(x):
    x[5, 1] = 1
    x[6] = x[5] * 2
    x[7][2:] += 1
    x.T[3, 8] = 2
    tp.reshape(x, (-1,))[3:9] = 4


def write_by_indices(x):
    x[[3, 900]] = 1
    x[[4, 5]] += 1


def read_elements(x):
    return x[9, 0].item(), x.T[1, 2:5].tolist(), x[[1, 2]], repr(x[3]), next(iter(x)) + 1


@ON_RANGED
@pytest.mark.parametrize("work", [write_elements, write_by_indices, read_elements])
def test_few_elements_move_few_bytes(work, spec, bytes_moved):
    x = tp.zeros((100_000, 4), device=spec)
    x[0] = 1  # Components that are one device share their memory until now.
    assert bytes_moved(lambda: work(x)) < 5000


def test_several_index_arrays_move_few_bytes(bytes_moved):
    x = tp.zeros((100_000, 4), device="ranged")

    def work():
        x[[4, -5], [0, 1]] += 1

    assert bytes_moved(work) < 5000
    assert (x[4, 0].item(), x[-5, 1].item(), tp.sum(x).item()) == (1, 1, 2)
    with pytest.raises(IndexError, match="100000 is out of range for axis 0 of length 100000"):
        x[[100_000], [0]]


def test_a_reshape_moves_nothing(bytes_moved):
    x = tp.zeros((100, 4), device="ranged")
    with tp.fallback(False):
        assert bytes_moved(lambda: tp.jit(lambda x: tp.reshape(x, (2, -1))[None])(x)) == 0


@pytest.mark.falls_back("* on masked:*")
def test_a_reshaped_temporary_is_kept_once(build):
    device = tp.device(tp.load_plugin(build / "tests" / "abi" / "tensorplug_masked.so"))
    before = device.memory()["in_use"]
    x = tp.reshape(tp.ones(6000, dtype=tp.float32, device=device), (2, -1))
    assert (x + x)[1, -1].item() == 2
    assert device.memory()["in_use"] - before == 4 * x.size


def test_a_transposed_weight_goes_to_the_host_once(bytes_moved, wrap):
    x, w = tp.ones((1, 300), device="ranged"), tp.ones((200, 300), device="ranged")
    assert bytes_moved(lambda: wrap(lambda x, w: x @ w.T)(x, w)) < 1.1 * 8 * w.size


def test_an_op_on_captured_tensors_alone_runs_once_for_each_write(bytes_moved):
    x, w = tp.ones(2, device="ranged"), tp.zeros(10_000, device="ranged")
    f = tp.jit(lambda x: x * tp.sum(tp.exp(w)))
    for first in range(3):
        w[0] = first
        assert f(x)[0].item() == pytest.approx(9999 + np.exp(first))
        assert bytes_moved(lambda: f(x)) < 100


def over_rows(x):
    return sum(tp.sum(row * row) for row in x)


def restacked(x):
    return tp.sum(tp.stack([row * 2 for row in tp.unstack(x)]))


def recurrence(x):
    y = tp.zeros_like(x)
    for i in range(1, x.shape[0]):
        y[i] = tp.sin(y[i - 1]) + x[i]
    return tp.sum(y)


def looked_up(x):
    return sum(tp.sum(x[[i]]) for i in range(x.shape[0]))


def by_index_arrays(x):
    y = tp.zeros_like(x)
    for i in range(x.shape[0]):
        y[[i, i]] = x[[i], [1]] * x[i]
    return tp.sum(y)


@pytest.mark.parametrize("loss", [over_rows, restacked, recurrence, looked_up, by_index_arrays])
def test_the_gradient_of_a_loop_over_rows_is_linear(loss, bytes_moved, wrap, monkeypatch):
    monkeypatch.setattr("tensorplug._indexing._SHORT_AXIS", 0)

    def cost(rows):
        array = np.linspace(0, 1, rows * 8).reshape(rows, 8)
        x, found = tp.asarray(array, device="ranged"), []
        moved = bytes_moved(lambda: found.append(wrap(tp.grad(loss))(x)))
        np.testing.assert_allclose(np.asarray(found[0]), tp.grad(loss)(tp.asarray(array)))
        return moved

    assert cost(200) < 11 * cost(20)


def update_rows(x):
    for row in x[:3]:
        row += 1
    x[2] = x[1]
    x[[3, 900]] = 1


def under_a_tape(x):
    with tp.GradientTape() as tape:
        tape.watch(x)
        x[1] = x[0] * x[0]


def index_a_column_slice(x):
    x[:, 1:3][[5, 70_000], [0, 1]] += 1


@pytest.mark.parametrize(
    ("work", "spec"),
    [
        *((work, "cpu") for work in (update_rows, under_a_tape, index_a_column_slice)),
        *((work, "parallel(cpu, cpu)") for work in (update_rows, under_a_tape)),
    ],
)
def test_the_cpu_makes_no_copy(work, spec, run_python):
    run_python(f"""
        import sys, tensorplug as tp
        sys.path.append({os.path.dirname(__file__)!r})
        from test_write_costs import {work.__name__} as work
        def allocated():
            memory = tp.device("cpu").memory()
            return memory["in_use"] + memory["cached"]
        x = tp.zeros((100_000, 4))
        if "{spec}" != "cpu":
            x = tp.pack([x, x], device="{spec}")
        ballast = [tp.zeros((100_000, 4)) for _ in range(2)]  # Takes the blocks that are cached.
        before = allocated()
        work(x)
        assert allocated() - before < 100_000, allocated() - before
    """)
