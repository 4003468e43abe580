"""Traces functions into programs, one for each signature of their arguments."""

from __future__ import annotations

import os
import sys

from tensorplug import _core, _tree
from tensorplug._conversion import asarray
from tensorplug._core import Device, DType, Tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, SupportsIndex, TypeVar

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
    import functools

    if not callable(function):
        raise TypeError(f"jit: expected a function, got {type(function).__name__}")
    cache: list[_core.Entry] = []
    jitted: _core.Jitted[Result] = _core.Jitted(Tracer(function, cache), cache)
    functools.update_wrapper(jitted, function, updated=())
    return jitted


class TensorSpec:
    """The shape, dtype and device of a tensor, for `ir` and `host_call`.

    A dimension is None if it differs between the components of the device.
    """

    __slots__ = ("device", "dtype", "shape")

    def __init__(
        self,
        shape: SupportsIndex | Sequence[SupportsIndex | None],
        dtype: DType,
        device: Device | str | None = None,
    ) -> None:
        from operator import index

        dims: Any = shape if hasattr(shape, "__iter__") else (shape,)
        try:
            self.shape = tuple(None if dim is None else index(dim) for dim in dims)
        except TypeError:
            raise TypeError(f"TensorSpec: expected a shape of integers, got {shape!r}") from None
        if any(dim is not None and not 0 <= dim < 2**63 for dim in self.shape):
            raise ValueError(f"TensorSpec: a dimension of {self.shape} is out of range")
        if not isinstance(dtype, DType):
            raise TypeError(
                f"TensorSpec: expected a dtype such as tensorplug.float32, got {dtype!r}"
            )
        self.dtype = dtype
        self.device = None if device is None else _core.device(device)

    def __repr__(self) -> str:
        return f"tensorplug.TensorSpec({self.shape}, {self.dtype!r}, {self.device!r})"


def host_call(function: Callable[..., object], /, *args: object, returns: object = None) -> Any:
    """Calls `function(*args)` on the host: at once, or at every run of a jitted function.

    It gets a CPU copy of each tensor. `returns` states what it gives back: None, or
    TensorSpecs and tensors, alone or nested, whose types the results have. A spec with no
    device stands for that of the first tensor in `args`.
    """
    if not callable(function):
        raise TypeError(f"host_call: expected a function, got {type(function).__name__}")
    tensors, layout = _split(args, "host_call", Tensor)
    stated, structure = ([], None) if returns is None else _tree.flatten(returns, "host_call")
    specs = []
    for spec in stated:
        if not isinstance(spec, (Tensor, TensorSpec)):
            raise TypeError(
                f"host_call: returns must hold TensorSpecs or tensors, not {type(spec).__name__}"
            )
        device = spec.device or (tensors[0].device if tensors else None)
        specs.append(TensorSpec(spec.shape, spec.dtype, device))
    has_results = returns is not None

    def run(inputs: list[Tensor]) -> list[Tensor]:
        result = function(*layout(inputs))
        values = _tree.leaves_like(structure, result, "host_call") if has_results else []
        # An array keeps its dtype, so that a wrong one is reported and not cast.
        return [
            asarray(value, dtype=None if hasattr(value, "dtype") else spec.dtype, device="cpu")
            for value, spec in zip(values, specs, strict=True)
        ]

    results = _core.host_call(run, tensors, specs)
    return _tree.unflatten(structure, results) if has_results else None


class Tracer:
    """The part of a jitted function that is written in Python."""

    __slots__ = ("_cache", "_function", "_instances")

    def __init__(self, function: Callable[..., Any], cache: list[_core.Entry]) -> None:
        self._function = function
        self._cache = cache
        # Of a method, by the id of each instance: a weak reference to it, and its cache.
        self._instances: dict[int, tuple[object, list[_core.Entry]]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors, layout = _split((args, kwargs), "jit", Tensor, arrays=True)
        if _core.is_recording():
            args, kwargs = layout(tensors)
            return self._function(*args, **kwargs)
        key = layout.key()
        entry = _core.find_entry(self._cache, key, tensors)
        if entry is None:
            entry = self._trace(tensors, layout, key)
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
        specs, layout = _split((args, kwargs), "ir", (Tensor, TensorSpec), arrays=True)
        return self._trace(specs, layout, None)[0].text(*choices)

    def bind(self, jitted: _core.Jitted[Any], instance: object) -> object:
        """Makes a method. Each instance has its own programs, which go when it does."""
        import types
        import weakref

        instances, number = self._instances, id(instance)
        if number not in instances:
            try:
                reference = weakref.ref(instance, lambda _: instances.pop(number, None))
            except TypeError:
                return types.MethodType(jitted, instance)
            instances.setdefault(number, (reference, []))
        cache = instances[number][1]
        method = types.MethodType(self._function, instance)
        bound: _core.Jitted[Any] = _core.Jitted(Tracer(method, cache), cache)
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

    def _trace(self, specs: list[Any], layout: _Layout, key: object) -> _core.Entry:
        rebuild: object = None

        def body(traced: list[Tensor]) -> list[Tensor]:
            nonlocal rebuild
            args, kwargs = layout(traced)
            result = self._function(*args, **kwargs)
            if isinstance(result, Tensor):
                return [result]
            tensors, rebuild = _split(result, "jit", Tensor)
            if type(result) is tuple and all(isinstance(item, Tensor) for item in result):
                rebuild = tuple
            return tensors

        program, host_functions = _core.trace(specs, body, _PACKAGE_FOLDER)
        # The patterns, in which the program itself marks the place of each tensor.
        arguments, keywords = layout([program] * len(specs))
        return program, key, arguments, keywords, rebuild, host_functions


class _Layout:
    """A tree without its tensors. Calling it puts others in their places."""

    __slots__ = ("statics", "structure")

    def __init__(self, structure: Any, statics: list[tuple[int, Any]]) -> None:
        self.structure = structure
        self.statics = statics  # Each with its place among the leaves.

    def __call__(self, tensors: list[Any]) -> Any:
        leaves = list(tensors)
        for place, value in self.statics:
            leaves.insert(place, value)
        return _tree.unflatten(self.structure, leaves)

    def key(self) -> object:
        """Equal for trees that a function cannot tell apart but by their tensors."""
        statics = []
        for place, value in self.statics:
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
        return statics, self.structure


def _split(
    tree: object, caller: str, kinds: type | tuple[type, ...], arrays: bool = False
) -> tuple[list[Any], _Layout]:
    """Takes out the leaves of `kinds` and, if `arrays`, other libraries' arrays as tensors."""
    leaves, structure = _tree.flatten(tree, caller)
    tensors, statics = [], []
    for place, leaf in enumerate(leaves):
        if isinstance(leaf, kinds):
            tensors.append(leaf)
        elif arrays and hasattr(type(leaf), "__dlpack__"):
            tensors.append(asarray(leaf))
        else:
            statics.append((place, leaf))
    return tensors, _Layout(structure, statics)


def _choose(name: str, value: object, choices: tuple[str, ...]) -> int:
    word = value.strip().lower() if isinstance(value, str) else value
    if word not in choices:
        raise ValueError(f"ir: {name} must be one of {', '.join(choices)}; got {value!r}")
    return choices.index(word)
