"""Holds the includes to the table in docs/architecture.md."""

import re

import pytest

from paths import ROOT

# From the bottom up. Each may include only those before it.
CORE = ["base", "device", "profile", "tensor", "ops", "execute"]
CORE += ["record", "program", "autodiff", "abi"]
# What each folder may include besides itself and the public headers.
LAYERS = {
    "api": (),
    "support": (),
    **{
        f"core/{name}": ("support/", "interop/dlpack/", *(f"core/{low}/" for low in CORE[:index]))
        for index, name in enumerate(CORE)
    },
    "plugins/cpu": ("support/",),
    "plugins/parallel": ("support/",),
    "plugins/tpu": ("support/",),
    "plugins/verify": ("support/",),
    "interop/dlpack": (),
    "interop/python": ("interop/dlpack/",),
    "interop/torch": ("interop/python/base/",),
    "tests/conformance": ("support/",),
    "tools": ("support/",),
    "examples": (),
    "bench": (),
}
FOLDERS = {layer.split("/")[0] for layer in LAYERS}


def sources_in(folder):
    return [p for p in (ROOT / folder).rglob("*") if p.suffix in {".c", ".cc", ".h", ".hpp"}]


def test_every_source_of_core_is_in_a_layer():
    assert {source.relative_to(ROOT).parts[1] for source in sources_in("core")} == set(CORE)


def test_no_layer_of_core_declares_a_class_of_a_higher_one():
    """That would be a way up without an include."""
    lowest, declared = {}, []
    for level, layer in enumerate(CORE):
        for source in sources_in(f"core/{layer}"):
            text = source.read_text()
            for name in re.findall(r"^(?:class|struct) (\w+)[^;(]*\{", text, re.MULTILINE):
                lowest.setdefault(name, level)
            names = re.findall(r"^(?:class|struct) (\w+);", text, re.MULTILINE)
            declared += [(name, level) for name in names]
    assert declared
    assert [name for name, level in declared if lowest[name] > level] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_includes(layer):
    sources = sources_in(layer)
    assert sources
    for source in sources:
        for header in re.findall(r'#include [<"](.+)[>"]', source.read_text()):
            assert ".." not in header, source
            if header.split("/")[0] in FOLDERS:
                assert header.startswith((f"{layer}/", *LAYERS[layer])), (source, header)
