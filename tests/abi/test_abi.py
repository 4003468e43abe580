"""Holds every later release to what the earlier ones made public."""

import pickle
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import interface
import record
import tensorplug as tp

HERE = Path(__file__).parent


class Release(NamedTuple):
    """A frozen folder, with headers and what was written against them."""

    version: str
    plugins: dict[str, str]  # For each source, a spec of its kind.
    programs: tuple[str, ...]

    @property
    def folder(self):
        return HERE / f"v{self.version}"

    @property
    def headers(self):
        return self.folder / "include"


RELEASES = (
    Release(
        "1.0", {"masked.c": "masked:1", "single.cc": "single(cpu)"}, ("program.c", "program.cc")
    ),
    Release("1.1", {"flat.c": "flat:1", "whole.cc": "whole(parallel(cpu, cpu))"}, ("program.c",)),
)
FIRST, LAST = RELEASES[0], RELEASES[-1]
COMPILERS = {"gcc": ("gcc", "g++"), "clang": ("clang-19", "clang++-19")}
# Of the ops, only the one for which `masked` and `flat` have a kernel.
CASES = "loading.*:copy.*:strides.*:ownership.*:time.*:dlpack.*:composite.*:program.*:gradient.*"
CASES += ":sharding.*:op.bitwise_invert/*"


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release.version)
def release(request):
    return request.param


@pytest.mark.parametrize(
    "part",
    [
        pytest.param(part, marks=[pytest.mark.peers] if part in record.FRONT_ENDS else [])
        for part in record.PARTS
    ],
)
def test_the_build_keeps_what_was_released(part, build):
    released = record.recorded(part)
    assert released
    assert not record.breaks(released, set(record.PARTS[part](build)))


def version_of(headers):
    text = (headers / "tensorplug" / "types.h").read_text()
    return tuple(map(int, re.search(r"TP_ABI_VERSION TP_ABI\((\d+), (\d+)\)", text).groups()))


def test_each_frozen_folder_is_a_release_with_its_own_headers():
    assert sorted(HERE.glob("v*")) == sorted(release.folder for release in RELEASES)
    for release in RELEASES:
        assert ".".join(map(str, version_of(release.headers))) == release.version


def test_the_record_is_of_the_last_release(build):
    assert record.recorded("c") == set(interface.c_headers(LAST.headers, build))
    assert record.recorded("cpp") == set(interface.cpp_headers(LAST.headers, build))


def test_the_record_keeps_each_release(release, build):
    assert not record.breaks(set(interface.c_headers(release.headers, build)), record.recorded("c"))


def test_headers_that_add_to_the_last_release_have_a_later_version(build):
    added = set(record.PARTS["c"](build)) - record.recorded("c")
    is_later = version_of(record.API) > version_of(LAST.headers)
    assert is_later or not added, "raise the minor version in TP_ABI_VERSION"


def symbols(file, which):
    return run("nm", "-D", f"--{which}-only", "--format=just-symbols", file).split()


def test_the_library_keeps_its_soname_and_exports_one_symbol(build):
    assert "soname: [libtensorplug.so.1]" in run("readelf", "-d", build / "libtensorplug.so")
    assert symbols(build / "libtensorplug.so", "defined") == ["tp_runtime"]


def test_each_plugin_exports_one_symbol_and_imports_none_of_ours(build):
    plugins = interface.plugin_files(build)
    assert plugins
    for plugin in plugins:
        assert symbols(plugin, "defined") == ["tp_plugin_entry"], plugin
        assert not [name for name in symbols(plugin, "undefined") if name.startswith("tp_")], plugin
        assert "libtensorplug" not in run("readelf", "-d", plugin), plugin


def edited_headers(folder, file, before, text):
    shutil.copytree(FIRST.headers, folder, dirs_exist_ok=True)
    path = folder / "tensorplug" / file
    assert path.read_text().count(before) == 1
    path.write_text(path.read_text().replace(before, text + before))
    return folder


HOOK = "void (*added)(void* state);\n"
EDITS = {
    "a hook in the middle": ("plugin.h", "void (*deallocate)", HOOK, "deallocate"),
    "a function in the middle": ("runtime.h", "TpTensor* (*retain)", HOOK, "retain"),
    "another argument": ("plugin.h", "TpMemory* memory)", "int more, ", "TpHooks.*memory"),
    "a field in padding": ("plugin.h", "const char* kind;", "int added;", "not at the end"),
    "a longer fixed struct": ("types.h", "} TpSink;", HOOK, "TpSink is 16 bytes"),
    "a field in a fixed struct's padding": ("types.h", "const char* message;", "int a;", "cannot"),
    "another value": ("types.h", "100,", "1 + ", "TP_DECLINED"),
}


@pytest.mark.parametrize(("file", "before", "text", "named"), EDITS.values(), ids=EDITS)
def test_the_record_refuses(file, before, text, named, build, tmp_path):
    frozen = set(interface.c_headers(FIRST.headers, build))
    edited = set(interface.c_headers(edited_headers(tmp_path, file, before, text), build))
    assert re.search(named, "\n".join(record.breaks(frozen, edited)))


ADDITIONS = {
    "a hook at the end": ("plugin.h", "} TpHooks;", HOOK),
    "a function at the end": ("runtime.h", "} TpRuntime;", HOOK),
    "a field at the end": ("types.h", "} TpOp;", "int64_t added;"),
    "a value": ("types.h", "} TpFallback;", "TP_FALLBACK_ADDED = 3,"),
    "a struct": ("types.h", "typedef struct TpOp {", "struct TpAdded { size_t struct_size; };"),
}


@pytest.mark.parametrize("addition", ADDITIONS.values(), ids=ADDITIONS)
def test_the_record_takes(addition, build, tmp_path):
    frozen = set(interface.c_headers(FIRST.headers, build))
    edited = set(interface.c_headers(edited_headers(tmp_path, *addition), build))
    assert len(edited - frozen) == 1
    assert not record.breaks(frozen, edited)


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("tp.f(x, axis=0, *, more=None)", True),
        ("tp.f(x, axis=0, more)", False),
        ("tp.f(x, more=1, axis=0)", False),
        ("tp.f(x, axis=0, /)", False),
        ("tp.f(x, axis=0.5)", False),
    ],
)
def test_a_python_function_may_only_gain_optional_parameters(new, fits):
    assert (not record.breaks({"tp.f(x, axis=0)"}, {new})) == fits


def compile_old(compilers, headers, build, source, target, *flags):
    compiler, standard = (compilers[0], "c11") if source.suffix == ".c" else (compilers[1], "c++20")
    includes = [f"-I{headers}", f"-isystem{build / 'api'}"]  # The second is for dlpack.h.
    run(compiler, f"-std={standard}", "-Wall", "-Werror", *includes, source, *flags, "-o", target)


def plugin_name(source):
    return f"tensorplug_{Path(source).stem}.so"


def program_name(release, source):
    return re.sub(r"\W", "_", f"v{release.version}/{source}")


def compile_plugin(compilers, headers, build, source, folder):
    target = folder / plugin_name(source)
    compile_old(compilers, headers, build, source, target, "-shared", "-fPIC")
    return target


@pytest.fixture(
    scope="module",
    params=["gcc", pytest.param("clang", marks=pytest.mark.peers), "today's headers"],
)
def old_binaries(request, release, build, tmp_path_factory):
    if request.param not in COMPILERS:
        return build / "tests" / "abi"
    folder = tmp_path_factory.mktemp(request.param)
    how = COMPILERS[request.param], release.headers, build
    for source in release.plugins:
        compile_plugin(*how, release.folder / source, folder)
    for source in release.programs:
        linking = f"-L{build}", "-ltensorplug", f"-Wl,-rpath,{build}"
        compile_old(*how, release.folder / source, folder / program_name(release, source), *linking)
    return folder


def test_old_programs_run_with_old_plugins(release, old_binaries):
    for source in release.programs:
        said = run(old_binaries / program_name(release, source), old_binaries)
        assert said == f"all is as in {release.version}\n"


def test_old_plugins_conform(release, old_binaries, build):
    for source, spec in release.plugins.items():
        plugin = old_binaries / plugin_name(source)
        run(build / "tools" / "tensorplug", "check", plugin, spec, "--only", CASES)


@pytest.mark.falls_back("* on watchful:*")
def test_hooks_built_for_1_0_see_tensors_that_never_change(build, tmp_path, run_python):
    plugin = compile_plugin(COMPILERS["gcc"], FIRST.headers, build, HERE / "watchful.c", tmp_path)
    run_python(f"""
        import aliasing_programs, tensorplug as tp
        aliasing_programs.check(range(20), tp.load_plugin({str(plugin)!r}))
    """)


def test_a_plugin_does_not_survive_a_hook_in_the_middle(build, tmp_path):
    headers = edited_headers(tmp_path, *EDITS["a hook in the middle"][:3])
    plugin = compile_plugin(COMPILERS["gcc"], headers, build, FIRST.folder / "masked.c", tmp_path)
    with pytest.raises(AssertionError, match="deallocate"):
        run(build / "tools" / "tensorplug", "check", plugin, "--max-failures", "1")


def test_the_old_programs_and_plugins_call_every_function(build):
    lines = interface.c_headers(LAST.headers, build)
    functions = set(re.findall(r"TpRuntime at +\d+: (\w+), .*\(\*\)", "\n".join(lines)))
    sources = [each.folder / name for each in RELEASES for name in (*each.programs, *each.plugins)]
    called = re.findall(r"->(\w+)\(", "".join(source.read_text() for source in sources))
    # The kit calls `collective`, which needs a plugin with that hook.
    assert functions - set(called) == {"collective"}


def test_the_old_python_program_runs(release, run_python):
    said = run_python((release.folder / "program.py").read_text())
    assert said == f"all is as in {release.version}\n"


def test_the_pickles_of_1_1_open():
    stored = pickle.loads((HERE / "v1.1" / "stored.pickle").read_bytes())
    assert stored["split"].device == tp.device("sharded(parallel(cpu, cpu))")
    assert stored["split"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (stored["view"].device, stored["view"].tolist()) == (tp.device("verify(cpu)"), [1, 4])
    assert stored["op"] is tp.nn.sigmoid


def test_the_pickles_of_1_0_open():
    stored = pickle.loads((FIRST.folder / "stored.pickle").read_bytes())
    values = np.arange(6).reshape(2, 3)
    for name, tensor in stored["tensors"].items():
        assert (tensor.dtype, tensor.device) == (getattr(tp, name), tp.device("cpu"))
        expected = values != 0 if name == "bool" else values
        np.testing.assert_array_equal(tp.astype(tensor, tp.complex128), expected)
    assert len(stored["tensors"]) == 15
    assert (stored["dtype"], stored["op"]) == (tp.bfloat16, tp.nn.relu)
    assert stored["device"] == stored["sharded"].device == tp.device("parallel(cpu, cpu)")
    assert [part.tolist() for part in tp.unpack(stored["sharded"])] == [[0, 1], [2]]
    assert stored["replicated"].to_device("cpu").tolist() == [0, 1, 2]
