"""Holds our declaration of the PJRT C API against OpenXLA's header, as two wheels pack it."""

import re
import subprocess
from importlib.metadata import distribution

import pytest

from paths import ROOT

pytestmark = pytest.mark.peers

HEADER = "plugins/tpu/client/pjrt_api.h"
OURS = re.sub(r"//.*", "", (ROOT / HEADER).read_text())
STRUCTS = dict(re.findall(r"^struct (\w+) \{\n(.*?)^\};", OURS, re.DOTALL | re.MULTILINE))
STREAMS = {name for name in STRUCTS if "Stream" in name}

# From our dtype's name in MLIR to PJRT's, where it is not just in upper case.
ELEMENT_TYPES = {"i1": "PRED", "complex<f32>": "C64", "complex<f64>": "C128"}


def claims_about(name):
    body = STRUCTS[name]
    slot = re.search(r"kSlot =\s*\{\s*\d+,\s*\"(\w+)\"\};", body)
    theirs = f"PJRT_{name}_Args" if slot else f"PJRT_{name}"
    start = 0
    if slot:
        assert slot[1] == name
        body = body.replace(slot[0], "")
        yield f"offsetof(PJRT_Api, PJRT_{name}) == sizeof(Api) + 8 * {name}::kSlot.index"
    if slot or f"Framed<{name}>" in OURS:
        start = f"offsetof(Framed<{name}>, fields)"
        # Half of the room is to be left for libraries that are newer still.
        yield f"sizeof(Framed<{name}>) >= sizeof({theirs}) + 128"
    elif name != "Api":
        yield f"sizeof({name}) == sizeof({theirs})"
    for pointer, plain in re.findall(r"\(\*(\w+)\)\(.*?\);|(\w+);", body, re.DOTALL):
        field = pointer or plain
        yield f"{start} + offsetof({name}, {field}) == offsetof({theirs}, {field})"
        yield f"sizeof({name}::{field}) == sizeof({theirs}::{field})"


def claims_about_constants():
    for name in re.findall(r"constexpr int (\w+) =", OURS):
        yield f"{name} == PJRT_{name}"
    dtypes = re.findall(r'\}, (\d+), "(.+?)"', (ROOT / "plugins/tpu/lowering/dtypes.h").read_text())
    assert len(dtypes) > 15
    for number, mlir in dtypes:
        name = ELEMENT_TYPES.get(mlir, re.sub("^I", "S", mlir.upper()).replace("UI", "U"))
        yield f"PJRT_Buffer_Type_{name} == {number}"
    yield "PJRT_Buffer_MemoryLayout_Type_Tiled == 0"


# The CPU library's own, and a newer one that also has the extensions.
@pytest.mark.parametrize(
    ("package", "folder", "header", "lacks"),
    [
        ("xla-cpu-pjrt", "xla_plugins/xla_cpu_pjrt/include", "pjrt_c_api.h", STREAMS),
        ("tensorflow-cpu", "tensorflow/include", "xla/pjrt/c/pjrt_c_api_stream_extension.h", ()),
    ],
)
def test_our_declarations_agree(package, folder, header, lacks):
    claims = list(claims_about_constants())
    for name in STRUCTS.keys() - {"Slot", "Framed", *lacks}:
        claims += claims_about(name)
    assert len(claims) > 300
    source = f'#include "{header}"\n#include "{HEADER}"\nusing namespace tp::pjrt;\n'
    source += "".join(f"static_assert({claim});\n" for claim in claims)
    includes = [f"-I{ROOT}", f"-I{distribution(package).locate_file(folder)}"]
    result = subprocess.run(
        ["c++", "-std=c++20", "-fsyntax-only", "-xc++", *includes, "-"],
        input=source,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
