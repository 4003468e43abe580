"""Variables that other threads, signal handlers and the child of a fork use during a call."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorplug as tp


@pytest.mark.threads
def test_threads_under_their_own_tapes_lose_no_update():
    v = tp.Variable(0.0)

    @tp.jit
    def increment():
        v.assign(v.read() + 1)
        return v.read()  # A tape must see this read, so it runs the function itself.

    def work(_):
        seen = []
        for _ in range(200):
            with tp.GradientTape():
                seen.append(increment().item())
        return seen

    with ThreadPoolExecutor(3) as pool:
        assert sorted(x for seen in pool.map(work, range(3)) for x in seen) == [*range(1, 601)]


@pytest.mark.threads
def test_a_function_that_runs_itself_under_a_tape_writes_all_or_nothing():
    a, b = tp.Variable(0.0), tp.Variable(0.0)
    interrupt, seen = False, []

    @tp.jit
    def step():
        a.assign_add(1)
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(lambda: a.read().item()).result())
        if interrupt:
            raise KeyboardInterrupt
        b.assign(a.read())

    with tp.GradientTape():
        step()
        interrupt = True
        with pytest.raises(KeyboardInterrupt):
            step()
    assert (a.read().item(), b.read().item(), seen[-2:]) == (1, 1, [0, 1])


def crossing(use):
    """Runs two programs at once, whose host calls each `use` the variable of the other."""
    pair = tp.Variable(0), tp.Variable(0)
    both_inside = threading.Barrier(2)

    def run(own, other):
        tp.jit(
            lambda: (own.assign_add(1), tp.host_call(lambda: (both_inside.wait(), use(other))))
        )()

    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(run, *pair), pool.submit(run, *reversed(pair))]
    return [each.exception() for each in runs], sorted(v.read().item() for v in pair)


@pytest.mark.threads
def test_host_calls_may_read_each_others_variable():
    assert crossing(lambda other: other.read()) == ([None, None], [1, 1])


@pytest.mark.threads
def test_of_host_calls_that_write_each_others_variable_one_fails():
    errors, values = crossing(lambda other: other.assign_add(10))
    (error,) = filter(None, errors)
    assert "held by a program on another thread" in str(error)
    assert values == [1, 10]


def test_a_host_call_cannot_write_what_its_program_would_overwrite():
    v = tp.Variable(0)
    increment = tp.jit(lambda: v.assign_add(1))
    for write in (lambda: v.assign(5), increment):
        with pytest.raises(RuntimeError, match="program that writes the variable is running"):
            tp.jit(lambda write=write: (v.assign_add(1), tp.host_call(write)))()
    assert v.read().item() == 0


def test_what_a_host_call_has_read_is_not_overwritten():
    v, kept = tp.Variable([0.0]), []
    step = tp.jit(lambda: (v.assign_add(1), tp.host_call(lambda: kept.append(v.read()))))
    for _ in range(3):
        step()
    assert [x.item() for x in (*kept, v.read())] == [0, 1, 2, 3]


@pytest.mark.threads
def test_ctrl_c_ends_the_wait_for_a_variable(run_python):
    script = """
        import os, signal, threading, tensorplug as tp
        signal.signal(signal.SIGINT, signal.default_int_handler)
        v, inside, done = tp.Variable(0), threading.Event(), threading.Event()
        step = tp.jit(lambda: (v.assign_add(1), tp.host_call(lambda: (inside.set(), done.wait()))))
        thread = threading.Thread(target=step)
        thread.start()
        inside.wait()
        try:
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            v.assign(7)
        except KeyboardInterrupt:
            done.set()
        thread.join()
        print(v.read().item())
    """
    assert run_python(script) == "1\n"


@pytest.mark.parametrize("spec", ["cpu", "parallel(cpu, cpu)"])
def test_the_child_of_a_fork_gets_whole_variables_and_free_locks(run_python, spec):
    script = f"""
        import itertools, os, threading, numpy as np, tensorplug as tp
        a, b = (tp.Variable(tp.zeros(1 << 20, device="{spec}")) for _ in range(2))
        step = tp.jit(lambda x: (a.assign_add(tp.max(x)), b.assign_add(tp.max(x))))
        done = threading.Event()
        def train():
            # The lengths outnumber the programs that are kept, so it also compiles all the time.
            for length in itertools.cycle([1, 1, 1, 1, *range(2, 200)]):
                if done.is_set():
                    return
                step(tp.ones(length, device="{spec}"))
        values = lambda: np.unique([np.asarray(v.read().to_device("cpu")) for v in (a, b)])
        thread = threading.Thread(target=train)
        thread.start()
        for _ in range(12):
            child = os.fork()
            if child == 0:
                (before,) = values()
                step(tp.ones(1, device="{spec}"))
                os._exit(int(values().tolist() != [before + 1]))
            print(os.waitpid(child, 0)[1])
        done.set()
    """
    assert run_python(script).split() == ["0"] * 12


def test_the_child_of_a_fork_during_a_host_call_has_the_old_value(run_python):
    script = """
        import os, threading, tensorplug as tp
        v, inside, done = tp.Variable(3), threading.Event(), threading.Event()
        step = tp.jit(lambda: (v.assign_add(1), tp.host_call(lambda: (inside.set(), done.wait()))))
        threading.Thread(target=step).start()
        inside.wait()
        if os.fork() == 0:
            v.assign_add(10)
            os._exit(v.read().item())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        done.set()
    """
    assert run_python(script) == "13\n"


def test_a_signal_handler_may_save_a_variable_that_a_long_program_will_overwrite(run_python):
    script = """
        import signal, numpy as np, tensorplug as tp
        v, x, saved = tp.Variable(tp.zeros((300, 300))), tp.eye(300), []
        def save(*_):
            saved.append((value := v.read(), np.asarray(value).copy()))
        @tp.jit
        def step(x):
            for _ in range(400):
                x = x @ x
            v.assign_add(x)
        step(x)  # A handler that ran during the trace would be traced too.
        signal.signal(signal.SIGALRM, save)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        steps = 1
        while steps < 3 or len(saved) < 4:
            step(x)
            steps += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(all(np.array_equal(*pair) for pair in saved), v.read()[0, 0].item() == steps)
    """
    assert run_python(script) == "True True\n"


def test_a_signal_handler_may_assign_a_variable_that_a_compiling_call_reads(run_python):
    script = """
        import signal, tensorplug as tp
        v, traced, assigned = tp.Variable(0.0), [], []
        # With a timeout, this device looks for signals while it waits.
        eye = tp.eye(700, device="parallel(cpu, timeout=600)")
        def assign(_, frame):
            if traced and not assigned and frame.f_code.co_name == "<module>":
                assigned.append(True)
                v.assign(5.0)
        @tp.jit
        def step():
            x = eye
            for _ in range(30):  # The compilation computes these.
                x = x @ x
            result = v.read() + 1, x
            traced.append(True)
            return result
        signal.signal(signal.SIGALRM, assign)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        step()
        while not assigned:
            pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(v.read().item(), step()[0].item())
    """
    assert run_python(script) == "5.0 6.0\n"
