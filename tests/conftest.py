"""Shared fixtures. TENSORPLUG_BUILD names the build folder that is under test."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from paths import BUILD, ROOT

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# No test loads the real libtpu, or writes to the user's cache of executables.
os.environ["TPU_LIBRARY_PATH"] = os.devnull
os.environ["TENSORPLUG_PJRT_CACHE"] = "off"

# Child processes import the same package and harness.
FOLDERS = [str(BUILD / "interop" / "python"), str(ROOT / "tests" / "harness")]
sys.path[:0] = FOLDERS
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*FOLDERS, os.environ.get("PYTHONPATH")]))

import tensorplug as tp  # noqa: E402

pytest_plugins = ["fallback_guard"]


def open_built(folder, kind):
    return tp.device(tp.load_plugin(BUILD / "tests" / folder / f"tensorplug_{kind}.so"))


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def copyonly():
    """A device with private memory and only the three required hooks."""
    return open_built("fixtures", "copyonly")


@pytest.fixture(scope="session")
def compiler():
    """A device with no kernels that compiles a few ops, such as add but not floor."""
    return open_built("fixtures", "compiler")


@pytest.fixture(scope="session")
def chip():
    """An asynchronous device with only the primitives, and float32, bfloat16, int32 and bool."""
    return open_built("fixtures", "chip")


@pytest.fixture(scope="session")
def sim():
    """A device that is written in Python, with kernels for add, matmul, sum and a few more."""
    return tp.device(tp.load_plugin(ROOT / "tests" / "fixtures" / "sim.py"))


@pytest.fixture(scope="session")
def older():
    """A device built for 1.0, whose kernels are some basic ops. All others must decompose."""
    return open_built("fixtures", "older")


@pytest.fixture(scope="session")
def minimal():
    """The device that `tensorplug new` makes: flat payloads, the hooks for ranges, and add."""
    return open_built("examples", "minimal")


@pytest.fixture(scope="session")
def opencl():
    """The device of examples/opencl, which is built only where OpenCL's headers are installed."""
    return open_built("examples", "opencl")


@pytest.fixture(scope="session")
def unreliable():
    """Loads a device that fails or stalls for certain values, and gives its file."""
    path = BUILD / "tests" / "plugins" / "parallel" / "tensorplug_unreliable.so"
    tp.load_plugin(path)
    return path


@pytest.fixture(params=["cpu", "parallel(cpu, cpu)", "copyonly"])
def device(request):
    """A strided device, a composite one, and one on which everything falls back."""
    if request.param == "copyonly":
        return request.getfixturevalue("copyonly")
    return tp.device(request.param)


@pytest.fixture(params=[lambda function: function, tp.jit], ids=["eager", "jitted"])
def wrap(request):
    """Runs a test on plain functions and on jitted ones."""
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def run_python():
    """Runs a script in a new interpreter, which must succeed, and returns its output."""

    def run(script, **environment):
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
