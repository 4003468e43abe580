"""Settings that hold inside a `with` block."""

from __future__ import annotations

import os

from tensorplug import _core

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

            message = f"{op} on {device} falls back to the CPU: tensorplug lacks it"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def fallback_counts() -> dict[tuple[str, str], int]:
    """Returns how often each (op, device name) has fallen back to the CPU."""
    return _core.fallback_counts() | _noted


class profile:
    """Records the ops, copies and fallbacks of every thread in a file that Perfetto opens."""

    def __init__(self, path: str | os.PathLike[str], /) -> None:
        self._path = os.fspath(path)

    def __enter__(self) -> None:
        # First, so that a refusal leaves the file of the running profile alone.
        _core.profile_start()
        try:
            self._file = open(self._path, "wb")
        except BaseException:
            _core.profile_stop()
            raise

    def __exit__(self, *exception: object) -> None:
        with self._file:
            self._file.write(_core.profile_stop())
