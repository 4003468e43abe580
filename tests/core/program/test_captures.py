"""A jitted call sees the current values of the tensors that it captured."""

from collections import deque

import numpy as np
import pytest

import tensorplug as tp
from profile_trace import names_of, traced


@pytest.fixture(
    params=["cpu", "copyonly", "parallel(cpu, cpu)", pytest.param("pjrt", marks=pytest.mark.peers)]
)
def device(request, copyonly):
    return tp.device(request.param)


def test_a_write_is_seen_and_only_the_first_compiles(device):
    weights = tp.ones((2, 2), dtype=tp.float32, device=device)
    column = weights[:, 0]
    f = tp.jit(lambda x: x @ weights + tp.sum(column * column))
    x = tp.ones((3, 2), dtype=tp.float32, device=device)
    assert f(x)[0].tolist() == [4, 4]
    weights[0][0] = 5
    assert f(x)[0].tolist() == [32, 28]
    weights += 1
    assert f(x)[0].tolist() == [48, 44]
    weights += 1
    with traced() as spans:
        f(x)
    assert spans
    assert "compile" not in names_of(spans)
    assert f(x)[0].tolist() == [68, 64]


@pytest.mark.parametrize("rows", [1, 16])
@pytest.mark.parametrize("shared_by", ["import", "export", "a later export"])
def test_memory_that_numpy_changes_is_read_anew(shared_by, rows):
    if shared_by == "import":
        arrays = np.ones((64, 64), np.float32), np.zeros(64, np.float32)
        w, b = map(tp.asarray, arrays)
    else:
        w, b = tp.ones((64, 64), dtype=tp.float32), tp.zeros(64, dtype=tp.float32)
    if shared_by == "export":
        arrays = np.asarray(w), np.asarray(b)
    f, x = tp.jit(lambda x: x @ w + tp.abs(b)), tp.ones((rows, 64), dtype=tp.float32)
    assert [f(x)[0, 0].item() for _ in range(3)] == [64] * 3
    for value in (2, 3):
        for array in (np.asarray(w), np.asarray(b)) if shared_by == "a later export" else arrays:
            array[...] = value
        del array
        assert [f(x)[0, 0].item() for _ in range(3)] == [65 * value] * 3


def test_a_numpy_operand_that_changes_is_traced_again(device):
    weights, scratch, traces = np.ones((2, 2), np.float32), np.zeros(2, np.float32), []

    @tp.jit
    def f(x):
        traces.append(x.shape)
        scratch[:] = 10
        return x @ weights.T[::-1] + scratch + np.zeros(2, np.float32)

    x = tp.ones(2, dtype=tp.float32, device=device)
    assert [f(x).tolist() for _ in range(2)] == [[12, 12]] * 2
    weights[0, 0] = 2
    assert f(x).tolist() == [13, 12]
    scratch[:] = 0
    assert [f(x).tolist() for _ in range(2)] == [[13, 12]] * 2
    assert len(traces) == 3


class Weights(np.ndarray):
    pass


@pytest.mark.parametrize(
    "view",
    [lambda a: a.view(Weights), lambda a: np.lib.stride_tricks.sliding_window_view(a, 2)[0]],
)
def test_a_change_under_any_kind_of_numpy_view_is_seen(view):
    array = np.ones(2)
    operand = view(array)
    f = tp.jit(lambda x: x * operand)
    assert f(tp.ones(2)).tolist() == [1, 1]
    array[0] = 2
    assert f(tp.ones(2)).tolist() == [2, 1]


@pytest.mark.peers
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_change_to_a_pytorch_operand_is_seen(dtype):
    import torch

    weights = torch.ones(2, dtype=getattr(torch, dtype), requires_grad=True)
    f, x = tp.jit(lambda x: x * weights), tp.ones(2)
    assert f(x).tolist() == [1, 1]
    weights.data += 2
    assert f(x).tolist() == [3, 3]


@pytest.mark.peers
def test_a_late_failure_under_a_tape_stores_no_variable():
    v = tp.Variable(tp.zeros(1, device="pjrt"))

    @tp.jit
    def step(i):
        v.assign_add(1.0)
        return tp.take(v.read(), i)

    with tp.GradientTape():
        with pytest.raises(IndexError):
            step(tp.asarray([5], device="pjrt"))
        assert step(tp.asarray([0], device="pjrt")).tolist() == [1]


def test_what_the_function_itself_changes_is_seen_by_the_next_call():
    class State:
        def __init__(self):
            self.number, self.queue, self.array = 5, deque([2]), np.ones(1)

    def f(x, state):
        y = x * state.number * state.queue[0] * float(state.array[0]) + buffer
        state.number, buffer[:] = 1, 0
        return y

    buffer, state, jitted = np.ones(1), State(), tp.jit(f)
    assert [jitted(tp.ones(1), state).item() for _ in range(3)] == [11, 2, 2]
    state.queue[0] = 3
    assert jitted(tp.ones(1), state).item() == 3
    state.array[0] = 2
    assert jitted(tp.ones(1), state).item() == 6


def test_a_numpy_operand_that_keeps_changing_is_warned_of():
    batch = np.zeros(1)
    f = tp.jit(lambda x: x + batch)

    def call(value):
        batch[0] = value
        return f(tp.zeros(1)).item()

    with pytest.warns(RuntimeWarning, match="pass the array as an argument") as warned:
        found = list(map(call, range(70)))
    assert (found, len(warned)) == (list(range(70)), 1)


def test_memory_that_is_promised_to_be_constant_is_shared_and_read_once():
    array = np.ones((8, 8))
    w, x = tp.asarray(array, constant=True), tp.ones(8)
    assert np.shares_memory(np.asarray(w), array)
    with pytest.raises(ValueError, match="read-only"):
        w[0] = 1
    f = tp.jit(lambda: tp.linalg.vector_norm(w))
    assert f().item() == 8
    with traced() as spans:
        f()
    assert set(names_of(spans)) <= {"copy"}
    assert tp.jit(lambda x: x @ w)(x).tolist() == [8] * 8


def test_a_result_that_is_larger_than_its_weights_is_not_kept():
    w = tp.ones((512, 512), dtype=tp.int8)
    f, x = tp.jit(lambda x: x * (tp.astype(w, tp.float64) - 3)), tp.ones(512)
    before = tp.device("cpu").memory()["in_use"]
    assert f(x)[0, 0].item() == -2
    assert tp.device("cpu").memory()["in_use"] - before < w.size


def test_under_a_tape_the_gradient_is_that_of_the_values_at_the_call(device):
    scale = tp.ones(2, dtype=tp.float32, device=device)
    f, x = tp.jit(lambda x: x * scale), tp.ones(2, dtype=tp.float32, device=device)
    with tp.GradientTape() as tape:
        tape.watch(x)
        total = 0
        for _ in range(3):
            total = total + f(x)
            scale += 1
    assert tape.gradient(total, x).tolist() == [6, 6]
