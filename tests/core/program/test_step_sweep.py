"""A training step is failed, timed out and interrupted at each of its points, on each kind of
device. Afterwards its variables are all old or all new, and the next step is right."""

import signal
import time

import numpy as np
import pytest

import tensorplug as tp
import xla_cpu
from compiler_device import UNCOMPILED_OPS_FALL_BACK
from mpi_jobs import succeed
from training_step import Training, leaves, reckless, spread

pytestmark = UNCOMPILED_OPS_FALL_BACK

SPECS = [
    "cpu",
    "copyonly",
    "compiler",
    "reckless",
    "reckless(late=yes)",
    "parallel(cpu, cpu)",
    "parallel(cpu, reckless)",
    "parallel(reckless, parallel(cpu, reckless(late=yes)))",
    "parallel(cpu, copyonly, timeout=600)",
    pytest.param("pjrt", marks=pytest.mark.peers),
    pytest.param("parallel(cpu, pjrt)", marks=pytest.mark.peers),
]


@pytest.fixture(autouse=True)
def library(copyonly, compiler):
    return reckless()


@pytest.fixture(params=SPECS)
def spec(request):
    return request.param.replace("pjrt", xla_cpu.spec())


def under_a_tape(step, batch):
    with tp.GradientTape():
        return step(batch)


def test_a_step_that_fails(spec):
    Training(spec).fail_at_each_point()


@pytest.mark.parametrize("spec", ["cpu", "parallel(cpu, reckless)"])
def test_a_step_that_fails_under_a_tape(spec):
    Training(spec, call=under_a_tape).fail_at_each_point()


@pytest.mark.parametrize("stride", [3, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("spec", "error"),
    [
        ("reckless", KeyboardInterrupt),
        ("parallel(cpu, reckless)", KeyboardInterrupt),
        ("parallel(cpu, reckless, timeout=0.03)", TimeoutError),
    ],
)
def test_a_step_that_is_stopped(spec, error, stride):
    Training(spec).stop_at_each_point(error, 80, stride=stride)


def test_a_step_that_is_interrupted_after_any_time(spec):
    training = Training(spec)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.geomspace(1e-6, 1e-2, 25):
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                signal.setitimer(signal.ITIMER_REAL, delay)
                training.step(training.good)
                while True:
                    time.sleep(0.001)
            training.settle()
            training.advance()
    finally:
        signal.signal(signal.SIGALRM, handler)


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.long)])
def test_a_step_that_fails_or_is_stopped_on_one_rank(stride):
    script = f"""
        from training_step import Training, reckless
        reckless()
        agree = lambda number: tp.all_reduce(own(number), op="max").item()
        for spec in ("mpi(cpu)", "mpi(parallel(cpu, reckless(late=yes)))"):
            Training(spec, is_culprit=rank == 1).fail_at_each_point()
        for spec, error in [
            ("mpi(reckless)", KeyboardInterrupt), ("mpi(reckless, timeout=0.05)", TimeoutError)
        ]:
            # The other rank has no timeout, so that every failure begins on this one.
            training = Training(spec if rank == 1 else "mpi(cpu)", is_culprit=rank == 1)
            training.stop_at_each_point(error, 120, stride={stride}, agree=agree)
    """
    succeed(script)


@pytest.mark.parametrize("spec", ["reckless", "parallel(reckless)"])
def test_the_step_still_overwrites_its_variables(library, spec):
    training = Training(spec)
    before = library.reckless_overwrites()
    training.advance()
    # All but `steps`, whose new value goes into a power that may fail.
    assert library.reckless_overwrites() - before == 4


def test_an_argument_that_carries_a_failure_changes_nothing(wrap):
    device = tp.device("reckless(late=yes)")
    v = tp.Variable([1.0, 2.0], device=device)
    failed = tp.take(tp.ones(2, device=device), tp.asarray([7], device=device))
    for write in (v.assign, v.assign_add):
        with pytest.raises(IndexError, match="index 7"):
            wrap(write)(failed)
        assert v.read().tolist() == [1, 2]


def test_a_part_of_the_wrong_length_changes_nothing(wrap):
    device = tp.device("parallel(cpu, cpu)")
    v = tp.Variable(tp.shard(np.zeros(5), device=device))
    step = wrap(v.assign_add)
    step(spread(device, np.ones(3), np.ones(2)))
    addresses = [np.from_dlpack(part).ctypes.data for part in tp.unpack(v.read())]
    with pytest.raises(ValueError, match="component 1"):
        step(spread(device, np.ones(3), np.ones(4)))
    step(spread(device, np.ones(3), np.ones(2)))
    assert tp.unshard(v.read()).tolist() == [2] * 5
    if wrap is tp.jit:
        assert addresses == [np.from_dlpack(part).ctypes.data for part in tp.unpack(v.read())]


@pytest.mark.parametrize("spec", ["parallel(cpu, compiler)", "parallel(reckless, compiler)"])
def test_a_component_that_may_not_fall_back_changes_nothing(spec):
    on_cpu = tp.Variable([1.0], device="cpu")
    v = tp.Variable(spread(tp.device(spec), np.ones(2), np.ones(2)))
    step = tp.jit(lambda: (on_cpu.assign_add(1), v.assign(tp.sqrt(v.read() + 3))))
    with tp.fallback(False), pytest.raises(RuntimeError, match=r"component 1.*sqrt.*forbidden"):
        step()
    assert (on_cpu.read().item(), tp.unshard(v.read()).tolist()) == (1, [1] * 4)
    step()
    assert (on_cpu.read().item(), tp.unshard(v.read()).tolist()) == (2, [2] * 4)


@pytest.mark.parametrize("spec", ["parallel(cpu, cpu)", "parallel(cpu, reckless)"])
def test_a_step_that_needs_no_fallback_runs_where_that_is_forbidden(spec):
    with tp.fallback(False):
        Training(spec).fail_at_each_point()


@pytest.mark.parametrize("timeout", ["0.000001", "0.001"])
def test_a_large_update_outlasts_a_timeout(wrap, timeout):
    device = tp.device(f"parallel(cpu, cpu, timeout={timeout})")
    zeros = np.zeros((2048, 2048), np.float32)
    v, one = tp.Variable(spread(device, zeros, zeros)), spread(device, *np.float32([1, 1]))
    step = wrap(v.assign_add)
    for _ in range(3):
        step(one)
    assert [np.unique(leaf).tolist() for leaf in leaves(v.read())] == [[3], [3]]
