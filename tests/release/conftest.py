"""The ways of installing tensorplug, each as a machine on which that was done."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from installing import newest_wheel, with_git_url, with_wheel
from machine import SYSTEM_PATH, Machine, hiding
from paths import BUILD, ROOT


@pytest.fixture(scope="session")
def bundle():
    """Building this one runs `./dev wheel` too."""
    version = "{}.{}".format(*sys.version_info)
    subprocess.run([ROOT / "dev", "hardware-kit", version], check=True)
    return ROOT / "dist" / "tensorplug-hardware-kit.tar.gz"


@pytest.fixture(scope="session")
def wheel_file(bundle):
    return newest_wheel(sys.executable)


@pytest.fixture(scope="session")
def wheel(wheel_file, tmp_path_factory):
    return with_wheel(tmp_path_factory.mktemp("wheel"), sys.executable, wheel_file, "", "numpy")


@pytest.fixture(scope="session")
def git_url(tmp_path_factory):
    return with_git_url(tmp_path_factory.mktemp("git"), sys.executable, "", "numpy")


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
