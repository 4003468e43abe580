"""Runs the demo, and the manual's programs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_demo_checks_out(run_python):
    output = run_python((ROOT / "examples" / "demo.py").read_text())
    assert "taken without a copy: True" in output


@pytest.mark.parametrize(
    "page",
    ["README.md"]
    + [
        f"docs/{name}.md"
        for name in ("array_api", "extensions", "gradients", "parallel", "programs", "python")
    ],
)
def test_programs_run(page, run_python):
    programs = re.findall(r"```python\n(import .*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert programs
    for program in programs:
        output = run_python(program)
        for promised in re.findall(r"print\(.*# (\[.*\])", program):
            assert promised in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
