"""Failures, timeouts and Ctrl-C on the sharded device, in one process and over MPI."""

import pytest

import tensorplug as tp
from mpi_jobs import succeed

STALL = 20_000  # In milliseconds; see tests/plugins/parallel/unreliable.c.
FAIL = 13


def orders(*values, device):
    return tp.shard(tp.asarray(values, dtype="float32"), device=device)


@pytest.mark.parametrize(
    ("order", "error", "message"),
    [
        (FAIL, RuntimeError, r"component 1 \(unreliable:0\).*unlucky"),
        (STALL, TimeoutError, r"after 0.5 s waiting for component 1 \(unreliable:0\)"),
    ],
)
def test_a_failed_step_names_the_component_and_loses_nothing(
    unreliable, order, error, message, wrap
):
    device = "sharded(parallel(cpu, unreliable, timeout=0.5))"
    v = tp.Variable(orders(10, 20, device=device))
    step = wrap(lambda x: v.assign_add(-x))
    with pytest.raises(error, match=message):
        step(orders(1, order, device=device))
    step(orders(1, 2, device=device))
    assert v.read().tolist() == [9, 18]


def test_a_bad_index_names_its_line_and_loses_nothing():
    device = "sharded(parallel(cpu, cpu, cpu))"
    weights = tp.Variable(tp.shard(tp.arange(5.0), device=device))
    step = tp.jit(lambda i: weights.assign_add(tp.take(weights.read(), i).sum()))
    with pytest.raises(IndexError, match=r"take at .*failures.py:\d+.*index 9 is out of range"):
        step(tp.shard([1, 9], device=device))
    step(tp.shard([1, 2], device=device))
    assert weights.read().tolist() == [3, 4, 5, 6, 7]


@pytest.mark.parametrize("step", ["tp.negative", "tp.jit(lambda x: -x)"])
def test_ctrl_c_ends_the_wait(unreliable, run_python, step):
    script = f"""
        import os, signal, threading, tensorplug as tp
        tp.load_plugin("{unreliable}")
        x = tp.asarray([1, {10 * STALL}], dtype="float32")
        x = tp.shard(x, device="sharded(parallel(cpu, unreliable))")
        try:
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            {step}(x)
        except KeyboardInterrupt:
            print({step}(x[:1]).tolist(), flush=True)
        os._exit(0)
    """
    assert run_python(script) == "[-1.0]\n"


def test_each_rank_brings_its_own_piece():
    script = """
        for spec in ("sharded(mpi(cpu))", "sharded(mpi(parallel(cpu, cpu)))"):
            x = tp.pack([np.full((rank, 2), rank + 0.5)], device=spec)
            assert x.tolist() == [[1.5, 1.5], [2.5, 2.5], [2.5, 2.5]]
            assert tp.unpack(x * 2)[0].tolist() == [[2 * rank + 1] * 2] * rank
            mean, gram, row = x.mean(), x.T @ x, x[0]
            if rank == 1:  # None of these asks the other ranks.
                assert (mean.item(), row.tolist()) == (13 / 6, [1.5, 1.5])
                assert "split on axis 0" in repr(x) and "a pending sum" in repr(gram)
            assert gram.tolist() == [[14.75] * 2] * 2
            assert x[x > 2].tolist() == [2.5] * 4
            with pytest.raises(ValueError, match="only along axis 0"):
                tp.pack([np.ones((1, rank))], device=spec)
            for shape, axis in [((6 + rank,), 0), ((6, 6), rank % 2)]:
                with pytest.raises(ValueError, match="the ranks disagree on the shape"):
                    tp.shard(np.ones(shape), device=spec, axis=axis)
    """
    succeed(script, ranks=3)


def test_a_late_rank_loses_no_variable():
    script = """
        x = tp.shard(tp.ones((4, 2)), device="sharded(mpi(cpu, timeout=1))")
        v = tp.Variable(tp.ones((2, 2), device=x.device) * 1)
        gram = x.T @ x
        time.sleep(3 * rank)
        with pytest.raises((TimeoutError, RuntimeError)):
            v.assign_add(gram)
        assert v.read().tolist() == [[1, 1], [1, 1]]
    """
    succeed(script)


def test_a_failure_on_one_rank_fails_the_step_on_all():
    script = """
        spec = "sharded(mpi(cpu))"
        table = tp.arange(4.0, device=spec)
        for summed in (lambda y: y, tp.sum):
            v = tp.Variable(tp.shard(tp.zeros(3), device=spec))
            step = tp.jit(lambda i: v.assign_add(summed(tp.take(table, i))))
            with pytest.raises(Exception, match="index 9 is out of range"):
                step(tp.shard([0, 9, 1], device=spec))
            step(tp.shard([1, 2, 3], device=spec))
            assert v.read().tolist() == ([6] * 3 if summed is tp.sum else [1, 2, 3])
    """
    succeed(script, ranks=3)


def test_random_programs_over_mpi(monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.path.parent), prepend=":")
    script = """
        import test_sharded_ops as ops
        ops.SEEDS = range(4)
        for name in ops.CASES:
            for mesh, wrap in [("mpi(cpu)", tp.jit), ("mpi(parallel(cpu, cpu))", lambda f: f)]:
                ops.test_values_and_gradients_are_those_of_one_device(name, mesh, wrap)
    """
    succeed(script, ranks=3)
