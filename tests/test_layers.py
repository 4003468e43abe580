"""Holds the includes to the table in docs/architecture.md."""

import re

import pytest

from paths import ROOT

# What each folder may include besides itself and the public headers.
LAYERS = {
    "api": (),
    "support": (),
    "core": ("support/", "interop/dlpack/"),
    "plugins/cpu": ("support/",),
    "plugins/parallel": ("support/",),
    "plugins/tpu": ("support/",),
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
