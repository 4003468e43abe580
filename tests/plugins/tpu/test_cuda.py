"""Finding and opening GPUs, on the test double."""

import shutil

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
