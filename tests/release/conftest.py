"""The ways of installing tensorplug, each as a machine on which that was done."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from machine import SYSTEM_PATH, Machine, hiding
from paths import BUILD, ROOT

# What the wheel must bring along, or do without.
LIBRARIES = ["absl_", "blas", "fmt", "gfortran", "gtest", "hwy", "lapack", "mpi", "openblas"]


def pip_install(folder, requirement):
    machine = Machine(folder, {"PATH": f"{folder / 'venv/bin'}:{SYSTEM_PATH}"})
    machine.run(sys.executable, "-m", "venv", "venv")
    # pip builds in TMPDIR, and ccache knows the sources there by their relative paths.
    machine.run("pip", "install", requirement, "numpy", TMPDIR=folder, CCACHE_BASEDIR=folder)
    return machine


@pytest.fixture(scope="session")
def bundle():
    """Building this one runs `./dev wheel` too."""
    version = "{}.{}".format(*sys.version_info)
    subprocess.run([ROOT / "dev", "hardware-kit", version], check=True)
    return ROOT / "dist" / "tensorplug-hardware-kit.tar.gz"


@pytest.fixture(scope="session")
def wheel_file(bundle):
    return max((ROOT / "dist").glob("*.whl"), key=lambda path: path.stat().st_mtime)


@pytest.fixture(scope="session")
def wheel(wheel_file, tmp_path_factory):
    """A machine that has neither the checkout nor any library that the build needs."""
    machine = pip_install(tmp_path_factory.mktemp("wheel"), wheel_file)
    libraries = [file for name in LIBRARIES for file in Path("/usr/lib").glob(f"*/lib{name}*.so*")]
    headers = [Path("/usr/include", name) for name in ("absl", "fmt", "gtest", "hwy")]
    machine.sandbox = hiding(ROOT, BUILD, *libraries, *headers)
    return machine


@pytest.fixture(scope="session")
def git_url(tmp_path_factory):
    """What is installed is the last commit."""
    machine = pip_install(tmp_path_factory.mktemp("git"), f"git+{ROOT.as_uri()}")
    machine.sandbox = hiding(ROOT, BUILD)
    return machine


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """`meson install`, moved afterwards."""
    folder = tmp_path_factory.mktemp("prefix")
    staged = folder / "staged"
    subprocess.run(
        ["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", staged],
        check=True,
    )
    (tool,) = staged.glob("**/bin/tensorplug")
    moved = shutil.move(tool.parents[1], folder / "moved")
    (package,) = moved.glob("**/tensorplug/__init__.py")
    variables = {
        "PATH": f"{moved / 'bin'}:{Path(sys.executable).parent}:{SYSTEM_PATH}",
        "PYTHONPATH": package.parents[1],
    }
    return Machine(folder, variables, hiding(ROOT, BUILD))
