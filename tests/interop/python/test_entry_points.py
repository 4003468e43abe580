"""Plugins that Python packages bring are found by their entry points."""

import os
import shutil
import subprocess
import sys

import pytest


@pytest.fixture
def site_with_plugins(build, tmp_path):
    """A search path with one good entry point and two broken ones."""
    for package in ("good", "empty"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").touch()
    shutil.copy(build / "tests" / "fixtures" / "tensorplug_copyonly.so", tmp_path / "good")
    record = tmp_path / "plugins-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: plugins\nVersion: 1\n")
    (record / "entry_points.txt").write_text(
        "[tensorplug.plugins]\nabsent = no.such.package\nhollow = empty\ncopyonly = good\n"
    )
    return os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])


@pytest.mark.parametrize(
    "expression", ["tp.device('copyonly')", "tp.devices()", "tp.device('parallel(copyonly)')"]
)
def test_plugins_are_found_by_entry_point(expression, site_with_plugins, run_python):
    script = f"import tensorplug as tp; print({expression})"
    assert "copyonly:0" in run_python(script, PYTHONPATH=site_with_plugins, TENSORPLUG_PATH="")


def test_the_command_sees_entry_points(site_with_plugins):
    result = subprocess.run(
        [sys.executable, "-m", "tensorplug", "devices"],
        env={**os.environ, "PYTHONPATH": site_with_plugins, "TENSORPLUG_PATH": ""},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "copyonly" in result.stdout
    assert "the package empty holds no tensorplug_hollow.so" in result.stderr
