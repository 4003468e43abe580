"""Says where the user's code is, for warnings, TpContext.locate and a program's nodes."""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

# A line in one of these says little about the model that called it.
_LIBRARIES = {"tensorplug", "torch", "numpy", "contextlib", "functools"}

# While a front end runs a node of a graph: where the user wrote that node, which no frame tells.
node_place: ContextVar[str | None] = ContextVar("node_place", default=None)


def placed(place: str | None, function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function`, with its ops counting as written at `place`."""

    def run(*args: Any, **kwargs: Any) -> Any:
        token = node_place.set(place)
        try:
            return function(*args, **kwargs)
        finally:
            node_place.reset(token)

    return run


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs neither such a library nor the code that PyTorch writes for a graph."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package not in _LIBRARIES and not frame.f_code.co_filename.startswith("<eval_with_key>")


def user_level() -> int:
    """The `stacklevel` that puts the caller's warning on the innermost line of the user's."""
    frame, level = sys._getframe().f_back, 1
    while frame is not None and not is_users(frame):
        frame, level = frame.f_back, level + 1
    return 1 if frame is None else level


def line_of(file: str, line: int | str) -> str:
    return f"{os.path.basename(file)}:{line}"


def user_line(of_main_thread: bool) -> bytes:
    """Returns the innermost line of the user's on the main thread or on this one, or nothing."""
    import threading

    thread = threading.main_thread().ident if of_main_thread else threading.get_ident()
    frame = sys._current_frames().get(thread or 0)
    while frame is not None and not is_users(frame):
        frame = frame.f_back
    line = "" if frame is None else line_of(frame.f_code.co_filename, frame.f_lineno)
    return (node_place.get() or line).encode(errors="replace")
