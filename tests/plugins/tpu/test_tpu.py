"""Discovery, loading and the paths for TPUs, on a made-up PCI bus and a test double."""

import shutil
import subprocess
import sys

import pytest

from tpu_machine import GOOGLE, V5E, Machine


@pytest.fixture
def bare(tmp_path, run_python):
    return Machine(tmp_path, run_python)


@pytest.fixture
def machine(bare):
    bare.plug(GOOGLE, V5E)
    return bare


def test_without_a_chip_the_library_is_never_loaded(bare):
    assert f"cannot open tpu:0: there is no TPU chip in {bare.bus}" in bare.refusal("tpu:0")
    assert "no TPU chip" in bare.refusal("tpu(precision=high)")
    assert "no TPU chip" in bare.refusal("tpu", TENSORPLUG_TEST_PCI_BUS="/no/such/bus")
    assert "tpu" not in bare.run("print(tp.devices())")
    assert bare.log == ""


def test_chips_share_one_client(machine):
    output = machine.run("""
        print([str(d) for d in tp.devices() if d.kind in ("tpu", "pjrt")])
        tp.device("TPU( precision = High ):1")
        print(failure(lambda: tp.device("tpu:2")))
        print(failure(lambda: tp.device("tpu(precision=high):2")))
    """)
    assert "['tpu:0', 'tpu:1']" in output
    assert output.count("has 2 devices") == 2
    assert machine.log == "loaded\ninitialized, TPU_SKIP_MDS_QUERY=\nclient\n"


def test_the_wheel_is_found_without_running_its_code(machine, tmp_path, monkeypatch):
    wheel = tmp_path / "site" / "libtpu"
    wheel.mkdir(parents=True)
    (wheel / "__init__.py").write_text("raise SystemExit(1)")
    shutil.copy(machine.double, wheel / "libtpu.so")
    monkeypatch.setenv("PYTHONPATH", str(wheel.parent), prepend=":")
    # Were the wheel missed, the search for libtpu.so would end at a file that cannot load.
    (tmp_path / "libtpu.so").touch()
    unset = {"TPU_LIBRARY_PATH": "", "LD_LIBRARY_PATH": str(tmp_path)}
    assert machine.run("print(tp.device('tpu'))", **unset) == "tpu:0\n"
    script = "print(tp.asarray([1.0]).device)"
    assert machine.run(script, TENSORPLUG_DEVICE="tpu:1", **unset) == "tpu:1\n"
    for name, value in {**machine.environment, **unset}.items():
        monkeypatch.setenv(name, value)
    assert b"tpu:1" in subprocess.check_output([sys.executable, "-m", "tensorplug", "devices"])


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (
            {"TPU_LIBRARY_PATH": "/no/libtpu.so"},
            "No such file or directory; install tensorplug[tpu]",
        ),
        ({"TPU_LIBRARY_PATH": "libm.so.6"}, "libm.so.6 is not a PJRT library"),
        ({"DOUBLE_MINOR": "35"}, "has PJRT API 0.35, and this plugin needs 0.57"),
        ({"DOUBLE_PLATFORM": "cpu"}, "is for the platform cpu, not tpu"),
        ({"DOUBLE_FAULT": "short"}, "lacks PJRT_Client_PlatformName"),
        ({"DOUBLE_FAULT": "busy"}, "already in use"),
    ],
)
def test_an_unfit_library_is_refused_each_time(machine, environment, message):
    script = "for _ in range(2): print(failure(lambda: tp.device('tpu')))"
    assert machine.run(script, **environment).count(message) == 2


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("pjrt", "install xla-cpu-pjrt, or set TENSORPLUG_PJRT_LIBRARY"),
        ('pjrt(library="/no/such.so")', "/no/such.so: cannot open shared object file"),
        (f'pjrt(library="{__file__}")', "invalid ELF header"),
        ('pjrt(library="x", precision=low)', "precision must be highest, high or medium"),
        ('pjrt(library="x", options="a=1, b")', "a list of name=value, but has `b`"),
        ('pjrt(library="x", options="a=1, A=2")', "options has a twice"),
        ('tpu(topology=" ")', "topology must be a name"),
    ],
)
def test_a_bad_spec_names_its_fault(bare, spec, message):
    assert message in bare.refusal(spec)


def test_pjrt_leaves_libtpu_to_tpu(machine, tmp_path):
    shutil.copy(machine.double, tmp_path / "libtpu.so")
    (tmp_path / "link.so").symlink_to("libtpu.so")
    for name in ("libtpu.so", "link.so"):
        assert "is libtpu; open it as tpu" in machine.refusal(f'pjrt(library="{tmp_path / name}")')
    assert machine.log == ""


def test_clients_are_limited(bare):
    output = bare.run(f"""
        spec = 'pjrt(library="{bare.double}", options="n=%d")'
        for n in [*range(64), 0]:
            tp.device(spec % n)
        print(failure(lambda: tp.device(spec % 64)))
    """)
    assert "the limit of 64 is reached" in output


def test_buffers_come_and_go(machine):
    output = machine.run("""
        a = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
        x = tp.asarray(a, device="tpu")
        y = x.to_device("tpu:1")
        assert np.array_equal(np.asarray(y), a)
        assert x.device.memory() == {"in_use": 192, "cached": None, "limit": 2**20}
        print(repr(y))
        print(failure(lambda: x.__dlpack__(max_version=(1, 0))))
        print(failure(lambda: np.asarray(-x)))
        del x, y
        assert "the core halted" in failure(tp.device("tpu:0").synchronize)
        for chip in ("tpu:0", "tpu:1"):
            tp.device(chip).synchronize()
        executables = 1
        assert ctypes.CDLL(os.environ["TPU_LIBRARY_PATH"]).DoubleLiveObjects() == executables
    """)
    assert "23.]]] on tpu chip 11 (a double)" in output
    assert "BufferError" in output
    assert "the core halted" in output
    assert "copy to chip 11" in machine.log


def test_dtypes_that_a_tpu_lacks_are_narrowed(machine):
    output = machine.run("""
        for dtype in (None, tp.float64, tp.complex128):
            print(tp.asarray([0.5], dtype=dtype, device="tpu").dtype)
    """)
    assert output.split() == ["float32", "float32", "complex64"]


@pytest.mark.parametrize(
    ("spec", "precision"), [("tpu", "HIGHEST"), ("tpu(precision=medium)", "DEFAULT")]
)
def test_products_ask_for_their_precision(machine, spec, precision):
    machine.run(f"x = tp.asarray(np.eye(2, dtype='f4'), device={spec!r}); x @ x")
    assert machine.log.count(f"#stablehlo<precision {precision}>") == 2


@pytest.mark.falls_back("* on tpu:*")
def test_what_the_compiler_has_not_implemented_falls_back(machine):
    script = """
        x = tp.asarray([1.0, 2.0], device="tpu")
        print(np.asarray(tp.jit(lambda x: -x + x * x)(x)), sorted(tp.fallback_counts())[0])
    """
    assert "[0. 2.] ('multiply', 'tpu:0')" in machine.run(script, DOUBLE_FAULT="refuses")


def test_a_variable_that_a_failed_run_consumed_says_so(machine):
    script = """
        v = tp.Variable(tp.asarray([1.0], device="tpu"))
        print(failure(tp.jit(lambda: v.assign(-v.read()))))
        print(failure(v.read))
        v.assign(tp.asarray([2.0], device="tpu"))
        print(np.asarray(v.read()))
    """
    run, read, after = machine.run(script, DOUBLE_FAULT="loses").splitlines()
    assert "no memory is left" in run
    assert "RuntimeError" in read
    assert after == "[2.]"


def test_a_library_does_not_survive_a_fork(machine):
    output = machine.run("""
        tp.device("tpu:0")
        if os.fork() == 0:
            print(failure(lambda: tp.device("tpu:1")), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "was started before a fork" in output


def test_a_topology_compiles_with_no_chip_and_no_memory(bare):
    output = bare.run("""
        device = tp.device('tpu(topology=" V5e:2x2")')
        weights = tp.zeros((2**20, 2**20), device=device)
        f = tp.jit(lambda x: x @ weights)
        print(f.ir(tp.TensorSpec((8, 2**20), tp.float32, device=device), stage="device"))
        y = f(tp.ones((8, 2**20), device=device))
        print(y.shape, failure(lambda: np.asarray(y)))
        print(failure(lambda: tp.device('tpu(topology="v5e:2x2"):2')))
    """)
    assert "// memory: 4321 bytes = 4000 arguments + 300 results + 20 scratch + 1 code" in output
    assert "stablehlo.dot_general" in output
    assert "(8, 1048576)" in output
    assert "its tensors have no values" in output
    assert "v5e:2x2 has 2 devices" in output
    assert bare.log.startswith("loaded\ninitialized, TPU_SKIP_MDS_QUERY=1\ntopology v5e:2x2\n")
    assert "client" not in bare.log
    assert "not tpu" in bare.refusal('tpu(topology="v5e:2x2")', DOUBLE_PLATFORM="cpu")


@pytest.mark.parametrize(
    ("environment", "line"),
    [
        (
            {"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"},
            "chips 1 in 1,1,1 of 1,1,1",
        ),
        ({"MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "2"}, "chips 0 in 1,1,1 of 1,1,1"),
        ({"SLURM_LOCALID": "1", "SLURM_STEP_TASKS_PER_NODE": "2(x4)"}, "chips 1 in 1,1,1 of 1,1,1"),
        ({"MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "1"}, "client"),
        (
            {"MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "2", "TPU_VISIBLE_CHIPS": "3"},
            "chips 3 in  of ",
        ),
    ],
)
def test_ranks_on_a_host_take_a_chip_each(machine, environment, line):
    machine.plug(GOOGLE, V5E)
    machine.run("tp.device('tpu')", **environment)
    assert machine.log.splitlines()[-1] == line


def test_more_ranks_than_chips_are_refused(machine):
    refusal = machine.refusal("tpu", MPI_LOCALRANKID="0", MPI_LOCALNRANKS="2")
    assert "2 ranks run on this host, which has 1 TPU chip;" in refusal
    assert machine.log == ""


def test_a_slow_start_says_what_it_may_wait_for(machine):
    script = "os.dup2(1, 2); tp.devices()"
    assert "waits until a program has opened `tpu`" in machine.run(script, DOUBLE_FAULT="slow")
    assert machine.run(script) == ""
