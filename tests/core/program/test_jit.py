"""What a jitted function means: captures, writes, errors, host calls and its IR."""

import inspect
import re

import numpy as np
import pytest

import tensorplug as tp
from compiler_device import UNCOMPILED_OPS_FALL_BACK

pytestmark = UNCOMPILED_OPS_FALL_BACK


@pytest.fixture(params=["cpu", "parallel(cpu, cpu)", "copyonly", "compiler"])
def device(request, copyonly, compiler):
    return tp.device(request.param)


def here(offset):
    return f"test_jit.py:{inspect.currentframe().f_back.f_lineno + offset}"


def test_captured_tensors_and_those_made_inside(device):
    weights = tp.asarray([[1.0, 2.0], [3.0, 4.0]], device=device)
    f = tp.jit(lambda x: x @ weights.T + tp.asarray([10.0, 20.0], device=device) * weights[0, 1])
    for value in (1.0, 2.0):
        y = f(tp.full(2, value, device=device))
        assert (y.tolist(), y.device) == ([3 * value + 20, 7 * value + 40], device)


def test_results_share_memory_with_nothing(device):
    captured = tp.zeros(2, device=device)

    @tp.jit
    def f(x):
        y = x + 1
        return x, x[:], captured, y, y, tp.asarray([7.0, 7.0], device=device)

    x = tp.zeros(2, device=device)
    for _ in range(2):
        results = f(x)
        for result, value in zip(results, [0, 0, 0, 1, 1, 7], strict=True):
            assert result.tolist() == [value] * 2
            result[0] = -1
        assert x.tolist() == captured.tolist() == [0, 0]


def test_writes_to_intermediates_work_as_they_do_eagerly(device):
    def f(x):
        y = x * 2
        row, column = y[0], y.T[1]
        row += 1
        y[1, 1:] = -1
        y[y > 8] = 0
        column[0] = 100
        buffer = tp.asarray([1, 2, 3], device=device)
        buffer += row
        return y, row, column, buffer

    jitted = tp.jit(f)
    x = tp.reshape(tp.arange(6, device=device), (2, 3))
    for _ in range(2):
        assert [y.tolist() for y in jitted(x)] == [y.tolist() for y in f(x)]


@pytest.mark.parametrize(
    "read", [bool, float, int, np.asarray, np.from_dlpack, tp.Tensor.tolist, tp.Tensor.item]
)
def test_reading_a_traced_value_is_an_error(read, device):
    kind = BufferError if read in (np.asarray, np.from_dlpack) else RuntimeError
    with pytest.raises(kind, match="traced"):
        tp.jit(lambda x: read(x + 1))(tp.asarray(1, device=device))


def test_a_traced_value_prints_and_cannot_outlive_its_trace():
    leaked = []
    tp.jit(lambda x: leaked.extend([x + 1, repr(x)]))(tp.ones(2))
    assert "traced" in leaked[1]
    for use in (tp.negative, tp.jit(tp.negative), tp.jit(lambda _: leaked[0]), tp.Variable):
        with pytest.raises(RuntimeError, match="trace"):
            use(leaked[0])


def test_writing_to_an_argument_or_a_captured_tensor_is_an_error(device):
    x, captured = tp.zeros(2, device=device), tp.zeros(2, device=device)
    with pytest.raises(RuntimeError, match="argument"):
        tp.jit(lambda x: x.__iadd__(1))(x)
    with pytest.raises(RuntimeError, match="captured"):
        tp.jit(lambda x: captured.__setitem__(0, x[0] + 1))(x)
    assert x.tolist() == captured.tolist() == [0, 0]


def test_an_error_at_run_time_names_the_op_and_the_line(device):
    @tp.jit
    def f(x, indices):
        x = x + 1
        return tp.take(x, indices) * 2

    x = tp.ones(3, device=device)
    with pytest.raises(IndexError, match=re.escape(f"take at {here(-3)}")):
        f(x, tp.asarray([3], device=device))
    assert f(x, tp.asarray([2], device=device)).tolist() == [4]


def test_the_line_is_the_users_even_where_the_package_calls_the_op():
    text = tp.jit(lambda x: tp.astype(x, tp.int8)).ir(tp.ones(1), stage="traced")
    assert here(-1) in text


def test_the_name_of_a_file_does_not_decide_the_class_of_an_error():
    power = eval(compile("lambda x: x**x", "linalg.py", "eval"))
    with pytest.raises(ValueError, match=r"pow at linalg\.py") as caught:
        tp.jit(power)(tp.asarray([-1]))
    assert caught.type is ValueError


def test_a_failed_trace_leaves_nothing_behind():
    f = tp.jit(lambda x, y: x + y)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"add.*\(2,\) and \(3,\)"):
            f(tp.ones(2), tp.ones(3))
    assert (tp.ones(1) + 1).tolist() == f(tp.ones(1), tp.ones(1)).tolist() == [2]


def test_a_jitted_function_is_inlined_in_another():
    @tp.jit
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    assert int(power(tp.asarray(2), 4)) == 16
    assert power.ir(tp.asarray(2), 4).count("multiply(") == 3


def test_a_program_spans_devices(copyonly, compiler):
    @tp.jit
    def f(x):
        a, b = x.to_device(copyonly) + 1, x.to_device(compiler) * 2
        return a.to_device(compiler) + b, a

    y, a = f(tp.asarray([1.0, 2.0]))
    assert (y.tolist(), y.device, a.device) == ([4, 7], compiler, copyonly)


def test_an_op_that_is_not_compiled_runs_on_the_host_and_the_ir_says_why(compiler):
    f = tp.jit(lambda x: tp.floor(x * 2 + 0.25) - x)
    x = tp.asarray([1.0, 2.5], device=compiler)
    before = tp.fallback_counts().get(("floor", str(compiler)), 0)
    assert f(x).tolist() == [1, 2.5]
    assert tp.fallback_counts()["floor", str(compiler)] == before + 1
    assert "it has no unit for this" in f.ir(x, stage="partitioned")
    assert re.findall("code: (.*)", f.ir(x, stage="device")) == ["multiply add", "subtract"]
    with tp.fallback(False), pytest.raises(RuntimeError, match=r"floor at test_jit\.py.*forbidden"):
        f(x)


def test_host_call_runs_in_its_turn_at_every_call(device):
    seen = []

    def sort(tree, reverse):
        assert tree["x"].device == tp.device("cpu")
        seen.append(tree["x"].tolist())
        return {"count": 3, "sorted": np.sort(tree["x"])[:: -1 if reverse else 1]}

    def f(x):
        returns = {"sorted": x, "count": tp.TensorSpec((), tp.int8)}
        tp.host_call(seen.append, "before")
        result = tp.host_call(sort, {"x": x * 2}, True, returns=returns)
        assert tp.host_call(lambda: seen.append("after") or "ignored") is None
        return result["sorted"] + result["count"]

    x = tp.asarray([1.0, 3.0, 2.0], device=device)
    jitted = tp.jit(f)
    for function in (f, jitted, jitted):
        y = function(x)
        assert (y.tolist(), y.device) == ([9, 7, 5], device)
    assert seen == ["before", [2, 6, 4], "after"] * 3


def test_a_host_function_may_keep_and_write_its_inputs_and_call_jit():
    kept = []

    def host(x):
        x += 1
        kept.append(tp.jit(tp.negative)(x))
        return kept[-1]

    f = tp.jit(lambda x: tp.host_call(host, x, returns=x) * 2 + x)
    x = tp.asarray([1.0])
    assert [f(x).tolist() for _ in range(2)] == [[-3], [-3]]
    assert [y.tolist() for y in (x, *kept)] == [[1], [-2], [-2]]


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_what_a_host_function_raises_reaches_the_caller(kind):
    def host(x):
        if x < 0:
            raise kind("negative")

    f = tp.jit(lambda x: tp.host_call(host, x))
    with pytest.raises(kind, match="negative"):
        f(tp.asarray(-1))
    assert f(tp.asarray(1)) is None


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ((np.ones(3), 1), r"float64\[3\]"),
        ((np.ones(2, np.float32), 1), r"float32\[2\]"),
        ((np.ones(2),), "expected 2 items, got a tuple of 1"),
        ((None, 1), "NoneType"),
    ],
)
def test_a_host_function_is_held_to_its_stated_results(value, words):
    returns = [tp.TensorSpec(2, tp.float64), tp.TensorSpec((), tp.int32)]
    with pytest.raises((TypeError, ValueError), match=words):
        tp.jit(lambda: tp.host_call(lambda: value, returns=returns))()


def test_ir_at_each_stage_from_tensors_or_specs(device):
    @tp.jit
    def f(x, *, scale):
        tp.sin(x)
        return tp.exp(tp.reshape(x, x.shape)) * scale

    x = tp.ones((2, 3), dtype=tp.float32, device=device)
    spec = tp.TensorSpec([2, 3], tp.float32, device=device)
    texts = {}
    for stage in ("traced", "optimized", "partitioned", "device"):
        texts[stage] = f.ir(spec, scale=2, stage=stage)
        assert texts[stage] == f.ir(x, scale=2, stage=f" {stage.upper()} ")
    assert all(word in texts["traced"] for word in ("sin", "reshape", "exp", "float32[2, 3]"))
    assert "sin" not in texts["optimized"]
    assert "reshape" not in texts["optimized"]
    assert str(device) in texts["partitioned"]
    assert f.ir(spec, scale=2, stage="partitioned", format="graphviz").startswith("digraph")


def test_ir_needs_no_memory_and_runs_nothing():
    f = tp.jit(lambda x: (tp.host_call(pytest.fail, "ran"), tp.sum(x * x, axis=1)))
    huge = tp.TensorSpec((1 << 20, 1 << 20), tp.float32)
    assert "float32[1048576]" in f.ir(huge, stage="partitioned")
    assert f.ir(huge, stage="device")
    assert "float32[?]" in f.ir(tp.TensorSpec((None, 2), tp.float32, device="parallel(cpu, cpu)"))


def test_graphviz_keeps_a_files_name_as_text():
    scope = {}
    exec(compile("f = lambda x: -x", 'a"];\\.py', "exec"), scope)
    graph = tp.jit(scope["f"]).ir(tp.ones(1), format="graphviz")
    labels = re.findall(r'label="((?:[^"\\]|\\.)*)"', graph)
    assert any(re.search(r'a\\+"\];\\+\.py:1$', label) for label in labels)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f: f.ir(tp.ones(1), stage="final"), "stage must be one of traced, optimized"),
        (lambda f: f.ir(tp.ones(1), format="svg"), "format must be one of text, graphviz"),
        (lambda f: f.ir(tp.ones(1), stage="device", format="graphviz"), "only as text"),
        (lambda f: f.ir(tp.TensorSpec([None], tp.int8)), "must be known in full"),
        (lambda f: f.ir(tp.TensorSpec([1] * 65, tp.int8)), "64"),
        (lambda f: f(tp.TensorSpec(1, tp.int8)), "a TensorSpec has no values"),
        (lambda _: tp.TensorSpec((2, -1), tp.int8), r"a dimension of \(2, -1\) is out of range"),
        (lambda _: tp.TensorSpec("2", tp.int8), "expected a shape of integers"),
        (lambda _: tp.TensorSpec(2, 8), "expected a dtype"),
        (lambda _: tp.host_call(3), "expected a function"),
        (lambda _: tp.host_call(int, returns=tp.int8), "TensorSpecs or tensors, not .*DType"),
    ],
)
def test_bad_requests_are_named(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call(tp.jit(tp.negative))


@pytest.mark.parametrize("spec", ["cpu", "parallel(cpu, cpu)"])
def test_a_hundred_thousand_ops_fit_a_small_stack(spec, run_python):
    script = f"""
        import threading
        import tensorplug as tp

        def chain(x):
            y = x
            for _ in range(50_000):
                y = tp.abs(y) + x
            return y

        def main():
            f, x = tp.jit(chain), tp.ones(2, device={spec!r})
            print(f(x).tolist(), f.ir(x).count("add("))

        threading.stack_size(1 << 19)
        threading.Thread(target=main).start()
    """
    assert run_python(script) == "[50001.0, 50001.0] 50000\n"


def test_a_write_to_a_tensor_whose_shape_depends_on_the_data(device):
    @tp.jit
    def marked(x):
        large = x[x > 3]
        large[0] = -1
        return large

    assert marked(tp.arange(7, device=device)).tolist() == [-1, 5, 6]


@pytest.mark.parametrize("convert", [lambda a: a, tp.asarray, lambda a: tp.asarray(a, copy=True)])
def test_an_array_may_be_refilled_while_tracing(convert):
    @tp.jit
    def total(x):
        scratch = np.zeros(2)
        for i in (1, 10, 100):
            scratch[:] = i
            x = x + convert(scratch)
        return x

    assert total(tp.zeros(2)).tolist() == [111, 111]
