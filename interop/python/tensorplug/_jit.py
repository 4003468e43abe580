"""Traces functions into programs, one for each signature of their arguments."""

from __future__ import annotations

import functools
import os
import sys
import types
import weakref

from tensorplug import _core, _tree
from tensorplug._conversion import asarray
from tensorplug._core import Tensor
from tensorplug._host_call import TensorSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, TypeVar

    Result = TypeVar("Result")

MAX_PROGRAMS = 64

_PACKAGE_FOLDER = os.path.join(os.path.dirname(__file__), "")
# In the order of TpStage and TpFormat.
_STAGES = ("traced", "optimized", "partitioned", "device")
_FORMATS = ("text", "graphviz")


def jit(function: Callable[..., Result], /) -> _core.Jitted[Result]:
    """Returns a function that runs `function` as a compiled program.

    It is traced once for each signature: the shape, dtype and device of each tensor or
    array among the arguments, how they nest in lists, tuples and dicts, and the value
    of everything else. The result's `ir` method shows the program.
    """
    if not callable(function):
        raise TypeError(f"jit: expected a function, got {type(function).__name__}")
    cache = _Cache()
    jitted: _core.Jitted[Result] = _core.Jitted(_Tracer(function, cache), cache)
    functools.update_wrapper(jitted, function, updated=())
    return jitted


class _Cache(list["_core.Entry"]):
    """The programs of a function, or of one instance's method, the last one used first."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A deep copy or a pickle of an instance that holds it has no programs."""
        return tuple, ()


class _Tracer:
    """The part of a jitted function that is written in Python."""

    __slots__ = ("_cache", "_function", "_instances", "_unbound")

    def __init__(
        self, function: Callable[..., Any], cache: _Cache, unbound: _Tracer | None = None
    ) -> None:
        self._function = function
        self._cache = cache
        self._unbound = unbound  # The class's, if `function` is an instance's method.
        # Of a method, by the id of each instance: a weak reference to it, and its cache or,
        # once the instance holds that, a weak reference to that too.
        self._instances: dict[int, tuple[object, _Cache | Callable[[], _Cache | None]]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors, frame = _take_arguments(Tensor, args, kwargs, "jit")
        if _core.is_recording():
            args, kwargs = frame.fill(tensors)
            return self._function(*args, **kwargs)
        key = _key_of(frame)
        entry = _core.find_entry(self._cache, key, tensors)
        if entry is None:
            entry = self._trace(tensors, frame, key)
            self._cache.insert(0, entry)
            del self._cache[MAX_PROGRAMS:]
        return _core.run_entry(entry, tensors)

    def ir(
        self, /, *args: Any, stage: str = "optimized", format: str = "text", **kwargs: Any
    ) -> str:
        """Returns the program for these arguments, without running it.

        A TensorSpec may stand for any tensor. `stage` is "traced", "optimized",
        "partitioned" or "device", and `format` is "text" or "graphviz".
        """
        choices = _choose("stage", stage, _STAGES), _choose("format", format, _FORMATS)
        specs, frame = _take_arguments((Tensor, TensorSpec), args, kwargs, "ir")
        return self._trace(specs, frame, None)[0].text(*choices)

    def bind(self, jitted: _core.Jitted[Any], instance: object) -> object:
        """Makes a method. Each instance has its own programs, which go when it does."""
        instances, number = self._instances, id(instance)
        held = instances.get(number, (None, None))[1]
        cache = held() if callable(held) else held
        if cache is None:
            try:
                reference = weakref.ref(instance, lambda _: instances.pop(number, None))
            except TypeError:
                return types.MethodType(jitted, instance)
            cache = _Cache()
            instances[number] = reference, cache
        method = types.MethodType(self._function, instance)
        bound: _core.Jitted[Any] = _core.Jitted(_Tracer(method, cache, self), cache)
        bound.__dict__.update(jitted.__dict__, __wrapped__=method)
        return bound

    def reduce(self, jitted: Any) -> object:
        """Pickles a decorated function by its name, and any other without its programs."""
        name = getattr(jitted, "__qualname__", "")
        found = sys.modules.get(jitted.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is jitted else (jit, (self._function,))

    def __repr__(self) -> str:
        return f"tensorplug.jit({self._function!r})"

    def _trace(self, specs: list[Any], frame: _tree.Frame, key: object) -> _core.Entry:
        rebuild: object = None
        statics = frame.rest.copy()

        def body(traced: list[Tensor]) -> list[Tensor]:
            nonlocal rebuild
            args, kwargs = frame.fill(traced)
            result = self._function(*args, **kwargs)
            if isinstance(result, Tensor):
                return [result]
            tensors, returned = _tree.take_out(Tensor, *_tree.flatten(result, "jit"))
            is_flat = type(result) is tuple and all(isinstance(item, Tensor) for item in result)
            rebuild = tuple if is_flat else returned.fill
            _refuse_hidden_tensors(returned.rest)
            statics.extend(returned.rest)
            return tensors

        program, functions = _core.trace(specs, body, _PACKAGE_FOLDER)
        if self._unbound is not None:
            instance = self._function.__self__  # type: ignore[attr-defined]
            if functions or any(value is instance for value in statics):
                self._unbound._hand_over(self._cache, instance)
        # The patterns, in which the program itself marks the place of each tensor.
        arguments, keywords = frame.fill([program] * len(specs))
        return program, key, arguments, keywords, rebuild, functions

    def _hand_over(self, cache: _Cache, instance: object) -> None:
        """Has an instance hold programs that may refer to it, so that both can be collected."""
        if isinstance(getattr(instance, "__dict__", None), dict):
            vars(instance)[f"_tensorplug_programs_{id(self):x}"] = cache
            self._instances[id(instance)] = self._instances[id(instance)][0], weakref.ref(cache)


def _take_arguments(
    kinds: type | tuple[type, ...], args: object, kwargs: object, caller: str
) -> tuple[list[Any], _tree.Frame]:
    """Takes out the arguments of `kinds`, and other libraries' arrays as tensors."""
    leaves, structure = _tree.flatten((args, kwargs), caller)
    for place, leaf in enumerate(leaves):
        if type(leaf) is not Tensor and hasattr(type(leaf), "__dlpack__"):
            leaves[place] = asarray(leaf)
    return _tree.take_out(kinds, leaves, structure)


def _key_of(arguments: _tree.Frame) -> object:
    """Equal for calls that a function cannot tell apart but by their tensors."""
    statics = []
    for place, value in enumerate(arguments.rest):
        if value is None:
            continue
        if type(value) is TensorSpec:
            raise TypeError("jit: a TensorSpec has no values to run on; pass it to ir")
        try:
            digest = hash(value)
        except TypeError:
            raise TypeError(
                f"jit: an argument holds a {type(value).__name__}, which is neither a tensor "
                "nor hashable; pass its contents in lists, tuples or dicts"
            ) from None
        # == takes -0.0 for 0.0, and no NaN for another. The attribute marks NumPy's scalars.
        if isinstance(value, (float, complex)) or hasattr(value, "__array_interface__"):
            statics.append((place, type(value), 0, repr(value)))
        else:
            statics.append((place, type(value), digest, value))
    return arguments.places, statics, arguments.structure


def _refuse_hidden_tensors(results: list[object]) -> None:
    """Traced tensors in a container of another kind would come back without values."""
    for result in results:
        items: Iterable[object]
        if isinstance(result, (dict, list, tuple)):
            items = result.values() if isinstance(result, dict) else result
        else:
            fields = getattr(result, "__dataclass_fields__", ())
            items = [getattr(result, name, None) for name in fields]
        if any(map(_core.is_traced, items)):
            raise TypeError(
                f"jit: the result holds tensors in a {type(result).__name__}; return them in "
                "lists, tuples, namedtuples or dicts"
            )


def _choose(name: str, value: object, choices: tuple[str, ...]) -> int:
    word = value.strip().lower() if isinstance(value, str) else value
    if word not in choices:
        raise ValueError(f"ir: {name} must be one of {', '.join(choices)}; got {value!r}")
    return choices.index(word)
