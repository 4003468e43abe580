"""__dlpack__, the buffer protocol, and the lifetime of what they hand out."""

import ctypes
import hashlib
import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dlpack_structs as dl
import tensorplug as tp

PAIR = "parallel(cpu, cpu)"


@pytest.mark.parametrize(
    ("max_version", "name"),
    [(None, dl.LEGACY), ((0, 8), dl.LEGACY), ((1, 0), dl.VERSIONED), ((2, 0), dl.VERSIONED)],
)
def test_the_struct_follows_max_version(max_version, name):
    capsule = tp.asarray([1, 2]).__dlpack__(max_version=max_version)
    assert dl.capsule_name(capsule) == name
    if name == dl.VERSIONED:
        assert dl.opened(capsule).version[0] == 1
    assert tp.from_dlpack(capsule).tolist() == [1, 2]
    assert dl.capsule_name(capsule) == b"used_" + name


def test_offsets_are_folded_and_strides_always_written():
    a = np.arange(6, dtype=np.int32).reshape(2, 3)
    x = tp.from_dlpack(a)
    for key, strides, first in [(..., [3, 1], 0), (np.s_[1:, ::-1], [-1], 5)]:
        out = dl.exported(x[key])
        assert (out.tensor.data, out.tensor.byte_offset) == (a.ctypes.data + 4 * first, 0)
        assert out.tensor.strides[2 - len(strides) : 2] == strides
        assert (out.flags, tuple(out.tensor.device)) == (0, x.__dlpack_device__())


@pytest.mark.parametrize("size", [1, 3, 100, 100_000])
def test_our_memory_is_aligned(size):
    x = tp.ones(size, dtype=tp.int8)
    assert dl.exported(x).tensor.data % 64 == 0
    assert dl.exported(x[::-1], copy=True).tensor.data % 64 == 0


def test_copy_argument():
    a = np.arange(3)
    x = tp.from_dlpack(a)
    for copy in (None, False, True):
        out = dl.exported(x, copy=copy)
        assert (out.tensor.data != a.ctypes.data) == bool(copy)
        assert out.flags == (dl.IS_COPIED if copy else 0)


def test_read_only_tensors():
    a = np.arange(3)
    a.flags.writeable = False
    x = tp.from_dlpack(a)
    assert dl.exported(x[1:]).flags == dl.READ_ONLY
    assert dl.exported(x, copy=True).flags == dl.IS_COPIED
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)
    for copy in (None, True):
        legacy = tp.from_dlpack(x.__dlpack__(copy=copy))
        assert legacy.tolist() == [0, 1, 2]
        assert not np.shares_memory(legacy, a)


def test_a_broadcast_is_exported_read_only():
    out = np.from_dlpack(tp.broadcast_to(tp.asarray([1, 2]), (3, 2)))
    assert (out.strides, out.flags.writeable) == ((0, 8), False)


def test_every_device_exports_to_the_cpu(device):
    x = tp.asarray([[1, 2], [3, 4]], device=device).T
    assert np.from_dlpack(x, device="cpu").tolist() == [[1, 3], [2, 4]]
    assert tuple(dl.exported(x, dl_device=(dl.CPU, 0)).tensor.device) == (dl.CPU, 0)


def test_private_memory_is_only_ever_copied(copyonly):
    x = tp.asarray([1], device=copyonly)
    assert x.__dlpack_device__() == (dl.EXT_DEV, 0)
    assert dl.exported(x, dl_device=(dl.CPU, 0)).flags == dl.IS_COPIED
    for keywords in ({}, {"copy": True}, {"dl_device": (dl.CPU, 0), "copy": False}):
        with pytest.raises(BufferError, match="copyonly:0"):
            dl.exported(x, **keywords)
    with pytest.raises(BufferError, match="no host buffer"):
        memoryview(x)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(x, copy=False)


def test_a_parallel_tensor_is_unpacked_to_share_its_parts():
    x = tp.pack([np.zeros(2), np.ones(2)], device=PAIR) + 1
    for export in (np.from_dlpack, lambda x: np.from_dlpack(x, device="cpu")):
        with pytest.raises(BufferError, match="unpack"):
            export(x)
    first, again = ([np.from_dlpack(part, copy=False) for part in tp.unpack(x)] for _ in "12")
    assert [part.tolist() for part in first] == [[1, 1], [2, 2]]
    assert all(map(np.shares_memory, first, again))


@pytest.mark.parametrize(
    ("keywords", "kind", "message"),
    [
        ({"stream": 0}, BufferError, "stream must be None"),
        ({"stream": -1}, BufferError, "stream must be None"),
        ({"dl_device": (dl.CUDA, 0)}, BufferError, r"\(2, 0\)"),
        ({"dl_device": (dl.CPU, 1)}, BufferError, r"\(1, 1\)"),
        ({"dl_device": (0, 0)}, BufferError, "no DLPack device"),
        ({"dl_device": (2**32 + 1, 0)}, BufferError, "out of range"),
        ({"dl_device": "cpu"}, TypeError, "tuple of two integers"),
        ({"max_version": 1}, TypeError, "tuple of two integers"),
        ({"copy": "no"}, TypeError, "copy must be"),
        ({"future": 1}, TypeError, "unexpected keyword"),
    ],
    ids=str,
)
def test_bad_requests(keywords, kind, message):
    with pytest.raises(kind, match=message):
        tp.ones(1).__dlpack__(**keywords)


@pytest.mark.parametrize("max_version", [None, (1, 0)])
def test_a_capsule_that_nobody_takes_frees_its_tensor(max_version):
    producer = dl.Producer(np.arange(2), (2,))
    capsule = tp.from_dlpack(producer).__dlpack__(max_version=max_version)
    assert producer.deletions == 0
    del capsule
    assert producer.deletions == 1


def test_buffers():
    a = np.arange(6, dtype=np.int16).reshape(2, 3)
    x = tp.from_dlpack(a)
    view = memoryview(x[:, ::-1])
    assert (view.format, view.shape, view.strides) == ("h", (2, 3), (6, -2))
    view[0, 0] = 9
    assert a[0, 2] == 9
    assert hashlib.sha256(x).digest() == hashlib.sha256(a).digest()
    with pytest.raises(BufferError, match="not contiguous"):
        hashlib.sha256(x.T)
    with pytest.raises(BufferError, match="no format for bfloat16"):
        memoryview(tp.ones(1, dtype=tp.bfloat16))
    assert_array_equal(np.asarray(x[0, 0]), np.asarray(a[0, 0]), strict=True)


def test_read_only_buffers():
    x = tp.asarray(b"ab")
    assert memoryview(x).readonly
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"cd").readinto(x)
    assert bytes(x) == b"ab"


@pytest.mark.threads
@pytest.mark.parametrize("source", [np.ones(2), bytearray(2)], ids=["array", "buffer"])
def test_the_last_owner_dies_on_a_thread_that_python_never_saw(source):
    references = sys.getrefcount(source)
    capsule = tp.asarray(source).__dlpack__(max_version=(1, 0))
    assert sys.getrefcount(source) > references
    struct = dl.opened(capsule)
    ctypes.pythonapi.PyCapsule_SetDestructor(ctypes.py_object(capsule), None)
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    assert (
        libc.pthread_create(ctypes.byref(thread), None, struct.deleter, ctypes.byref(struct)) == 0
    )
    assert libc.pthread_join(thread, None) == 0
    assert sys.getrefcount(source) == references


def test_the_interpreter_exits_with_exports_alive(run_python):
    script = """
        import ctypes, numpy as np, tensorplug as tp
        sources = [tp.ones(2), tp.asarray(np.ones(2)), tp.asarray(bytearray(2))]
        cycle = [(np.from_dlpack(x), x.__dlpack__(), memoryview(x)) for x in sources]
        cycle.append(cycle)
        on_workers = tp.asarray(np.ones(2), device="parallel(cpu, cpu)") + 1

        # A C library that drops its tensors after Python has gone.
        ctypes.pythonapi.PyCapsule_GetPointer.restype = ctypes.c_void_p
        for x in sources:
            capsule = ctypes.py_object(x.__dlpack__(max_version=(1, 0)))
            struct = ctypes.pythonapi.PyCapsule_GetPointer(capsule, b"dltensor_versioned")
            ctypes.pythonapi.PyCapsule_SetDestructor(capsule, None)
            deleter = ctypes.c_void_p.from_address(struct + 16)
            getattr(ctypes.CDLL(None), "__cxa_atexit")(deleter, ctypes.c_void_p(struct), None)
        print("done")
    """
    assert run_python(script) == "done\n"


def test_a_long_chain_through_numpy_is_freed(run_python):
    script = """
        import sys, numpy as np, tensorplug as tp
        a = x = np.ones(1)
        for _ in range(100_000):
            x = tp.from_dlpack(np.from_dlpack(x))
        del x
        print(sys.getrefcount(a))
    """
    assert run_python(script) == "2\n"


def test_a_million_round_trips_hold_memory_flat(run_python):
    script = """
        import sys, numpy as np, tensorplug as tp
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096
        def trips(count):
            global moved
            for _ in range(count):
                np.from_dlpack(tp.from_dlpack(a))
            for _ in range(count // 10):
                x = tp.from_dlpack(tp.asarray(memoryview(a)).__dlpack__(), copy=True)
                x.__dlpack__(), np.asarray(x)
                moved = moved.to_device("cpu(threads=1)").to_device("cpu")
        a, moved = np.ones(4), tp.ones(4)
        trips(10_000)
        before, references = resident(), sys.getrefcount(a)
        trips(1_000_000)
        assert sys.getrefcount(a) == references
        print(resident() - before)
    """
    assert int(run_python(script)) < 1 << 20
