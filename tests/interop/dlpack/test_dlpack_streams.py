"""Exchanges with an asynchronous plugin device, on which the test plays another library."""

import ctypes as c
import itertools

import numpy as np
import pytest

import dlpack_structs as dl
import tensorplug as tp

DEVICE_STREAM, OTHER_STREAM = 7, 40
# Devices stay open, so each test takes a DLDevice of its own.
ids = itertools.count(100)


@pytest.fixture(scope="module")
def streams(build):
    for kind in ("twin", "queued"):
        path = build / "tests" / "interop" / "dlpack" / f"tensorplug_{kind}.so"
        tp.load_plugin(path)
    library = c.CDLL(str(path))
    library.queued_copy.argtypes = (c.c_ssize_t, c.c_void_p, c.c_void_p, c.c_size_t)
    library.queued_wait.argtypes = (c.c_ssize_t, c.c_ssize_t)
    library.queued_finish.argtypes = (c.c_ssize_t,)
    return library


@pytest.fixture(params=[dl.EXT_DEV, dl.CUDA])
def where(request, streams):
    return request.param, next(ids)


@pytest.fixture
def queued(where):
    return tp.device("queued(type={}, id={})".format(*where))


class Pending(dl.Producer):
    """Its memory is filled by work that still waits on its own stream."""

    def __init__(self, streams, where):
        super().__init__(np.zeros(2, np.int32), (2,), device=where)
        self.streams, self.values = streams, np.array([3, 4], np.int32)
        streams.queued_copy(OTHER_STREAM, self.memory.ctypes.data, self.values.ctypes.data, 8)

    def __dlpack__(self, *, stream):
        self.streams.queued_wait(stream, OTHER_STREAM)
        return super().__dlpack__(stream=stream)


@pytest.mark.parametrize(("stream", "seen"), [(OTHER_STREAM, [-1, -2]), (-1, [0, 0])])
def test_the_consumers_stream_waits_unless_it_declines(stream, seen, streams, queued, where):
    x = -tp.asarray([1, 2], dtype=tp.int32, device=queued)
    out = dl.exported(x, stream=stream, copy=False)
    assert tuple(out.tensor.device) == x.__dlpack_device__() == where
    assert c.string_at(out.tensor.data, 8) == bytes(8), "the export blocked"
    read = np.ones(2, np.int32)
    streams.queued_copy(OTHER_STREAM, read.ctypes.data, out.tensor.data, 8)
    streams.queued_finish(OTHER_STREAM)
    assert read.tolist() == seen


def test_our_stream_waits_for_the_producer(streams, queued, where):
    producer = Pending(streams, where)
    x = tp.from_dlpack(producer, device=queued if where[0] == dl.EXT_DEV else None, copy=False)
    assert (x.device, producer.requests) == (queued, [{"stream": DEVICE_STREAM}])
    assert dl.exported(x, stream=-1).tensor.data == producer.memory.ctypes.data
    assert (-x).tolist() == [-3, -4]


@pytest.mark.parametrize("where", [dl.CUDA], indirect=True)
def test_an_import_to_another_device_is_ordered_too(streams, queued, where):
    assert tp.from_dlpack(Pending(streams, where), device="cpu").tolist() == [3, 4]


def test_queued_work_ends_before_the_producer_is_released(streams, queued, where):
    producer = Pending(streams, where)
    result = -tp.from_dlpack(producer, device=queued)
    assert producer.deletions == 0
    queued.synchronize()
    assert (producer.deletions, result.tolist()) == (1, [-3, -4])


def test_a_dense_device_refuses_strides_that_it_cannot_read(queued, where):
    producer = dl.Producer(np.arange(4), (2,), (2,), device=where)
    with pytest.raises(BufferError, match="layout"):
        tp.from_dlpack(producer, device=queued)
    queued.synchronize()
    assert producer.deletions == 1
    dense = dl.Producer(np.arange(3), (1, 3), (1, 1), device=where)
    assert tp.from_dlpack(dense, device=queued).tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("where", [dl.EXT_DEV], indirect=True)
def test_two_plugins_with_one_dl_device_are_never_confused(queued, where):
    twin = tp.device("twin(type={}, id={})".format(*where))
    with pytest.raises(BufferError, match="name the device"):
        tp.from_dlpack(dl.Producer(np.arange(2), (2,), device=where))
    for device in (queued, twin):
        x = tp.from_dlpack(dl.Producer(np.arange(2), (2,), device=where), device=device)
        assert (x.device, x.tolist()) == (device, [0, 1])
        assert tp.from_dlpack(x).device is device
        assert tp.from_dlpack(x.__dlpack__(max_version=(1, 0))).device is device


def test_memory_that_no_plugin_knows_comes_through_the_host():
    class Remote(dl.Producer):
        def __dlpack_device__(self):
            return dl.CUDA, 99

    producer = Remote(np.arange(2), (2,), flags=dl.IS_COPIED)
    for keywords in ({}, {"device": "cpu", "copy": False}):
        with pytest.raises(BufferError, match=r"\(2, 99\)"):
            tp.from_dlpack(producer, **keywords)
    assert tp.asarray(producer).tolist() == [0, 1]
    assert [request["dl_device"] for request in producer.requests] == [(dl.CPU, 0)]


@pytest.mark.parametrize(("kind", "stream"), [(dl.CUDA, 0), (dl.ROCM, 1), (dl.EXT_DEV, -2)])
def test_stream_numbers_that_the_standard_rules_out(kind, stream, streams):
    x = tp.asarray([1], device=f"queued(type={kind}, id={next(ids)})")
    with pytest.raises(BufferError, match="names no stream"):
        x.__dlpack__(stream=stream)


def test_the_exchange_table_names_a_stream_that_sees_the_tensor(streams, queued, where):
    capsule = tp.Tensor.__dlpack_c_exchange_api__
    table = dl.Table.from_address(dl.capsule_pointer(capsule, dl.TABLE))
    out, stream, read = c.c_void_p(), c.c_void_p(), np.zeros(2, np.int32)
    assert table.from_object(-tp.asarray([1, 2], dtype=tp.int32, device=queued), c.byref(out)) == 0
    assert table.work_stream(*where, c.byref(stream)) == 0
    struct = dl.Versioned.from_address(out.value)
    streams.queued_copy(stream.value or 0, read.ctypes.data, struct.tensor.data, 8)
    streams.queued_finish(stream.value or 0)
    struct.deleter(out)
    assert read.tolist() == [-1, -2]


@pytest.mark.parametrize("kind", [dl.CPU, dl.CUDA_HOST])
@pytest.mark.parametrize("read", [np.asarray, np.from_dlpack, memoryview])
def test_host_memory_is_finished_before_it_is_exported(kind, read, streams):
    x = -tp.asarray([1, 2], dtype=tp.int32, device=f"queued(type={kind}, id=0)")
    assert read(x).tolist() == [-1, -2]


@pytest.mark.parametrize("where", [dl.CUDA], indirect=True)
def test_the_producer_is_asked_to_copy_what_the_device_cannot_read(queued, where):
    class Spaced:
        def __dlpack_device__(self):
            return where

        def __dlpack__(self, *, copy=None, **_):
            layout = (np.array([0, 2]), (2,)) if copy else (np.arange(4), (2,), (2,))
            return dl.Producer(*layout, device=where).capsule

    assert tp.from_dlpack(Spaced()).tolist() == [0, 2]
    with pytest.raises(BufferError, match="layout"):
        tp.from_dlpack(Spaced(), copy=False)


@pytest.mark.parametrize("where", [dl.EXT_DEV], indirect=True)
def test_a_changed_export_stays_with_its_plugin(queued, where):
    twin = tp.device("twin(type={}, id={})".format(*where))
    struct = dl.exported(tp.asarray([1, 2], device=queued))
    struct.tensor.shape[0] = 1
    with pytest.raises(BufferError, match="cannot share"):
        tp.from_dlpack(struct.capsule, device=twin, copy=False)


def test_memory_that_dlpack_cannot_name_comes_through_the_host():
    class OnTpu(dl.Producer):
        def __dlpack_device__(self):
            raise BufferError("only pinned host memory has a name")

    producer = OnTpu(np.arange(2), (2,), flags=dl.IS_COPIED)
    for keywords in ({}, {"device": "cpu", "copy": False}):
        with pytest.raises(BufferError, match="has a name"):
            tp.from_dlpack(producer, **keywords)
    assert tp.from_dlpack(producer, device="cpu").tolist() == [0, 1]
    assert [request["dl_device"] for request in producer.requests] == [(dl.CPU, 0)]


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.T,
        lambda a: a[1:].transpose(1, 2, 0)[:, None],
        lambda a: a[:, 1:, ::2],
        lambda a: a[::-1, 2, ::-3],
        lambda a: np.broadcast_to(a[1, :, :1], (2, 4, 3)),
        lambda a: np.lib.stride_tricks.sliding_window_view(a[2, 3], 3),
    ],
)
def test_a_gpu_that_takes_dense_memory_copies_a_view_by_itself(view, streams):
    where = dl.CUDA, next(ids)
    device = tp.device("queued(type={}, id={}, all=1)".format(*where))
    memory = np.from_dlpack(tp.arange(200, dtype=tp.int16))
    start = -memory.ctypes.data % 256 // 2  # As a GPU aligns its allocations.
    wanted = view(memory[start + 1 : start + 61].reshape(3, 4, 5))

    def producer():
        return dl.Producer(wanted, wanted.shape, [s // 2 for s in wanted.strides], device=where)

    once = producer()
    assert tp.from_dlpack(once).tolist() == wanted.tolist()
    device.synchronize()
    assert (len(once.requests), once.deletions) == (1, 1)
    with pytest.raises(BufferError, match="layout without a copy"):
        tp.from_dlpack(producer(), copy=False)
