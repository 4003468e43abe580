"""Finding plugin files, and the `devices` and `config` commands."""

import os
import subprocess
from pathlib import Path

import pytest

from paths import ROOT

COPYONLY = (ROOT / "tests" / "fixtures" / "copyonly.c").read_text()
ENTRY = "  tp = runtime;\n"


@pytest.fixture
def cli(build):
    def run(*arguments, cwd=None, **environment):
        inherited = {key: value for key, value in os.environ.items() if key != "TENSORPLUG_PATH"}
        return subprocess.run(
            [build / "tools" / "tensorplug", *arguments],
            cwd=cwd,
            env=inherited | environment,
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def make_plugin(cli, tmp_path):
    """Builds the three-hook plugin as `kind`, with more code in its entry and before it."""

    def make(kind, entry="", before=""):
        source = COPYONLY.replace('"copyonly"', f'"{kind}"').replace(ENTRY, ENTRY + entry)
        path = tmp_path / f"tensorplug_{kind}.so"
        flags = cli("config", "--cflags").stdout.split()
        command = ["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", path]
        subprocess.run(command, input=before + source, text=True, check=True)
        return path

    return make


def test_broken_plugins_harm_no_other(cli, make_plugin, run_python, tmp_path):
    good = make_plugin("good")
    (tmp_path / "tensorplug_empty.so").touch()
    (tmp_path / "tensorplug_cut.so").write_bytes(good.read_bytes()[:5000])
    make_plugin("unresolved", "missing();", "void missing(void);")
    make_plugin("failing", 'return tp->error_new(TP_UNAVAILABLE, "no driver");')
    for stale in ("a", "misnamed", "z"):
        (tmp_path / f"tensorplug_{stale}.so").write_bytes(good.read_bytes())

    listing = cli("devices", TENSORPLUG_PATH=str(tmp_path))
    assert listing.returncode == 0
    rows = [line.split() for line in listing.stdout.splitlines()]
    assert ["good:0", str(good)] in rows
    assert {"cpu:0", "parallel(...)"} <= {row[0] for row in rows if row}
    for kind, reason in {
        "empty": "file too short",
        "cut": "the file is cut short",
        "unresolved": "undefined symbol: missing",
        "failing": "no driver",
        "misnamed": "its kind is good, so it must be named tensorplug_good.so",
    }.items():
        assert f"{tmp_path}/tensorplug_{kind}.so: {reason}" in listing.stdout

    script = "import tensorplug as tp; print(tp.asarray([7]).device, tp.asarray([7]).tolist())"
    output = run_python(script, TENSORPLUG_PATH=str(tmp_path), TENSORPLUG_DEVICE=" Good ")
    assert output == "good:0 [7]\n"


@pytest.mark.parametrize("search_path", [None, "", "a::b", ":"])
def test_the_working_directory_is_never_searched(search_path, cli, make_plugin, tmp_path):
    make_plugin("local")
    environment = {} if search_path is None else {"TENSORPLUG_PATH": search_path}
    listing = cli("devices", cwd=tmp_path, **environment).stdout
    assert "cpu:0" in listing
    assert "tensorplug_local" not in listing


def test_a_misspelt_folder_is_named(cli, make_plugin, tmp_path):
    make_plugin("good")
    message = cli("check", "absent", TENSORPLUG_PATH=f"{tmp_path}:{tmp_path}-typo").stdout
    assert "no plugin of kind absent" in message
    assert f"; {tmp_path}-typo in TENSORPLUG_PATH is not a folder" in message
    assert message.count("is not a folder") == 1


def test_two_plugins_each_see_their_own_symbol(cli, make_plugin, tmp_path):
    for kind in ("one", "two"):
        entry = 'return tp->error_new(TP_UNKNOWN, "I am %s", who());'
        make_plugin(kind, entry, f'const char* who(void) {{ return "{kind}"; }}\n')
    listing = cli("devices", TENSORPLUG_PATH=str(tmp_path)).stdout
    assert "tensorplug_one.so: I am one" in listing
    assert "tensorplug_two.so: I am two" in listing


def test_config_is_all_that_a_program_needs(cli, build, tmp_path):
    flags = cli("config", "--cflags", "--libs").stdout.split()
    strict = ["-std=c11", "-pedantic-errors"]
    demo = tmp_path / "demo"
    subprocess.run(["cc", *strict, ROOT / "examples/demo.c", *flags, "-lm", "-o", demo], check=True)
    assert "0 of 16 sums differ" in subprocess.check_output([demo], text=True)
    assert Path(cli("config", "--plugin-dir").stdout.strip()) == build.resolve()


@pytest.mark.parametrize("arguments", [[], ["frobnicate"], ["config"], ["config", "--x"]])
def test_misuse_prints_the_usage(arguments, cli):
    result = cli(*arguments)
    assert result.returncode == 2
    assert "Usage: tensorplug" in result.stderr
