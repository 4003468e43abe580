"""The table that tp.profile gives."""

import threading
import time

import numpy as np
import pytest

import tensorplug as tp
from profile_table import advice, ops

pytestmark = pytest.mark.usefixtures("chip")
# Enough for attention and the norms.
BASIC = (
    'chip(kernels="add subtract multiply divide sqrt exp sum max matmul where equal'
    ' reshape permute_dims broadcast_to")'
)
# For tests that call `synchronize`. It raises the last failure on its device, even one that another
# test caused and has seen, so they keep off the plain `chip` that all tests share.
on_private_chips = pytest.mark.parametrize(
    "spec", ["chip(memory=256)", "chip(timings=none)"], ids=["with timings", "without timings"]
)


def ones(device, *shape):
    return tp.asarray(np.ones(shape, np.float32), device=device)


@pytest.mark.falls_back("cumulative_sum on chip*")
def test_each_op_has_its_calls_route_shapes_and_bytes():
    device = tp.device('chip(kernels="add multiply")')
    x, y = ones(device, 50, 20), ones(device, 20)
    with tp.profile() as profile:
        for _ in range(3):
            x + y
        y + y
        tp.square(x)
        for _ in range(2):
            tp.cumulative_sum(x, axis=0)
        x.to_device("cpu")
    lines = ops(profile, device)
    assert {key: (line.calls, line.moved, line.shapes) for key, line in lines.items()} == {
        ("add", "kernel"): (4, "-", "float32 [50, 20] [20] (75%); float32 [20] [20] (25%)"),
        ("square", "decomposition"): (1, "-", "float32 [50, 20]"),
        ("cumulative_sum", "fallback"): (2, "16.0 kB", "float32 [50, 20]"),
        ("copy_from_device", "copy"): (1, "4.00 kB", "float32 [50, 20]"),
    }
    # The chip's own use of the CPU, and the fallback's, are parts of those calls.
    assert "cpu(threads=1)" not in str(profile)
    assert str(profile).count("cumulative_sum  ") == 1


def test_a_usual_shape_is_found_among_many_rare_ones():
    usual, rare = ones("cpu", 7, 7), [ones("cpu", n) for n in range(300)]
    with tp.profile() as profile:
        for x in rare:
            tp.exp(x)
        for x in rare:
            tp.exp(x), tp.exp(usual)
    assert ops(profile, "cpu:0")["exp", "kernel"].shapes.startswith("float32 [7, 7] (33%); ")


@on_private_chips
@pytest.mark.falls_back("linalg.det on chip*")
def test_queued_work_is_charged_to_its_op_and_not_to_what_waits(spec):
    device = tp.device(spec)
    large, small = ones(device, 1024, 1024), ones(device, 2, 2)
    tp.linalg.det(ones("cpu", 2, 2))  # The first one loads LAPACK, which would count as waiting.
    start = time.perf_counter()
    with tp.profile() as profile:
        for wait in (lambda: tp.linalg.det(small), small.tolist, device.synchronize):
            large @ large @ large
            wait()
    elapsed = time.perf_counter() - start
    lines = ops(profile, device)
    assert lines["matmul", "kernel"].calls == 6
    assert elapsed / 2 < lines["matmul", "kernel"].seconds
    assert sum(line.seconds for line in lines.values()) < elapsed * 1.05
    assert "did not report" not in str(profile)


def test_a_decomposition_has_the_devices_time_for_its_parts():
    chip = tp.device(BASIC)
    x = ones(chip, 1, 1024, 512)
    start = time.perf_counter()
    with tp.profile() as profile:
        tp.nn.attention(x, x, x)
    elapsed = time.perf_counter() - start
    ((key, line),) = ops(profile, chip).items()
    assert key == ("nn.attention", "decomposition")
    assert elapsed / 2 < line.seconds < elapsed * 1.5


@on_private_chips
def test_a_late_failure_stays_late(spec):
    x = ones(spec, 3)
    with tp.profile():
        bad = tp.take(x, tp.asarray([9], dtype=tp.int32, device=spec))
        assert (x + x).tolist() == [2, 2, 2]
    with pytest.raises(IndexError):
        bad.tolist()
    with pytest.raises(IndexError):
        x.device.synchronize()


def test_the_steps_of_a_cpu_program_show():
    a, bias = ones("cpu", 512, 512), ones("cpu", 512)
    layer = tp.jit(lambda a, bias: tp.sort(tp.tanh(a @ a + bias)[0]))
    with tp.profile() as profile:
        for _ in range(5):
            layer(a, bias)
    lines = ops(profile, "cpu:0")
    product = lines["matmul, add, tanh", "in a program"]
    assert (product.calls, product.shapes) == (5, "-> float32 [512, 512]")
    assert lines["sort", "in a program"].calls == lines["program", "program"].calls == 5
    assert lines["compile", "-"].calls == 1
    assert lines["program", "program"].seconds < product.seconds


def test_the_ops_of_a_program_are_counted_where_its_device_times_no_steps(compiler):
    x = ones(compiler, 4)
    with tp.profile() as profile:
        tp.jit(lambda x: (x + x) * x + x)(x)
        x - x
    lines = ops(profile, compiler)
    assert lines["add", "in a program"][:2] == (2, 0)
    assert lines["subtract", "in a program"].seconds > 0
    assert lines["program", "program"].seconds > 0


def test_a_component_has_a_table_of_its_own(copyonly):
    x = ones("parallel(cpu, copyonly)", 250)
    with tp.profile() as profile:
        tp.exp(x)
    assert list(ops(profile, x.device)) == list(ops(profile, "cpu:0")) == [("exp", "kernel")]
    assert ops(profile, "cpu:0")["exp", "kernel"].calls == 1
    assert ops(profile, copyonly)["exp", "fallback"].moved == "2.00 kB"
    assert advice(profile, copyonly) == {"exp float32": "the fallback of exp"}


@pytest.mark.falls_back("* on chip*")
def test_the_kernel_that_saves_most_comes_first():
    device = tp.device('chip(kernels="add")')
    large, small = ones(device, 1024, 1024), ones(device, 2)
    with tp.profile() as profile:
        tp.exp(small)
        for _ in range(3):
            large @ large
        large + large
    assert list(advice(profile, device)) == ["matmul float32", "exp float32"]


def test_a_decomposition_inside_another_is_not_advised_after_it():
    chip = tp.device(BASIC)
    x = ones(chip, 1024, 1024)
    with tp.profile() as profile:
        tp.nn.layer_norm(x)
    assert advice(profile, chip) == {"nn.layer_norm float32": "the decomposition of nn.layer_norm"}


@pytest.mark.threads
def test_every_thread_is_counted(chip):
    x = ones(chip, 4)
    threads = [threading.Thread(target=lambda: [x + x for _ in range(700)]) for _ in range(4)]
    with tp.profile() as profile:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert ops(profile, chip)["add", "kernel"].calls == 2800
    assert "did not report" not in str(profile)


def test_a_profile_shows_its_own_calls_while_it_runs_and_later():
    x = ones("cpu", 3)
    with tp.profile() as first:
        assert str(first) == "No op ran."
        tp.exp(x)
        assert list(ops(first, "cpu:0")) == [("exp", "kernel")]
    with tp.profile() as second:
        tp.sin(x)
        with pytest.raises(IndexError):
            tp.take(x, tp.asarray([3]))
    assert list(ops(first, "cpu:0")) == [("exp", "kernel")]
    assert ("sin", "kernel") in ops(second, "cpu:0")
    assert ("take", "kernel") not in ops(second, "cpu:0")
    assert str(second).endswith("No kernel is missing.")


def test_a_full_table_says_what_it_leaves_out(run_python):
    script = """
        import tensorplug as tp
        with tp.profile() as profile:
            for i in range(3080):
                tp._core.profile_fallback(f"op{i}" + "é" * 40, tp.device("cpu"), "", lambda: None)
        print(profile)
    """
    table = run_python(script)
    assert len(ops(table, "cpu:0")) == 3072
    assert "since the table is full: 8\n" in table
    assert "é...  " in table
    assert "\N{REPLACEMENT CHARACTER}" not in table


def test_memory_does_not_grow_with_calls(run_python, build):
    script = """
        import tensorplug as tp
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096
        def work(count):
            for i in range(count):
                tp.exp(host[: i % 5000])
                tp.square(queued)
        host = tp.ones(5000, dtype=tp.float32)
        queued = tp.asarray([1.0], dtype=tp.float32, device="chip")
        with tp.profile():
            work(5000)
            before = resident()
            work(50000)
            print(resident() - before)
    """
    assert int(run_python(script, TENSORPLUG_PATH=str(build / "tests" / "fixtures"))) < 1 << 20
