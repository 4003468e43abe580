"""A failure or Ctrl-C gives an error, and leaves the device usable."""

import signal
import time

import numpy as np

import tensorplug as tp
from stage import check, open_device, report

device, _, _ = open_device()


def fails(action, kind):
    try:
        action()
    except kind as error:
        return str(error).partition("\n")[0][:200]
    raise AssertionError(f"there was no {kind.__name__}")


def still_works():
    assert int(tp.sum(tp.arange(5, device=device))) == 10
    device.synchronize()


def forget_the_failure():
    try:
        device.synchronize()
    except (IndexError, MemoryError) as error:
        print(error)


def bad_index():
    x = tp.arange(5, device=device)
    text = fails(lambda: tp.sum(tp.take(x, tp.asarray([7], device=device))).item(), IndexError)
    forget_the_failure()
    still_works()
    return text


def out_of_memory():
    rows = device.memory()["limit"] // 2**20 + 1
    text = fails(
        lambda: tp.ones((rows, 2**18), dtype=tp.float32, device=device)[0, 0].item(), MemoryError
    )
    forget_the_failure()
    still_works()
    return text


def interruption():
    def seconds_for(product):
        start = time.time()
        product()[0, 0].item()
        return time.time() - start

    # Grows the work until it takes the device about a second.
    x = tp.asarray(np.eye(512, dtype="f4"), device=device)
    power = tp.jit(lambda x: tp.linalg.matrix_power(x, 2**24))
    while min(seconds_for(lambda: power(x)) for _ in range(2)) < 0.3:  # noqa: B023
        x = tp.eye(2 * x.shape[0], dtype=tp.float32, device=device)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    y = power(power(x))
    start = time.time()
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    fails(lambda: np.asarray(y.to_device("cpu")), KeyboardInterrupt)
    late = time.time() - start
    assert y[1, 1].item() == 1
    whole = time.time() - start
    assert late < whole / 2, f"it took {late:.2f} s to stop a wait of {whole:.2f} s"
    still_works()
    return f"{late:.2f} s into a wait of {whole:.2f} s"


check("an index out of range", bad_index)
if device.memory()["limit"] is None:
    report("not run", "running out of memory", "the device states no limit")
else:
    check("running out of memory", out_of_memory)
check("Ctrl-C ends a wait", interruption)
