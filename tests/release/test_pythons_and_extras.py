"""The wheel and the git URL, on the oldest and the newest Python, with each extra and with none."""

import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from first_programs import check_demo, check_front_ends
from installing import MAX_WHEEL_BYTES, newest_wheel, with_git_url, with_wheel
from paths import ROOT

pytestmark = pytest.mark.long

# For each extra, the start of the name of a package that it must bring.
PACKAGES = {"cuda": "jax-cuda", "onnx": "onnx", "torch": "torch", "tpu": "libtpu"}
EXTRAS = [pytest.param(None, id="bare"), *PACKAGES]


@pytest.fixture(scope="module", params=["python=3.10", "python"], ids=["oldest", "newest"])
def python(request, tmp_path_factory):
    """An interpreter from conda-forge."""
    prefix = tmp_path_factory.mktemp("python") / "prefix"
    options = ["--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
    subprocess.run(
        ["micromamba", "create", *options, "--prefix", prefix, request.param], check=True
    )
    return prefix / "bin" / "python"


@pytest.fixture(scope="module")
def wheel_for_python(python):
    # `./dev` makes a new environment with the first python3 on the path.
    variables = {
        "PATH": f"{python.parent}:{os.environ['PATH']}",
        "TENSORPLUG_VENV": python.parents[2] / "venv",
    }
    subprocess.run([ROOT / "dev", "wheel"], env=os.environ | variables, check=True)
    return newest_wheel(python)


@pytest.fixture
def folder(tmp_path):
    """It is emptied at once, since some extras take gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def suffix(extra):
    return f"[{extra}]" if extra else ""


def check(machine, extra):
    installed = machine.run("pip", "list", "--format=freeze").replace("_", "-").splitlines()
    brought = {key for key, name in PACKAGES.items() if any(x.startswith(name) for x in installed)}
    assert brought == {extra} - {None}
    check_front_ends(machine, [extra])
    # Only now, so that a front end is seen to need no more than its extra.
    replace(machine, sandbox=[]).run("pip", "install", "numpy")
    check_demo(machine)


def test_the_wheel_is_small(wheel_for_python):
    assert wheel_for_python.stat().st_size <= MAX_WHEEL_BYTES


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_wheel(python, wheel_for_python, extra, folder):
    check(with_wheel(folder, python, wheel_for_python, suffix(extra)), extra)


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_git_url(python, extra, folder):
    check(with_git_url(folder, python, suffix(extra)), extra)
