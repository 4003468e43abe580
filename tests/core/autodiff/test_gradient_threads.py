"""What another thread computes from a tape's tensors is refused if it comes back."""

import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorplug as tp

X = [1.0, 2.0, 3.0]
REFUSAL = "another thread computed .* stop_gradient"


@pytest.fixture
def elsewhere():
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *args: pool.submit(function, *args).result()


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


def written_into_a_view(x):
    whole = tp.zeros_like(x)
    whole[1:][0] = x[0]
    return whole


def written_by_an_index_array(x):
    whole = tp.zeros_like(x)
    whole[[0, 2]] = x[:2]
    return whole


def overwritten_under_a_tape(x):
    y = x * 2
    with tp.GradientTape() as tape:
        tape.watch(y)
        y[0] = 0
    return y


def through_components(x):
    mesh = "parallel(cpu, cpu)"
    parts = tp.unpack(tp.shard(x.to_device("cpu"), device=mesh))
    return tp.unshard(tp.pack(parts, device=mesh)).to_device(x.device)


TERMS = {
    "ops": lambda x: tp.exp(x * 2) + 1,
    "identity": lambda x: +x,
    "view": lambda x: x[::-1][None, 1:],
    "index array": lambda x: x[[0, 0]],
    "copy": lambda x: tp.asarray(x, copy=True),
    "write": written_into_a_view,
    "indexed write": written_by_an_index_array,
    "write under a tape": overwritten_under_a_tape,
    "components": through_components,
    "jit": tp.jit(lambda x: x * 2),
    "capture": lambda x: tp.jit(lambda: x * 2)(),
    "host_call": lambda x: tp.host_call(np.sin, x, returns=x),
    "grad": tp.grad(lambda x: tp.sum(x * x)),
    "jvp": lambda x: tp.jvp(tp.sin, (tp.ones_like(x),), (x,))[1],
}


@pytest.mark.threads
@pytest.mark.parametrize("derive", [by_grad, by_jvp, by_tape])
@pytest.mark.parametrize("name", TERMS)
def test_a_term_from_another_thread_is_refused(name, derive, device, elsewhere):
    x, term = tp.asarray(X, device=device), TERMS[name]
    with pytest.raises(RuntimeError, match=REFUSAL):
        derive(lambda x: tp.sum(x) + tp.sum(elsewhere(term, x)), x)
    for constant in (
        lambda x: tp.stop_gradient(elsewhere(term, x)),
        lambda x: elsewhere(lambda: term(tp.stop_gradient(x))),
        lambda x: elsewhere(term, x * x) * 0 > 1,
    ):
        assert derive(lambda x, f=constant: tp.sum(x * x) + tp.sum(f(x)), x) == [2, 4, 6]


@pytest.mark.threads
@pytest.mark.parametrize("derive", [by_grad, by_jvp, by_tape])
def test_every_way_back_is_refused(derive, device, elsewhere):
    def filled(x):
        terms = tp.zeros_like(x)
        view = terms[1:]
        elsewhere(terms.__setitem__, 1, x[0])
        return tp.sum(view) + x[0]

    def inner(x):
        term = elsewhere(tp.sum, x)
        return tp.grad(lambda y: y * term)(x[0])

    for function in (
        filled,
        inner,
        lambda x: elsewhere(tp.sum, x),
        lambda x: tp.jit(tp.add)(elsewhere(tp.sum, x), x[0]),
        lambda x: tp.jit(lambda y, term=elsewhere(tp.sum, x): y + term)(x[0]),  # noqa: B008
    ):
        with pytest.raises(RuntimeError, match=REFUSAL):
            derive(function, tp.asarray(X, device=device))


@pytest.mark.threads
def test_a_pool_of_terms():
    with ThreadPoolExecutor(4) as pool, pytest.raises(RuntimeError, match=REFUSAL):
        by_grad(lambda x: sum(pool.map(tp.square, x)), tp.asarray(X))


@pytest.mark.threads
@pytest.mark.parametrize("convert", [lambda x: float(x[0]), np.sin, np.asarray, pickle.dumps])
def test_what_the_function_hands_over_does_not_become_a_constant(convert, elsewhere):
    for derive, handed in (by_grad, lambda x: x), (by_jvp, lambda x: x), (by_tape, lambda x: x * 1):
        with pytest.raises(TypeError, match="gradient would be lost"):
            derive(lambda x, handed=handed: elsewhere(convert, handed(x)), tp.asarray(X))
    with pytest.raises(TypeError, match="gradient would be lost"):
        by_tape(lambda x: convert(elsewhere(tp.square, x)), tp.asarray(X))


@pytest.mark.threads
def test_only_the_variables_that_are_asked_for_matter(wrap, device, elsewhere):
    student, teacher = tp.Variable(X, device=device), tp.Variable([4.0, 5, 6], device=device)
    with tp.GradientTape(persistent=True) as tape:
        loss = tp.sum(student.read() * elsewhere(wrap(lambda: teacher.read() * 2)))
    assert tape.gradient(loss, student).tolist() == [8, 10, 12]
    with pytest.raises(RuntimeError, match=REFUSAL):
        tape.gradient(loss, [student, teacher])


@pytest.mark.threads
def test_other_threads_infer_and_differentiate_meanwhile(device):
    w, v = tp.asarray(X, device=device), tp.Variable(X, device=device)
    jitted = tp.jit(lambda: tp.sum(w * v.read()))
    together = threading.Barrier(4, timeout=60)

    def infer():
        together.wait()
        for _ in range(100):
            assert (float(jitted()), np.sum(w * v.read()), np.asarray(w).tolist()) == (14, 14, X)

    def train():
        for i in range(50):
            with tp.GradientTape() as tape:
                tape.watch(w)
                if i == 0:
                    together.wait()
                loss = jitted() + tp.sum(+w * v.read())
            assert [g.tolist() for g in tape.gradient(loss, [w, v])] == [[2, 4, 6]] * 2

    with ThreadPoolExecutor(4) as pool:
        for future in [pool.submit(work) for work in (infer, infer, train, train)]:
            future.result()


@pytest.mark.threads
def test_a_later_tape_takes_the_result_as_a_constant(elsewhere):
    x = tp.asarray(X)
    with tp.GradientTape() as tape:
        tape.watch(x)
        earlier = elsewhere(tp.square, x)
    assert by_tape(lambda x: tp.sum(x * earlier), x) == [1, 4, 9]


@pytest.mark.threads
def test_an_open_tape_keeps_no_memory_of_another_thread(elsewhere):
    x = tp.ones(1 << 16)

    def infer():
        for _ in range(200):
            y = x * 2
            y += x
        return x.device.memory()["in_use"]

    before = elsewhere(infer)
    with tp.GradientTape() as tape:
        tape.watch(x)
        assert elsewhere(infer) - before < 8 * x.size * x.dtype.itemsize


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_process_has_no_tapes_of_other_threads(elsewhere):
    def read_in_child(x):
        if (child := os.fork()) == 0:
            try:
                os._exit(int(float(x[2])))
            finally:
                os._exit(99)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert by_grad(lambda x: tp.sum(x) * elsewhere(read_in_child, x), tp.asarray(X)) == [3, 3, 3]
