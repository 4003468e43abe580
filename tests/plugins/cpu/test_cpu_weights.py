"""Packed weights are kept for as long as their memory does not change, and no longer."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorplug as tp

SIDE = 256
BYTES = SIDE * SIDE * 4
product = tp.jit(lambda x, w: x @ w)


class Machine:
    """A device of its own, and how many matrices it holds."""

    def __init__(self, rng):
        self.cpu, self.rng = tp.device("cpu(threads=7)"), rng
        gc.collect()
        self.start = self.cpu.memory()["in_use"]
        self.x = self.new(4, SIDE)

    def new(self, *shape):
        whole = self.rng.integers(-3, 3, shape or (SIDE, SIDE))
        return tp.asarray(whole, dtype=tp.float32, device=self.cpu) * 1  # In its own memory.

    def matrices(self):
        return round((self.cpu.memory()["in_use"] - self.start) / BYTES)

    def check(self, found, w):
        assert found.tolist() == (np.array(self.x.tolist()) @ np.array(w.tolist())).tolist()


@pytest.fixture
def m(rng):
    return Machine(rng)


def test_an_argument_is_packed_once_it_is_seen_again_and_until_it_changes(m):
    w = m.new()
    for _ in range(2):
        for held in (1, 2, 2):
            m.check(product(m.x, w), w)
            assert m.matrices() == held
        w[5] += 1
        assert m.matrices() == 1
    for _ in range(2):
        product(m.x, w)
    del w
    assert m.matrices() == 0


def test_one_program_keeps_the_weights_of_every_layer(m):
    layers = m.new(4, SIDE, SIDE)
    for _ in range(3):
        for w in layers:
            m.check(product(m.x, w), w)
    assert m.matrices() == 8


def test_a_variable_and_a_captured_tensor_that_was_written_to(m):
    v, w = tp.Variable(m.new()), m.new()
    both = tp.jit(lambda x: (x @ v.read(), x @ w))
    update = tp.jit(lambda: v.assign_add(1))
    both(m.x)
    for _ in range(2):
        update()
        w[tp.asarray([1, 2], device=m.cpu)] = 2
        for held in (2, 4, 4):
            for found, matrix in zip(both(m.x), (v.read(), w), strict=True):
                m.check(found, matrix)
            assert m.matrices() == held
    update()
    w[tp.asarray([1, 2], device=m.cpu)] = 3
    assert m.matrices() == 2


def test_training_packs_nothing(m):
    w = tp.Variable(m.new())
    loss = tp.jit(lambda w: tp.sum((m.x @ w) @ w))
    gradient = tp.jit(tp.grad(loss))
    update = tp.jit(lambda g: w.assign(w.read() - 1e-6 * g))
    for _ in range(4):
        loss(w.read())
        g = gradient(w.read())
        assert m.matrices() == 2
        update(g)


def test_memory_that_another_library_can_write_is_never_packed(m):
    w = m.new()
    for _ in range(2):
        product(m.x, w)
    array = np.from_dlpack(w)
    for _ in range(4):
        array += 1
        m.check(product(m.x, w), array)
        assert m.matrices() == 1


def test_windows_of_one_tensor_take_bounded_memory(m):
    data = m.new(2 * SIDE, SIDE)
    for start in range(30):
        for _ in range(2):
            product(m.x, data[start : start + SIDE])
    assert m.matrices() <= 2 + 4


def test_programs_share_a_constant_and_free_its_packed_form(m):
    w = m.new()
    linear = tp.jit(lambda x: x @ w.T)
    for rows in (2, 3, 4):
        found = linear(m.x[:rows])
        assert m.matrices() == 2
    m.check(found, w.T)
    del linear
    assert m.matrices() == 1


@pytest.mark.threads
def test_threads_share_one_packed_form(m):
    w = m.new()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: product(m.x, w).tolist(), range(100)))
    assert m.matrices() == 2
    assert results == [(m.x @ w).tolist()] * 100


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_not_packed(m, dtype):
    x, w = m.x.astype(dtype), m.new().astype(dtype)
    linear = tp.jit(lambda x: tp.matmul(x, w, dtype=tp.float32))
    for _ in range(3):
        m.check(linear(x), w)
    assert "packed weights: 0 bytes" in linear.ir(x, stage="device")
    assert m.cpu.memory()["in_use"] - m.start < BYTES


@pytest.mark.parametrize(("rows", "packs"), [(1, False), (4, True), (201, False)])
def test_a_large_model_is_packed_late_and_only_for_some_rows(m, rows, packs):
    count = (128 << 20) // BYTES + 1
    w, m.x = tp.tile(m.new(), (1, count)), m.new(rows, SIDE)
    model = tp.jit(lambda x: (x @ w)[:, -SIDE:])
    before = m.matrices()
    for run in range(1, 12):
        m.check(model(m.x), w[:, -SIDE:])
        assert (m.matrices() - before >= count) == (packs and run >= 10)
