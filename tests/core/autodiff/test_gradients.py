"""Tapes, grad and jvp."""

import collections
import gc
import threading

import numpy as np
import pytest

import tensorplug as tp


def array(*values, device=None):
    return tp.asarray(values, dtype=tp.float64, device=device)


def test_a_model_on_every_device(device, rng):
    x, w = rng.normal(size=(5, 3)), rng.normal(size=(3, 2))

    def loss(w):
        return tp.sum(tp.tanh(tp.asarray(x, device=device) @ w))

    for gradient in tp.grad(loss), tp.jit(tp.grad(loss)), tp.grad(tp.jit(loss)):
        found = gradient(tp.asarray(w, device=device))
        assert found.device is device
        np.testing.assert_allclose(found.tolist(), x.T @ (1 - np.tanh(x @ w) ** 2))


def test_tape_watches_variables_and_what_it_is_told():
    x, ignored, unused, v = array(1, 2), array(3, 4), array(0), tp.Variable([5.0, 6.0])
    with tp.GradientTape() as tape:
        tape.watch([x, unused, v])
        hidden = x * v.read()
        y = hidden * ignored + v.read()
    found = tape.gradient(y, {"x": x, "v": v, "rest": (ignored, unused, None), "hidden": hidden})
    assert found["x"].tolist() == [15, 24]
    assert found["v"].tolist() == [4, 9]
    assert found["hidden"].tolist() == [3, 4]
    assert found["rest"] == (None, None, None)


def test_a_tape_around_a_program_sees_its_variables():
    v, calls = tp.Variable(3.0), tp.Variable(0)

    @tp.jit
    def f(x):
        calls.assign_add(1)
        return v.read() * v.read() * x

    f(tp.asarray(1.0))
    with tp.GradientTape() as tape:
        y = f(tp.asarray(2.0))
    dv, none = tape.gradient(y, [v, calls])
    assert (float(dv), none, int(calls.read())) == (12, None, 2)


def test_a_cpu_scalar_that_follows_other_inputs(device):
    gradient = tp.grad(lambda s: tp.sum(s * array(1, 2, device=device)))(tp.asarray(5.0))
    assert (gradient.device, float(gradient)) == (tp.device("cpu"), 3)


def test_only_a_persistent_tape_serves_twice():
    x = array(3)
    with tp.GradientTape(persistent=True) as kept, tp.GradientTape() as once:
        kept.watch(x)
        once.watch(x)
        y = x * x
    assert kept.gradient([y, y], x, seeds=[[1], [10]]).tolist() == [66]
    assert kept.gradient(y, x).tolist() == once.gradient(y, x).tolist() == [6]
    with pytest.raises(RuntimeError, match="make it persistent"):
        once.gradient(y, x)


def test_containers_argnums_and_aux():
    Pair = collections.namedtuple("Pair", "a b")

    def f(p, scale, unused, *, shift):
        return p["pair"].a * p["pair"].b[0] * scale + shift, "aux"

    args = {"pair": Pair(2.0, [np.float64(3)]), "none": None}, 5.0, array(1, 2)
    (value, aux), found = tp.value_and_grad(f, (0, 2, -2), has_aux=True)(*args, shift=1)
    assert (float(value), aux) == (31, "aux")
    assert [float(found[0]["pair"].a), float(found[0]["pair"].b[0]), float(found[2])] == [15, 10, 6]
    assert found[0]["none"] is None
    assert found[1].tolist() == [0, 0]
    gradient, aux = tp.grad(f, 1, has_aux=True)(*args, shift=1)
    assert (float(gradient), aux) == (6, "aux")
    assert float(tp.grad(lambda v: v.read() ** 2)(tp.Variable(4.0))) == 8


def test_an_argument_is_told_from_other_uses_of_it():
    x = tp.asarray(3.0)
    assert float(tp.grad(lambda a: a * x)(x)) == 3
    assert [float(g) for g in tp.grad(lambda a, b: a * b * b, (0, 1))(x, x)] == [9, 18]
    assert float(tp.grad(lambda a: a * tp.grad(lambda b: a + b)(a))(x)) == 1
    assert float(tp.jvp(lambda a: a * tp.jvp(lambda b: a + b, (a,), (1,))[1], (x,), (1,))[1]) == 1


def test_gradients_share_no_memory():
    x, y, seed = array(1, 2), array(3, 4), array(1, 1)
    with tp.GradientTape(persistent=True) as tape:
        tape.watch([x, y])
        z = x + y
        total = tp.sum(z)
    for dx, dy in tape.gradient(z, [x, y], seeds=seed), tape.gradient(total, [x, y]):
        np.from_dlpack(dx)[0] = 7
        assert (dx.tolist(), dy.tolist(), seed.tolist()) == ([7, 1], [1, 1], [1, 1])


def forward(f):
    return lambda x: tp.jvp(f, (x,), (1.0,))[1]


@pytest.mark.parametrize("outer", [tp.grad, forward, lambda f: tp.jit(tp.grad(f))])
@pytest.mark.parametrize("middle", [tp.grad, forward])
@pytest.mark.parametrize("inner", [tp.grad, forward, lambda f: tp.jit(forward(f))])
def test_the_modes_nest(outer, middle, inner):
    third = outer(middle(inner(lambda x: tp.sin(x) * x)))(tp.asarray(0.7))
    assert float(third) == pytest.approx(-3 * np.sin(0.7) - 0.7 * np.cos(0.7))


def test_hessian_vector_product(rng):
    a, x, v = rng.normal(size=(4, 4)), rng.normal(size=4), rng.normal(size=4)
    _, product = tp.jvp(tp.grad(lambda x: x @ tp.asarray(a) @ x), (x,), (v,))
    np.testing.assert_allclose(product, (a + a.T) @ v)


def test_jvp_over_containers():
    def f(p, n):
        return {"y": p[0] * p[1] * n, "constant": array(1, 2), "name": "f"}

    y, dy = tp.jvp(f, ([2.0, 3.0], 2), ([1.0, None], None))
    assert (float(y["y"]), float(dy["y"])) == (12, 6)
    assert (dy["constant"].tolist(), dy["name"]) == ([0, 0], None)


def test_stop_gradient():
    def f(x):
        return x * tp.stop_gradient(x)

    for derivative in tp.grad(f), forward(f), tp.grad(tp.jit(f)), tp.jit(tp.grad(f)):
        assert float(derivative(tp.asarray(3.0))) == 3


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16, tp.float32])
def test_a_gradient_has_its_sources_dtype(dtype):
    x = tp.asarray([1, 2], dtype=dtype)
    gradient = tp.grad(lambda x: tp.sum(x * array(3, 4)) + tp.sum(tp.astype(x, tp.int32)))(x)
    assert (gradient.dtype, gradient.tolist()) == (dtype, [3, 4])
    tangent = tp.jvp(lambda x: tp.astype(x, dtype), (array(1, 2),), ([3, 4],))[1]
    assert (tangent.dtype, tangent.tolist()) == (dtype, [3, 4])


def test_the_gradient_of_a_complex_number_points_uphill():
    assert complex(tp.grad(lambda z: abs(z) ** 2)(3 + 4j)) == pytest.approx(6 + 8j)


def test_repeated_indices_accumulate():
    assert tp.grad(lambda x: tp.sum(x[[0, 2, 0, -3]]))(array(1, 2, 3)).tolist() == [3, 0, 1]


def test_a_missing_derivative_names_the_op():
    def opaque(x):
        return tp.host_call(np.sin, x, returns=x)

    for derivative in tp.grad(opaque), forward(opaque), tp.grad(tp.jit(opaque)):
        with pytest.raises(TypeError, match="host_call has no derivative"):
            derivative(tp.asarray(1.0))
    # Only what the result depends on needs one.
    for mode in tp.grad, forward:
        assert float(mode(lambda x: [opaque(x), 2 * x][1])(1.0)) == 2


def test_a_function_can_be_given_a_derivative(wrap):
    exp = tp.with_derivative(
        lambda x: tp.host_call(np.exp, x, returns=x), lambda g, result, x: g * result
    )
    f = wrap(lambda x: exp(2 * x))
    for order, derivative in enumerate([f, tp.grad(f), forward(tp.grad(f))]):
        assert float(wrap(derivative)(tp.asarray(0.5))) == pytest.approx(2**order * np.e)


def test_a_given_derivative_leaves_the_rest_automatic():
    w = tp.Variable(5.0)

    def backward(g, result, pair, power, unused, *, shift):
        return [g["y"] * 100 * power, None], None, None

    f = tp.with_derivative(
        lambda pair, power, unused, *, shift: {"y": pair[0] * pair[1] * w.read() + shift}, backward
    )
    a, b, c = tp.asarray(2.0), tp.asarray(3.0), tp.asarray(4.0)
    with tp.GradientTape() as tape:
        tape.watch([a, b, c])
        y = f([a, b], 7, (a, b), shift=c)["y"]
    da, db, dc, dw = tape.gradient(y, [a, b, c, w])
    assert (float(da), db, float(dc), float(dw)) == (700, None, 1, 6)


def test_a_given_derivative_outlasts_a_collection_while_tracing():
    def loss(x):
        y = tp.with_derivative(tp.sin, lambda g, *_: g * 3)(x)
        gc.collect()
        return y

    assert float(tp.jit(tp.grad(loss))(tp.asarray(1.0))) == 3


def test_a_failing_derivative_raises_its_own_exception():
    with pytest.raises(ZeroDivisionError):
        tp.grad(tp.with_derivative(tp.sin, lambda *_: 1 / 0))(1.0)


@pytest.mark.parametrize(
    ("function", "dtype", "point", "expected"),
    [
        (tp.logaddexp, tp.float32, (-1e9, -1e9), (0.5, 0.5)),
        (tp.logaddexp, tp.bfloat16, (-100, -101), (0.731, 0.269)),
        (tp.logaddexp, tp.float32, (-np.inf, -np.inf), (0.5, 0.5)),
        (tp.logaddexp, tp.float32, (np.inf, 1), (1, 0)),
        (tp.hypot, tp.float32, (-np.inf, 1), (-1, 0)),
        (tp.hypot, tp.float16, (60000, 60000), (0.707, 0.707)),
        (tp.atan2, tp.float32, (1, np.inf), (0, 0)),
        (tp.pow, tp.float32, (0.5, np.inf), (0, 0)),
        (tp.pow, tp.float32, (np.inf, -1), (0, 0)),
        *(
            (lambda x, form=form: tp.nn.gelu(x, form), tp.float32, (x,), (x > 0,))
            for form in (False, True)
            for x in (1e20, -1e20, np.inf, -np.inf)
        ),
    ],
)
def test_gradients_at_the_extremes(function, dtype, point, expected, device, wrap):
    point = [tp.asarray(x, dtype=dtype, device=device) for x in point]
    found = wrap(tp.grad(function, range(len(point))))(*point)
    assert [float(g) for g in found] == pytest.approx([*map(float, expected)], abs=2e-3)


def test_the_gradient_through_an_empty_batch_is_zeros(device):
    sources = [tp.ones(shape, device=device) for shape in ((0, 3), 3, 3)]
    with tp.GradientTape() as tape:
        tape.watch(sources)
        y = tp.nn.layer_norm(*sources)
    assert [g.tolist() for g in tape.gradient(y, sources)] == [[], [0, 0, 0], [0, 0, 0]]


def test_a_long_tape_fits_a_small_stack():
    def chain(x):
        for _ in range(100_000):
            x = x * 1.00001
        return x

    found = []
    previous = threading.stack_size(2**19)
    try:
        thread = threading.Thread(target=lambda: found.append(float(tp.grad(chain)(1.0))))
        thread.start()
    finally:
        threading.stack_size(previous)
    thread.join()
    assert found == [pytest.approx(1.00001**100_000)]


@pytest.mark.threads
def test_a_tape_is_for_one_thread_at_a_time():
    x, errors = array(1), []

    def intrude():
        try:
            tape.watch(x)
        except RuntimeError as error:
            errors.append(str(error))

    with tp.GradientTape() as tape:
        thread = threading.Thread(target=intrude)
        thread.start()
        thread.join()
        with pytest.raises(RuntimeError, match="recording already"):
            tape.__enter__()
    assert errors == ["the tape is in use on another thread"]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: tp.grad(3), TypeError, "grad: expected a function, got int"),
        (lambda: tp.grad(tp.sin)(3), TypeError, "only floats and complex .*, not int64"),
        (lambda: tp.grad(lambda v: v.read() * 1.0)(tp.Variable(3)), TypeError, "not int64"),
        (lambda: tp.grad(lambda x: np.sum(x.tolist()))(array(1)), TypeError, "not a host float64"),
        (lambda: tp.grad(lambda x: x.item())(1.0), TypeError, "not a host float; no deriv"),
        (lambda: tp.grad(tp.sin)("x"), TypeError, "with respect to a str"),
        (lambda: tp.grad(tp.sin)(array(1, 2)), TypeError, r"scalar, not float64 of shape \(2,\)"),
        (lambda: tp.grad(lambda x: (x, x))(1.0), TypeError, "scalar, not tuple"),
        (lambda: tp.grad(lambda x: x * 1j)(1.0), TypeError, "real .* not complex128"),
        (lambda: tp.grad(tp.sin, has_aux=True)(1.0), TypeError, "must return a pair"),
        (lambda: tp.grad(tp.sin, 1)(1.0), TypeError, "argnums is 1, but the call has 1"),
        (lambda: tp.grad(tp.sin, (0, -1))(1.0), ValueError, "names an argument twice"),
        (lambda: tp.grad(tp.sin, "x"), TypeError, "argnums must be an int"),
        (lambda: tp.jvp(tp.sin, array(1), array(1)), TypeError, r"tuple of arguments, as in \(x"),
        (lambda: tp.jvp(tp.sin, (1.0,), ()), ValueError, "tangents: expected 1 items"),
        (lambda: tp.jvp(tp.sin, (1.0,), (array(1),)), ValueError, r"shape \(\), but got \(1,\)"),
        (lambda: tp.jvp(tp.sin, (1.0,), (1j,)), TypeError, "expected float64, but got complex"),
        (lambda: tp.GradientTape().watch(tp.arange(2)), TypeError, "watch: only floats"),
        (lambda: tp.GradientTape().watch(np.ones(2)), TypeError, "watch: expected a tensor"),
        (lambda: tp.GradientTape().gradient(1.0, []), TypeError, "gradient: expected a tensor"),
        (
            lambda: tp.grad(tp.with_derivative(tp.add, lambda g, *_: g))(1.0, 2.0),
            ValueError,
            "a tuple of 2 cotangents",
        ),
    ],
)
def test_errors_name_the_cause(action, error, message):
    with pytest.raises(error, match=message):
        action()
    assert float(tp.grad(tp.square)(3.0)) == 6
