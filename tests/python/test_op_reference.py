"""Keeps the table in docs/ops.md current. Run this file to rewrite it."""

import inspect
from pathlib import Path

import tensorplug as tp
from op_table import TABLE

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
NAMESPACES = {"", "fft", "linalg", "nn", "random"}  # Other tests register plugins' ops.
HEADER = "| op | result | tolerance |\n|---|---|---|\n"


def row(name):
    op = tp.op(name)
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(op).parameters.values()
        if parameter.name != "device"
    ]
    doc = op.__doc__.replace("|", "\\|").replace("*", "\\*")
    tolerance = TABLE.find_op(name.encode()).contents.tolerance
    return f"| `{name}{inspect.Signature(parameters)}` | {doc} | {tolerance} |\n"


def current_page():
    built_in = [name for name in tp._core.op_names() if name.rpartition(".")[0] in NAMESPACES]
    return PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(map(row, built_in))


def test_the_page_lists_the_op_table():
    assert PAGE.read_text() == current_page(), f"run `./dev run python {__file__}`"


if __name__ == "__main__":
    PAGE.write_text(current_page())
