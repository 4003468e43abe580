"""The device `verify` names planted faults, and passes honest devices."""

import re

import numpy as np
import pytest

import tensorplug as tp
import xla_cpu
from verify_reports import line_of, report_of, shell

DEEP = "chip(fault=deep_matmul)"


@pytest.fixture(scope="module", autouse=True)
def plugins(chip, compiler, sim, build):
    for kind in ("logging", "opencl"):
        tp.load_plugin(build / "tests" / "examples" / f"tensorplug_{kind}.so")


def normal(rng, device, *shape, dtype=tp.float32):
    return tp.asarray(tp.astype(tp.asarray(rng.standard_normal(shape)), dtype), device=device)


def assert_reproduces(report, case):
    result = shell(report["check"])
    assert result.returncode == 1, result.stdout + result.stderr
    assert case in result.stdout


@pytest.mark.parametrize("dtype", [tp.float32, tp.bfloat16], ids=str)
def test_it_names_a_matmul_that_is_wrong_only_when_deep(dtype, rng, wrap):
    def product(a, b):
        return a @ b

    device = f"verify({DEEP})"
    wrap(product)(
        normal(rng, device, 8, 1024, dtype=dtype), normal(rng, device, 1024, 4, dtype=dtype)
    )
    a, b = normal(rng, device, 8, 1025, dtype=dtype), normal(rng, device, 1025, 4, dtype=dtype)
    report = report_of(wrap(product), a, b)
    assert report["headline"].endswith(f"{DEEP}:0 differs from the reference")
    assert report["op"] == f"matmul({dtype}[8, 1025], {dtype}[1025, 4]) -> {dtype}[8, 4]"
    assert line_of(product) in report["headline"] + report["line"]
    i, j, got, wanted = re.match(
        r"index \[(\d), (\d)\], got (\S+), wanted (\S+),", report["worst"]
    ).groups()
    terms = np.asarray(a).astype(float)[int(i)] * np.asarray(b).astype(float)[:, int(j)]
    assert (float(got), float(wanted)) == pytest.approx((terms[:1024].sum(), terms.sum()), rel=0.01)
    assert_reproduces(report, f"op.matmul/{dtype}")
    assert shell(report["check"].replace("fault=deep_matmul", "memory=64")).returncode == 0


def test_it_names_the_kernel_inside_a_decomposition(rng):
    q = normal(rng, f"verify({DEEP})", 1, 2, 4)
    k = normal(rng, f"verify({DEEP})", 1, 1100, 4)
    assert report_of(tp.nn.attention, q, k, k)["op"].startswith("matmul(")


def test_the_command_finds_a_fault_that_needs_its_shapes(rng):
    x = normal(rng, "verify(sim(fault=odd_tail))", 3, 1237)
    report = report_of(tp.add, x, normal(rng, x.device, 1237))
    assert report["wrong"] == "3711 of 3711 elements"
    assert_reproduces(report, "op.add/float32")
    assert shell(report["check"].partition(" --shapes")[0]).returncode == 0


@pytest.mark.parametrize("names", ["matmul", "exp+matmul", '"Exp, matmul"'])
def test_on_cpu_gets_past_a_fault(names, rng, wrap):
    a = normal(rng, f"verify({DEEP}, on_cpu={names})", 2, 2000)
    with tp.fallback(False):
        found = wrap(lambda a: a @ a.T + 1)(a)
    exact = np.asarray(a).astype(float)
    np.testing.assert_allclose(found, exact @ exact.T + 1, atol=1e-2)


def test_on_cpu_cuts_a_compiled_program(rng):
    x = normal(rng, "verify(compiler, on_cpu=exp)", 5)
    function = tp.jit(lambda x: tp.exp(x * 2) + x)
    np.testing.assert_allclose(function(x), np.exp(np.asarray(x) * 2) + np.asarray(x), atol=1e-5)
    assert "multiply\n# exp on the CPU\n" in re.sub(" *\n *", "\n", function.ir(x, stage="device"))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("verify", "takes 1 component"),
        ("verify(parallel(cpu, cpu))", "put it inside"),
        ("verify(cpu, on_cpu=softmax)", "did you mean nn.softmax"),
        ("verify(cpu, on_cpu=assign)", "as update or put"),
    ],
)
def test_a_bad_spec_names_its_cause(spec, cause):
    with pytest.raises(ValueError, match=cause):
        tp.device(spec)


def test_it_sees_a_write_to_an_input(rng):
    x = normal(rng, "verify(sim(fault=overwrites))", 5)
    report = report_of(tp.add, x, x * 2)
    assert report["headline"].endswith("changed an input that was not donated")
    assert_reproduces(report, "op.add/float32")


def test_a_program_is_narrowed_to_the_op_that_is_wrong_when_compiled(rng):
    def scale(x):
        return x * 3

    x = normal(rng, "verify(compiler(fault=lost_literal))", 4, 4)
    report = report_of(tp.jit(lambda x: tp.sum(scale(tp.exp(x @ x + x)) - x)), x)
    assert report["headline"].startswith(f"multiply at {line_of(scale)}: ")
    assert report["ops"].count("->") == 1
    assert_reproduces(report, "op.multiply/float32")


def test_a_program_is_narrowed_to_ops_that_are_wrong_only_together(rng):
    @tp.plugin("fuser")
    class Fuser:
        """Its fused multiply-add forgets to add."""

        dtypes = "float32"
        copy_to_device = copy_from_device = staticmethod(lambda x: x)

        def supports(self, call):
            return call.op in ("add", "multiply", "negative", "tanh")

        def compile(self, program):
            def run(*args):
                values, products = dict(enumerate(args)) | program.literals, set()
                for op, inputs, _, (result,), _ in program.nodes:
                    fused = op == "add" and inputs[0] in products
                    operands = [values[i] for i in inputs]
                    values[result] = operands[0].copy() if fused else getattr(np, op)(*operands)
                    products.update([result] if op == "multiply" else [])
                return [values[i] for i in program.results]

            return run

    x = normal(rng, "verify(fuser)", 6)
    report = report_of(tp.jit(lambda x: -tp.tanh(-tp.tanh(x + x) * x + x) * x), x)
    assert "2 ops on fuser:0 are right one by one" in report["headline"]
    assert re.findall(r"(\w+)\(%", report["ops"]) == ["multiply", "add"]


@tp.plugin("clamps")
class Clamps:
    """Compiles sums, and loses infinities and NaNs when it fuses two."""

    dtypes = "float32"

    def copy_to_device(self, array):
        return array

    def copy_from_device(self, payload):
        return payload

    def supports(self, call):
        return call.op == "add"

    def compile(self, program):
        def run(*args):
            values = dict(enumerate(args)) | program.literals
            for node in program.nodes:
                total = values[node.inputs[0]] + values[node.inputs[1]]
                values[node.results[0]] = np.nan_to_num(total) if program.nodes[1:] else total
            return [values[i] for i in program.results]

        return run


@pytest.mark.parametrize("special", [-np.inf, np.nan])
def test_a_program_must_keep_an_infinity_or_a_nan_that_it_is_given(special):
    x = tp.asarray([1.0, 2.0], device="verify(clamps)")
    masked = tp.jit(lambda x, mask: x + x + mask)
    assert masked(x, x).tolist() == [3, 6]
    with pytest.raises(RuntimeError, match=r"index \[1\]"):
        masked(x, tp.asarray([0, special], device=x.device))


OVERFLOWING = {
    "sum": tp.sum,
    "matmul": lambda x: x @ x,
    "fft": tp.fft.fft,
    "eigvals": tp.linalg.eigvals,
    "layer_norm": tp.nn.layer_norm,
    "attention": lambda x: tp.nn.attention(x, x, x),
    "attention_backward": tp.grad(lambda x: tp.sum(tp.nn.attention(x, x, x))),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", OVERFLOWING)
def test_an_overflow_inside_a_kernel_is_no_fault(name, dtype, rng):
    for _ in range(20):
        x = (rng.uniform(-1, 1, (8, 8)) * np.finfo(dtype).max).astype(dtype)
        found, wanted = (OVERFLOWING[name](tp.asarray(x, device=d)) for d in ("verify(cpu)", "cpu"))
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("size", "result", "is_reported"),
    [(1, np.nan, True), (1e18, np.inf, True), (3e38, 0, True), (3e38, np.nan, False)],
)
def test_only_an_overflow_that_can_happen_is_excused(size, result, is_reported):
    """A bias that hides a key with the lowest float is no reason for one."""

    @tp.plugin(f"constant_{size:.0f}_{result}")
    class Constant:
        dtypes = "float32"
        copy_to_device = copy_from_device = staticmethod(lambda x: x)

        def find_kernel(self, op, operands, result_dtype):
            return lambda q, *rest, **attrs: np.full_like(q, result)

    device = f"verify(constant_{size:.0f}_{result})"
    q, v, bias = (
        tp.asarray(np.float32(rows), device=device)
        for rows in ([[1], [1]], [[size], [size]], [[0, np.finfo(np.float32).min]] * 2)
    )
    attend = lambda: tp.nn.attention(q, q, v, bias=bias)  # noqa: E731
    if is_reported:
        report = report_of(attend)
        assert report["op"].startswith("nn.grouped_attention(")
        assert report["wrong"] == "2 of 2 elements"
    else:
        assert np.isnan(attend().tolist()).all()


def test_an_overflow_in_one_sum_does_not_excuse_another():
    @tp.plugin("wrong_beside_overflow")
    class Wrong:
        dtypes = "float32"
        copy_to_device = copy_from_device = staticmethod(lambda x: x)

        def find_kernel(self, op, operands, result):
            return lambda x, **attrs: np.float32([np.nan, 777])

    lowest = np.finfo(np.float32).min
    x = tp.asarray(np.float32([[lowest, 0], [1, 2]]), device="verify(wrong_beside_overflow)")
    assert report_of(lambda: tp.sum(x, axis=1))["wrong"] == "1 of 2 elements"


@pytest.mark.parametrize("flag", ["tf32_products", "bfloat16_products"])
@pytest.mark.parametrize(
    ("row", "is_reported"),
    [([np.nan, 2], False), ([7, 2], True), ([-np.inf, 2], True), ([np.inf, np.nan], True)],
)
def test_narrow_products_may_not_lose_or_spread_an_infinity(flag, row, is_reported):
    name = f"{flag}_{row[0]}".replace("-", "minus_")

    @tp.plugin(name)
    class Narrow:
        dtypes, flags = "float32", flag
        copy_to_device = copy_from_device = staticmethod(lambda x: x)

        def find_kernel(self, op, operands, result):
            return lambda a, b: np.float32(row)

    a, b = (
        tp.asarray(np.float32(x), device=f"verify({name})") for x in ([[np.inf, 1], [1, 1]], [1, 1])
    )
    if is_reported:
        assert report_of(lambda: a @ b)["wrong"] == "1 of 2 elements"
    else:
        np.testing.assert_array_equal(a @ b, row)


@pytest.mark.parametrize("inner", ["parallel(cpu, cpu)", "sharded(parallel(cpu, cpu))"])
def test_it_goes_inside_a_device_that_has_parts(inner):
    with pytest.raises(ValueError, match="put it inside"):
        tp.device(f"verify({inner})")


def test_a_program_may_find_anything_in_empty_memory():
    @tp.plugin("dirty")
    class Dirty:
        """Its new memory holds NaNs for one op, and zeros for a program of more."""

        dtypes = "float32"
        copy_to_device = copy_from_device = staticmethod(lambda x: x)

        def supports(self, call):
            return call.op in ("empty", "add")

        def compile(self, program):
            def run(*args):
                values = dict(enumerate(args))
                for op, inputs, _, (result,), _ in program.nodes:
                    fresh = np.full(2, 0 if program.nodes[1:] else np.nan, np.float32)
                    values[result] = fresh if op == "empty" else np.add(*map(values.get, inputs))
                return [values[i] for i in program.results]

            return run

    x = tp.asarray(np.float32([1, 2]), device="verify(dirty)")
    assert tp.jit(lambda x: tp.empty(2, dtype=x.dtype, device=x.device) + x)(x).tolist() == [1, 2]


def test_it_says_why_an_input_is_lost():
    @tp.plugin("unplugged")
    class Unplugged:
        """It stops working at its first kernel."""

        dtypes = "float32"
        works = True
        copy_from_device = staticmethod(lambda x: x)

        def copy_to_device(self, array):
            if not self.works:
                raise RuntimeError("no link")
            return array

        def find_kernel(self, op, operands, result):
            return self.fail if op == "update" else None

        def fail(self, *inputs, **attrs):
            self.works = False
            raise RuntimeError("no answer")

    total = tp.asarray(np.zeros(4, np.float32), device="verify(unplugged)")
    step = tp.asarray(np.float32([3, 4]), device="verify(unplugged)")
    lost = "an input is lost: .* copying it to unplugged:0 again failed: .*no link"
    with pytest.raises(RuntimeError, match=lost):
        total[1:3] = step


def test_a_failed_program_keeps_its_variables(rng):
    total = tp.Variable(
        tp.asarray([1.0, 2.0], dtype=tp.float32, device="verify(compiler(fault=lost_literal))")
    )
    report_of(tp.jit(lambda: total.assign(tp.exp(total.read()) * 2)))
    assert total.read().tolist() == [1, 2]


def test_a_components_own_error_is_passed_on():
    x = tp.asarray([1.0, 2.0], device="verify(chip)")
    with pytest.raises(IndexError, match="out of range"):
        tp.take(x, tp.asarray([2], device=x.device))
    assert (x + 1).tolist() == [2, 3]


def test_it_works_inside_a_parallel_device(rng):
    a = normal(rng, f"parallel(verify(chip), verify({DEEP}))", 2, 1100)
    product = lambda: a @ a.T  # noqa: E731
    assert report_of(product)["line"] == line_of(product)


def training_losses(device, dtype, wrap):
    rng = np.random.default_rng(0)
    tokens = tp.asarray(rng.integers(0, 20, (2, 6)), device=device)
    weights = [
        normal(rng, device, *shape, dtype=dtype) / 4 for shape in [(20, 16), *[(16, 16)] * 2]
    ]

    def loss(weights):
        x = tp.take(weights[0], tokens, axis=0)
        x = tp.nn.layer_norm(x + tp.nn.attention(x @ weights[1], x, x, causal=True))
        logits = tp.nn.log_softmax(tp.nn.gelu(x @ weights[2]) @ weights[0].T)
        return -tp.mean(tp.take_along_axis(logits, tokens[..., None]))

    @wrap
    def step(weights):
        value, gradients = tp.value_and_grad(loss)(weights)
        return value, [w - g / 2 for w, g in zip(weights, gradients, strict=True)]

    losses = []
    for _ in range(2):
        value, weights = step(weights)
        losses.append(value.item())
    return losses


@pytest.mark.falls_back("* on verify(opencl:0):0")
@pytest.mark.parametrize(
    ("spec", "dtype"),
    [
        ("cpu", tp.float32),
        ("cpu", tp.bfloat16),
        ("chip", tp.float32),
        ("chip", tp.bfloat16),
        ("opencl", tp.float32),
        pytest.param("pjrt", tp.float32, marks=pytest.mark.long),
        pytest.param("pjrt", tp.bfloat16, marks=pytest.mark.long),
    ],
    ids=str,
)
def test_an_honest_device_trains_a_transformer(spec, dtype, wrap):
    spec = xla_cpu.spec() if spec == "pjrt" else spec
    found = training_losses(f"verify({spec})", dtype, wrap)
    expected = training_losses("cpu", tp.float64, wrap)
    assert found == pytest.approx(expected, rel=1e-4 if dtype is tp.float32 else 0.05)


@pytest.mark.parametrize(
    ("spec", "only"),
    [
        ("verify(cpu)", "-op.*"),
        ("verify(chip)", "-op.*"),
        pytest.param("verify(cpu)", "*", marks=pytest.mark.long),
        pytest.param("verify(chip)", "*", marks=pytest.mark.long),
    ],
)
def test_it_passes_the_kit(spec, only, build):
    result = shell(
        f"TENSORPLUG_PATH={build}/tests/fixtures tensorplug check '{spec}' --only='{only}'"
    )
    assert result.returncode == 0, result.stdout + result.stderr
