"""Prints the folders that may hold dlpack/dlpack.h, one to a line, best first."""

import importlib.util
import os
from pathlib import Path

# Importing tvm_ffi would load PyTorch, so only its location is asked for.
spec = importlib.util.find_spec("tvm_ffi")
packages = [Path(spec.origin).parent] if spec is not None and spec.origin is not None else []

# The environment that ./dev installs into need not be the active one.
cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
venv = Path(os.environ.get("TENSORPLUG_VENV") or cache / "tensorplug" / "venv")
packages += venv.glob("lib/python*/site-packages/tvm_ffi")

if "CONDA_PREFIX" in os.environ:
    print(Path(os.environ["CONDA_PREFIX"], "include"))
for package in packages:
    for header in sorted(package.rglob("dlpack/dlpack.h")):
        print(header.parent.parent)
