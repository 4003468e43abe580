"""Exchanges with the OpenCL example plugin, as another library with a queue of its own."""

import ctypes as c
import threading

import numpy as np
import pytest

import dlpack_structs as dl
import tensorplug as tp

CL_MEM_CONTEXT, CL_CONTEXT_DEVICES, CL_MEM_READ_WRITE, CL_COMPLETE = 0x1106, 0x1081, 1, 0
handle, size = c.c_void_p, c.c_size_t


class Library:
    """Uses OpenCL directly, in the context of a tensor."""

    def __init__(self, tensor):
        self.cl = c.CDLL("libOpenCL.so.1")
        memory = handle(dl.exported(tensor).tensor.data)
        self.context = self._query("clGetMemObjectInfo", memory, CL_MEM_CONTEXT)
        device = self._query("clGetContextInfo", self.context, CL_CONTEXT_DEVICES)
        self.queue = self.create("clCreateCommandQueue", device, size(0))

    def _query(self, function, subject, what):
        value = handle()
        self.call(function, subject, what, size(8), c.byref(value), None)
        return value

    def call(self, function, *arguments):
        assert getattr(self.cl, function)(*arguments) == 0

    def create(self, function, *arguments):
        status, create = c.c_int(), getattr(self.cl, function)
        create.restype = handle
        result = create(self.context, *arguments, c.byref(status))
        assert status.value == 0
        return handle(result)

    def read(self, tensor, count):
        values = np.zeros(count, np.float32)
        region = size(tensor.byte_offset), size(values.nbytes), handle(values.ctypes.data)
        self.call("clEnqueueReadBuffer", self.queue, handle(tensor.data), 1, *region, 0, None, None)
        return values.tolist()


class Gated(dl.Producer):
    """A buffer of zeros, to which 1, 2, 3, 4 are written once `open` is called."""

    def __init__(self, library, where):
        super().__init__(np.array([1, 2, 3, 4], np.float32), (3,), offset=4, device=where)
        self.library, self.written = library, handle()
        self.buffer = library.create("clCreateBuffer", size(CL_MEM_READ_WRITE), size(16), None)
        self.struct.tensor.data = self.buffer
        self.gate = library.create("clCreateUserEvent")
        zeros = (c.c_float * 4)()
        write = "clEnqueueWriteBuffer", library.queue, self.buffer
        library.call(*write, 1, size(0), size(16), zeros, 0, None, None)
        values = size(0), size(16), handle(self.memory.ctypes.data)
        library.call(*write, 0, *values, 1, c.byref(self.gate), c.byref(self.written))

    def __dlpack__(self, *, stream, max_version):
        wait = 1, c.byref(self.written), None
        self.library.call("clEnqueueBarrierWithWaitList", handle(stream), *wait)
        return self.capsule

    def open(self):
        self.library.call("clSetUserEventStatus", self.gate, CL_COMPLETE)


@pytest.fixture(scope="module")
def opencl(build):
    return tp.device(tp.load_plugin(build / "tests" / "examples" / "tensorplug_opencl.so"))


@pytest.fixture
def probe(opencl):
    return tp.asarray([1, 2, 3], dtype=tp.float32, device=opencl)


def test_an_export_is_a_handle_and_an_offset(probe):
    out = dl.exported(probe, copy=False)
    assert tuple(out.tensor.device) == (dl.OPENCL, 0)
    assert Library(probe).read(out.tensor, 3) == [1, 2, 3]
    assert dl.exported(tp.from_dlpack(probe.__dlpack__())).tensor.data == out.tensor.data
    assert np.from_dlpack(probe, device="cpu").tolist() == [1, 2, 3]


def test_work_is_ordered_from_their_queue_through_ours_and_back(opencl, probe):
    theirs, reader = Library(probe), Library(probe)
    producer = Gated(theirs, probe.__dlpack_device__())
    try:
        with tp.fallback(False):
            x = tp.from_dlpack(producer, copy=False)
            shared = dl.exported(x, stream=-1).tensor
            assert (x.device, shared.data, shared.byte_offset) == (opencl, producer.buffer.value, 4)
            out = dl.exported(x * probe, stream=reader.queue.value)
        del x, shared
        assert producer.deletions == 0
    finally:
        # A read that does not wait has the time to see the zeros.
        opening = threading.Timer(0.1, producer.open)
        opening.start()
    assert reader.read(out.tensor, 3) == [2, 6, 12]
    opening.join()
    del out
    opencl.synchronize()
    assert producer.deletions == 1
