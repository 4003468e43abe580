"""Installs tensorplug with pip, into a new environment on a user's machine.

`extras` is pip's suffix, such as "[torch]", and `others` are more packages to install.
"""

import subprocess
from pathlib import Path
from urllib.parse import quote

from machine import SYSTEM_PATH, Machine, hiding
from paths import BUILD, ROOT

MAX_WHEEL_BYTES = 25 << 20
# What the wheel must bring along, or do without.
LIBRARIES = ["absl_", "blas", "fmt", "gfortran", "gtest", "hwy", "lapack", "mpi", "openblas"]


def newest_wheel(python):
    script = "import sys; print(*sys.version_info[:2], sep='', end='')"
    version = subprocess.check_output([python, "-c", script], text=True)
    wheels = (ROOT / "dist").glob(f"*-cp{version}-*.whl")
    return max(wheels, key=lambda path: path.stat().st_mtime)


def pip_install(folder, python, *requirements):
    machine = Machine(folder, {"PATH": f"{folder / 'venv/bin'}:{SYSTEM_PATH}"})
    machine.run(python, "-m", "venv", "venv")
    # pip builds in TMPDIR, and ccache knows the sources there by their relative paths.
    machine.run(
        "pip", "install", "--no-compile", *requirements, TMPDIR=folder, CCACHE_BASEDIR=folder
    )
    return machine


def with_wheel(folder, python, file, extras, *others):
    """Returns a machine that has neither the checkout nor any library that the build needs."""
    machine = pip_install(folder, python, f"{file}{extras}", *others)
    libraries = [file for name in LIBRARIES for file in Path("/usr/lib").glob(f"*/lib{name}*.so*")]
    headers = [Path("/usr/include", name) for name in ("absl", "fmt", "gtest", "hwy")]
    machine.sandbox = hiding(ROOT, BUILD, *libraries, *headers)
    return machine


def with_git_url(folder, python, extras, *others):
    """Returns a machine that has built the last commit, and does not have the checkout."""
    url = f"git+file://localhost{quote(str(ROOT))}"  # An old pip refuses a URL with no host.
    machine = pip_install(folder, python, f"tensorplug{extras} @ {url}", *others)
    machine.sandbox = hiding(ROOT, BUILD)
    return machine
