"""examples/opencl with a peer that speaks OpenCL, and on a real model."""

import ctypes as c
import subprocess
import sys
import types

import numpy as np
import pytest

import tensorplug as tp
from dlpack_structs import OPENCL, Producer, exported
from opencl_peer import CL_COMPLETE, CL_EVENT_STATUS, Handle, Peer, Size
from paths import ROOT


def offer(buffer, shape, strides=None, offset=0):
    memory = types.SimpleNamespace(ctypes=types.SimpleNamespace(data=buffer.value))
    return Producer(memory, shape, strides, offset=offset, dtype=(2, 32, 1), device=(OPENCL, 0))


@pytest.fixture(scope="module")
def plugin(build):
    path = build / "tests" / "examples" / "tensorplug_opencl.so"
    assert path.exists(), "the build found no OpenCL; install its headers and a driver"
    return path


@pytest.fixture(scope="module")
def peer(opencl):
    return Peer.beside(tp.asarray([1], device=opencl))


@pytest.fixture
def values():
    return np.arange(8, dtype=np.float32)


@pytest.fixture
def resume(peer, values):
    """Holds the device's queue up, until the function that it gives is called."""
    producer = offer(peer.buffer(values), (8,))
    tp.from_dlpack(producer)
    stream = Handle(producer.requests[0]["stream"])
    gate = peer.create("clCreateUserEvent", peer.context)
    peer.call("clEnqueueBarrierWithWaitList", stream, 1, c.byref(gate), None)
    yield lambda: peer.cl.clSetUserEventStatus(gate, CL_COMPLETE)
    peer.cl.clSetUserEventStatus(gate, CL_COMPLETE)


def test_export_is_a_handle_and_an_offset(opencl, peer, values):
    x = tp.asarray(values, device=opencl)
    whole, part = exported(x), exported(x[3:])
    assert tuple(part.tensor.device) == (OPENCL, 0)
    assert (part.tensor.data, part.tensor.byte_offset) == (whole.tensor.data, 12)
    assert peer.read(peer.queue(), part.tensor, 5) == [3, 4, 5, 6, 7]


def test_import_shares_the_buffer(peer, values):
    producer = offer(peer.buffer(values), (3,), (-2,), offset=20)
    x = tp.from_dlpack(producer)
    assert (x + x).tolist() == [10, 6, 2]
    x[0] = -1
    assert x.tolist() == [-1, 3, 1]
    assert peer.read(peer.queue(), producer.struct.tensor, 2) == [-1, 6]
    del x
    assert producer.deletions == 1


def test_export_makes_the_consumer_wait(opencl, peer, values, resume):
    x = tp.asarray(values, device=opencl)
    queue = peer.queue()
    struct = exported(x + x, stream=queue.value)
    marker = Handle()
    peer.call("clEnqueueMarkerWithWaitList", queue, 0, None, c.byref(marker))
    status = c.c_int32()
    peer.call("clGetEventInfo", marker, CL_EVENT_STATUS, Size(4), c.byref(status), None)
    assert status.value > CL_COMPLETE
    resume()
    assert peer.read(queue, struct.tensor, 8) == (2 * values).tolist()


def test_import_is_kept_while_queued_work_reads_it(peer, values, resume):
    producer = offer(peer.buffer(values), (8,))
    x = tp.from_dlpack(producer)
    y = x + x
    del x
    assert producer.deletions == 0
    resume()
    assert y.tolist() == (2 * values).tolist()
    assert producer.deletions == 1


@pytest.mark.parametrize(
    ("shape", "strides", "offset", "cause"),
    [
        ((9,), None, 0, "outside its buffer"),
        ((2,), (-1,), 0, "outside its buffer"),
        ((2,), None, 2, "whole number of elements"),
    ],
)
def test_bad_import_is_refused(peer, values, shape, strides, offset, cause):
    producer = offer(peer.buffer(values), shape, strides, offset)
    with pytest.raises(BufferError, match=cause):
        tp.from_dlpack(producer)
    assert producer.deletions == 1


def test_buffer_of_another_context_is_refused(peer, values):
    stranger = Peer(peer.create("clCreateContext", None, 1, c.byref(peer.device()), None, None))
    with pytest.raises(BufferError, match="another OpenCL context"):
        tp.from_dlpack(offer(stranger.buffer(values), (8,)))


@pytest.mark.parametrize(
    "launch", ["work()", "held = tp.device('opencl'); other.start()", "other.start()"]
)
def test_process_may_exit_with_work_queued(plugin, run_python, tmp_path, launch):
    script = f"""
        import threading, numpy as np, tensorplug as tp
        tp.load_plugin({str(plugin)!r})
        work = lambda: print(tp.tanh(tp.asarray(np.ones(1 << 20, "f4"), device="opencl")).shape)
        other = threading.Thread(target=work)
        {launch}
    """
    # An empty cache leaves the driver compiling as the process ends.
    assert run_python(script, POCL_CACHE_DIR=str(tmp_path)) == "(1048576,)\n"
    assert list(tmp_path.rglob("run.so")), "the process did not wait for the compiler"


@pytest.mark.peers
def test_embedding_example_needs_no_fallback(plugin, tmp_path):
    def embed(*options):
        script = ROOT / "examples" / "embed.py"
        sentences = ["A cat sits on the mat.", "", "The quick brown fox jumps over the lazy dog."]
        output = tmp_path / "out.npy"
        command = [sys.executable, script, *sentences, "--no-fallback", "--output", output]
        subprocess.run([*command, *options], check=True, timeout=600)
        return np.load(output)

    found = embed("--plugin", plugin, "--device", "opencl")
    np.testing.assert_allclose(found, embed("--device", "cpu"), atol=1e-5, rtol=0)
