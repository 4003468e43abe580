"""Gradients through views, subscripts and writes."""

import numpy as np
import pytest

import tensorplug as tp

KEYS = [
    1,
    np.s_[::-1, 1:],
    np.s_[..., None, -1],
    np.s_[[0, 2, 0]],
    np.s_[[0, 2, 0], [1, 1, 1]],
    np.s_[1:, [3, 3]],
    np.arange(12).reshape(3, 4) % 5 == 0,
    np.array([True, False, True]),
]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: " ".join(str(key).split()))
def test_subscripts(key, device, rng):
    def f(x, value):
        y = x * 2
        y[key] = x[key] * value
        y[key] += value
        return y

    tp.check_gradients(f, [tp.asarray(rng.normal(size=s), device=device) for s in [(3, 4), ()]])


def through_views(x):
    y = x * 1
    row, columns = y[1], y.T
    row[::2] = x[0, :2] ** 2
    columns[0] += x[:, 1]
    tp.reshape(y, (-1,))[-1] = 0
    return y, row * columns[:, 0]


def into_a_constant(x):
    buffer = tp.zeros((2, 4))
    early = buffer[1]
    for i in range(2):
        buffer[i] = tp.sin(x[i])
    return early


@pytest.mark.parametrize("function", [through_views, into_a_constant])
def test_writes_reach_every_view(function, wrap, rng):
    x = rng.normal(size=(3, 4))
    tp.check_gradients(wrap(function), (x,))

    def loss(x):
        return sum(tp.sum(part**2) for part in function(x))

    np.testing.assert_allclose(wrap(tp.grad(loss))(x), tp.grad(loss)(x))


def test_a_target_is_brought_up_to_date():
    x = tp.asarray([1.0, 2.0])
    with tp.GradientTape() as tape:
        tape.watch(x)
        y = x + 0
        first = y[0]
        y[0] = 3 * x[1]
    assert tape.gradient(first, x).tolist() == [0, 3]


def test_a_source_is_its_value_when_watched(device):
    x = tp.asarray([1.0, 2.0], device=device)
    with tp.GradientTape() as tape:
        tape.watch(x)
        x *= 3
        x[0] = 0
        y = x * 2
    assert tape.gradient(y, x).tolist() == [0, 6]


def test_a_write_to_a_saved_value_leaves_the_tape_the_old_one(wrap, device):
    def f(x):
        y = tp.exp(x)
        z = y * y
        y[1:][0] = 0
        return tp.sum(y) + tp.sum(z)

    x = tp.zeros(2, device=device)
    assert wrap(tp.grad(f))(x).tolist() == [3, 2]
    assert wrap(tp.grad(lambda x: tp.sum(tp.grad(f)(x))))(x).tolist() == [5, 4]


def test_a_write_after_the_block_leaves_the_tape_the_old_value(device):
    x, data = tp.ones(2, device=device), tp.ones(2, device=device)
    with tp.GradientTape() as tape:
        tape.watch(x)
        y = x * data
    data[0] = 5
    assert tape.gradient(y, x).tolist() == [1, 1]


def test_a_write_through_a_later_export_leaves_the_tape_the_old_value():
    x, data = tp.ones(2), tp.ones(2)
    with tp.GradientTape() as tape:
        tape.watch(x)
        y = x * data
    np.asarray(data)[0] = 5
    assert tape.gradient(y, x).tolist() == [1, 1]


@pytest.mark.parametrize("layout", [np.s_[:2], np.s_[::2]])
@pytest.mark.parametrize("imports_once", [False, True])
def test_a_numpy_buffer_may_be_refilled_meanwhile(layout, imports_once):
    buffer = np.zeros(4)[layout]
    operand = tp.asarray(buffer) if imports_once else buffer

    def f(w):
        total = 0
        for i in (0, 1, 1, 2):
            buffer[:] = i
            total = total + tp.sum(w * operand)
        return total

    assert tp.grad(f)(tp.ones(2)).tolist() == [4, 4]


def test_shared_weights_that_are_used_often_are_saved_once():
    weights, cpu = tp.asarray(np.eye(256)), tp.device("cpu")
    x = tp.ones(256)
    before = cpu.memory()["in_use"]
    with tp.GradientTape() as tape:
        tape.watch(x)
        y = x
        for _ in range(20):
            y = weights @ (weights.T @ y)
    assert cpu.memory()["in_use"] - before < 3 * 8 * weights.size


def test_a_variable_may_be_assigned_meanwhile():
    v = tp.Variable(3.0)
    with tp.GradientTape() as tape:
        y = v.read() * v.read()
        v.assign_add(10)
    assert float(tape.gradient(y, v)) == 6


def test_a_write_through_an_unseen_view_is_never_silently_wrong():
    def overwrites(x):
        view[...] = 0
        return x * 3

    def stores(x):
        view[...] = x[:1]
        return base * 3

    for function in overwrites, stores:
        base = tp.ones(2)
        view = base[:1]
        x = base if function is overwrites else tp.ones(2)
        with pytest.raises(RuntimeError, match="write that the tape cannot follow"):
            tp.grad(lambda x, function=function: tp.sum(function(x)))(x)
        with pytest.raises(RuntimeError, match="write that the tape cannot follow"):
            tp.jvp(function, (x,), (tp.ones(2),))


def test_updating_weights_in_place_between_tapes():
    w = tp.asarray([4.0])
    for expected in 8, 4, 2:
        with tp.GradientTape() as tape:
            tape.watch(w)
            loss = w * w
        gradient = tape.gradient(loss, w)
        assert gradient.tolist() == [expected]
        w -= gradient / 4
