"""Tells whether a call stays in native code."""

import sys


def python_functions_run_by(function, /, *args, **kwargs):
    """Makes the call. Returns its result, and the names of the Python functions that it ran."""
    names = []

    def note(frame, event, _):
        if event == "call":
            names.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        return function(*args, **kwargs), names
    finally:
        sys.setprofile(None)
