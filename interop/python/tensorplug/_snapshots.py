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
from collections import deque

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from typing import Any, TypeVar

    Result = TypeVar("Result")
    Contents = tuple[list[object], dict[str, object]]  # Items and attributes.
    Known = dict[int, tuple[object, Contents | None]]  # By id: an object, and what it held.

PACKAGE_FOLDER = os.path.join(os.path.dirname(__file__), "")

_PLAIN = {bool, bytes, int, str, type(None)}
# Their attributes are code and globals, which are no part of a signature.
_CODE = (type, types.FunctionType, types.ModuleType)
# Code that names one of these may read any attribute.
_REFLECTION = {"__dict__", "__getattribute__", "attrgetter", "getattr", "hasattr", "vars"}


class Snapshot:
    """Stands for an argument in the cache, and equals those that hold the same."""

    def __init__(self, value: object, names: Container[str] | None, earlier: Known) -> None:
        self.value, self._names = value, names
        # The objects are kept so that no others get their ids.
        self._state, self._objects = _state_of(value, names, earlier)

    def __eq__(self, other: object) -> bool:
        theirs = (
            other._state if isinstance(other, Snapshot) else _state_of(other, self._names, {})[0]
        )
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
    # The function may change its arguments, and what counts is what they held before.
    before: Known = {}
    _state_of(statics, None, before)
    result, names = _with_names_used(trace)
    pairs = zip(statics, needed, strict=True)
    return result, [Snapshot(value, names, before) if needs else value for value, needs in pairs]


def is_float(value: object) -> bool:
    """Whether it is a real or complex number of Python or of NumPy, but no integer."""
    numpy = sys.modules.get("numpy")
    return isinstance(value, (float, complex, numpy.inexact if numpy else float))


def _needs_snapshot(value: object) -> bool:
    if type(value) is tuple:
        return any(type(item) in (bool, int) or _needs_snapshot(item) for item in value)
    return is_float(value) or _contents_of(value) is not None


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


def _contents_of(value: Any) -> Contents | None:
    """Its items and its attributes, or None if it has no such parts."""
    if type(value) in _PLAIN or isinstance(value, _CODE):
        return None
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__], {}
    items: list[object] | None = None
    numpy = sys.modules.get("numpy")
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        items = [*value]
    elif isinstance(value, dict):
        items = [*value, *value.values()]
    elif numpy and isinstance(value, numpy.ndarray):
        items = [str(value.shape), value.dtype.str, value.tobytes()]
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
        return None if items is None else (items, {})
    return items or [], dict(attributes)


def _parts_of(value: Any, names: Container[str] | None, known: Known) -> list[object] | None:
    """Its items, and the names and values of those attributes. It adds the value to `known`."""
    if id(value) not in known:
        known[id(value)] = value, _contents_of(value)
    if (contents := known[id(value)][1]) is None:
        return None
    parts = [*contents[0]]
    for name, part in contents[1].items():
        is_used = not _is_cache(type(value), name) if names is None else name in names
        if is_used and not isinstance(getattr(type(value), name, None), functools.cached_property):
            parts += name, part
    return parts


def _is_cache(kind: Any, name: str) -> bool:
    """Whether one of two equal objects may lack the attribute until it is used, as paths do."""
    if kind.__eq__ is object.__eq__ or name in getattr(kind, "__dataclass_fields__", ()):
        return False
    return name.startswith("_")


def _state_of(
    root: object, names: Container[str] | None, known: Known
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
        elif (parts := _parts_of(value, names, known)) is None:
            state.append((kind, id(value) if kind.__hash__ is None else value))
        else:
            if not isinstance(value, (tuple, frozenset)):  # Only what can change makes a cycle.
                places[id(value)] = len(state)
            state.append((kind, len(parts)))
            if kind.__hash__ is not None and not isinstance(value, (tuple, frozenset)):
                state.append((kind, value))  # The function may have compared it with another.
            objects += parts
    return state, objects
