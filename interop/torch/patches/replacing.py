"""Replaces a function of another package, at once or when the program imports that."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from typing import Any

_MENDS: dict[str, Callable[[Any], None]] = {}  # By the name of the module.


def replace(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates the replacement of a function, which gets the original first."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def function(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        setattr(owner, name, staticmethod(function) if name == "__new__" else function)

    return install


def when_imported(name: str, mend: Callable[[Any], None]) -> None:
    """Calls `mend` with the module of that name, as soon as the program has imported it."""
    if not _MENDS:
        sys.meta_path.insert(0, _Finder())
    _MENDS[name] = mend
    if sys.modules.get(name) is not None:
        mend(sys.modules[name])


class _Finder:
    """Finds a module as Python would, and has its loader mend it."""

    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, *args: object) -> ModuleSpec | None:
        if name not in _MENDS or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(spec.loader.name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        _MENDS[self.name](module)
