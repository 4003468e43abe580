"""Traces functions into programs, one for each signature of their arguments."""

from __future__ import annotations

import functools
import sys
import types
import weakref

from tensorplug import _core, _tree
from tensorplug._conversion import asarray
from tensorplug._core import Tensor
from tensorplug._host_call import TensorSpec
from tensorplug._imports import ImportedArrays
from tensorplug._snapshots import PACKAGE_FOLDER, Snapshot, is_float, with_snapshots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, TypeVar

    Result = TypeVar("Result")
    Arguments = tuple[tuple[Any, ...], dict[str, Any]]

MAX_PROGRAMS = 64
# An argument that has been traced with this many values is taken to keep changing.
_MANY_VALUES = 5

# In the order of TpStage and TpFormat.
_STAGES = ("traced", "optimized", "partitioned", "device")
_FORMATS = ("text", "graphviz")


def jit(function: Callable[..., Result], /) -> _core.Jitted[Result]:
    """Returns a function that runs `function` as a compiled program.

    It is traced once for each signature: the shape, dtype and device of each tensor or
    array among the arguments, how they nest in lists, tuples, dicts and dataclasses, and
    the value of everything else. The result's `ir` method shows the program.
    """
    if not callable(function):
        raise TypeError(f"jit: expected a function, got {type(function).__name__}")
    programs = _Programs()
    jitted: _core.Jitted[Result] = _core.Jitted(_Tracer(function, programs), programs.cache)
    functools.update_wrapper(jitted, function, updated=())
    return jitted


def tensors_in(result: object) -> list[Tensor]:
    return [leaf for leaf in _tree.flatten(result, "jit")[0] if isinstance(leaf, Tensor)]


class _Programs(dict[int, "_core.Entry"]):
    """The programs of a function, or of one instance's method: the cache's entries, by id."""

    def __init__(self) -> None:
        self.cache = _core.Cache(MAX_PROGRAMS)
        # For the warning about retracing. The key is an argument and the index of a leaf in it. The
        # value is the leaf's id, or 0 for a float, and the values that it was traced with. The
        # whole dict is None once there has been a warning.
        self.values_seen: dict[tuple[int | str, int], tuple[int, list[object]]] | None = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A deep copy or a pickle of an instance that holds it has no programs."""
        return tuple, ()


class _Tracer:
    """The part of a jitted function that is written in Python."""

    __slots__ = ("_function", "_instances", "_programs", "_unbound")

    def __init__(
        self, function: Callable[..., Any], programs: _Programs, unbound: _Tracer | None = None
    ) -> None:
        self._function = function
        self._programs = programs
        self._unbound = unbound  # The class's, if `function` is an instance's method.
        # Of a method, by the id of each instance: a weak reference to it, and its programs
        # or, once the instance holds those, a weak reference to them too.
        self._instances: dict[int, tuple[object, _Programs | Callable[[], _Programs | None]]] = {}

    def run_body(self, arguments: Arguments) -> Any:
        """Calls the function itself, for a recorder that must see its ops."""
        tensors, template = _take_arguments(Tensor, arguments, "jit")
        args, kwargs = template.fill(tensors)
        return self._function(*args, **kwargs)

    def trace(
        self, arguments: Arguments, tensors: list[Tensor], statics: list[object]
    ) -> _core.Entry:
        """Makes the entry for a call that the cache lacks, and holds it."""
        if any(type(value) is TensorSpec for value in statics):
            raise TypeError("jit: a TensorSpec has no values to run on; pass it to ir")
        specs, template = _take_arguments(Tensor, arguments, "jit", tensors)
        with ImportedArrays() as arrays:
            traced, statics = with_snapshots(lambda: self._trace(specs, template), statics)
        self._warn_of_changing_arguments(arguments, statics)
        if arrays.is_needed():
            statics = [*statics, arrays]
            self._warn_of_changing_arrays()
        entry = traced[0], statics, *traced[1:]
        self._programs[id(entry)] = entry
        return entry

    def forget(self, address: int) -> None:
        """Lets go of an entry that the cache has dropped."""
        del self._programs[address]

    def ir(
        self, /, *args: Any, stage: str = "optimized", format: str = "text", **kwargs: Any
    ) -> str:
        """Returns the program for these arguments, without running it.

        A TensorSpec may stand for any tensor. `stage` is "traced", "optimized",
        "partitioned" or "device", and `format` is "text" or "graphviz".
        """
        choices = _choose("stage", stage, _STAGES), _choose("format", format, _FORMATS)
        specs, template = _take_arguments((Tensor, TensorSpec), (args, kwargs), "ir")
        program = self._trace(specs, template)[0]
        if stage == "device" and all(isinstance(x, Tensor) for x in specs):
            program.plan(specs)  # A sharded device goes by layouts, which types do not tell.
        return program.text(*choices)

    def bind(self, jitted: _core.Jitted[Any], instance: object) -> object:
        """Makes a method. Each instance has its own programs, which go when it does."""
        instances, number = self._instances, id(instance)
        held = instances.get(number, (None, None))[1]
        programs = held() if callable(held) else held
        if programs is None:
            try:
                reference = weakref.ref(instance, lambda _: instances.pop(number, None))
            except TypeError:
                return types.MethodType(jitted, instance)
            programs = _Programs()
            instances[number] = reference, programs
        method = types.MethodType(self._function, instance)
        bound: _core.Jitted[Any] = _core.Jitted(_Tracer(method, programs, self), programs.cache)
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

    def _trace(self, specs: list[Any], template: _tree.Template) -> tuple[_core.Program, Any, Any]:
        """Returns the fields of an entry, but for its statics."""
        rebuild: object = None
        held = template.rest.copy()

        def body(traced: list[Tensor]) -> list[Tensor]:
            nonlocal rebuild
            args, kwargs = template.fill(traced)
            result = self._function(*args, **kwargs)
            if isinstance(result, Tensor):
                return [result]
            tensors, returned = _tree.take_out(Tensor, *_tree.flatten(result, "jit"))
            is_flat = type(result) is tuple and all(isinstance(item, Tensor) for item in result)
            rebuild = tuple if is_flat else returned.fill
            _refuse_hidden_tensors(returned.rest)
            held.extend(returned.rest)
            return tensors

        program, functions = _core.trace(specs, body, PACKAGE_FOLDER)
        if self._unbound is not None:
            instance = self._function.__self__  # type: ignore[attr-defined]
            if functions or any(value is instance for value in held):
                self._unbound._hand_over(self._programs, instance)
        return program, rebuild, functions

    def _warn_of_changing_arguments(self, arguments: Arguments, statics: list[object]) -> None:
        seen = self._programs.values_seen
        if seen is None:
            return
        snapshots = {id(each.value): each for each in statics if isinstance(each, Snapshot)}
        given: list[tuple[int | str, object]] = [*enumerate(arguments[0]), *arguments[1].items()]
        for key, argument in given:
            for place, leaf in enumerate(_tree.flatten(argument, "jit")[0]):
                owner, value = (
                    (0, repr(leaf)) if is_float(leaf) else (id(leaf), snapshots.get(id(leaf)))
                )
                if value is None:
                    continue
                if (key, place) not in seen or seen[key, place][0] != owner:
                    seen[key, place] = owner, []
                values = seen[key, place][1]
                if value not in values:
                    values.append(value)
                if len(values) == _MANY_VALUES:
                    self._programs.values_seen = None
                    _warn_of_retracing(self._function, key)
                    return

    def _warn_of_changing_arrays(self) -> None:
        lasts = (entry[1][-1] for entry in self._programs.values() if entry[1])
        changes = sum(isinstance(last, ImportedArrays) and last.has_changed for last in lasts)
        if changes >= _MANY_VALUES and self._programs.values_seen is not None:
            import warnings

            self._programs.values_seen = None
            warnings.warn(
                f"jit: {getattr(self._function, '__name__', 'a function')} is traced and compiled "
                "again whenever a NumPy array that it uses changes; pass the array as an argument",
                RuntimeWarning,
                stacklevel=3,
            )

    def _hand_over(self, programs: _Programs, instance: object) -> None:
        """Has an instance hold programs that may refer to it, so that both can be collected."""
        if isinstance(getattr(instance, "__dict__", None), dict):
            vars(instance)[f"_tensorplug_programs_{id(self):x}"] = programs
            self._instances[id(instance)] = self._instances[id(instance)][0], weakref.ref(programs)


def _take_arguments(
    kinds: type | tuple[type, ...],
    arguments: Arguments,
    caller: str,
    tensors: list[Tensor] | None = None,
) -> tuple[list[Any], _tree.Template]:
    """Takes out the arguments of `kinds`, and other libraries' arrays as tensors.

    `tensors` has the tensors and arrays in order, if the arrays are converted already.
    """
    leaves, structure = _tree.flatten(arguments, caller)
    places = [place for place, leaf in enumerate(leaves) if hasattr(type(leaf), "__dlpack__")]
    for i, place in enumerate(places):
        if type(leaves[place]) is not Tensor:
            leaves[place] = asarray(leaves[place]) if tensors is None else tensors[i]
    return _tree.take_out(kinds, leaves, structure)


def _warn_of_retracing(function: Callable[..., Any], key: int | str) -> None:
    """`key` is the position or the keyword of the argument."""
    import contextlib
    import inspect
    import warnings

    if isinstance(key, int):
        with contextlib.suppress(ValueError, TypeError, IndexError):
            parameter = list(inspect.signature(function).parameters.values())[key]
            if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
                key = parameter.name
    warnings.warn(
        f"jit: {getattr(function, '__name__', 'a function')} is traced and compiled again for "
        f"each value of its argument {key!r}, {_MANY_VALUES} times so far; pass a number that "
        "changes as a 0-d tensor, and keep state in variables",
        RuntimeWarning,
        stacklevel=4,
    )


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
                "lists, tuples, namedtuples, dicts or dataclasses"
            )


def _choose(name: str, value: object, choices: tuple[str, ...]) -> int:
    word = value.strip().lower() if isinstance(value, str) else value
    if word not in choices:
        raise ValueError(f"ir: {name} must be one of {', '.join(choices)}; got {value!r}")
    return choices.index(word)
