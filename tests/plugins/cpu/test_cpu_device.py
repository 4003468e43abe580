"""The CPU device's options, threads and memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import INSTRUCTION_SETS

MIB = 1 << 20

# Scripts run in a new process, where every new thread is the device's.
PRELUDE = """
        import os
        import tensorplug as tp

        def threads():
            return len(os.listdir("/proc/self/task"))

        def work(device):
            x = tp.ones(1 << 20, dtype=tp.float32, device=device)
            assert float(tp.sum(x + x)) == 1 << 21
"""


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5", "2x", "1025", "99999999999", '""'])
def test_bad_thread_count(value):
    with pytest.raises(ValueError, match="threads must be a whole number from 1 to 1024, not"):
        tp.device(f"cpu(threads={value})")


def test_instruction_sets():
    assert INSTRUCTION_SETS[-1] == "none"
    for name in INSTRUCTION_SETS:
        assert float(tp.sum(tp.ones(100, device=f"cpu(simd={name.upper()})"))) == 100


def test_workers_start_at_the_first_large_op(run_python):
    script = """
        tp.ones(4, device="cpu(threads=4)") + 1
        print(threads())
        device = tp.device("cpu(threads=4)")
        work(device)
        print(threads())
    """
    assert run_python(PRELUDE + script).split() == ["1", "4"]


@pytest.mark.parametrize("cpus", [1, 2])
def test_default_follows_the_affinity_mask(run_python, cpus):
    script = f"""
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cpus}])
        device = tp.device("cpu")
        work(device)
        print(threads(), len(os.sched_getaffinity(0)))
    """
    threads, allowed = run_python(PRELUDE + script).split()
    assert threads == allowed


@pytest.mark.parametrize(
    ("setting", "spec", "expected"),
    [
        ("1", "cpu", 1),
        ("5", "cpu", 5),
        ("5", "cpu(threads=3)", 3),
        ("1", "parallel(cpu, cpu)", 1),
        # The caller and four workers, with one thread for each component.
        ("5", "parallel(cpu, cpu, cpu, cpu, cpu)", 5),
    ],
)
def test_the_environment_sets_the_default(run_python, setting, spec, expected):
    script = f"""
        os.environ["TENSORPLUG_THREADS"] = "{setting}"
        work(tp.device("{spec}"))
        print(threads())
    """
    assert int(run_python(PRELUDE + script)) == expected


@pytest.mark.parametrize(("ranks", "bound"), [(1, False), (2, False), (64, False), (2, True)])
def test_ranks_on_a_host_divide_its_cores(run_python, ranks, bound):
    script = f"""
        if {bound}:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        work(tp.device("cpu"))
        print(threads())
    """
    alone = int(run_python(PRELUDE + script))
    found = run_python(PRELUDE + script, MPI_LOCALRANKID="0", MPI_LOCALNRANKS=str(ranks))
    assert int(found) == (1 if bound else max(alone // ranks, 1))


@pytest.mark.parametrize("spec", ["cpu", "parallel(cpu(threads=1))"])
@pytest.mark.parametrize("value", ["0", "all", "1025"])
def test_bad_thread_count_in_the_environment(run_python, spec, value):
    script = f"""
        os.environ["TENSORPLUG_THREADS"] = "{value}"
        try:
            tp.device("{spec}")
        except ValueError as error:
            print(error)
    """
    expected = f"TENSORPLUG_THREADS must be a whole number from 1 to 1024, not '{value}'"
    assert expected in run_python(PRELUDE + script)


def test_idle_workers_sleep(run_python):
    script = """
        import time
        device = tp.device("cpu(threads=4)")
        work(device)
        start = time.process_time()
        time.sleep(0.3)
        print(time.process_time() - start)
    """
    assert float(run_python(PRELUDE + script)) < 0.05


def test_works_when_no_thread_can_start(run_python):
    script = """
        import resource
        device = tp.device("cpu(threads=4)")
        x = tp.ones(100, device=device)
        # Leaves room for the tensors, but not for a thread's stack.
        pages = int(open("/proc/self/statm").read().split()[0])
        limit = pages * resource.getpagesize() + (3 << 19)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        print(int(tp.sum(tp.broadcast_to(x, (10_000, 100)))), threads())
    """
    assert run_python(PRELUDE + script).split() == ["1000000", "1"]


def test_fork_while_another_thread_computes(run_python):
    script = """
        import signal, threading
        device = tp.device("cpu(threads=3)")
        done = threading.Event()

        def churn():
            while not done.is_set():
                work(device)

        work(device)
        threading.Thread(target=churn, daemon=True).start()
        for _ in range(10):
            child = os.fork()
            if child == 0:
                signal.alarm(30)
                work(device)
                os._exit(threads())
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        done.set()
        for thread in threading.enumerate()[1:]:
            thread.join()
    """
    assert run_python(PRELUDE + script).split() == ["3"] * 10


@pytest.mark.threads
def test_concurrent_callers():
    device = tp.device("cpu(threads=3)")

    def caller(seed):
        a = np.random.default_rng(seed).integers(-4, 5, (256, 256)).astype(np.float32)
        x = tp.asarray(a, device=device)
        expected = (a @ a.T + a).sum(axis=0)
        return all(np.array_equal(tp.sum(x @ x.T + x, axis=0), expected) for _ in range(50))

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(caller, range(6)))


def test_memory_is_aligned_counted_and_reused():
    device = tp.device("cpu(threads=5)")
    for size in [1, 100, 5000, 3 * MIB]:
        x = tp.empty(size, dtype=tp.uint8, device=device)
        address = np.from_dlpack(x).ctypes.data
        assert address % 64 == 0
        assert size <= device.memory()["in_use"] <= max(64, 1.25 * size)
        del x
        assert device.memory()["in_use"] == 0
        assert device.memory()["cached"] >= size
        assert np.from_dlpack(tp.empty(size, dtype=tp.uint8, device=device)).ctypes.data == address


def test_cache_is_bounded():
    device = tp.device("cpu(threads=6)")
    for mebibytes in [*range(10, 250, 20), 300, 256, 1]:
        blocks = [tp.empty(mebibytes * MIB, dtype=tp.uint8, device=device) for _ in range(3)]
        del blocks
        assert device.memory()["in_use"] == 0
        assert 0 < device.memory()["cached"] <= 256 * MIB


@pytest.mark.parametrize("size", [1 << 58, (1 << 62) + 1])
def test_impossible_allocation(size):
    with pytest.raises(MemoryError, match=f"empty.*cannot allocate {size} bytes"):
        tp.empty(size, dtype=tp.uint8, device="cpu")
    assert float(tp.sum(tp.ones(3, device="cpu"))) == 3


def test_counts_past_32_bits():
    column = tp.asarray(np.arange(1 << 12) == (1 << 12) - 1)[:, None]
    x = tp.broadcast_to(column, (1 << 12, (1 << 20) + 1024))
    assert int(tp.argmax(x)) == ((1 << 12) - 1) * x.shape[1] > 1 << 32
