"""Reads the reports of the device `verify`, and runs their commands."""

import os
import re
import subprocess
import sys

import pytest

from paths import BUILD


def report_of(function, *args):
    """Returns the labelled lines of the report that the call ends in, and its `headline`."""
    with pytest.raises(RuntimeError) as caught:
        function(*args)
    text = str(caught.value)
    lines = re.findall(r"^  (\w+): +(.*(?:\n {11}.*)*)", text, re.MULTILINE)
    return {"headline": text.partition("\n")[0], **dict(lines)}


def line_of(function):
    """As a report names the first line of a lambda, or that of a function's body."""
    code = function.__code__
    return f"{os.path.basename(code.co_filename)}:{code.co_firstlineno + (code.co_name[0] != '<')}"


def shell(command):
    """Runs a command that starts the build's `tensorplug`."""
    path = os.pathsep.join([str(BUILD / "tools"), os.environ["PATH"]])
    return subprocess.run(
        command,
        shell=True,
        env={**os.environ, "PATH": path, "TENSORPLUG_PYTHON": sys.executable},
        capture_output=True,
        text=True,
        timeout=600,
    )
