"""Has each interpreter that a test starts log its fallbacks on exit, for fallback_guard.py.

Python imports this file as it starts, since conftest.py puts this folder on PYTHONPATH.
"""

import atexit
import os
import sys


def log_fallbacks(path):
    tp = sys.modules.get("tensorplug")
    if tp and (counts := tp.fallback_counts()):
        with open(path, "a") as log:
            log.write("".join(f"{op} on {device}\n" for op, device in counts))


if "TENSORPLUG_TEST_FALLBACK_LOG" in os.environ:
    atexit.register(log_fallbacks, os.environ["TENSORPLUG_TEST_FALLBACK_LOG"])
