"""A tensor that a tape tracks does not turn into a constant behind the user's back."""

import array
import copy
import ctypes
import inspect
import math
import pickle

import numpy as np
import pytest

import dlpack_structs as dl
import tensorplug as tp

X = [0.5, 1.0, 2.0]
WAY_OUT = r"gradient would be lost.*stop_gradient\(x\) or x.item\(\)"


def by_grad(function, x):
    return tp.grad(function)(x).tolist()


def by_jvp(function, x):
    units = tp.eye(len(x), dtype=x.dtype, device=x.device)
    return [tp.jvp(function, (x,), (unit,))[1].item() for unit in units]


def by_tape(function, x):
    with tp.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x).tolist()


def by_variable(function, x):
    return tp.grad(lambda v: function(v.read()))(tp.Variable(x)).tolist()


@pytest.fixture(params=[by_grad, by_jvp, by_tape, by_variable])
def derive(request):
    return request.param


def attention(x, scale):
    return tp.nn.attention(*[x[:, None]] * 3, scale=scale)


def add_into_array(x):
    total = np.zeros(3)
    total += x
    return total


ESCAPES = {
    "float": lambda x: float(x[0]),
    "complex": lambda x: complex(x[0]).real,
    "math.sin": lambda x: math.sin(x[0]),
    "math.fsum": math.fsum,
    "array.array": lambda x: array.array("d", x)[0],
    "np.pad": lambda x: np.pad(x, 1)[1:-1],
    "np.mean": np.mean,
    "np.sin": np.sin,
    "np.add.reduce": np.add.reduce,
    "np.asarray": np.asarray,
    "np.array of 0-d tensors": lambda x: np.array(list(x)),
    "np.stack": lambda x: np.stack(list(x)),
    "np.float64": lambda x: np.float64(x[0]),
    "array += x": add_into_array,
    "bfloat16 array": lambda x: np.asarray(tp.astype(x, tp.bfloat16)).astype(float),
    "np.from_dlpack": lambda x: np.from_dlpack(x, device="cpu"),
    "np.from_dlpack copy": lambda x: np.from_dlpack(x, device="cpu", copy=True),
    "legacy capsule": lambda x: tp.from_dlpack(x.to_device("cpu").__dlpack__()).to_device(x.device),
    "memoryview": lambda x: memoryview(x.to_device("cpu"))[0],
    "pickle": lambda x: pickle.loads(pickle.dumps({"x": x}))["x"],
    "Variable": lambda x: tp.Variable(x).read(),
    "constant": lambda x: tp.asarray(x, constant=True),
    "host_call's closure": lambda x: tp.host_call(lambda: np.sin(x), returns=x),
    "host_call's result": lambda x: tp.host_call(lambda: x * 2, returns=x),
    "scale": lambda x: attention(x, x[0])[:, 0],
    "eps": lambda x: tp.nn.layer_norm(x, eps=x[0]),
    "correction": lambda x: tp.var(x, correction=x[0]),
    "linspace start": lambda x: tp.linspace(x[0], 1, 3, device=x.device),
    "linspace stop": lambda x: tp.linspace(0, x[0], 3, device=x.device),
    "complex linspace": lambda x: tp.real(tp.linspace(x[0], 1j, 3, device=x.device)),
    "arange": lambda x: tp.arange(x[0], 3, device=x.device),
    "ord": lambda x: tp.linalg.vector_norm(x, ord=x[2]),
    "fftfreq": lambda x: tp.fft.fftfreq(3, d=x[0], device=x.device),
    "rfftfreq": lambda x: tp.fft.rfftfreq(4, d=x[0], device=x.device),
}


@pytest.mark.parametrize("name", ESCAPES)
def test_an_escape_is_refused_and_a_constant_is_not(name, derive, device):
    x, escape = tp.asarray(X, device=device), ESCAPES[name]
    with pytest.raises((TypeError, BufferError), match=WAY_OUT):
        derive(lambda x: tp.sum(x * escape(x * 1)), x)
    expected = (tp.ones_like(x) * escape(x)).tolist()
    assert derive(lambda x: tp.sum(x * escape(tp.stop_gradient(x))), x) == expected


def test_every_float_attribute_of_the_op_table_is_refused():
    """The attributes are converted before the op looks at its other arguments."""
    refused = set()
    for name in tp._core.op_names():
        parameters = inspect.signature(tp.op(name)).parameters.values()
        for real in (p for p in parameters if "float" in str(p.annotation)):
            if real.kind is real.POSITIONAL_ONLY:
                continue  # ESCAPES has those of arange and linspace.
            required = [1 for p in parameters if p.default is p.empty]

            def call(x, name=name, real=real, required=required):
                return tp.op(name)(*required, **{real.name: x})

            with pytest.raises(TypeError, match=f"{name}: .* the attribute {real.name}"):
                tp.grad(call)(1.0)
            refused.add(real.name)
    assert refused >= {"scale", "eps", "correction"}


WHOLE = {
    "copy": (copy.copy, [1, 1, 1]),
    "deepcopy": (lambda x: copy.deepcopy({"x": [x]})["x"][0], [1, 1, 1]),
    "from_dlpack": (lambda x: tp.from_dlpack(x, copy=True), [1, 1, 1]),
    "asarray of 0-d tensors": (lambda x: tp.asarray([[x[0], 7.0], [x[0], x[2]]]), [2, 0, 1]),
    "a list as an operand": (lambda x: tp.ones_like(x) * [1.0, x[1], x[1]], [0, 2, 0]),
    "array * x": (lambda x: np.arange(3.0) * x, [0, 1, 2]),
    "full": (lambda x: tp.full((4,), x[1], device=x.device), [0, 4, 0]),
    "full_like": (lambda x: tp.full_like(x, x[2]), [0, 0, 3]),
    "clip": (lambda x: tp.clip(tp.zeros_like(x), min=x[0]), [3, 0, 0]),
    "diff": (lambda x: tp.diff(tp.zeros_like(x), append=x[:1]), [1, 0, 0]),
    "bool": (lambda x: x * (2 if x[0] > 0 and x[1] else 3), [2, 2, 2]),
    "int": (lambda x: x * int(x[2]), [2, 2, 2]),
    "item": (lambda x: x * x[0].item(), [0.5, 0.5, 0.5]),
    "tolist": (lambda x: x * x.tolist(), X),
    "format": (lambda x: x * float(f"{x[0]:.1f}") * ("0.5" in repr(x)), [0.5, 0.5, 0.5]),
    "float of floor": (lambda x: x * float(tp.floor(x[2])), [2, 2, 2]),
    "np.isfinite": (lambda x: x * np.isfinite(x), [1, 1, 1]),
    "np.floor": (lambda x: x * np.floor(x), [0, 1, 2]),
    "np.array_equal": (lambda x: x * (np.array_equal(x, X) and np.array_equiv(X, x)), [1, 1, 1]),
}


@pytest.mark.parametrize("name", WHOLE)
def test_what_keeps_or_needs_no_gradient_stays(name, derive, device):
    function, expected = WHOLE[name]
    assert derive(lambda x: tp.sum(function(x)), tp.asarray(X, device=device)) == expected


def test_the_exchange_table_refuses():
    table = dl.Table.from_address(dl.capsule_pointer(tp.Tensor.__dlpack_c_exchange_api__, dl.TABLE))
    with pytest.raises(BufferError, match=WAY_OUT):
        tp.grad(lambda x: table.from_object(x, ctypes.byref(ctypes.c_void_p())))(1.0)


@pytest.mark.peers
def test_scipy(derive):
    import scipy.special

    with pytest.raises(TypeError, match=f"expit: .*{WAY_OUT}"):
        derive(lambda x: tp.sum(x * scipy.special.expit(x)), tp.asarray(X))


@pytest.mark.peers
def test_pytorch_and_jax():
    import jax
    import torch

    for convert in torch.from_dlpack, torch.as_tensor, jax.numpy.asarray, jax.dlpack.from_dlpack:
        with pytest.raises((TypeError, BufferError, ValueError), match=WAY_OUT):
            by_grad(lambda x, convert=convert: tp.sum(x * convert(x).tolist()), tp.asarray(X))


def test_a_view_of_what_was_written_to_is_tracked(derive, device):
    def function(x):
        buffer = tp.zeros_like(x)
        view = buffer[1:]
        buffer[...] = x
        return tp.sum(x) * float(view[0]) + np.sum(view)

    with pytest.raises(TypeError, match=WAY_OUT):
        derive(function, tp.asarray(X, device=device))


def test_an_outer_tape_counts_inside_another_and_inside_a_trace():
    with pytest.raises(TypeError, match=WAY_OUT):
        tp.grad(lambda x: tp.grad(lambda y: y * float(x))(1.0))(2.0)
    with pytest.raises(TypeError, match=WAY_OUT):
        tp.grad(lambda x: tp.jit(lambda y: y * float(x))(x))(2.0)


def test_only_an_open_tape_refuses():
    x = tp.asarray(2.0)
    with tp.GradientTape() as tape:
        tape.watch(x)
        y = x * x * float(tp.asarray(3.0))
    assert (float(y), np.asarray(x), tape.gradient(y, x).item()) == (12, 2, 12)


def test_a_given_derivative_may_use_numpy_where_nothing_is_lost(derive):
    sin = tp.with_derivative(lambda x: tp.asarray(np.sin(x)), lambda g, _, x: g * np.cos(x))
    x = tp.asarray(X)
    assert derive(lambda x: tp.sum(sin(x)), x) == np.cos(X).tolist()
    with tp.GradientTape(persistent=True) as tape:
        tape.watch(x)
        assert tape.gradient(sin(x), x).tolist() == np.cos(X).tolist()
    with pytest.raises(TypeError, match=WAY_OUT):
        derive(lambda x: tp.sum(tp.grad(lambda x: tp.sum(sin(x)))(x)), x)


def test_a_host_call_reads_its_own_copy(derive, device, wrap):
    seen = []

    def logged(x):
        tp.host_call(lambda copy: seen.append(float(np.sum(copy))), x)
        return tp.sum(x)

    assert derive(wrap(logged), tp.asarray(X, device=device)) == [1, 1, 1]
    assert set(seen) == {3.5}


def test_forward_mode_refuses_a_derivative_that_reads_its_cotangent():
    double = tp.with_derivative(lambda x: x * 2, lambda g, *_: tp.asarray(np.asarray(g) * 2))
    assert tp.grad(double)(1.0).item() == 2
    with pytest.raises(TypeError, match=WAY_OUT):
        tp.jvp(double, (1.0,), (1.0,))


def test_variables_are_updated_copied_and_pickled_under_a_tape():
    w, mean = tp.Variable(X), tp.Variable(0.0)
    with tp.GradientTape() as tape:
        y = tp.sum(w.read())
        mean.assign(y / 3)
        copies = [copy.deepcopy(w), pickle.loads(pickle.dumps(w))]
    assert tape.gradient(y, w).tolist() == [1, 1, 1]
    assert [v.read().tolist() for v in (*copies, mean)] == [X, X, 3.5 / 3]


def test_check_gradients_works_under_a_tape():
    def checked(x):
        assert tp.check_gradients(tp.sin, (x,)).error < 1e-5
        return tp.sum(x)

    assert by_grad(checked, tp.asarray(X)) == [1, 1, 1]
