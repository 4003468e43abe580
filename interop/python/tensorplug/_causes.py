"""Carries the exceptions of a device that is written in Python through the runtime.

The runtime passes on only a code and a message, often from another thread. The exception waits
here, and becomes the cause of the one that is raised for that message.
"""

from __future__ import annotations

import traceback
from collections import deque

from tensorplug._frames import is_users, line_of


class PluginFault(Exception):
    """The class has broken a rule, and the message says which."""


# Values of TpCode.
_CODES: dict[type[BaseException], int] = {
    PluginFault: 13,
    MemoryError: 8,
    IndexError: 11,
    ValueError: 3,
    NotImplementedError: 12,
    Exception: 2,
    BaseException: 1,
}

# An error may never reach Python, so only the last few wait.
_waiting: deque[tuple[str, BaseException]] = deque(maxlen=8)


def describe(exception: BaseException) -> tuple[int, bytes]:
    """Returns the code and the message of the error that stands for `exception`."""
    code = next(code for kind, code in _CODES.items() if isinstance(exception, kind))
    if isinstance(exception, PluginFault):
        return code, str(exception).encode(errors="replace")
    message = f"{type(exception).__name__}: {exception}".removesuffix(": ")
    places = [place for place in traceback.walk_tb(exception.__traceback__) if is_users(place[0])]
    if places and not isinstance(exception, SyntaxError):
        frame, line = places[-1]
        message += f" (at {line_of(frame.f_code.co_filename, line)})"
    encoded = message.replace("\0", "").encode(errors="replace")
    _waiting.append((encoded.decode(), exception))
    return code, encoded


def with_cause(error: Exception) -> BaseException:
    """Returns what to raise for an error of the runtime. KeyboardInterrupt stays itself."""
    found = [entry for entry in list(_waiting) if entry[0] in str(error)]
    if not found:
        return error
    for entry in found:
        _waiting.remove(entry)
    cause = found[-1][1]
    if not isinstance(cause, Exception):
        return cause
    error.__cause__ = cause
    return error
