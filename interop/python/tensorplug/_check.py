"""Runs the conformance kit in this interpreter, so that it can load plugins written in Python.

`tensorplug check` comes here for those. As ever, only the kit's forked workers load the plugin.
"""

import ctypes
import io
import os
import signal
import sys
from pathlib import Path

from tensorplug import _adapter as _adapter  # So that not every worker imports NumPy anew.


def main() -> int:
    # A worker is killed, and would lose what it has printed.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    words = [b"tensorplug-check", *map(os.fsencode, sys.argv[1:])]
    kit = ctypes.CDLL(str(Path(__file__).with_name("tensorplug-check.so")))
    return int(kit.main(len(words), (ctypes.c_char_p * (len(words) + 1))(*words)))


if __name__ == "__main__":
    sys.exit(main())
