"""The GIL is released for long work, and nothing breaks while it is."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorplug as tp


def lets_another_thread_run(work):
    """Whether a waiting thread gets the GIL during some call of `work`."""
    go, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    thread.start()
    interval = sys.getswitchinterval()
    work()
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(2000):
            work()
            if ran:
                return True
        return False
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_long_work_releases_the_gil():
    square, column = tp.ones((300, 300)), tp.ones((1000, 1))
    row = column.T
    assert lets_another_thread_run(lambda: square @ square)
    assert lets_another_thread_run(lambda: column + row)
    indices = tp.zeros(1000, dtype=tp.int64)
    assert lets_another_thread_run(lambda: tp.take(row, indices, axis=0))
    assert lets_another_thread_run(lambda: tp.ones((1000, 1000)))
    assert lets_another_thread_run(lambda: tp.asarray(square, copy=True))


def test_long_work_on_small_inputs_releases_the_gil():
    one, matrix = tp.asarray(1.0), tp.eye(64)
    assert lets_another_thread_run(lambda: tp.full((1000, 1000), one))
    assert lets_another_thread_run(lambda: tp.linalg.svd(matrix))
    row = matrix[0]
    assert lets_another_thread_run(lambda: tp.fft.fft(row, n=1 << 16))


def test_small_cpu_ops_and_views_keep_the_gil():
    small, large = tp.ones(4), tp.ones((1000, 1000))
    assert not lets_another_thread_run(lambda: (small + small, large[0], large.T, tp.zeros(4)))


@pytest.mark.threads
def test_threads_share_tensors(device):
    x = tp.asarray(np.arange(20_000.0), device=device)

    def work(scale):
        return [tp.sum(x * scale).item() for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[199_990_000.0 * i] * 20 for i in range(4)]


@pytest.mark.threads
def test_a_write_may_rebind_a_tensor_that_another_thread_reads(copyonly):
    x = tp.zeros(50_000, device=copyonly)

    def write():
        for value in range(200):
            x[...] = value

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            values = np.asarray(x + x)
            assert values.min() == values.max()
        writing.result()
    assert x[0].item() == 199


@pytest.mark.threads
def test_fallback_is_set_per_thread(copyonly):
    x = tp.ones(1, device=copyonly)
    with tp.fallback(False), ThreadPoolExecutor(1) as pool:
        assert pool.submit(tp.negative, x).result().tolist() == [-1]
        with pytest.raises(RuntimeError, match=r"negative.*forbidden"):
            tp.negative(x)


@pytest.mark.threads
@pytest.mark.parametrize("spec", ["cpu", "parallel(cpu, cpu)"])
def test_the_interpreter_exits_while_daemon_threads_compute(spec, run_python):
    script = f"""
        import threading, time, tensorplug as tp
        x = tp.ones(20_000, device="{spec}")
        def work():
            while True:
                x + x
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
        print("done")
    """
    assert run_python(script) == "done\n"
