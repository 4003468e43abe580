"""Gradients across the components of a composite device."""

import numpy as np
import pytest

import mpi_jobs
import tensorplug as tp

PAIR = "parallel(cpu, cpu)"
TRIO = "parallel(cpu, cpu, cpu)"
LOPSIDED = "parallel(parallel(cpu, cpu), cpu)"
GRID = "parallel(parallel(cpu, cpu), parallel(cpu, cpu))"


def values(tensor):
    if not tensor.device.components:
        return tensor.tolist()
    return [values(part) for part in tp.unpack(tensor)]


@pytest.mark.parametrize("reduced", [True, False])
def test_a_step_of_a_dense_layer(reduced, wrap):
    kernel, bias = (tp.Variable(tp.ones(shape, device=PAIR)) for shape in [(1, 5), (5,)])

    @wrap
    def step(x):
        with tp.GradientTape() as tape:
            loss = tp.sum((x @ kernel.read() + bias.read() - tp.arange(5, device=PAIR)) ** 2)
        for variable, g in zip((kernel, bias), tape.gradient(loss, (kernel, bias)), strict=True):
            variable.assign_add(-0.01 * (tp.all_reduce(g) if reduced else g))

    step(tp.pack([[[-0.5]], [[0.5]]], device=PAIR))
    i = np.arange(5)
    expected = [0.96 + 0.04 * i] * 2 if reduced else [0.99 + 0.02 * i, 0.97 + 0.02 * i]
    np.testing.assert_allclose(values(bias.read()), expected)


@pytest.mark.parametrize("spec", [PAIR, TRIO, LOPSIDED, GRID])
def test_a_replicated_weight_counts_once_at_any_device_count(spec, wrap):
    d = tp.astype(tp.component_index(spec) == 1, tp.float64)

    def loss(w):
        w = w.to_device(spec)
        return tp.all_reduce((w * w + 1) * d)

    w = tp.asarray(1.0)
    assert float(wrap(tp.grad(lambda w: loss(w).to_device("cpu")))(w)) == pytest.approx(2)
    assert float(wrap(tp.grad(loss))(w)) == pytest.approx(2)
    assert float(tp.jvp(wrap(loss), (w,), (1.0,))[1]) == 2


def test_any_other_loss_is_the_sum_of_its_components():
    d = tp.pack([3.0, 4.0], device=PAIR)
    assert float(tp.grad(lambda w: w.to_device(PAIR) * d)(1.0)) == 7
    assert float(tp.grad(lambda w: w.to_device(PAIR) + d)(1.0)) == 2
    assert float(tp.grad(lambda w: w.to_device(PAIR) * 5)(1.0)) == 5


def test_a_loss_counts_once_on_each_level_where_it_is_replicated():
    d = tp.astype(tp.component_index(GRID), tp.float64)
    for level in 0, 1, None:
        gradient = tp.grad(lambda w, level=level: tp.all_reduce(w.to_device(GRID) * d, level=level))
        assert float(gradient(1.0)) == 6


@pytest.mark.parametrize("spec", ["cpu", PAIR, TRIO, LOPSIDED, GRID])
def test_a_replicated_source_gets_the_whole_gradient_of_a_replicated_loss(spec, wrap):
    w = tp.asarray(2.0, device=spec)
    d = tp.astype(tp.component_index(spec) == 0, tp.float64) * 3
    scaled = tp.with_derivative(lambda w: tp.all_reduce(w * d), lambda g, *_: tp.all_reduce(g) * d)
    for loss, expected in [
        (lambda w: w * w, 4),
        (lambda w: (w * w).to_device("cpu"), 4),
        (lambda w: w * w + 0 * tp.all_reduce(w), 4),
        (lambda w: tp.all_reduce(w * d), 3),
        (lambda w: tp.all_reduce(w * d) + w * w, 7),
        (lambda w: tp.sum(tp.unshard((w * d)[None])), 3),
        (scaled, 3),
        (tp.grad(lambda w: tp.all_reduce(w * d) * w * w), 36),
    ]:
        assert float(wrap(tp.grad(loss))(w)) == pytest.approx(expected)
    gradient = tp.grad(lambda v: tp.all_reduce(v.read() * d) + v.read() ** 2)
    variable = tp.Variable(w)
    assert float(wrap(lambda: gradient(variable))()) == pytest.approx(7)


def test_where_the_source_or_the_loss_differs_each_component_gets_its_own(wrap):
    w, d = tp.asarray(2.0, device=PAIR), tp.pack([3.0, 4.0], device=PAIR)
    assert values(wrap(tp.grad(lambda w: w * d))(w)) == [3, 4]
    assert values(wrap(tp.grad(lambda p: tp.all_reduce(p * p)))(d)) == [6, 8]

    w, d = tp.asarray(2.0, device=GRID), tp.astype(tp.component_index(GRID), tp.float64)
    for level, expected in (0, [[2, 4], [2, 4]]), (1, [[1, 1], [5, 5]]):
        gradient = tp.grad(lambda w, level=level: tp.all_reduce(w * d, level=level))
        assert values(wrap(gradient)(w)) == expected


def test_a_gradient_does_not_depend_on_what_else_is_watched_or_asked_for():
    w, d = tp.asarray(2.0, device=PAIR), tp.pack([3.0, 4.0], device=PAIR)
    for watched in [w], [w, d]:
        with tp.GradientTape(persistent=True) as tape:
            tape.watch(watched)
            loss = tp.all_reduce(d) + w * w
        assert values(tape.gradient(loss, w)) == values(tape.gradient(loss, [w, d])[0]) == [4, 4]


COLLECTIVES = {
    **{
        f"all_reduce {op}": lambda p, op=op: tp.all_reduce(tp.sum(p, axis=0), op=op)
        for op in ("sum", "mean", "prod", "min", "max")
    },
    "all_gather": lambda p: tp.all_gather(p, axis=0),
    "reduce_scatter": lambda p: tp.reduce_scatter(tp.sum(p, axis=0)),
    "all_to_all": lambda p: tp.all_to_all(p, split_axis=1, concat_axis=0),
    "broadcast_from": lambda p: tp.broadcast_from(p, root=1),
    "unshard": tp.unshard,
    "unpack": lambda p: tp.unpack(p)[-1],
}


@pytest.mark.parametrize(("spec", "rows"), [(PAIR, 4), (TRIO, 2), (LOPSIDED, 5)])
@pytest.mark.parametrize("name", COLLECTIVES)
def test_collectives(name, spec, rows, wrap, rng):
    def f(x):
        return COLLECTIVES[name](tp.sin(tp.shard(x, device=spec)) + 2)

    tp.check_gradients(wrap(f), (rng.normal(size=(rows, 3)),))


def written(x, index, value):
    x = x * 1
    x[index] = value
    return x


RAGGED = {
    "broadcast": lambda p, w: p * w + tp.sum(p, axis=0) * p[:1],
    "broadcast on one component": lambda p, w: p * p[-1:] * p[1:2],
    "reductions": lambda p, w: tp.mean(p) * tp.var(p, axis=0) * tp.max(p, axis=0) * tp.prod(p),
    "reshape": lambda p, w: tp.reshape(p, (-1,))[::-2],
    "axes": lambda p, w: tp.squeeze(tp.flip(p.T)[None], axis=0),
    "concat": lambda p, w: tp.concat([p, w[None], p * p, w[None]]),
    "stack": lambda p, w: tp.stack([p, p * w], axis=1),
    "matmul": lambda p, w: (p @ p.T @ p @ w, p[None] @ tp.stack([w, w], axis=1)),
    "take": lambda p, w: p[[0, -1, 0]],
    "mask": lambda p, w: p[p > 0],
    "update": lambda p, w: written(p, np.s_[1:], w),
    "put": lambda p, w: written(p, [0, -1, 0], p[[1, 0, 0]] * w),
    "nn": lambda p, w: tp.nn.softmax(tp.nn.gelu(tp.nn.layer_norm(p, w, w)), axis=0),
    "attention": lambda p, w: tp.nn.attention(p, p * w, p),
    "full_like": lambda p, w: tp.full_like(p, w[0]),
    "unshard": lambda p, w: tp.unshard(p),
    "all_gather": lambda p, w: tp.all_gather(p),
}


@pytest.mark.parametrize("name", RAGGED)
def test_components_may_differ_in_shape(name, wrap, rng):
    p = tp.pack([rng.normal(size=(2, 3)), rng.normal(size=(3, 3))], device=PAIR)
    tp.check_gradients(wrap(RAGGED[name]), (p, tp.asarray(rng.normal(size=3), device=PAIR)))


@pytest.mark.parametrize("name", ["concat", "reshape", "unshard", "broadcast", "put"])
def test_components_may_differ_in_shape_under_jit_and_at_second_order(name, rng):
    p = tp.pack([rng.normal(size=(2, 3)), rng.normal(size=(3, 3))], device=PAIR)
    w = tp.asarray(rng.normal(size=3), device=PAIR)
    gradient = tp.grad(lambda p, w: tp.sum(tp.sin(RAGGED[name](p, w))))
    tp.check_gradients(gradient, (p, w))
    np.testing.assert_allclose(tp.unshard(tp.jit(gradient)(p, w)), tp.unshard(gradient(p, w)))


def test_copies_between_devices(copyonly, rng):
    def f(x, y):
        packed = tp.pack([x.to_device(PAIR), y.to_device(copyonly)], device=LOPSIDED)
        total = tp.all_reduce(packed * packed).to_device(TRIO)
        return tp.shard(total, device=PAIR), total.to_device("cpu(threads=1)")

    tp.check_gradients(f, (rng.normal(size=3), rng.normal(size=3)))


def test_across_processes():
    mpi_jobs.succeed("""
        x, d = np.arange(3.0), own(rank + 1, np.float64)

        def moves(x):
            squares = tp.unshard(tp.shard(x, device="mpi(cpu)") ** 2 * d)
            return tp.sum(squares) + tp.sum(tp.all_reduce(x.to_device("mpi(cpu)") * d))

        for gradient in tp.grad(moves), tp.jit(tp.grad(moves)):
            assert gradient(x).tolist() == [3, 5, 11]
        assert float(tp.jvp(moves, (x,), (np.ones(3),))[1]) == 19
        w = tp.asarray(2.0, device="mpi(cpu)")
        assert float(tp.grad(lambda w: tp.all_reduce(w * d) + w * w)(w)) == 7
    """)
