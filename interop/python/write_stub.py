"""Writes the stub of a module whose functions come from the op table.

Usage: write_stub.py MODULE OUTPUT, where OUTPUT lies in the built package.
"""

import importlib
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

CLASSES = ("Device", "DType", "Tensor")  # Those that HEADER imports.
HEADER = """\
import builtins
from collections.abc import Sequence
from typing import SupportsIndex

from tensorplug._core import Axes, Device, DType, DTypeLike, Operand, Tensor
"""


def docstring(text: str | None) -> str:
    return '"""' + (text or "").replace("\\", "\\\\").replace('"', '\\"') + '"""'


def function(name: str, op: object) -> str:
    assert callable(op)
    # Annotations are the only strings that follow ": " or "-> ".
    signature = re.sub(r"(: |-> )'([^']*)'", r"\1\2", str(inspect.signature(op)))
    # The module has a dtype named bool.
    signature = signature.replace(": bool", ": builtins.bool").replace("= tensorplug.", "= ")
    return f"def {name}{signature}:\n{textwrap.indent(docstring(op.__doc__), '    ')}"


def lines(module: ModuleType) -> Iterator[str]:
    core = importlib.import_module("tensorplug._core")
    yield docstring(module.__doc__)
    yield HEADER
    if hasattr(module, "Methods"):
        yield "class Methods:"
        for name, method in vars(module.Methods).items():
            if not name.startswith("_"):
                yield textwrap.indent(
                    function(name, method).replace("self: Tensor", "self"), "    "
                )
        return
    yield f"__all__ = {module.__all__!r}"
    if hasattr(module, "__version__"):
        yield "__version__: str"
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, core.Op):
            yield function(name, value)
        elif isinstance(value, core.DType):
            yield f"{name}: DType"
        elif isinstance(value, ModuleType):
            yield f"from {module.__name__} import {name} as {name}"
        elif value is None or isinstance(value, (float, str)):
            yield f"{name}: {None if value is None else type(value).__name__}"
        elif isinstance(value, type) and value is getattr(core, name, None):
            if name not in CLASSES:  # Its __module__ is the package's.
                yield f"from tensorplug._core import {name} as {name}"
        elif value.__module__ != module.__name__:
            yield f"from {value.__module__} import {name} as {name}"


def main() -> None:
    name, output = sys.argv[1], Path(sys.argv[2]).absolute()
    sys.path.insert(0, str(output.parents[1]))
    sys.dont_write_bytecode = True
    output.write_text("\n".join(lines(importlib.import_module(name))) + "\n")


if __name__ == "__main__":
    main()
