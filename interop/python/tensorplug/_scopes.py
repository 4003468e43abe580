"""Settings that hold inside a `with` block."""

from __future__ import annotations

import os

from tensorplug import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, TypeVar

    _T = TypeVar("_T")

_UNDER_COMMAND = bool(os.environ.get("TENSORPLUG_PROFILE"))  # That is `tensorplug profile`.
_noted: dict[tuple[str, str], int] = {}


class fallback:
    """Allows or forbids, on this thread, running an op on the CPU when its device cannot."""

    def __init__(self, allowed: bool, /) -> None:
        if not isinstance(allowed, bool):
            raise TypeError(f"fallback: expected a bool, got {allowed!r}")
        self._allowed = allowed

    def __enter__(self) -> None:
        _core.push_fallback(self._allowed)

    def __exit__(self, *exception: object) -> None:
        _core.pop_fallback()

    @staticmethod
    def note(op: str, device: _core.Device, /) -> None:
        """For a front end that is about to run `op` with another library's CPU kernel.

        That is counted, warned about once and forbidden, as the runtime's own fallbacks are.
        """
        if not _core.allows_fallback():
            raise RuntimeError(
                f"{op} on {device}: tensorplug lacks it, and falling back to the CPU is forbidden"
            )
        key = op, str(device)
        count = _noted[key] = _noted.get(key, 0) + 1
        if count == 1:
            import warnings

            from tensorplug._frames import user_level

            message = f"{op} on {device} falls back to the CPU: tensorplug lacks it"
            warnings.warn(message, RuntimeWarning, stacklevel=user_level())


def fallback_counts() -> dict[tuple[str, str], int]:
    """Returns how often each (op, device name) has fallen back to the CPU."""
    return _core.fallback_counts() | _noted


class profile:
    """Times the ops, copies and fallbacks of every thread. `str` gives the table of them.

    With a `path` it also writes a trace there, which Perfetto opens.
    """

    _running: profile | None = None

    def __init__(self, path: str | os.PathLike[str] | None = None, /) -> None:
        self._path = None if path is None else os.fspath(path)
        self._table = "The profile has not been started.\n"

    def __enter__(self) -> profile:
        # First, so that a refusal leaves the file of the running profile alone.
        _core.profile_start(self._path is not None)
        try:
            self._file = None if self._path is None else open(self._path, "wb")
        except BaseException:
            _core.profile_stop()
            raise
        profile._running = self
        return self

    def __exit__(self, *exception: object) -> None:
        profile._running = None
        try:
            self._table = _core.profile_table()
        finally:
            trace = _core.profile_stop()
        if self._file is not None:
            with self._file:
                self._file.write(trace)

    def __str__(self) -> str:
        return (_core.profile_table() if profile._running is self else self._table).rstrip()


def timed_fallback(
    op: str, device: _core.Device, inputs: Callable[[], Iterable[Any]], body: Callable[[], _T]
) -> _T:
    """Returns `body()`, a front end's fallback for `op`, which a profile shows as that.

    `inputs` gives the arrays of any library that the op takes.
    """
    if profile._running is None and not _UNDER_COMMAND:
        return body()
    words, last = [], None
    for x in inputs():
        if x.dtype != last:
            words.append(str(last := x.dtype).rpartition(".")[2])
        words.append(str(list(x.shape)))
    result: _T = _core.profile_fallback(op, device, " ".join(words), body)
    return result
