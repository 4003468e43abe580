"""The parallel device."""

import os

import numpy as np
import pytest

import tensorplug as tp
from kit_cases import SHORT_AND_WHOLE, run_kit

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


def test_all_reduce_in_a_traced_function():
    assert values(tp.jit(lambda x: tp.all_reduce(x, op="prod"))(pack(7, 9))) == [63, 63]


def test_a_program_fans_out_once_between_collectives():
    @tp.jit
    def step(x):
        mean = tp.all_reduce(tp.sum(tp.abs(x) * 2 + 1, axis=0), op="mean")
        return tp.sqrt(x * x) - mean

    x = pack([1, -2], [5])
    assert values(step(x)) == [[-8.5, -7.5], [-4.5]]
    assert values(step(pack([0], [1, 1, 1]))) == [[-5], [-4, -4, -4]]
    assert step.ir(x, stage="device").count("on component 1 (cpu:0)") == 2


@pytest.mark.parametrize("place", [tp.shard, tp.asarray], ids=["partitioned", "replicated"])
@pytest.mark.parametrize("spec", [PAIR, "parallel(cpu, cpu, timeout=60)"])
def test_variables_are_updated_in_place(spec, place):
    v = tp.Variable(place(np.zeros(100_001), device=spec))
    step = tp.jit(lambda: v.assign(v.read() * 2 + 1))

    def addresses():
        step()
        return [np.from_dlpack(part).ctypes.data for part in tp.unpack(v.read())]

    step()
    assert addresses() == addresses() == addresses()
    snapshot = v.read()
    step()
    assert values(tp.max(snapshot)) == [15, 15]
    assert values(tp.min(v.read())) == [31, 31]


def test_an_op_with_several_results():
    found, counts = tp.unique_counts(pack([3, 1, 3], [7]))
    assert (values(found), values(counts)) == ([[1, 3], [7]], [[1, 2], [1]])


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


@pytest.mark.parametrize("spec", [PAIR, "parallel(cpu, cpu, timeout=60)"])
def test_threads_persist_sleep_and_restart_after_fork(spec, run_python):
    script = f"""
        import os, time, tensorplug as tp
        threads = lambda: set(os.listdir("/proc/self/task"))
        x = tp.ones(100_000, device="{spec}")
        x + x
        before = threads()
        for _ in range(100):
            x + x
        print(threads() == before)
        time.sleep(0.05)
        used = time.process_time()
        time.sleep(0.25)
        print(time.process_time() - used < 0.02, flush=True)
        if os.fork() == 0:
            os._exit(0 if tp.sum(x + x).item() == 200_000 else 1)
        print(os.wait()[1])
    """
    assert run_python(script).split() == ["True", "True", "0"]


def test_small_ops_start_no_thread(run_python):
    script = """
        import os, tensorplug as tp
        x = tp.ones(100, device="parallel(cpu, cpu)")
        tp.all_reduce(x + x)
        print(len(os.listdir("/proc/self/task")))
    """
    assert run_python(script).split() == ["1"]


def test_the_plain_components_of_a_mesh_are_limited():
    row = f"parallel({', '.join(['cpu'] * 1024)})"
    rows = ", ".join([row] * 4)
    mesh = tp.device(f"parallel({rows})")
    assert tp.all_reduce(tp.component_index(mesh)).item() == sum(range(4096))
    with pytest.raises(ValueError, match="4097 plain components in all, past the limit of 4096"):
        tp.device(f"parallel({rows}, cpu)")
    with pytest.raises(IndexError, match=r"component 0 \(parallel\(cpu:0, .{184}\.\.\.\): "):
        tp.take(tp.ones(1, device=mesh), tp.asarray([1], device=mesh))


@pytest.mark.parametrize("cases", SHORT_AND_WHOLE)
@pytest.mark.parametrize("spec", [PAIR, NESTED, "parallel(cpu, cpu, timeout=60)"])
def test_conforms(spec, cases):
    run_kit(spec, "--only", cases)
