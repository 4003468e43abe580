"""Memory that a GPU shares with other libraries, while one of the test double's streams is late.

The double's runs copy their argument, which is what `floor` does to whole numbers.
"""

import textwrap

import pytest

from tpu_machine import Machine

PRELUDE = """
import signal, threading
from contextlib import contextmanager
import dlpack_structs as dl

double = ctypes.CDLL(os.environ["TENSORPLUG_CUDA_LIBRARY"])
DEFAULT, COMPUTE, COPIES, SIDE = 1, 8, 9, 40
gpu = tp.device("cuda")

def filled(value):
    return np.from_dlpack(tp.full(4, value, dtype=tp.float32))

ONES, TWOS, seen = filled(1), filled(2), filled(0)

@contextmanager
def late(stream):
    '''Holds a stream back until the block ends, or has waited for half a second.'''
    double.DoubleHold(stream, True)
    timer = threading.Timer(0.5, double.DoubleHold, (stream, False))
    timer.start()
    yield
    timer.cancel()
    double.DoubleHold(stream, False)

def copy(stream, to, source):
    addresses = (a if isinstance(a, int) else a.ctypes.data for a in (to, source))
    double.DoubleCopy(stream, *map(ctypes.c_void_p, addresses), ctypes.c_size_t(16))

class Theirs(dl.Producer):
    '''Memory of another library, which reuses it as soon as it is given back.'''

    def __init__(self, value):
        super().__init__(filled(value), (4,), device=(dl.CUDA, 0))

    def _delete(self, struct):
        self.memory[:] = -1
        super()._delete(struct)
"""


@pytest.fixture
def run(tmp_path, run_python):
    machine = Machine(tmp_path, run_python)
    machine.add_gpus()
    return lambda script, **settings: machine.run(PRELUDE + textwrap.dedent(script), **settings)


READERS = {
    "a run": ("COMPUTE", "tp.floor(x)"),
    "a copy": ("COPIES", "x.to_device('cuda:1')"),
    "a collective": (
        "COMPUTE",
        "tp.unpack(tp.all_reduce(tp.pack([x, ONES], device='parallel(cuda:0, cuda:1)')))[0]",
    ),
}


@pytest.mark.parametrize(("stream", "read"), READERS.values(), ids=READERS)
def test_an_import_outlives_the_work_that_reads_it(run, stream, read):
    run(f"""
        theirs = Theirs(1)
        with late({stream}):
            x = tp.from_dlpack(theirs)
            y = {read}
            del x
        assert (y.tolist(), theirs.deletions) == ([1] * 4, 1)
    """)


@pytest.mark.parametrize(("stream", "read"), READERS.values(), ids=READERS)
def test_work_sees_earlier_writes_on_the_default_stream_and_no_later_ones(run, stream, read):
    run(f"""
        theirs = Theirs(0)
        x = tp.from_dlpack(theirs)
        assert theirs.requests[0]["stream"] == DEFAULT
        with late(DEFAULT):
            copy(DEFAULT, theirs.memory, ONES)
            first = {read}
        with late({stream}):
            second = {read}
            copy(DEFAULT, theirs.memory, TWOS)
        assert first.tolist() == second.tolist() == [1] * 4
        with late(DEFAULT):
            copy(DEFAULT, theirs.memory, ONES)
            assert x.tolist() == [1] * 4
    """)


def test_a_failed_view_gives_the_memory_back_once(run):
    script = """
        theirs = Theirs(1)
        assert "no view today" in failure(lambda: tp.from_dlpack(theirs))
        assert theirs.deletions == 1
    """
    run(script, DOUBLE_FAULT="views")


@pytest.mark.parametrize("stream", ["DEFAULT", "SIDE"])
def test_a_consumer_waits_for_us_and_its_memory_for_it(run, stream):
    run(f"""
        ours = tp.asarray(ONES, device=gpu, copy=True)

        def consume_a_temporary():
            struct = dl.exported(tp.floor(ours), stream={stream})
            copy({stream}, seen, struct.tensor.data)

        with late(COMPUTE):
            consume_a_temporary()
            assert seen.tolist() == [0] * 4
        assert seen.tolist() == [1] * 4

        seen[:] = 0
        with late({stream}):
            consume_a_temporary()
            assert gpu.memory()["in_use"] == 32
        assert seen.tolist() == [1] * 4
        assert gpu.memory()["in_use"] == 16
    """)


@pytest.mark.parametrize("retry", ["gpu.synchronize()", "dl.exported(tp.floor(ours), stream=1)"])
def test_memory_that_is_freed_during_a_capture_still_waits_for_its_consumer(run, retry):
    run(f"""
        ours = tp.asarray(ONES, device=gpu, copy=True)
        with late(SIDE):
            struct = dl.exported(tp.floor(ours), stream=SIDE)
            copy(SIDE, seen, struct.tensor.data)
            double.DoubleCapture(True)
            del struct
            double.DoubleCapture(False)
            assert gpu.memory()["in_use"] == 32
        assert seen.tolist() == [1] * 4
        {retry}
        assert gpu.memory()["in_use"] == 16
    """)


def test_a_kernel_on_the_work_stream_comes_before_our_next_op(run):
    """As tvm-ffi calls one: through the exchange table, with no synchronisation."""
    run("""
        capsule = tp.Tensor.__dlpack_c_exchange_api__
        table = dl.Table.from_address(dl.capsule_pointer(capsule, dl.TABLE))
        stream, struct, back = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
        assert table.work_stream(dl.CUDA, 0, ctypes.byref(stream)) == 0
        stream = stream.value or DEFAULT
        out = tp.asarray(ONES, device=gpu, copy=True)
        with late(stream):
            assert table.from_object(out, ctypes.byref(struct)) == 0
            copy(stream, dl.Versioned.from_address(struct.value).tensor.data, TWOS)
            assert table.to_object(struct, ctypes.byref(back)) == 0
            results = tp.floor(out), tp.floor(ctypes.cast(back, ctypes.py_object).value)
        assert [y.tolist() for y in results] == [[2] * 4] * 2
    """)


@pytest.mark.parametrize("wait", ["y.tolist()", "gpu.synchronize()", "print(y)"])
def test_ctrl_c_interrupts_a_wait(run, wait):
    run(f"""
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        double.DoubleHold(COMPUTE, True)
        y = tp.floor(tp.asarray(ONES, device=gpu, copy=True))
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            {wait}
        except KeyboardInterrupt:
            double.DoubleHold(COMPUTE, False)
        assert y.tolist() == [1] * 4
    """)
