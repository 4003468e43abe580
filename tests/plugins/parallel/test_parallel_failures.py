"""Components that fail or stall, and callers that stop waiting."""

import time

import numpy as np
import pytest

import tensorplug as tp

STALL = 20_000  # In milliseconds; see tests/plugins/parallel/unreliable.c.
FAIL = 13
FAIL_LATE = 14


def pack(*orders, device, size=1):
    return tp.pack([np.full(size, order, np.float32) for order in orders], device=device)


@pytest.mark.parametrize("size", [1, 100_000])
@pytest.mark.parametrize("options", ["", ", timeout=60"])
def test_a_failure_before_a_collective(unreliable, options, size):
    device = tp.device(f"parallel(cpu, unreliable{options})")
    with pytest.raises(RuntimeError) as failure:
        tp.all_reduce(-pack(1, FAIL, device=device, size=size))
    assert str(failure.value) == f"negative on {device}: component 1 (unreliable:0): unlucky"
    assert tp.all_reduce(-pack(1, 2, device=device, size=size)).tolist() == [-3] * size


def test_synchronize_waits_for_the_components_after_one_that_failed(unreliable):
    device = tp.device("parallel(cpu, unreliable, unreliable)")
    tp.negative(pack(1, FAIL_LATE, FAIL_LATE, device=device))
    with pytest.raises(RuntimeError, match=r"component 1 .*: unlucky after all"):
        device.synchronize()
    device.synchronize()


def test_a_failure_in_a_program_names_its_line(unreliable):
    step = tp.jit(lambda x: tp.all_reduce(-x))
    with pytest.raises(
        RuntimeError, match=r"component 1 \(unreliable:0\).*failures.py:\d+.*unlucky"
    ):
        step(pack(1, FAIL, device="parallel(cpu, unreliable)"))
    assert step(pack(1, 2, device="parallel(cpu, unreliable)")).item() == -3


def test_a_failed_update_leaves_no_variable_half_done(unreliable):
    device = "parallel(cpu, unreliable)"
    v = tp.Variable(pack(10, 20, device=device))
    step = tp.jit(lambda x: v.assign_add(-x))
    with pytest.raises(RuntimeError, match="unlucky"):
        step(pack(1, FAIL, device=device))
    step(pack(1, 2, device=device))
    assert tp.unshard(v.read()).tolist() == [9, 18]


@pytest.mark.parametrize("jitted", [False, True])
@pytest.mark.parametrize("size", [1, 100_000])
def test_a_stalled_component_is_named(unreliable, size, jitted):
    device = "parallel(cpu, cpu, unreliable, timeout=0.5)"
    step = tp.jit(lambda x: -x) if jitted else tp.negative
    start = time.monotonic()
    with pytest.raises(
        TimeoutError, match=r"after 0.5 s waiting for component 2 \(unreliable:0\)$"
    ):
        step(pack(1, 2, STALL, device=device, size=size))
    assert tp.all_reduce(step(pack(1, 2, 3, device=device))).item() == -6
    assert time.monotonic() - start < STALL / 2000


@pytest.mark.parametrize("nested", [False, True])
def test_an_update_that_is_given_up_keeps_the_variable(unreliable, nested):
    inner = "parallel(cpu, unreliable, timeout=0.5)"
    device = f"parallel({inner})" if nested else inner

    def parts(*orders):
        x = pack(*orders, device=inner)
        return tp.pack([x], device=device) if nested else x

    v = tp.Variable(parts(10, 20))
    step = tp.jit(lambda x: v.assign_add(-x))
    with pytest.raises(TimeoutError, match=r"after 0.5 s waiting for component 1"):
        step(parts(1, STALL))
    step(parts(1, 2))
    assert tp.unshard(v.read()).tolist() == [9, 18]


@pytest.mark.threads
def test_calls_that_were_given_up_are_limited(unreliable, run_python):
    script = f"""
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, tensorplug as tp
        tp.load_plugin("{unreliable}")
        stuck = tp.pack([np.float32([3_600_000])], device="parallel(unreliable, timeout=0.05)")
        def attempt(_):
            try:
                -stuck
            except (TimeoutError, RuntimeError) as error:
                return str(error)
        with ThreadPoolExecutor(16) as pool:
            errors = list(pool.map(attempt, range(400)))
        print(sum("timed out" in error for error in errors), errors[-1])
    """
    count, refusal = run_python(script).split(maxsplit=1)
    assert int(count) >= 256
    assert "have not yet ended have reached the limit of 256" in refusal


@pytest.mark.parametrize("timeout", ["0", "-1", "soon", "1s", "nan", "inf"])
def test_a_timeout_is_a_positive_number(timeout):
    with pytest.raises(ValueError, match=f"positive number of seconds, not `{timeout}`"):
        tp.device(f"parallel(cpu, timeout={timeout})")


def test_ctrl_c_ends_the_wait(unreliable, run_python):
    script = f"""
        import os, signal, threading, numpy as np, tensorplug as tp
        tp.load_plugin("{unreliable}")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pack = lambda *x: tp.pack([np.float32([v]) for v in x], device="parallel(cpu, unreliable)")
        for negate in (tp.negative, tp.jit(lambda x: -x)):
            stuck = pack(1, 3_600_000)
            try:
                threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
                negate(stuck)
            except KeyboardInterrupt:
                print(tp.all_reduce(negate(pack(1, 2))).item())
    """
    assert run_python(script).split() == ["-3.0", "-3.0"]
