"""Exchanges with the OpenCL example plugin, as another library with a queue of its own."""

import ctypes as c
import threading

import numpy as np
import pytest

import dlpack_structs as dl
import tensorplug as tp
from opencl_peer import CL_COMPLETE, Handle, Peer, Size


class Gated(dl.Producer):
    """A buffer of zeros, to which 1, 2, 3, 4 are written once `open` is called."""

    def __init__(self, peer, where):
        super().__init__(np.array([1, 2, 3, 4], np.float32), (3,), offset=4, device=where)
        self.peer, self.queue, self.written = peer, peer.queue(), Handle()
        self.buffer = peer.buffer(np.zeros(4, np.float32))
        self.struct.tensor.data = self.buffer
        self.gate = peer.create("clCreateUserEvent", peer.context)
        values = Size(0), Size(16), self.memory.ctypes
        events = 1, c.byref(self.gate), c.byref(self.written)
        peer.call("clEnqueueWriteBuffer", self.queue, self.buffer, False, *values, *events)

    def __dlpack__(self, *, stream, max_version):
        wait = 1, c.byref(self.written), None
        self.peer.call("clEnqueueBarrierWithWaitList", Handle(stream), *wait)
        return self.capsule

    def open(self):
        self.peer.call("clSetUserEventStatus", self.gate, CL_COMPLETE)


@pytest.fixture
def probe(opencl):
    return tp.asarray([1, 2, 3], dtype=tp.float32, device=opencl)


def test_an_export_is_a_handle_and_an_offset(probe):
    out = dl.exported(probe, copy=False)
    assert tuple(out.tensor.device) == (dl.OPENCL, 0)
    peer = Peer.beside(probe)
    assert peer.read(peer.queue(), out.tensor, 3) == [1, 2, 3]
    assert dl.exported(tp.from_dlpack(probe.__dlpack__())).tensor.data == out.tensor.data
    assert np.from_dlpack(probe, device="cpu").tolist() == [1, 2, 3]


def test_work_is_ordered_from_their_queue_through_ours_and_back(opencl, probe):
    peer = Peer.beside(probe)
    producer, reading = Gated(peer, probe.__dlpack_device__()), peer.queue()
    try:
        with tp.fallback(False):
            x = tp.from_dlpack(producer, copy=False)
            shared = dl.exported(x, stream=-1).tensor
            assert (x.device, shared.data, shared.byte_offset) == (opencl, producer.buffer.value, 4)
            out = dl.exported(x * probe, stream=reading.value)
        del x, shared
        assert producer.deletions == 0
    finally:
        # A read that does not wait has the time to see the zeros.
        opening = threading.Timer(0.1, producer.open)
        opening.start()
    assert peer.read(reading, out.tensor, 3) == [2, 6, 12]
    opening.join()
    del out
    opencl.synchronize()
    assert producer.deletions == 1
