"""Says what the checks run on, and that the device opens."""

import os
import platform
import shutil
import subprocess
import time
from importlib.metadata import distributions

import tensorplug as tp
from stage import SPEC, report

PACKAGES = ("cupy", "jax", "libtpu", "numpy", "tensorplug", "torch", "xla")

cores = len(os.sched_getaffinity(0))
report("note", "host", f"{platform.platform()}, {cores} cores, Python {platform.python_version()}")
found = {f"{d.name} {d.version}" for d in distributions() if str(d.name).startswith(PACKAGES)}
report("note", "packages", ", ".join(sorted(found)))
if shutil.which("nvidia-smi"):
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    report("note", "GPUs", subprocess.run(query, capture_output=True, text=True).stdout.strip())
start = time.time()
try:
    x = tp.asarray([1, 2], device=SPEC)
except Exception as error:
    report("failed", "opening the device", str(error))
else:
    report("passed", "opening the device", f"{time.time() - start:.1f} seconds; {x!r}")
