"""Makes the table in docs/ops.md from the op table. Run this file to rewrite the page."""

import inspect

import tensorplug as tp
from op_table import built_in_ops, row_of
from paths import ROOT

PAGE = ROOT / "docs" / "ops.md"
HEADER = "| op | result | tolerance |\n|---|---|---|\n"


def row(name):
    op = tp.op(name)
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(op).parameters.values()
        if parameter.name != "device"
    ]
    doc = op.__doc__.replace("|", "\\|").replace("*", "\\*")
    tolerance = row_of(name).tolerance
    return f"| `{name}{inspect.Signature(parameters)}` | {doc} | {tolerance} |\n"


def current_page():
    return PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(map(row, built_in_ops()))


if __name__ == "__main__":
    PAGE.write_text(current_page())
