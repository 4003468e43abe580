"""Tensors are copied and pickled by value."""

import copy
import pickle

import numpy as np
import pytest

import tensorplug as tp


def pickled(x):
    return pickle.loads(pickle.dumps(x))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_a_duplicate_is_independent_and_on_the_same_device(duplicate, device):
    x = tp.asarray([[1, 2, 3], [4, 5, 6]], device=device).T
    twin = duplicate(x)
    x[0, 0] = 9
    twin[2, 1] = 0
    assert (twin.tolist(), twin.device) == ([[1, 4], [2, 5], [3, 0]], device)
    assert x.tolist() == [[9, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize("name", ["bool", "uint64", "bfloat16", "complex128", "float8_e5m2"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_dtype_and_shape_survive(name, shape):
    x = tp.ones(shape, dtype=getattr(tp, name))
    twin = pickled(x)
    assert (twin.dtype, twin.shape, twin.tolist()) == (x.dtype, shape, np.ones(shape).tolist())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_parts_that_differ_survive(duplicate):
    twin = duplicate(tp.shard([1, 2, 3], device="parallel(cpu, cpu)"))
    assert [part.tolist() for part in tp.unpack(twin)] == [[1, 2], [3]]


def test_another_process_reads_a_pickle(run_python):
    data = pickle.dumps(tp.asarray([0.5], device="cpu(threads=1)"))
    text = run_python(f"import pickle; x = pickle.loads({data!r}); print(x.tolist(), x.device)")
    assert text == "[0.5] cpu(threads=1):0\n"


def test_a_pickle_whose_shape_is_wrong_is_refused():
    rebuild, (data, dtype, _, device) = tp.ones(3).__reduce__()
    with pytest.raises(ValueError, match="the bytes do not match the shape"):
        rebuild(data, dtype, (2**40,), device)
