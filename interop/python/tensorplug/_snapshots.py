"""What a jitted function's arguments held when it was traced, besides tensors.

`==` and `hash` cannot say whether a program still fits such an argument: an object equals itself
after it has changed, and one that holds 0.0 equals one that holds -0.0. So the cache compares
what the object holds, to any depth. It leaves out the attributes that the traced code never names,
so that a counter or a log among them does not cause a new trace.
"""

from __future__ import annotations

import functools
import os
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from typing import Any, TypeVar

    Result = TypeVar("Result")

PACKAGE_FOLDER = os.path.join(os.path.dirname(__file__), "")

_PLAIN = {bool, bytes, int, str, type(None)}
# Their attributes are code and globals, which are no part of a signature.
_CODE = (type, types.FunctionType, types.ModuleType)
# Code that names one of these may read any attribute.
_REFLECTION = {"__dict__", "__getattribute__", "attrgetter", "getattr", "hasattr", "vars"}


class Snapshot:
    """Stands for an argument in the cache, and equals those that hold the same."""

    def __init__(self, value: object, names: Container[str] | None) -> None:
        self.value, self._names = value, names
        # The objects are kept so that no others get their ids.
        self._state, self._objects = _state_of(value, names)

    def __eq__(self, other: object) -> bool:
        theirs = other._state if isinstance(other, Snapshot) else _state_of(other, self._names)[0]
        try:
            return theirs == self._state
        except (RuntimeError, TypeError, ValueError):  # Some part's `==` compared arrays.
            return False


def with_snapshots(
    trace: Callable[[], Result], statics: list[object]
) -> tuple[Result, list[object]]:
    """Calls `trace`. Also returns `statics`, with snapshots where `==` is not enough."""
    needed = [_needs_snapshot(value) for value in statics]
    if not any(needed):
        return trace(), statics
    result, names = _with_names_used(trace)
    pairs = zip(statics, needed, strict=True)
    return result, [Snapshot(value, names) if needs else value for value, needs in pairs]


def is_float(value: object) -> bool:
    """Whether it is a real or complex number of Python or of NumPy, but no integer."""
    numpy = sys.modules.get("numpy")
    return isinstance(value, (float, complex, numpy.inexact if numpy else float))


def _needs_snapshot(value: object) -> bool:
    if type(value) is tuple:
        return any(type(item) in (bool, int) or _needs_snapshot(item) for item in value)
    return is_float(value) or _parts_of(value, ()) is not None


def _with_names_used(call: Callable[[], Result]) -> tuple[Result, set[str] | None]:
    """Also returns the names in the user's code that ran, or None if it may have used any."""
    if sys.getprofile() is not None:
        return call(), None
    ran: set[types.CodeType] = set()
    sys.setprofile(lambda frame, event, _: ran.add(frame.f_code))
    try:
        result = call()
    finally:
        sys.setprofile(None)
    names: set[str] = set()
    for code in ran:
        if not code.co_filename.startswith(PACKAGE_FOLDER):
            names.update(code.co_names)
            # A format string or a pattern of `match` names attributes too.
            for text in filter(lambda constant: isinstance(constant, str), _flat(code.co_consts)):
                names.update("".join(c if c.isalnum() or c == "_" else " " for c in text).split())
    return result, None if names & _REFLECTION else names


def _flat(constants: tuple[Any, ...]) -> list[Any]:
    return [item for each in constants for item in (each if isinstance(each, tuple) else (each,))]


def _parts_of(value: Any, names: Container[str] | None) -> list[object] | None:
    """Its items, and the names and values of its attributes. None if it has no such parts."""
    if type(value) in _PLAIN or isinstance(value, _CODE):
        return None
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    parts: list[object] | None = None
    if isinstance(value, (list, tuple, set, frozenset)):
        parts = [*value]
    elif isinstance(value, dict):
        parts = [*value, *value.values()]
    attributes = getattr(value, "__dict__", None)
    if hasattr(type(value), "__slots__"):
        slots = (
            name
            for base in type(value).__mro__
            for name, member in vars(base).items()
            if isinstance(member, types.MemberDescriptorType)
        )
        attributes = {name: getattr(value, name, None) for name in slots} | (attributes or {})
    if not isinstance(attributes, dict):
        return parts
    parts = parts or []
    for name, part in list(attributes.items()):
        if (names is None or name in names) and not _is_cache(type(value), name):
            parts += name, part
    return parts


def _is_cache(kind: Any, name: str) -> bool:
    """Whether one of two equal objects may lack the attribute until it is used, as paths do."""
    if kind.__eq__ is object.__eq__ or name in getattr(kind, "__dataclass_fields__", ()):
        return False
    return name.startswith("_") or isinstance(getattr(kind, name, None), functools.cached_property)


def _state_of(
    root: object, names: Container[str] | None
) -> tuple[list[tuple[type, object]], list[object]]:
    """A flat description of all that `root` holds, and the objects that it was made of."""
    state: list[tuple[type, object]] = []
    objects = [root]
    places: dict[int, int] = {}
    for value in objects:
        kind = type(value)
        if kind in _PLAIN:
            state.append((kind, value))
        elif kind is float or is_float(value):
            state.append((kind, repr(value)))
        elif id(value) in places:
            state.append((Snapshot, places[id(value)]))
        elif (parts := _parts_of(value, names)) is None:
            state.append((kind, id(value) if kind.__hash__ is None else value))
        else:
            if not isinstance(value, (tuple, frozenset)):  # Only what can change makes a cycle.
                places[id(value)] = len(state)
            state.append((kind, len(parts)))
            if kind.__hash__ is not None and not isinstance(value, (tuple, frozenset)):
                state.append((kind, value))  # The function may have compared it with another.
            objects += parts
    return state, objects
