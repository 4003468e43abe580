"""A plugin author's first five minutes, against an installation of the build."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bench_table import timed_rows
from kit_cases import SHORT_AND_WHOLE
from paths import ROOT

USE_PLUGIN = """
import tensorplug as tp
with tp.fallback(False):
    x = tp.asarray([1.0, 2.0], dtype=tp.float32, device="acme")
    print(x + x)
"""


class Installation:
    """Runs commands that can see an installed tensorplug, and nothing of the build."""

    def __init__(self, root):
        (tool,) = root.glob("**/bin/tensorplug")
        (pc_file,) = root.glob("**/tensorplug.pc")
        self.pkg_config = {"PKG_CONFIG_PATH": str(pc_file.parent)}
        (package,) = root.glob("**/tensorplug/__init__.py")
        self.packages = package.parents[1]
        folders = [tool.parent, Path(sys.executable).parent, os.environ["PATH"]]
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("TENSORPLUG")
        } | {
            "PATH": os.pathsep.join(map(str, folders)),
            "PYTHONPATH": str(self.packages),
        }

    def run(self, *command, cwd=None, status=0, **environment):
        result = subprocess.run(
            command,
            cwd=cwd,
            env=self.environment | environment,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert result.returncode == status, (result.stdout + result.stderr)[-8000:]
        return result.stdout if status == 0 else result.stderr

    def build(self, project, folder, **environment):
        """Returns what Meson said of the project."""
        log = self.run("meson", "setup", "--werror", folder, cwd=project, **environment)
        self.run("ninja", "-C", folder, cwd=project)
        return log


@pytest.fixture(scope="module")
def installed(build, tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    command = ["install", "-C", build, "--no-rebuild", "--quiet", "--destdir", root]
    subprocess.run([sys.executable, "-m", "mesonbuild.mesonmain", *command], check=True)
    return Installation(root)


@pytest.fixture(scope="module")
def project(installed, tmp_path_factory):
    parent = tmp_path_factory.mktemp("new project")
    installed.run("tensorplug", "new", "acme", cwd=parent)
    return parent / "acme"


@pytest.fixture(scope="module")
def plugin(installed, project):
    log = installed.build(project, "build", PKG_CONFIG_LIBDIR="")
    assert "Program tensorplug found: YES" in log
    return project / "build" / "tensorplug_acme.so"


def test_new_project_is_the_minimal_example_under_another_name(project):
    example = ROOT / "examples" / "minimal"
    for name in ("README.md", "meson.build", "minimal.c", "pyproject.toml"):
        written = (project / name.replace("minimal", "acme")).read_text()
        assert written == (example / name).read_text().replace("minimal", "acme")
    (source,) = project.glob("*.c")
    assert len(source.read_text().splitlines()) <= 150


def test_new_plugin_passes_the_kit(installed, plugin):
    assert re.search(r"\badd\b", installed.run("tensorplug", "check", plugin))


def test_new_plugin_exports_one_symbol_and_does_not_link_to_us(installed, plugin):
    symbols = installed.run("nm", "-D", "--defined-only", "--format=just-symbols", plugin)
    assert symbols.split() == ["tp_plugin_entry"]
    assert "libtensorplug" not in installed.run("readelf", "-d", plugin)


def test_wheel_is_found_by_its_entry_point(installed, project, tmp_path):
    pip = [sys.executable, "-m", "pip"]
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"]
    installed.run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, project)
    (wheel,) = tmp_path.glob("*.whl")
    installed.run(*pip, "install", *offline, "--target", tmp_path / "site", wheel)
    assert "no plugin of kind acme" in installed.run(sys.executable, "-c", USE_PLUGIN, status=1)

    path = f"{installed.packages}{os.pathsep}{tmp_path / 'site'}"
    assert "device=acme:0" in installed.run(sys.executable, "-c", USE_PLUGIN, PYTHONPATH=path)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("My Device", "my_device"), ("NPU-2", "npu_2"), ("int", "int"), ("minimal2", "minimal2")],
)
def test_names_as_people_type_them(installed, tmp_path, name, kind):
    steps = installed.run("tensorplug", "new", name, cwd=tmp_path).splitlines()
    installed.run("sh", "-ec", "\n".join(steps[-3:-1]), cwd=tmp_path)
    folder = tmp_path / name / "build"
    assert f"{kind}:0" in installed.run("tensorplug", "devices", TENSORPLUG_PATH=str(folder))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give one name"),
        (["my", "device"], "in quotes if it has spaces"),
        ([""], "start with a letter"),
        (["3d"], "start with a letter"),
        (["acme-"], "end with a letter or a digit"),
        (["a" * 65], "at most 64 characters"),
        (["CPU"], "comes with tensorplug"),
        *[([name], "only ASCII letters") for name in ("gerät", "a/b", "..", 'a"b', "a'b", "a\nb")],
    ],
)
def test_bad_name_writes_nothing(installed, tmp_path, arguments, cause):
    assert cause in installed.run("tensorplug", "new", *arguments, cwd=tmp_path, status=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("existing", ["acme/acme.c", "acme"])
def test_new_overwrites_nothing(installed, tmp_path, existing):
    file = tmp_path / existing
    file.parent.mkdir(exist_ok=True)
    file.write_text("mine")
    assert "exists already" in installed.run("tensorplug", "new", "acme", cwd=tmp_path, status=1)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


@pytest.mark.parametrize("cases", SHORT_AND_WHOLE)
@pytest.mark.parametrize(
    ("kind", "spec"),
    [("minimal", "minimal"), ("logging", 'logging(cpu, file="/dev/null")'), ("opencl", "opencl")],
)
def test_example_builds_by_pkg_config_and_passes_the_kit(installed, tmp_path, kind, spec, cases):
    log = installed.build(ROOT / "examples" / kind, tmp_path, **installed.pkg_config)
    assert "dependency tensorplug found: YES" in log
    assert "libtensorplug" not in installed.run("readelf", "-d", tmp_path / f"tensorplug_{kind}.so")
    installed.run("tensorplug", "check", spec, "--only", cases, TENSORPLUG_PATH=str(tmp_path))


def test_bench_times_copies_and_marks_fallbacks(installed, plugin):
    table = installed.run("tensorplug", "bench", plugin)
    rows = timed_rows(table)
    assert len(rows) == len(table.splitlines()) - 3
    assert rows["copy_to_device [1024,1024]"].endswith("GB/s")
    assert rows["add [1] [1]"] == ""
    assert rows["matmul [256,256] [256,256]"] == "fallback"
