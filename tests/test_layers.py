"""Holds includes and symbols to the table in docs/architecture.md."""

import re
import subprocess
from pathlib import Path

import pytest
from paths import ROOT

# What each folder may include besides itself and the public headers.
LAYERS = {
    "api": (),
    "core": ("interop/dlpack/",),
    "plugins/cpu": (),
    "plugins/parallel": (),
    "plugins/tpu": (),
    "interop/dlpack": (),
    "interop/python": ("interop/dlpack/",),
    "tests/conformance": (),
    "tools": (),
    "examples": (),
    "bench": (),
}
FOLDERS = {layer.split("/")[0] for layer in LAYERS}


@pytest.mark.parametrize("layer", LAYERS)
def test_includes(layer):
    sources = [p for p in (ROOT / layer).rglob("*") if p.suffix in {".c", ".cc", ".h", ".hpp"}]
    assert sources
    for source in sources:
        for header in re.findall(r'#include [<"](.+)[>"]', source.read_text()):
            assert ".." not in header, source
            if header.split("/")[0] in FOLDERS:
                assert header.startswith((f"{layer}/", *LAYERS[layer])), (source, header)


def symbols(path, which):
    listing = subprocess.check_output(["nm", "-D", f"--{which}-only", path], text=True)
    return [line.split()[-1] for line in listing.splitlines()]


def test_the_library_exports_one_symbol(build):
    assert symbols(build / "libtensorplug.so", "defined") == ["tp_runtime"]


@pytest.mark.parametrize("kind", ["cpu", "mpi", "parallel", "pjrt", "tpu"])
def test_a_plugin_exports_one_symbol_and_imports_none_of_ours(kind, build):
    plugin = build / f"tensorplug_{kind}.so"
    assert symbols(plugin, "defined") == ["tp_plugin_entry"]
    assert not [name for name in symbols(plugin, "undefined") if name.startswith("tp_")]
    assert "libtensorplug" not in subprocess.check_output(["readelf", "-d", plugin], text=True)
