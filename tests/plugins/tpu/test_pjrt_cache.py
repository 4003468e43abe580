"""The cache of executables on disk, with OpenXLA's real CPU library."""

import os

import pytest

from xla_cpu import spec

pytestmark = pytest.mark.peers


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "tensorplug" / "pjrt"


@pytest.fixture
def run(tmp_path, folder, run_python):
    """Compiles one program in a new process, and returns the inode of each entry."""

    def run(lines_before=0, **environment):
        script = "\n" * lines_before + "import tensorplug as tp; f = tp.jit(lambda x: x * x + 1)\n"
        script += f"print(int(f(tp.asarray(3, device={spec(lines_before)!r}))))"
        settings = {"XDG_CACHE_HOME": str(tmp_path), "TENSORPLUG_PJRT_CACHE": ""}
        assert run_python(script, **{**settings, **environment}) == "10\n"
        return {path: path.stat().st_ino for path in folder.glob("*")}

    return run


def test_an_entry_is_private_and_serves_another_line_and_chip(run, folder):
    entries = run()
    assert [path.stat().st_mode & 0o777 for path in (folder, *entries)] == [0o700, 0o600]
    assert run(lines_before=2) == entries
    assert len(run(XLA_FLAGS="--xla_cpu_enable_fast_math=false")) == 2


def test_a_damaged_or_open_entry_is_recompiled(run):
    ((path, _),) = run().items()
    good = path.read_bytes()
    flipped = good[:-200] + bytes([good[-200] ^ 1]) + good[-199:]
    for content, mode in ((b"", 0o600), (good[:-1], 0o600), (flipped, 0o600), (good, 0o666)):
        path.write_bytes(content)
        path.chmod(mode)
        with path.open() as old:
            assert run()[path] != os.fstat(old.fileno()).st_ino


def test_an_entry_of_another_version_is_ignored(run):
    ((path, _),) = run().items()
    assert path.name.startswith("executable-1-")
    version, rest = path.read_bytes().split(b"\n", 1)
    assert version == b"tensorplug pjrt cache 1"
    later = b"tensorplug pjrt cache 2\n" + rest
    neighbour = path.with_name(path.name.replace("-1-", "-2-"))
    for file in (path, neighbour):
        file.write_bytes(later)
    run()
    assert path.read_bytes().startswith(version)
    assert neighbour.read_bytes() == later


def test_a_folder_that_others_can_write_to_is_not_used(run, folder):
    assert run(TENSORPLUG_PJRT_CACHE=" Off") == {}
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    assert run() == {}


def test_the_least_recently_used_go_first(run, folder):
    folder.mkdir(0o700, parents=True)
    for used, name in enumerate(["notes", "executable-old", "executable-new"]):
        (folder / name).touch()
        os.truncate(folder / name, 600 << 20)
        os.utime(folder / name, (used, used))
    names = {path.name for path in run()}
    assert len(names) == 3
    assert names > {"notes", "executable-new"}
