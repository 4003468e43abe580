"""The entry point of `torch.compile(backend="tensorplug")`.

Importing `tensorplug.torch` makes "tp" PyTorch's accelerator, in place of a GPU or another vendor's
device. A program that only compiles has not asked for that. So this imports the backend without
running that package's `__init__`, which a later `import tensorplug.torch` still does.
"""

import importlib
import importlib.util
import sys
from typing import Any

_PACKAGE = "tensorplug.torch"


def _load() -> Any:
    spec = None if _PACKAGE in sys.modules else importlib.util.find_spec(_PACKAGE)
    if spec is not None:
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    try:
        importlib.import_module(f"{_PACKAGE}._requirements")
        return importlib.import_module(f"{_PACKAGE}._compile.backend").backend
    finally:
        if spec is not None:
            del sys.modules[_PACKAGE]


backend = _load()
