"""Prints the folders of this environment that may hold dlpack/dlpack.h, one to a line."""

import importlib.util
import os
from pathlib import Path

# Importing tvm_ffi would load PyTorch, so only its location is asked for.
spec = importlib.util.find_spec("tvm_ffi")
if spec is not None and spec.origin is not None:
    for header in sorted(Path(spec.origin).parent.rglob("dlpack/dlpack.h")):
        print(header.parent.parent)
if "CONDA_PREFIX" in os.environ:
    print(Path(os.environ["CONDA_PREFIX"], "include"))
