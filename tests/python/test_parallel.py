"""The parallel device."""

import os
import warnings

import numpy as np
import pytest

import tensorplug as tp

PAIR = "parallel(cpu, cpu)"
NESTED = "parallel(parallel(cpu, cpu), cpu)"


def pack(*parts, device=PAIR, dtype=tp.float32):
    return tp.pack([tp.asarray(part, dtype=dtype) for part in parts], device=device)


def values(tensor):
    if not tensor.device.components:
        return tensor.tolist()
    return [values(part) for part in tp.unpack(tensor)]


def test_components_may_differ_in_shape():
    doubled = pack([1, 2], [5]) * 2
    assert doubled.shape == (None,)
    assert values(doubled) == [[2, 4], [10]]
    assert tp.sum(doubled).shape == ()
    assert values(tp.mean(doubled)) == [3, 10]
    assert values(doubled[-1]) == [4, 10]
    assert tp.reshape(doubled, (-1, 1)).shape == (None, 1)


def test_nested():
    left = tp.pack([pack(1, 2), tp.asarray(3, dtype=tp.float32)], device=NESTED)
    assert values(left * tp.asarray(3, dtype=tp.float32, device=NESTED)) == [[3, 6], 9]
    assert values(tp.all_reduce(left)) == [[6, 6], 6]
    assert values(tp.all_reduce(left, op="mean")) == [[2, 2], 2]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: pack(1, 2, 3), ValueError, "pack on .*needs 2 parts, .* but got 3"),
        (lambda: pack(1, [2]), ValueError, "differ in rank"),
        (lambda: pack(1, 2.0, dtype=None), TypeError, "differ in dtype: int64 and float64"),
        (lambda: pack(1, device="cpu"), ValueError, "not composite"),
        (lambda: tp.unpack(tp.ones(2)), ValueError, "unpack on cpu:0: .*not composite"),
        (lambda: tp.shard(tp.ones(2), device=PAIR, axis=1), IndexError, "axis 1 is out of range"),
        (lambda: tp.all_reduce(pack([1], [1, 2])), ValueError, "components differ in shape"),
        (lambda: tp.all_reduce(pack(1, 2), op="xor"), ValueError, "not `xor`"),
        (lambda: pack(1, 2).to_device("cpu"), RuntimeError, "not replicated.*unpack or unshard"),
    ],
)
def test_errors_name_the_cause(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_a_failing_component_is_named_and_the_device_goes_on():
    rows = pack(np.ones((200, 200)), np.ones((200, 300)))
    with pytest.raises(ValueError, match="inner") as failure:
        rows @ tp.ones((200, 5), dtype=tp.float32, device=PAIR)
    assert str(failure.value) == (
        "matmul on parallel(cpu:0, cpu:0):0: component 1 (cpu:0): "
        "inner dimensions differ: (200, 300) and (200, 5)"
    )
    assert values(tp.all_reduce(pack(-1.5, 3.5))) == [2, 2]


@pytest.mark.parametrize("op", ["sum", "prod", "min", "max", "mean"])
@pytest.mark.parametrize("dtype", [np.int32, np.float32, np.float64])
def test_all_reduce_matches_numpy(op, dtype, rng):
    parts = rng.integers(-9, 9, (3, 200, 100)).astype(dtype)
    packed = tp.pack([tp.asarray(part) for part in parts], device="parallel(cpu, cpu, cpu)")
    for part in tp.unpack(tp.all_reduce(packed, op=op.upper())):
        np.testing.assert_allclose(np.from_dlpack(part), getattr(np, op)(parts, axis=0), rtol=1e-6)


def test_half_precision_sums_accumulate_in_float32():
    parts = pack(2048, 1, 1, device="parallel(cpu, cpu, cpu)", dtype=tp.float16)
    assert tp.all_reduce(parts).item() == 2050


@pytest.mark.parametrize("rows", [0, 1, 5, 6])
@pytest.mark.parametrize("axis", [0, -1])
def test_shard_splits_as_array_split_does(rows, axis):
    array = np.moveaxis(np.arange(rows * 4.0).reshape(rows, 4), 0, axis)
    sharded = tp.shard(tp.asarray(array), device="parallel(cpu, cpu, cpu)", axis=axis)
    for part, expected in zip(tp.unpack(sharded), np.array_split(array, 3, axis), strict=True):
        np.testing.assert_array_equal(np.from_dlpack(part), expected, strict=True)
    np.testing.assert_array_equal(np.from_dlpack(tp.unshard(sharded + 1, axis=axis)), array + 1)


@pytest.mark.parametrize("spec", ["cpu", NESTED, "parallel(copyonly, cpu(threads=1))"])
def test_one_program_serves_any_device(spec, copyonly):
    array = np.arange(14.0).reshape(7, 2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        rows = tp.shard(tp.asarray(array), device=spec)
        assert tp.all_reduce(tp.sum(rows, axis=0)).tolist() == array.sum(axis=0).tolist()
        assert tp.unshard(rows * 2).tolist() == (array * 2).tolist()


def test_each_component_falls_back_for_itself(copyonly):
    x = tp.ones(2).to_device("parallel(cpu, copyonly)")
    with tp.fallback(False), pytest.raises(RuntimeError, match=r"component 1 \(copyonly:0\)"):
        tp.atanh(x)


def test_no_write_reaches_a_parallel_tensor():
    source = tp.zeros(2)
    made = [source.to_device(PAIR), tp.pack([source, source], device=PAIR)]
    source[0] = 1
    for parallel in made:
        first, second = tp.unpack(parallel)
        first[1] = 9
        assert (first.tolist(), second.tolist()) == ([0, 9], [0, 0])
        assert values(parallel) == [[0, 0], [0, 0]]


def test_assigning_replicated_values_stays_replicated():
    x = tp.zeros(3, device=PAIR)
    x[1:] = 4
    assert x.tolist() == [0, 4, 4]


def test_creating_in_a_shared_shape_is_replicated():
    assert tp.full_like(pack([1], [2]), 7).tolist() == [7]
    assert values(tp.ones_like(pack([1], [2, 3]))) == [[1], [1, 1]]
    assert values(tp.full_like(pack([1], [2]), pack(3, 4))) == [[3], [4]]


def test_prints_each_component():
    assert repr(pack([5, 6], [6, 7], device="parallel(cpu, cpu(threads=1))")) == (
        "Tensor({cpu:0: [5., 6.],\n"
        "        cpu(threads=1):0: [6., 7.]}, "
        "shape=(2,), dtype=float32, device=parallel(cpu:0, cpu(threads=1):0):0)"
    )


def test_more_components_than_cores():
    count = 4 * os.cpu_count() + 1
    x = tp.ones(50_000, device=f"parallel({', '.join(['cpu'] * count)})")
    assert tp.all_reduce(tp.sum(x + x)).item() == count * 100_000


def test_workers_persist_and_restart_after_fork(run_python):
    script = """
        import os, tensorplug as tp
        threads = lambda: set(os.listdir("/proc/self/task"))
        x = tp.ones(100_000, device="parallel(cpu, cpu)")
        x + x
        before = threads()
        for _ in range(100):
            x + x
        print(threads() == before, flush=True)
        if os.fork() == 0:
            os._exit(0 if tp.sum(x + x).item() == 200_000 else 1)
        print(os.wait()[1])
    """
    assert run_python(script).split() == ["True", "0"]
