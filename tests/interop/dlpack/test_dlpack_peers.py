"""Exchanges with the real libraries. docs/dlpack.md tabulates what these tests show."""

import importlib
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorplug as tp
from dlpack_structs import opened

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMPY = ["bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
TORCH_FLOAT8 = [f"float8_{s}" for s in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
FLOAT8 = [*TORCH_FLOAT8, "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"]
# Every dtype holds these, or their truth, exactly.
VALUES = [[1, 2, 4], [8, 4, 1]]


def sample(name):
    return np.array(VALUES, getattr(ml_dtypes, name, name))


def address(x):
    return np.asarray(x).ctypes.data


def assert_shares(x, name, their_address):
    assert_array_equal(np.asarray(x), sample(name), strict=True)
    assert address(x) == their_address


def ours(name):
    return tp.asarray(VALUES, dtype=getattr(tp, name))


def peer(name):
    return pytest.fixture(lambda: importlib.import_module(name), name=name)


_torch, _jax, _tensorflow, _pyarrow = map(peer, ("torch", "jax", "tensorflow", "pyarrow"))


@pytest.mark.parametrize("name", NUMPY)
def test_numpy(name):
    a, x = sample(name), ours(name)
    assert_shares(tp.from_dlpack(a), name, a.ctypes.data)
    back = np.from_dlpack(x)
    assert_array_equal(back, a, strict=True)
    assert (back.ctypes.data, back.flags.writeable) == (address(x), True)


@pytest.mark.parametrize("name", ["bfloat16", *FLOAT8])
def test_numpy_shares_the_types_of_ml_dtypes_through_asarray(name):
    a = sample(name)
    assert_shares(tp.asarray(a), name, a.ctypes.data)


@pytest.mark.peers
@pytest.mark.parametrize("name", [*NUMPY, "bfloat16", *TORCH_FLOAT8])
def test_torch(name, torch):
    t, x = torch.tensor(VALUES, dtype=torch.float32).to(getattr(torch, name)), ours(name)
    for source in (t, torch.utils.dlpack.to_dlpack(t)):
        assert_shares(tp.from_dlpack(source), name, t.data_ptr())
    back = torch.from_dlpack(x)
    assert (back.dtype, back.shape, back.data_ptr()) == (t.dtype, t.shape, address(x))


@pytest.mark.peers
def test_torch_views_and_writes(torch):
    t = torch.arange(12).reshape(3, 4)
    x = tp.from_dlpack(t.T[1:, ::2])
    assert x.tolist() == t.T[1:, ::2].tolist()
    x[0, 1] = -1
    torch.from_dlpack(x)[0, 0] = -2
    assert t[:, 1].tolist() == [-2, 5, -1]
    weight = torch.nn.Parameter(torch.ones(2))
    assert address(tp.from_dlpack(weight)) == weight.data_ptr()


@pytest.mark.peers
def test_torch_lazy_signs(torch):
    conjugate = torch.tensor([1 + 2j, 3 - 4j]).conj()
    for lazy, values in [(conjugate, [1 - 2j, 3 + 4j]), (conjugate.imag, [-2, 4])]:
        assert lazy.is_conj() or lazy.is_neg()
        assert tp.from_dlpack(lazy).tolist() == tp.asarray(lazy).tolist() == values
        with pytest.raises(BufferError, match="needs a copy"):
            tp.from_dlpack(lazy, copy=False)
        with pytest.raises(ValueError, match="needs a copy"):
            tp.asarray(lazy, copy=False)


@pytest.mark.peers
def test_torch_is_asked_as_it_wants_for_a_tensor_on_a_gpu(torch, monkeypatch):
    """Such a tensor is exported by its method, and so is one whose type overrides that."""
    current = []

    class OwnMethod(torch.Tensor):
        def __dlpack__(self, **keywords):
            assert current == [self.device]
            return super().__dlpack__(**keywords)

    @contextmanager
    def device_of(tensor):
        current.append(tensor.device)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device_of", device_of)
    weight = torch.ones(2).as_subclass(OwnMethod).requires_grad_()
    assert (address(tp.from_dlpack(weight)), current) == (weight.data_ptr(), [])


@pytest.mark.peers
def test_torch_tensors_without_dense_memory(torch):
    with pytest.raises(BufferError):
        tp.from_dlpack(torch.eye(2).to_sparse())
    with pytest.raises((BufferError, ValueError), match="meta"):
        tp.from_dlpack(torch.ones(2, device="meta"))


@pytest.mark.peers
@pytest.mark.parametrize("name", [*NUMPY, "bfloat16", *FLOAT8])
def test_jax(name, jax):
    with jax.enable_x64(True):
        j, x = jax.numpy.array(sample(name)), ours(name)
        assert_shares(tp.from_dlpack(j), name, j.unsafe_buffer_pointer())
        back = jax.dlpack.from_dlpack(x)
        assert_array_equal(np.asarray(back), sample(name), strict=True)
        assert back.unsafe_buffer_pointer() == address(x)


@pytest.mark.peers
@pytest.mark.parametrize("name", [*NUMPY, "bfloat16"])
def test_tensorflow(name, tensorflow):
    dlpack = tensorflow.experimental.dlpack

    def their_address(t):
        return opened(dlpack.to_dlpack(t)).tensor.data

    t, x = tensorflow.constant(sample(name)), ours(name)
    assert_shares(tp.from_dlpack(dlpack.to_dlpack(t)), name, their_address(t))
    back = dlpack.from_dlpack(x.__dlpack__())
    assert_array_equal(back.numpy(), sample(name), strict=True)
    assert their_address(back) == address(x)


@pytest.mark.peers
@pytest.mark.parametrize("name", [*INTEGERS, "float16", "float32", "float64"])
def test_pyarrow(name, pyarrow):
    a = sample(name).ravel()
    column = pyarrow.array(a)[2:]
    x = tp.from_dlpack(column)
    assert_array_equal(x, a[2:], strict=True)
    assert address(x) == column.buffers()[1].address + 2 * a.itemsize
    with pytest.raises(TypeError, match="null"):
        tp.from_dlpack(pyarrow.array([1, None]))


@pytest.mark.peers
@pytest.mark.parametrize("start", [1, 100_000])
def test_torch_views_without_storage_are_refused(start, torch):
    with pytest.raises(BufferError, match="no storage"):
        tp.from_dlpack(torch._efficientzerotensor(200_000)[start:])
