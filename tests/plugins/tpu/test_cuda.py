"""Finding and opening GPUs, on the test double."""

import json
import re
import shutil
from textwrap import dedent

import pytest

from mpi_jobs import succeed
from tpu_machine import DOUBLE, Machine


@pytest.fixture
def machine(tmp_path, run_python):
    machine = Machine(tmp_path, run_python)
    machine.add_gpus()
    return machine


def test_without_a_driver_or_a_gpu_it_says_so_and_starts_nothing(machine, tmp_path):
    assert "no CUDA-capable device is detected" in machine.refusal("cuda", DOUBLE_GPUS="0")
    assert "no CUDA-capable" in machine.refusal("cuda(precision=high)", DOUBLE_GPUS="0")
    assert "cuda" not in machine.run("print(tp.devices())", DOUBLE_GPUS="0")
    (tmp_path / "libcuda.so.1").touch()
    refusal = machine.refusal("cuda:1", LD_LIBRARY_PATH=str(tmp_path))
    assert "cannot open cuda:1: NVIDIA's driver is not installed" in refusal
    assert "initialized" not in machine.log


@pytest.mark.parametrize(
    ("spec", "environment", "message"),
    [
        ("cuda", {"TENSORPLUG_CUDA_LIBRARY": "/no/such.so"}, "install tensorplug[cuda]"),
        ("cuda", {"DOUBLE_PLATFORM": "cpu"}, "is for the platform cpu, not cuda"),
        ("cuda:2", {}, "has 2 devices"),
        ("cuda(precision=high):2", {}, "has 2 devices"),
        ('cuda(options="visible_devices=5")', {}, "XLA does not offer GPU 5"),
        ('cuda(options="visible_devices=all")', {}, "takes a list of integers, not `all`"),
        ('cuda(options="memory_fraction=half")', {}, "takes a number, not `half`"),
    ],
)
def test_a_refusal_names_its_cause(machine, spec, environment, message):
    assert message in machine.refusal(spec, **environment)


@pytest.mark.parametrize("visible", ["1,0", "[1, 0]", " 1 , 0 "])
def test_options_have_the_types_that_xla_wants(machine, visible):
    options = f"n=1, visible_devices={visible}, memory_fraction=1, f=0.5, s=text, b=True, l=[3]"
    script = f"""print(tp.asarray([0], device='cuda(options="{options}")').__dlpack_device__())"""
    assert machine.run(script) == "(2, 1)\n"
    assert machine.log.splitlines()[3:] == [
        "option b of type 4",
        "option f of type 3",
        "option l lists 3",
        "option memory_fraction of type 3",
        "option n of type 1",
        "option preallocate of type 4",
        "option s of type 0",
        "option visible_devices lists 1 0",
    ]


def test_the_wheels_are_found_without_running_their_code(machine, tmp_path, monkeypatch):
    site = tmp_path / "site"
    wheel = site / "jax_plugins" / "xla_cuda13"
    wheel.mkdir(parents=True)
    (wheel / "__init__.py").write_text("raise SystemExit(1)")
    shutil.copy(DOUBLE, wheel / "xla_cuda_plugin.so")
    (site / "nvidia" / "cu13" / "nvvm" / "libdevice").mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    script = "print(tp.floor(tp.asarray(np.ones(2, 'f4'), device='cuda:1')).tolist())"
    assert machine.run(script, TENSORPLUG_CUDA_LIBRARY="") == "[1.0, 1.0]\n"
    assert f"toolkit {site}/nvidia/cu13\n" in machine.log


@pytest.mark.parametrize(
    ("gpus", "rank", "ranks", "own"), [(8, 1, 2, "4 5 6 7"), (8, 2, 3, "4 5"), (2, 3, 4, "1")]
)
def test_ranks_divide_the_gpus(machine, gpus, rank, ranks, own):
    launcher = {"MPI_LOCALRANKID": str(rank), "MPI_LOCALNRANKS": str(ranks)}
    machine.run("tp.devices()", DOUBLE_GPUS=str(gpus), **launcher)
    assert f"option visible_devices lists {own}\n" in machine.log


def test_each_rank_of_a_job_has_its_own_gpu(machine, monkeypatch):
    for name, value in machine.environment.items():
        monkeypatch.setenv(name, value)
    succeed("""
        (part,) = tp.unpack(own(rank, device="mpi(cuda)"))
        assert part.__dlpack_device__() == (2, rank)
        works("mpi(cuda)")
    """)


@pytest.mark.parametrize(
    ("collective", "instead"), [("all_reduce", "all_gather"), ("reduce_scatter", "all_to_all")]
)
def test_a_complex_product_is_not_left_to_nccl(machine, collective, instead):
    machine.run(f"""
        parts = [np.array([1j, 2], "c8")] * 2
        tp.{collective}(tp.pack(parts, device="parallel(cuda:0, cuda:1)"), op="prod")
    """)
    assert f"stablehlo.{instead}" in machine.log


def test_no_gpu_waits_for_one_whose_input_failed(machine):
    script = """
        x = tp.floor(tp.asarray(np.ones(2, "f4"), device="parallel(cuda:0, cuda:1)"))
        print(failure(lambda: tp.all_reduce(x).tolist()))
    """
    assert "the core halted" in machine.run(script, DOUBLE_FAULT="halts")


def test_xla_logs_only_warnings_unless_told_otherwise(machine):
    script = """
        tp.device("cuda")
        os.system("printenv TF_CPP_MIN_LOG_LEVEL")
    """
    assert machine.run("os.environ.pop('TF_CPP_MIN_LOG_LEVEL', 0)" + dedent(script)) == "1\n"
    assert machine.run(script, TF_CPP_MIN_LOG_LEVEL="0") == "0\n"


def test_an_upload_above_the_limit_is_refused_before_xla_waits_for_memory(machine):
    found = machine.run("print(failure(lambda: tp.asarray(np.ones(2**18), device='cuda')))")
    assert found.startswith("MemoryError")
    assert "takes 2097152 bytes, and the device has 1048576" in found


def attention_ir(machine, q, k, dtype="bfloat16", options="causal=True", **environment):
    script = f"""
        f = tp.jit(tp.value_and_grad(lambda x: tp.sum(tp.nn.attention(*x, {options}))))
        specs = [tp.TensorSpec(shape, tp.{dtype}, device="cuda") for shape in ({q}, {k}, {k})]
        print(f.ir(specs, stage="device"))
    """
    return machine.run(script, **environment)


def test_long_attention_in_halves_is_cudnns(machine):
    text = attention_ir(machine, (2, 4, 128, 64), (2, 2, 200, 64))
    calls = [line.partition(" = ")[2] for line in text.splitlines() if "__cudnn" in line]
    forward, again, backward = (call.partition(" {")[2] for call in calls)
    assert forward == again  # So XLA can merge them.
    assert "dot_general" not in text
    quoted = re.search(r'backend_config = (".*"), api_version', backward)[1]
    config = json.loads(json.loads(quoted))["cudnn_fmha_backend_config"]
    assert (config["fmha_scale"], config["mask_type"]) == (0.125, "CAUSAL")
    assert config["intermediate_tensor_shape"]["dimensions"] == [2, 4, 128, 200]


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": "float32"},
        {"q": (2, 127, 64)},
        {"q": (2, 128, 60), "k": (2, 128, 60)},
        {"options": "scale=-1.0"},
        {"options": "mask=x[0][0, :, 0] > 0"},
        {"DOUBLE_FAULT": "cudnn"},
    ],
    ids=str,
)
def test_any_other_attention_is_products_in_its_own_dtype(machine, change):
    text = attention_ir(machine, **{"q": (2, 128, 64), "k": (2, 128, 64), **change})
    assert "__cudnn" not in text
    operands = re.findall(r"dot_general.* : \(tensor<.*x(\w+)>, tensor<.*x(\w+)>\) ->", text)
    assert set(operands) == {("f32", "f32") if "dtype" in change else ("bf16", "bf16")}


@pytest.mark.parametrize(
    ("a", "b", "sums"),
    [
        ((5,), (5,), "f32"),
        ((3, 1, 5), (3, 5, 4), "f32"),
        ((3, 5), (5, 1), "f32"),
        ((3, 5), (5, 4), "bf16"),
    ],
)
def test_a_product_with_a_vector_is_not_rounded_term_by_term(machine, a, b, sums):
    text = machine.run(f"""
        a, b = (tp.TensorSpec(shape, tp.bfloat16, device="cuda") for shape in ({a}, {b}))
        print(tp.jit(tp.matmul).ir(a, b, stage="device"))
    """)
    assert re.search(rf"dot_general.* -> \(tensor<[\dx]*{sums}>\)", text)


@pytest.mark.parametrize(
    ("call", "dtype", "op", "computed_in"),
    [
        ("x / x", "float32", "divide", "f64"),
        ("x / x", "float16", "divide", "f16"),
        ("tp.nn.conv(x, x)", "float16", "convolution", "f32"),
        ("tp.nn.conv(x, x, x[0, 0])", "bfloat16", "convolution", "bf16"),
        ("tp.nn.conv(x[:1], x)", "bfloat16", "convolution", "f32"),
        ("tp.nn.conv(x, x[:, :1], groups=4)", "bfloat16", "convolution", "bf16"),
        ("tp.nn.conv(x, x[:, :1], x[0, 0], groups=4)", "bfloat16", "convolution", "f32"),
    ],
)
def test_what_a_gpu_gets_wrong_is_widened(machine, call, dtype, op, computed_in):
    """tests/hardware/arithmetic.py has the values that show it."""
    text = machine.run(f"""
        x = tp.TensorSpec((4, 4, 4), tp.{dtype}, device="cuda")
        print(tp.jit(lambda x: {call}).ir(x, stage="device"))
    """)
    assert re.findall(rf'stablehlo.{op}".* : \(tensor<[\dx]*(\w+)>', text) == [computed_in]
    # Or else the compiler narrows it again.
    assert ("stablehlo.subtract" in text) == (computed_in in ("f32", "f64"))
