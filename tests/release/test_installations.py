"""What a user does first, in each kind of installation."""

import re
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from first_programs import check_demo, check_front_ends
from installing import MAX_WHEEL_BYTES
from machine import hiding
from paths import BUILD, ROOT

EXTENSIONS = """
import numpy as np, tensorplug as tp
a = np.random.default_rng(0).standard_normal((300, 300))
for x in (a, a + 1j * a.T):
    assert np.allclose(tp.linalg.svdvals(tp.asarray(x)), np.linalg.svdvals(x))
    assert np.allclose(tp.linalg.inv(tp.asarray(x)), np.linalg.inv(x))
    assert np.allclose(tp.fft.fft(tp.asarray(x + 0j)), np.fft.fft(x))
assert np.array_equal(tp.sort(tp.asarray(a)), np.sort(a))
"""


@pytest.fixture(params=["prefix", "wheel", pytest.param("git_url", marks=pytest.mark.long)])
def user(request, tmp_path):
    return replace(request.getfixturevalue(request.param), folder=tmp_path)


def test_demo(user):
    check_demo(user)


def test_a_front_end_without_its_package_names_the_extra(wheel):
    check_front_ends(wheel, extras=[])


def test_the_front_ends_run_models(prefix):
    """The prefix uses this interpreter, which has their packages."""
    check_front_ends(prefix, extras=["onnx", "torch"])


def test_verify_and_the_kit_take_a_device_in_python(user):
    shutil.copy(ROOT / "tests" / "fixtures" / "sim.py", user.folder)
    only = "copy.*:op.add/*"
    assert "verify(sim:0)" in user.run(
        "tensorplug", "check", "sim.py", "verify(sim)", "--only", only
    )


def test_code_that_needs_other_libraries(user):
    user.run("python", "-c", EXTENSIONS)


def test_every_part_states_the_version(user):
    version = re.search(r"\bversion: '(.*)'", (ROOT / "meson.build").read_text())[1]
    pc_file = Path(user.run("tensorplug", "config", "--plugin-dir").strip(), "pkgconfig")
    assert {
        user.run("tensorplug", "--version").removeprefix("tensorplug "),
        user.run("python", "-m", "tensorplug", "--version").removeprefix("tensorplug "),
        user.run("python", "-c", "import tensorplug; print(tensorplug.__version__)"),
        user.run("pkg-config", "--modversion", pc_file / "tensorplug.pc"),
    } == {version + "\n"}


def test_a_new_plugin_builds_and_conforms(user):
    user.run("tensorplug", "new", "acme")
    user.run("sh", "-c", "cd acme && meson setup build && ninja -C build")
    assert "acme:0" in user.run("tensorplug", "check", "acme/build/tensorplug_acme.so")


@pytest.mark.parametrize(
    "command",
    [
        "meson setup . .. && ninja",
        "cmake -G Ninja .. && ninja",
        "cc ../demo.c -o demo $(tensorplug config --cflags --libs) -lm",
    ],
    ids=["meson", "cmake", "cc"],
)
def test_an_outside_program_builds_and_runs(user, command):
    shutil.copytree(Path(__file__).with_name("consumer"), user.folder, dirs_exist_ok=True)
    shutil.copy(ROOT / "examples" / "demo.c", user.folder)
    lib = user.run("tensorplug", "config", "--plugin-dir").strip()
    user.run(
        "sh", "-c", f"mkdir build && cd build && {command}", PKG_CONFIG_PATH=f"{lib}/pkgconfig"
    )
    user.run("build/demo")
    assert "[libtensorplug.so.1]" in user.run("readelf", "-d", "build/demo")


def test_the_machine_of_the_wheel_cannot_run_an_ordinary_build(wheel, prefix):
    bare = replace(prefix, sandbox=wheel.sandbox)
    assert "error while loading shared libraries" in bare.run("tensorplug", succeeds=False)


def test_the_wheel_leaves_mpi_to_the_system(wheel):
    usable, unusable = wheel.run("tensorplug", "devices").split("Not usable:")
    assert "pjrt" in usable + unusable
    missing = set(re.findall(r"lib\w+\.so", re.sub(r"/\S+", "", unusable)))
    assert missing - {"libcuda.so"} == {"libmpi.so"}
    with_mpi = replace(wheel, sandbox=hiding(ROOT, BUILD))
    assert "mpi(...)" in with_mpi.run("tensorplug", "devices")


def test_the_wheel_is_small_and_has_the_licences_of_what_it_bundles(wheel_file):
    assert wheel_file.stat().st_size <= MAX_WHEEL_BYTES
    assert "manylinux" in wheel_file.name
    archive = zipfile.ZipFile(wheel_file)
    names = "\n".join(archive.namelist())
    licence_of = {"absl": "abseil", "fmt": "fmt", "hwy": "highway", "scipy": "openblas"}
    assert set(re.findall(r"tensorplug\.libs/lib([a-z]+)", names)) == set(licence_of)
    for project in [*licence_of.values(), "googletest", "nanobind", "pocketfft", "robin-map"]:
        (path,) = re.findall(rf".*/licenses/{project}\.txt", names)
        assert b"Copyright" in archive.read(path), project
