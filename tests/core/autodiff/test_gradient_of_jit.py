"""A tape records a jitted function as one step, whose derivative is compiled."""

import threading

import numpy as np
import pytest

import tensorplug as tp
from profile_trace import names_of, traced


def array(*values, device=None):
    return tp.asarray(values, dtype=tp.float64, device=device)


def in_use():
    return tp.device("cpu").memory()["in_use"]


def layer(w, x):
    return tp.sum(tp.tanh(x @ w.T) * 3)


def layer_gradient(w, x):
    return (3 * (1 - np.tanh(x @ w.T) ** 2)).T @ x


def test_it_is_traced_once_and_runs_as_two_programs(rng):
    traces = []
    jitted = tp.jit(lambda w, x: traces.append(None) or layer(w, x))
    w, x = (tp.asarray(rng.normal(size=size)) for size in ((2, 3), (5, 3)))
    jitted(w, x)
    tp.grad(jitted)(w, x)
    with traced() as spans:
        found = tp.grad(jitted)(w, x)
    names = names_of(spans)
    assert names.count("program") == 2
    assert not {"compile", "matmul", "tanh", "multiply"} & set(names)
    assert len(traces) == 1
    np.testing.assert_allclose(found, layer_gradient(np.asarray(w), np.asarray(x)))


@pytest.mark.parametrize("argnums", [0, 1, (0, 1)])
def test_each_choice_of_sources(device, argnums):
    f = tp.jit(lambda a, b: tp.sum(a * a * b))
    a, b = array(1, 2, device=device), array(3, 4, device=device)
    expected = {0: [6, 16], 1: [1, 4]}
    for _ in range(2):
        found = tp.grad(f, argnums)(a, b)
        if isinstance(argnums, tuple):
            assert [each.tolist() for each in found] == list(expected.values())
        else:
            assert found.tolist() == expected[argnums]


def test_an_unused_result_adds_nothing_not_even_a_nan():
    f = tp.jit(lambda a, b: (a * 2, tp.sqrt(a) + b, tp.argmax(a), a))
    a, b = array(0, 4), array(1, 1)
    with tp.GradientTape(persistent=True) as tape:
        tape.watch([a, b])
        double, root, _, same = f(a, b)
    da, db = tape.gradient(double, [a, b])
    assert (da.tolist(), db) == ([2, 2], None)
    assert tape.gradient([root, same], a).tolist() == [np.inf, 1.25]
    assert tape.gradient(root, b).tolist() == [1, 1]


def test_one_tensor_passed_twice():
    assert tp.grad(lambda x: tp.jit(lambda a, b: a * b * b)(x, x))(2.0) == 12


def forward(f):
    return lambda x: tp.jvp(f, (x,), (1.0,))[1]


@pytest.mark.parametrize("outer", [tp.grad, forward, lambda f: tp.grad(tp.jit(f))])
@pytest.mark.parametrize("middle", [tp.grad, forward])
@pytest.mark.parametrize("inner", [tp.grad, forward])
def test_higher_derivatives(outer, middle, inner):
    third = outer(middle(inner(tp.jit(lambda x: tp.exp(tp.sin(x))))))(tp.asarray(0.7))
    sin, cos = np.sin(0.7), np.cos(0.7)
    assert float(third) == pytest.approx(np.exp(sin) * (cos**3 - 3 * sin * cos - cos))


def test_it_saves_no_copy_of_an_argument_and_frees_the_rest():
    w, x = tp.ones((512, 512)), tp.ones((1, 512))
    gradient = tp.grad(tp.jit(layer), 1)
    gradient(w, x)
    before, jitted = in_use(), gradient.__wrapped__
    with tp.GradientTape() as tape:
        tape.watch(x)
        y = jitted(w, x)
    assert 512 * 8 <= in_use() - before < 3 * 512 * 8
    tape.gradient(y, x)
    assert in_use() - before < 512 * 8


def test_a_later_write_does_not_change_the_derivative():
    captured = array(2)
    f = tp.jit(lambda a, b: tp.exp(a * captured) + b)

    def gradient(write):
        a, b = array(0), array(0)
        with tp.GradientTape() as tape:
            tape.watch([a, b])
            y = f(a, b)
        write(a, b)[0] = 5
        return tape.gradient(y, a).tolist()

    assert gradient(lambda a, b: a) == gradient(lambda a, b: b) == [2]
    assert gradient(lambda a, b: captured) == [2]
    assert gradient(lambda a, b: b) == [5]


@pytest.mark.parametrize("mode", [tp.grad, forward])
def test_a_result_does_not_share_its_arguments_memory(mode):
    def f(x):
        y = x * 1
        tp.jit(lambda a: a)(y)[...] = 5
        return y

    assert float(mode(f)(2.0)) == 1


def test_a_write_to_a_result_that_only_another_results_derivative_reads():
    x = array(1, 2)
    with tp.GradientTape() as tape:
        tape.watch(x)
        double, power = tp.jit(lambda x: (x * 2, tp.exp(x)))(x)
        power += 1
    assert tape.gradient(double, x).tolist() == [2, 2]


def test_a_read_after_a_write_is_a_new_source(wrap):
    v, x = tp.Variable([0.0, 0.0]), array(2, 5)

    @wrap
    def f(x):
        v.assign(x * 3)
        return tp.sum(v.read() * x)

    f(x)
    with tp.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    assert [each.tolist() for each in tape.gradient(y, [x, v])] == [[6, 15], [2, 5]]
    assert float(tp.jvp(f, (x,), (array(1, 1),))[1]) == 21


def test_a_captured_source_that_was_replaced_after_a_plain_call():
    weights, x = {"w": array(1, 2)}, array(1, 1)
    f = tp.jit(lambda x: tp.sum((weights["w"] * x) ** 2))
    assert float(f(x)) == 5

    def loss(w):
        weights["w"] = w
        return f(x)

    for w in ([1, 2], [3, 4]):
        assert tp.grad(loss)(array(*w)).tolist() == [2 * w[0], 2 * w[1]]


def test_a_host_call_runs_once():
    seen = []

    @tp.jit
    def f(x):
        tp.host_call(lambda y: seen.append(float(y)), x)
        return x * tp.host_call(np.exp, tp.stop_gradient(x), returns=x)

    assert float(tp.grad(f)(1.0)) == pytest.approx(np.e)
    assert seen == [1]


def test_a_captured_source_may_be_replaced_between_calls(device):
    weights = {"w": array(1, device=device)}
    loss = tp.jit(lambda x: tp.sum((weights["w"] * x) ** 2))
    for expected in (8, -24, 72):
        with tp.GradientTape() as tape:
            tape.watch(weights)
            y = loss(array(2, device=device))
        gradient = tape.gradient(y, weights["w"])
        assert gradient.tolist() == [expected]
        weights["w"] = weights["w"] - 0.5 * gradient


def test_a_given_derivative_need_not_be_traceable():
    sin = tp.with_derivative(tp.sin, lambda g, _, x: g * float(np.cos(np.asarray(x))))
    for x in (0.5, 1.0):
        assert float(tp.grad(tp.jit(sin))(x)) == pytest.approx(np.cos(x))


def test_shapes_that_depend_on_the_data():
    f = tp.jit(lambda x: (tp.sum(x[x > 0] ** 2), x[x < 0] * 3))
    for values, expected in (((1, -2, 3), [2, 0, 6]), ((-1, -2, 3), [0, 0, 6])):
        assert tp.grad(lambda x: f(x)[0])(array(*values)).tolist() == expected
    assert tp.grad(lambda x: tp.sum(f(x)[1]))(array(1, -2, 3)).tolist() == [0, 3, 0]


def test_uneven_shards_and_a_collective(rng):
    mesh = "parallel(cpu, cpu, cpu)"
    w, x = rng.normal(size=(2, 3)), rng.normal(size=(5, 3))
    rows = tp.shard(x, device=mesh)
    whole = tp.jit(lambda w, x: tp.all_reduce(layer(w, x)))
    for loss in whole, lambda w, x: tp.all_reduce(tp.jit(layer)(w, x)):
        found = tp.grad(loss)(tp.asarray(w, device=mesh), rows)
        np.testing.assert_allclose(found.tolist(), layer_gradient(w, x))
    found = tp.grad(tp.jit(lambda w: whole(w.to_device(mesh), rows)))(w)
    np.testing.assert_allclose(found.tolist(), layer_gradient(w, x))


@pytest.mark.threads
def test_threads_with_a_tape_each_lose_no_update():
    count, w = tp.Variable(0), tp.Variable(3.0)

    @tp.jit
    def step(x):
        count.assign_add(1)
        return w.read() * x

    gradients = []

    def work():
        for _ in range(200):
            with tp.GradientTape() as tape:
                y = step(tp.asarray(2.0))
            gradients.append(float(tape.gradient(y, w)))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (int(count.read()), gradients) == (800, [2] * 800)


def test_a_result_may_be_an_argument_or_another_result(device):
    x = array(2, device=device)
    for function, expected in ((lambda x: x, 1), (tp.copy, 1), (tp.stop_gradient, 0)):
        jitted = tp.jit(function)
        assert tp.grad(lambda x, f=jitted: tp.sum(f(x)))(x).tolist() == [expected]

    both = tp.jit(lambda x: (h := x * 3, tp.stop_gradient(h)))
    assert tp.grad(lambda x: tp.sum(tp.multiply(*both(x))))(x).tolist() == [18]

    step = tp.jit(lambda w, x: (w, w * x))

    def cube(w):
        x = tp.ones_like(w)
        for _ in range(3):
            w, x = step(w, x)
        return tp.sum(x)

    assert tp.grad(cube)(x).tolist() == [12]


def test_a_saved_copy_counts_once_in_a_second_derivative(device):
    square = tp.jit(lambda x: tp.sum(x * tp.copy(x)))
    slope = tp.grad(square)
    assert tp.grad(lambda x: tp.sum(slope(x)))(array(3, device=device)).tolist() == [2]


@pytest.mark.parametrize("with_argument", [False, True])
def test_one_result_has_a_gradient_with_respect_to_another(device, with_argument):
    function = tp.jit(lambda x: (tp.sum((h := x * 2) * h), h))
    x = array(1, 2, device=device)
    with tp.GradientTape() as tape:
        tape.watch(x)
        y, h = function(x)
        loss = y + tp.sum(h)
    found = tape.gradient(loss, [h, x] if with_argument else [h])
    assert [g.tolist() for g in found] == [[5, 9], [10, 18]][: 1 + with_argument]


def test_a_replaced_source_is_seen_at_every_signature():
    weights = {"w": array(1)}
    loss = tp.jit(lambda x: tp.sum(weights["w"] * x))
    with tp.GradientTape():
        loss(array(1, 1))
    for x in (array(1), array(1, 1)):
        with tp.GradientTape() as tape:
            tape.watch(weights)
            y = loss(x)
        assert tape.gradient(y, weights["w"]).tolist() == [x.size]
        weights["w"] = weights["w"] + 1


def test_a_tape_outside_the_function_cannot_watch_inside_it():
    with tp.GradientTape() as tape, pytest.raises(ValueError, match="outside the traced"):
        tp.jit(lambda x: tape.watch(x) or x * x)(array(1))


def test_a_target_that_differs_counts_even_if_it_is_not_tracked(wrap):
    mesh = "parallel(cpu, cpu)"
    w, x = array(3, device=mesh), tp.shard(array(1, 2), device=mesh)
    with tp.GradientTape() as tape:
        tape.watch(w)
        targets = wrap(lambda w, x: (x * 2, w * w))(w, x)
    assert tp.all_reduce(tape.gradient(targets, w)).tolist() == [6]


def test_an_error_in_the_derivative_says_so():
    with pytest.raises(ValueError, match=r"of a jitted function.*singular"):
        tp.grad(tp.jit(lambda x: tp.linalg.slogdet(x)[1]))(tp.zeros((2, 2)))


def test_a_write_to_a_captured_tensor_is_seen(device):
    w, x = array(2, device=device), array(1, device=device)
    slope = tp.grad(tp.jit(lambda x: tp.sum(w * x)))
    assert slope(x).tolist() == [2]
    w[...] = 5
    assert slope(x).tolist() == [5]


def test_a_returned_argument_counts_once_in_forward_over_reverse_mode(device):
    both = tp.jit(lambda x: (x, x * x))
    x = array(3, device=device)
    slope = tp.grad(lambda x: tp.sum(tp.multiply(*both(x))))
    assert [y.tolist() for y in tp.jvp(slope, (x,), (tp.ones_like(x),))] == [[27], [18]]
