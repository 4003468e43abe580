"""Makes a plugin of a Python class, and loads the files that hold such classes."""

from __future__ import annotations

import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from tensorplug import _core

# The adapter needs NumPy. The build and `from tensorplug import *` load this module without it.
if TYPE_CHECKING:
    from tensorplug._adapter import Adapter

_Class = TypeVar("_Class", bound=type)

_NAME = re.compile("[a-z][a-z0-9_]*")

# The hooks that a class cannot have, which would otherwise never be called.
_REFUSED = {
    "open": "__init__ takes its place",
    "count_devices": "the attribute num_devices takes its place",
    **dict.fromkeys(
        ["copy_from_peer", "import_dlpack", "export_dlpack", "pack", "unpack", "collective"],
        "only a native plugin can have that hook",
    ),
}

# By kind: the class, and the names of its options.
_classes: dict[str, tuple[type, list[str]]] = {}
# The files that are running. The runtime lets one thread load at a time.
_loading: list[str] = []


def plugin(kind: str, /) -> Callable[[_Class], _Class]:
    """Makes a class the plugin of `kind`: each device is an instance, and hooks are methods.

    It needs `copy_to_device(array)`, which returns any object as the payload, and
    `copy_from_device(payload)`, which returns the array. `find_kernel(op, operands, result)`
    returns None, or a function of the inputs' payloads and the attributes by name. The attributes
    `dtypes`, `flags`, `options` and `num_devices` describe the devices.
    """
    if not isinstance(kind, str):
        raise TypeError(f'plugin: expected a kind, as in @tensorplug.plugin("sim"), got {kind!r}')
    if not _NAME.fullmatch(kind):
        raise ValueError(
            "plugin: a kind is lower-case letters, digits and underscores, starting with a "
            f"letter, not {kind!r}"
        )

    def add(cls: _Class) -> _Class:
        from tensorplug._adapter import flags_of, names_in

        _check_methods(cls)
        flags_of(cls)
        options = [name.lower() for name in names_in(cls, "options")]
        if wrong := [name for name in options if name == "ordinal" or not _NAME.fullmatch(name)]:
            raise ValueError(f"plugin: an option cannot be named {wrong[0]!r}")
        count = getattr(cls, "num_devices", 1)
        if type(count) is not int or not 0 < count < 2**31:
            raise ValueError(f"plugin: num_devices must be a positive int, not {count!r}")
        entry = cls, options
        is_first = _classes.setdefault(kind, entry) is entry
        try:
            _core.add_plugin(kind, _file_of(cls), options, count)
        except RuntimeError:
            if is_first:
                del _classes[kind]
            raise
        return cls

    return add


def _check_methods(cls: object) -> None:
    if not isinstance(cls, type):
        raise TypeError(f"plugin: expected a class, got {cls!r}")
    needed = ["copy_to_device", "copy_from_device"]
    if hasattr(cls, "supports") or hasattr(cls, "compile"):
        needed += ["supports", "compile"]
    for name in needed:
        if not callable(getattr(cls, name, None)):
            raise TypeError(f"plugin: {cls.__name__} lacks the method {name}")
    for name, reason in _REFUSED.items():
        if hasattr(cls, name):
            raise TypeError(f"plugin: {cls.__name__}.{name} would never be called: {reason}")


def _file_of(cls: type) -> bytes | None:
    path = _loading[-1] if _loading else getattr(sys.modules.get(cls.__module__), "__file__", None)
    return os.fsencode(path) if path and path.endswith(".py") else None


def open_device(kind: str, ordinal: int, option: Callable[[int], str | None]) -> Adapter:
    """TpPlugin.open. `option` gives the value that the spec has for the option of an index."""
    from tensorplug._adapter import Adapter

    cls, names = _classes[kind]
    given: dict[str, Any] = {
        name: value for i, name in enumerate(names) if (value := option(i)) is not None
    }
    if "ordinal" in inspect.signature(cls).parameters:
        given["ordinal"] = ordinal
    return Adapter(cls(**given))


def load_file(path: str) -> None:
    """Runs a file as `import` would, so that it can import those beside it, and be imported."""
    if path in _loading:
        raise ImportError("the file opens its device before it has defined it")
    folder, name = os.path.split(path.removesuffix(".py"))
    if folder not in sys.path:
        sys.path.append(folder)
    known = importlib.util.find_spec(name) if name.isidentifier() else None
    if known is None or name in sys.modules or os.path.realpath(known.origin or "") != path:
        name = f"_tensorplug_file_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _loading.append(path)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        _loading.pop()
