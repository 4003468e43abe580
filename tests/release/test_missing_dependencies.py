"""A build that lacks something names the package to install."""

import re
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

from machine import SYSTEM_PATH, Machine, hiding
from paths import BUILD, ROOT

PATH = f"{Path(sys.executable).parent}:{SYSTEM_PATH}"
FFT = ROOT / "plugins" / "cpu" / "simd" / "vector" / "fourier.cc"
PC_FILES = {
    "libabsl-dev": "absl_*.pc",
    "libfmt-dev": "fmt.pc",
    "libgmock-dev": "gmock*.pc",
    "libgtest-dev": "gtest*.pc",
    "libhwy-dev": "libhwy*.pc",
    "liblapacke-dev": "lapacke.pc",
    "libopenblas-dev": "openblas.pc",
}


def without_libraries(folder, *packages):
    """A machine whose pkg-config knows all but these."""
    known = folder / "pkgconfig"
    known.mkdir()
    search = Machine(folder).run("pkg-config", "--variable=pc_path", "pkg-config").strip()
    files = {file.name: file for path in search.split(":") for file in Path(path).glob("*.pc")}
    for name, file in files.items():
        if not any(file.match(PC_FILES[package]) for package in packages):
            (known / name).symlink_to(file)
    return Machine(folder, {"PATH": PATH, "PKG_CONFIG_LIBDIR": known})


def refusal(machine, *options, **variables):
    return machine.run("meson", "setup", "build", ROOT, *options, succeeds=False, **variables)


def advice(output):
    return re.search(r"apt-get install (.*)", output)[1].split()


@pytest.mark.parametrize("package", PC_FILES)
def test_a_library(tmp_path, package):
    assert package in advice(refusal(without_libraries(tmp_path, package)))


def test_pip_names_all_at_once(tmp_path):
    machine = without_libraries(tmp_path, "libfmt-dev", "libhwy-dev")
    output = machine.run(
        "pip", "install", "--dry-run", "--no-build-isolation", ROOT, succeeds=False
    )
    assert advice(output) == ["libfmt-dev", "libhwy-dev"]


@pytest.mark.parametrize(
    ("package", "hidden"),
    [
        ("g++", ["/usr/bin/c++", "/usr/bin/g++", "/usr/bin/clang++"]),
        ("gemmi-dev", ["/usr/include/gemmi"]),
        ("pkg-config", ["/usr/bin/pkg-config"]),
        ("python3-dev", [sysconfig.get_path("include")]),
    ],
)
def test_a_program_or_header(tmp_path, package, hidden):
    machine = Machine(tmp_path, {"PATH": PATH}, hiding(*hidden))
    assert advice(refusal(machine, "-Dpython=enabled")) == [package]


@pytest.mark.parametrize(
    ("module", "package"), [("nanobind", "nanobind"), ("tvm_ffi", "apache-tvm-ffi")]
)
def test_a_python_package(tmp_path, module, package):
    machine = Machine(tmp_path, {"PATH": PATH}, hiding(Path(find_spec(module).origin).parent))
    assert f"`pip install {package}`" in refusal(machine, "-Dpython=enabled")


def test_the_systems_meson_and_pocketfft_under_its_own_name_will_do(tmp_path):
    shutil.copy("/usr/include/gemmi/third_party/pocketfft_hdronly.h", tmp_path)
    machine = Machine(tmp_path, {"CPATH": tmp_path}, hiding("/usr/include/gemmi"))
    machine.run("meson", "setup", "build", ROOT, f"-Ddlpack_include={BUILD / 'api'}")
    machine.run("c++", "-E", "-std=c++20", f"-I{ROOT}", f"-I{BUILD / 'api'}", FFT)
