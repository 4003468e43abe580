"""from_dlpack takes every legal tensor without a copy, and refuses the rest cleanly."""

import ctypes
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dlpack_structs as dl
import tensorplug as tp
from dlpack_structs import Producer

both_structs = pytest.mark.parametrize("version", [(1, 3), None], ids=["versioned", "legacy"])

# Over the int32 values 0 to 11: shape, strides, other fields, and what they mean.
LAYOUTS = {
    "null strides": ((2, 2), None, {}, [[0, 1], [2, 3]]),
    "column-major": ((2, 2), (1, 2), {}, [[0, 2], [1, 3]]),
    "gaps": ((3,), (4,), {}, [0, 4, 8]),
    "reversed": ((3,), (-1,), {"shift": 8}, [2, 1, 0]),
    "reversed by offset": ((2, 2), (-4, 1), {"offset": 16}, [[4, 5], [0, 1]]),
    "broadcast": ((2, 2), (0, 1), {}, [[0, 1], [0, 1]]),
    "overlapping": ((2, 2), (1, 1), {}, [[0, 1], [1, 2]]),
    "byte offset": ((2,), (1,), {"offset": 4}, [1, 2]),
    "odd offset": ((2,), (1,), {"shift": -3, "offset": 7}, [1, 2]),
    "misaligned": ((2,), (1,), {"shift": 3}, [1 << 8, 2 << 8]),
    "length 1, small stride": ((1, 3), (1, 1), {}, [[0, 1, 2]]),
    "length 1, wild stride": ((1, 3, 1), (-(2**63), 1, 2**63 - 1), {}, [[[0], [1], [2]]]),
    "rank 0, null shape": (None, None, {"offset": 20}, 5),
    "rank 64": ((1,) * 64, None, {}, np.zeros((1,) * 64, int).tolist()),
}

# What is wrong, and what the message must name.
FAULTS = {
    "negative rank": ({"shape": (), "ndim": -1}, "rank"),
    "rank 65": ({"shape": (1,) * 65}, "rank"),
    "null shape": ({"shape": None, "ndim": 1}, "shape"),
    "negative dimension": ({"shape": (-1,)}, "-1"),
    "negative beside zero": ({"shape": (0, -2)}, "-2"),
    "element count": ({"shape": (2**32, 2**32), "strides": (0, 0)}, "63 bytes"),
    "byte count": ({"shape": (2**62,)}, "63 bytes"),
    "span": ({"shape": (3,), "strides": (2**62,)}, "span"),
    "negative span": ({"shape": (2,), "strides": (-(2**63),)}, "span"),
    "below address 0": ({"shape": (2,), "strides": (-(2**58),)}, "span"),
    "offset": ({"offset": 2**64 - 4}, "offset"),
    "null data": ({"memory": None}, "null"),
    "lanes": ({"dtype": (2, 32, 4)}, "4 lanes"),
    "no lanes": ({"dtype": (2, 32, 0)}, "0 lanes"),
    "unknown code": ({"dtype": (99, 8, 1)}, "99"),
    "sub-byte": ({"dtype": (17, 4, 1)}, "4 bits"),
    "no bits": ({"dtype": (0, 0, 1)}, "0 bits"),
    "unknown device": ({"device": (99, 0)}, "99"),
}


def ints(count=12):
    return np.arange(count, dtype=np.int32)


@both_structs
@pytest.mark.parametrize("name", LAYOUTS)
def test_legal_layouts(name, version):
    shape, strides, fields, expected = LAYOUTS[name]
    producer = Producer(ints(), shape, strides, version=version, **fields)
    x = tp.from_dlpack(producer, copy=False)
    assert x.tolist() == expected
    assert_array_equal(x + x, 2 * np.array(expected))
    assert np.asarray(x).ctypes.data == producer.memory.ctypes.data + sum(fields.values())
    assert (producer.taken, producer.deletions) == (True, 0)
    del x
    assert producer.deletions == 1


@pytest.mark.parametrize("name", LAYOUTS)
def test_legal_layouts_reach_every_device(name, device):
    shape, strides, fields, expected = LAYOUTS[name]
    producer = Producer(ints(), shape, strides, **fields)
    x = tp.from_dlpack(producer, device=device)
    assert (x.tolist(), x.device) == (expected, device)
    del x
    device.synchronize()
    assert producer.deletions == 1


@both_structs
@pytest.mark.parametrize("memory", [None, ints()])
@pytest.mark.parametrize(
    ("shape", "strides"), [((0,), None), ((2, 0, 3), (-(2**63), 7, 2**63 - 1))]
)
def test_empty_tensors(shape, strides, memory, version):
    producer = Producer(memory, shape, strides, version=version)
    x = tp.from_dlpack(producer)
    assert (x + x).shape == np.from_dlpack(x).shape == np.asarray(x).shape == shape
    del x
    assert producer.deletions == 1


@both_structs
@pytest.mark.parametrize("name", FAULTS)
def test_illegal_tensors(name, version):
    fields, message = FAULTS[name]
    producer = Producer(**{"memory": ints(), "shape": (2,), **fields}, version=version)
    with pytest.raises(BufferError, match=message):
        tp.from_dlpack(producer.capsule)
    assert (producer.taken, producer.deletions) == (True, 1)


def test_versions():
    assert tp.from_dlpack(Producer(ints(), (2,), version=(1, 99))).tolist() == [0, 1]
    for major in (0, 2):
        producer = Producer(ints(), (2,), version=(major, 1))
        with pytest.raises(BufferError, match=rf"{major}\.1"):
            tp.from_dlpack(producer)
        assert producer.deletions == 1


@both_structs
def test_null_deleter(version):
    assert tp.from_dlpack(Producer(ints(), (2,), version=version, deleter=False)).size == 2
    with pytest.raises(BufferError):
        tp.from_dlpack(Producer(None, (2,), version=version, deleter=False))


@pytest.mark.parametrize(
    "dtype",
    [(code, 8, 1) for code in range(7, 15)]
    + [(4, 16, 1), (5, 32, 1), (18, 32, 1), (0, 128, 1), (1, 128, 1), (2, 128, 1), (3, 64, 1)],
    ids=str,
)
def test_every_whole_byte_dtype_is_carried(dtype, device):
    memory = np.arange(64, dtype=np.uint8)
    size = dtype[1] // 8
    x = tp.from_dlpack(Producer(memory, (4,), dtype=dtype), device=device)
    out = dl.exported(x[::2], dl_device=(dl.CPU, 0), copy=True)
    assert (out.tensor.code, out.tensor.bits, out.tensor.lanes) == dtype
    assert ctypes.string_at(out.tensor.data, 2 * size) == memory.reshape(-1, size)[:4:2].tobytes()


@pytest.mark.parametrize("pinned", [dl.CUDA_HOST, dl.ROCM_HOST, dl.TPU_HOST])
def test_pinned_memory_is_read_by_the_cpu(pinned):
    producer = Producer(ints(), (2,), device=(pinned, 0))
    x = tp.from_dlpack(producer, copy=False)
    assert (str(x.device), x.tolist()) == ("cpu:0", [0, 1])
    assert producer.requests[0].get("stream") is None


def test_writes_reach_the_producer():
    producer = Producer(ints(3), (3,))
    tp.from_dlpack(producer)[0] = 9
    assert producer.memory.tolist() == [9, 1, 2]


def test_read_only_memory_stays_unchanged():
    producer = Producer(ints(4), (4,), flags=dl.READ_ONLY)
    x = tp.from_dlpack(producer)
    for view in (x, x[::-1], tp.reshape(x, (2, 2)).T, tp.from_dlpack(x)):
        for write in (lambda t: t.__setitem__(0, 9), lambda t: t.__setitem__([0], 9)):
            with pytest.raises(ValueError, match="read-only"):
                write(view)
        with pytest.raises(ValueError, match="read-only"):
            view += 1
        assert not np.from_dlpack(view).flags.writeable
    copy = tp.from_dlpack(x, copy=True)
    copy += 1
    assert (copy.tolist(), producer.memory.tolist()) == ([1, 2, 3, 4], [0, 1, 2, 3])


@both_structs
def test_copy_argument(version, copyonly):
    producer = Producer(ints(), (2,), version=version)
    x = tp.from_dlpack(producer, copy=True)
    assert not np.shares_memory(x, producer.memory)
    assert (x.tolist(), producer.deletions) == ([0, 1], 1)

    producer = Producer(ints(), (2,), version=version)
    with pytest.raises(BufferError, match="copy"):
        tp.from_dlpack(producer, device=copyonly, copy=False)
    assert producer.deletions == 1


def test_a_copy_by_the_producer_counts_as_the_copy():
    producer = Producer(ints(), (2,), flags=dl.IS_COPIED)
    assert np.shares_memory(tp.from_dlpack(producer, copy=True), producer.memory)
    with pytest.raises(BufferError, match="cop"):
        tp.from_dlpack(Producer(ints(), (2,), flags=dl.IS_COPIED), copy=False)


def test_the_producer_copies_what_it_cannot_share():
    field = np.array([(1, 7), (2, 8)], "i4, i1")["f0"]
    assert tp.from_dlpack(field).tolist() == [1, 2]
    with pytest.raises(BufferError):
        tp.from_dlpack(field, copy=False)


class StreamOnly(Producer):
    def __dlpack__(self, stream=None):
        return self.capsule


class NeedsStream(Producer):
    def __dlpack__(self, stream):
        assert stream is None
        return self.capsule


class NoKeywords(Producer):
    __dlpack_device__ = property()  # Absent.

    def __dlpack__(self):
        return self.capsule


@pytest.mark.parametrize("kind", [StreamOnly, NeedsStream, NoKeywords])
@pytest.mark.parametrize("copy", [None, False, True])
def test_older_producers(kind, copy):
    producer = kind(ints(), (2,), version=None)
    x = tp.from_dlpack(producer, device="cpu(threads=1)", copy=copy)
    assert (x.tolist(), x.device) == ([0, 1], tp.device("cpu(threads=1)"))
    assert np.shares_memory(x, producer.memory) == (not copy)


def test_what_is_no_tensor():
    producer = Producer(ints(), (2,))
    x = tp.from_dlpack(producer.capsule)
    with pytest.raises(BufferError, match="consumed already"):
        tp.from_dlpack(producer.capsule)
    assert (x.tolist(), producer.deletions) == ([0, 1], 0)
    for name in (b"other", None):
        with pytest.raises(BufferError, match="holds no DLPack tensor"):
            tp.from_dlpack(dl.capsule_of(producer.struct, name))
    producer.capsule = 5
    with pytest.raises(BufferError, match="returned int, not a capsule"):
        tp.from_dlpack(producer)
    with pytest.raises(AttributeError, match="__dlpack__"):
        tp.from_dlpack([1])


def test_a_producers_own_error_comes_through():
    class Failing(Producer):
        def __dlpack__(self, **keywords):
            raise self.error

    producer = Failing(ints(), (2,))
    for producer.error in (BufferError("no"), TypeError("no"), KeyboardInterrupt("no")):
        with pytest.raises(type(producer.error), match="no"):
            tp.from_dlpack(producer)


@pytest.mark.threads
def test_views_keep_the_producer_alive_and_any_thread_may_drop_them():
    producer = Producer(ints(), (4,))
    owners = [np.from_dlpack(tp.from_dlpack(producer)[1:])]
    assert producer.deletions == 0
    thread = threading.Thread(target=owners.clear)
    thread.start()
    thread.join()
    assert producer.deletions == 1


@pytest.mark.parametrize("hold", [lambda x: x, tp.Tensor.__dlpack__, memoryview])
def test_a_deleter_leaves_a_pending_exception_alone(hold):
    producer = Producer(ints(), (2,))
    with pytest.raises(ZeroDivisionError):
        _ = [hold(tp.from_dlpack(producer)), 1 / 0]
    assert producer.deletions == 1


def awkward_views(rng, dtype):
    """Matrices of (37, 70) that are misaligned, reversed, broadcast or overlapping."""
    size = np.dtype(dtype).itemsize
    flat = np.zeros(6000 * size + 1, np.uint8)[1:].view(dtype)
    flat[:] = rng.integers(-4, 5, flat.size)
    aligned = flat.copy()
    for memory in (flat, aligned):
        yield memory[:2590].reshape(37, 70)
        yield memory[:5180].reshape(37, 140)[::-1, ::-2]
        yield memory[:2590].reshape(70, 37).T[:, ::-1]
        yield np.broadcast_to(memory[:70], (37, 70))
        yield np.broadcast_to(memory[:37, None], (37, 70))
        yield np.lib.stride_tricks.sliding_window_view(memory[:106], 70)


@pytest.mark.parametrize("dtype", ["int16", "int64", "float32", "float64"])
def test_kernels_on_awkward_memory(dtype, rng):
    def softmax(a):
        return np.exp(a) / np.exp(a).sum(-1, keepdims=True)

    for a in awkward_views(rng, dtype):
        x = tp.from_dlpack(a, copy=False)
        for compute in (
            lambda xp, t: t * t[::-1] + 1,
            lambda xp, t: xp.where(t > 0, t, -t),
            lambda xp, t: xp.astype(t, xp.float16),
            lambda xp, t: xp.sum(t, axis=0),
            lambda xp, t: xp.max(t, axis=1),
            lambda xp, t: t @ t.T,
            lambda xp, t: xp.concat([t, t], axis=1),
            lambda xp, t: t[t[0, :5] if "int" in dtype else [3, -1]],
        ):
            assert_array_equal(compute(tp, x), compute(np, a), strict=True)
        if "float" in dtype:
            assert_allclose(tp.exp(x), np.exp(a), rtol=1e-5)
            assert_allclose(tp.nn.softmax(x), softmax(a), rtol=1e-5)


@pytest.mark.parametrize("size", [10, 300_000])
@pytest.mark.parametrize(
    ("to", "source"),
    [np.s_[1:, :-1], np.s_[:-1, 1:], np.s_[:, ::-1], np.s_[::2, 3:4]],
    ids=str,
)
def test_a_write_whose_source_is_another_import_of_its_target(to, source, size):
    a, expected = ints(size), ints(size)
    expected[to] = expected[source].copy()
    tp.from_dlpack(a[to])[...] = tp.from_dlpack(a[source])
    assert_array_equal(a, expected)


def test_any_nonzero_byte_is_true():
    x = tp.from_dlpack(np.array([0, 1, 2, 255], np.uint8).view(bool))
    assert x.tolist() == [False, True, True, True]
    assert tp.sum(x).item() == 3
    assert (~x).tolist() == [True, False, False, False]
    assert (x == x[1]).tolist() == (x & x[1]).tolist() == x.tolist()


def test_a_numpy_array_over_managed_memory_is_on_the_host():
    array = np.from_dlpack(dl.Producer(np.arange(3), (3,), device=(dl.CUDA_MANAGED, 0)))
    assert tp.from_dlpack(array, copy=False).tolist() == [0, 1, 2]


def test_moves_between_cpu_devices_share_the_original():
    array = np.arange(6)
    x = tp.from_dlpack(array)[::-1].to_device("cpu(threads=1)").to_device("cpu")
    x.to_device("cpu(threads=1)")[1::2].to_device("cpu(threads=2)")[1] = 9
    assert array.tolist() == [0, 1, 9, 3, 4, 5]
