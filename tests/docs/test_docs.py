"""Holds the manual to the product: its blocks run, and what it names exists."""

import functools
import itertools
import re
from pathlib import Path

import pytest

import tensorplug as tp
from manual_pages import Page
from manual_reader import Reader
from paths import ROOT
from tpu_machine import GOOGLE, V5E, Machine

PAGES = {
    str(path.relative_to(ROOT)): Page(path)
    for pattern in ("*.md", "docs/**/*.md", "examples/**/*.md")
    for path in sorted(ROOT.glob(pattern))
}
MARKS = {
    # These use models, or packages of requirements/full.txt.
    "CONTRIBUTING.md": pytest.mark.peers,
    "docs/sharded.md": pytest.mark.peers,
    "docs/tpu.md": pytest.mark.peers,
    "examples/README.md": pytest.mark.peers,
    "README.md": [
        pytest.mark.peers,
        pytest.mark.falls_back("* on acme:0", but=["add on *", "matmul on *", "*::*"]),
    ],
    "docs/onnx.md": pytest.mark.peers,
    "docs/profiling.md": pytest.mark.falls_back("* on acme:0"),
    "docs/torch.md": [pytest.mark.peers, pytest.mark.falls_back("aten::special_airy_ai on *")],
    "docs/tutorial.md": [pytest.mark.peers, pytest.mark.falls_back("* on acme:0", but=["*::*"])],
}
EXCUSED = re.findall(
    r"^\| `(.+?)` \|",
    (ROOT / "CONTRIBUTING.md").read_text().split("### Commands that this test leaves out")[1],
    re.MULTILINE,
)
LINK = re.compile(r"\]\(([^)#]+)")
HEADERS = "".join(path.read_text() for path in (ROOT / "api" / "tensorplug").glob("*.h*"))


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, ())) for name in PAGES])
def test_every_block_runs(name, build, tmp_path):
    page = PAGES[name]
    runs_dev = any(line.startswith("./dev") for line in set(page.commands) - set(EXCUSED))
    if runs_dev and not (build / "dev-settings").exists():
        pytest.skip("it runs ./dev, which would set this build folder up afresh")
    reader = Reader(tmp_path, build, EXCUSED)
    if name == "docs/tpu.md":
        machine = Machine(tmp_path, None)
        machine.plug(GOOGLE, V5E)
        reader.environment |= machine.environment | {"TENSORPLUG_PJRT_LIBRARY": ""}
    elif name == "docs/cuda.md":
        machine = Machine(tmp_path, None)
        machine.add_gpus()
        reader.environment |= machine.environment
    elif page.path.parent.parent == ROOT / "examples":  # A project of its own.
        reader.environment["PWD"] += f"/{Path(name).parent}"
    reader.follow(page)


def test_every_excused_command_is_in_the_manual():
    assert set(EXCUSED) <= {command for page in PAGES.values() for command in page.commands}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for link in page.links:
        if link.startswith("https:"):
            continue
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors, link


def test_the_readme_lists_every_page():
    assert {name for name in PAGES if name.startswith("docs/")} <= set(PAGES["README.md"].links)


def test_each_page_of_a_path_leads_to_the_next():
    """A path is a numbered list in the README. A step may offer a choice of pages."""
    paths = re.findall(r"(?:^\d\. .*\n(?: .*\n)*)+", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert len(paths) == 3
    for path in paths:
        steps = [LINK.findall(step) for step in re.split(r"^\d\. ", path, flags=re.MULTILINE)[1:]]
        for step, following in itertools.pairwise(steps):
            for name in step:
                page = ROOT / name
                ending = page.read_text().partition("\nNext: ")[2]
                linked = {(page.parent / link).resolve() for link in LINK.findall(ending)}
                assert {ROOT / each for each in following} <= linked, name


@pytest.mark.parametrize("name", PAGES)
def test_names_in_the_prose_exist(name):
    text = "\n".join(PAGES[name].code_spans)
    for path in re.findall(r"\btp\.([a-z]\w*(?:\.\w+)*|[A-Z][a-z]\w*)", text):
        functools.reduce(getattr, path.split("."), tp)
    for word in re.findall(r"\b(?:TP_|Tp[A-Z]|(?<=tp::))\w+", text):
        assert re.search(rf"\b{word}\b", HEADERS), word
    for struct, field in re.findall(r"\b(Tp\w+)\.(\w+)", text):
        body = re.search(rf"struct {struct} {{(.*?)}} {struct};", HEADERS, re.DOTALL)[1]
        assert re.search(rf"\b{field}[;)]", re.sub("//.*", "", body)), f"{struct}.{field}"
    folders = "api|bench|core|docs|examples|interop|plugins|requirements|tests|tools"
    for path in re.findall(rf"^(?:{folders})/[\w./*]*$", text, re.MULTILINE):
        assert any(ROOT.glob(path)), path
    for command in re.findall(r"\./dev ([a-z-]+)", text):
        assert re.search(rf"^  {command}\b", (ROOT / "dev").read_text(), re.MULTILINE), command


@pytest.mark.parametrize(
    ("markdown", "cause"),
    [
        ("```rust\nfn main() {}\n```", "no way to run"),
        ("```c\nint x;\n```", "no way to run"),
        ("```text\nthe output of nothing\n```", "no way to run"),
        ("- A list\n  ~~~\n  true\n  ~~~", "no way to run"),
        ("    indented code", "no way to run"),
        ("<!-- skip -->\n```sh\ntrue\n```", "an unknown note"),
        ("<!-- diagram -->\n```text\nx -> ops/none.cc\n```", "there is no ops/none.cc"),
        ("<!-- file: a.c -->\n```c\nint x;\n```", "never used"),
        ("<!-- quotes: examples/demo.c -->\n```c\nint x;\n```", "does not say this"),
        ("```sh\nfalse && true\ntrue\n```", "exited with 1"),
        ("```sh\nfalse | cat\n```", "exited with 1"),
        ("<!-- fails -->\n```sh\ntrue\n```", "exited with 0"),
        ("```sh\necho 1\n```\nIt prints:\n```text\n2\n```", "but the output is"),
        ("```python\nprint(12)  # 1\n```", "but the output is"),
        ("```pycon\n>>> 1\n2\n```", "exited with 1"),
    ],
)
def test_a_wrong_page_fails(markdown, cause, build, tmp_path):
    (tmp_path / "page.md").write_text(markdown + "\n")
    with pytest.raises(AssertionError, match=cause):
        Reader(tmp_path, build).follow(Page(tmp_path / "page.md"))
