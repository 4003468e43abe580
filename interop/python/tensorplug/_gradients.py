"""Differentiation, over nested lists, tuples, dicts and dataclasses."""

from __future__ import annotations

import functools

from tensorplug import _core, _tree
from tensorplug._conversion import asarray
from tensorplug._core import Tensor, Variable
from tensorplug._dtypes import INEXACT, REAL_FLOATING
from tensorplug._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any


class GradientTape:
    """Records, inside a `with` block, the ops on watched tensors and on variables.

    Unless it is `persistent`, it gives gradients once and frees what it saved as it does.
    """

    def __init__(self, *, persistent: bool = False) -> None:
        self._tape = _core.Tape(persistent=bool(persistent), variables=True)

    def __enter__(self) -> GradientTape:
        self._tape.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._tape.__exit__()

    def watch(self, tensors: object, /) -> None:
        """Makes a tensor, or those in a container, sources of what is recorded from now on."""
        for leaf in _tree.flatten_sources(tensors, "watch")[1]:
            if leaf is not None and not isinstance(leaf, Variable):
                self._tape.watch(leaf, None)

    def gradient(self, targets: object, sources: object, /, *, seeds: object = None) -> Any:
        """Returns the gradient of the sum of `targets`, nested as `sources` is.

        A source is a tensor or a variable; its gradient is None if no target depends on it.
        `seeds`, nested as `targets` is, weighs each element of the sum.
        """
        outputs, nesting = _tree.flatten(targets, "gradient")
        weights: list[Tensor | None] = [None] * len(outputs)
        if seeds is not None:
            given = _tree.leaves_like(nesting, seeds, "gradient: seeds")
            weights = [
                _on_device_of(seed, output) for seed, output in zip(given, outputs, strict=True)
            ]
        _, leaves, structure = _tree.flatten_sources(sources, "gradient")
        return _tree.unflatten(structure, _gradients(self._tape, outputs, weights, leaves))


def value_and_grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Returns a function that gives the scalar that `function` returns, and its gradient.

    The gradient is nested as argument `argnums` is, or is a tuple for several. With
    `has_aux`, the value is a pair of the scalar and anything else.
    """
    return _differentiated("value_and_grad", function, argnums, has_aux, lambda *both: both)


def grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """Returns a function that gives the gradient of the scalar that `function` returns.

    The gradient is nested as argument `argnums` is, or is a tuple for several. With
    `has_aux`, both functions return a pair, whose second item is the same.
    """

    def select(value: Any, gradient: Any) -> Any:
        return (gradient, value[1]) if has_aux else gradient

    return _differentiated("grad", function, argnums, has_aux, select)


def jvp(
    function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], /
) -> tuple[Any, Any]:
    """Returns `function(*primals)` and its derivative along `tangents`, in forward mode.

    A primal whose tangent is None is held constant.
    """
    check_call("jvp", function, primals)
    leaves, sources, structure = _tree.flatten_sources(tuple(primals), "jvp")
    tape = _core.Tape(forward=True)
    for i, tangent in enumerate(_tree.leaves_like(structure, tangents, "jvp: tangents")):
        is_setting = sources[i] is not leaves[i]
        if is_setting and isinstance(leaves[i], float) and tangent is not None:
            raise TypeError(
                "jvp: a float beside tensors in a dataclass is constant; give it the tangent "
                "None, or make it a tensor"
            )
        if tangent is not None and not is_setting:
            leaves[i] = _source("jvp", leaves[i])
            tape.watch(leaves[i], _on_device_of(tangent, leaves[i]))
    with tape:
        result = function(*_tree.unflatten(structure, leaves))

    def tangent_of(output: object) -> Tensor | None:
        if not isinstance(output, Tensor):
            return None
        tangent = tape.tangent(output)
        return ops.zeros_like(output) if tangent is None else tangent

    outputs, nesting = _tree.flatten(result, "jvp")
    return result, _tree.unflatten(nesting, [tangent_of(output) for output in outputs])


def with_derivative(
    function: Callable[..., Any], backward: Callable[..., Any], /
) -> Callable[..., Any]:
    """Returns `function` with `backward` as its derivative, in both modes.

    `backward(cotangent, result, *args, **kwargs)` returns a tuple with the cotangent of each
    positional argument, or None for zero. It must be linear in `cotangent`.
    """
    check_call("with_derivative", function)
    check_call("with_derivative", backward)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not _core.is_recording():
            return function(*args, **kwargs)
        inputs, given = _take_tensors((args, kwargs))
        stopped = given.fill([ops.stop_gradient(tensor) for tensor in inputs])[0]
        outputs, made = _take_tensors(function(*stopped, **kwargs))
        positional = _tree.flatten(args, "with_derivative")[1]
        count = len(outputs)

        # It holds no tensor, since a program may call it long after the trace.
        def pull_back(tensors: list[Tensor]) -> list[Tensor | None]:
            cotangents = tensors[:count]
            args, kwargs = given.fill(tensors[count:])
            pulled = backward(made.fill(cotangents), made.fill(tensors[-count:]), *args, **kwargs)
            if len(args) == 1 and not isinstance(pulled, tuple):
                pulled = (pulled,)
            leaves = _leaves_or_none(positional, pulled)
            found = [leaves[i] if i < len(leaves) else None for i in given.places]
            # The function ran on inputs whose gradients were stopped. So passing the cotangents on
            # to its outputs reaches only what it got by other ways, such as a closure.
            return [*found, *cotangents]

        return made.fill(_core.with_derivative(pull_back, inputs + outputs, outputs))

    return functools.update_wrapper(call, function, updated=())


def check_call(caller: str, function: object, args: object = ()) -> None:
    """Refuses what cannot be called as `function(*args)`."""
    if not callable(function):
        raise TypeError(f"{caller}: expected a function, got {type(function).__name__}")
    if not isinstance(args, (tuple, list)):
        raise TypeError(
            f"{caller}: expected a tuple of arguments, as in (x,), got {type(args).__name__}"
        )


def _take_tensors(tree: object) -> tuple[list[Tensor], _tree.Template]:
    return _tree.take_out(Tensor, *_tree.flatten(tree, "with_derivative"))


def _leaves_or_none(structure: _tree.Structure, cotangents: object) -> list[Any]:
    """The leaves of the arguments' cotangents, where one None serves a whole argument."""
    assert structure is not None
    parts = structure[2]
    if not isinstance(cotangents, (tuple, list)) or len(cotangents) != len(parts):
        raise ValueError(
            f"with_derivative: backward must return a tuple of {len(parts)} cotangents, one for "
            "each positional argument"
        )
    return [
        leaf
        for part, given in zip(parts, cotangents, strict=True)
        for leaf in (
            [None] * _tree.count_leaves(part)
            if given is None
            else _tree.leaves_like(part, given, "with_derivative")
        )
    ]


def _on_device_of(value: object, peer: object) -> Tensor | None:
    """A tangent or seed, with host data put on the device of `peer`."""
    if value is None or isinstance(value, Tensor):
        return value
    return asarray(value, device=peer.device if isinstance(peer, Tensor) else None)


def _source(caller: str, value: object) -> Tensor:
    """A view of an argument, which a tape can tell from other uses of the same tensor."""
    if isinstance(value, (str, bytes)) or callable(value):
        raise TypeError(f"{caller}: cannot differentiate with respect to a {type(value).__name__}")
    tensor = asarray(value)
    _check_inexact(caller, tensor)
    return ops.slice(tensor, (), (), ())


def _check_inexact(caller: str, source: Tensor | Variable) -> None:
    if source.dtype not in INEXACT:
        raise TypeError(
            f"{caller}: only floats and complex numbers have derivatives, not {source.dtype}"
        )


def _gradients(
    tape: _core.Tape, targets: list[Tensor], seeds: list[Tensor | None], sources: list[Any]
) -> list[Tensor | None]:
    found = iter(tape.gradient(targets, seeds, [leaf for leaf in sources if leaf is not None]))
    return [None if leaf is None else next(found) for leaf in sources]


def _loss(caller: str, value: object, has_aux: bool) -> Tensor:
    if has_aux:
        if not isinstance(value, (tuple, list)) or len(value) != 2:
            raise TypeError(f"{caller}: with has_aux, the function must return a pair")
        value = value[0]
    if not isinstance(value, Tensor):
        got = type(value).__name__
        if hasattr(value, "__float__"):
            raise TypeError(
                f"{caller}: the function must return a tensor, not a host {got}; no derivative "
                "flows through item() or tolist(), so use tensorplug's functions"
            )
    elif value.ndim != 0 or value.dtype not in REAL_FLOATING:
        got = f"{value.dtype} of shape {value.shape}"
    else:
        return value
    raise TypeError(f"{caller}: the function must return a real floating-point scalar, not {got}")


def _differentiated(
    caller: str,
    function: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    select: Callable[[Any, Any], Any],
) -> Callable[..., Any]:
    check_call(caller, function)
    several = isinstance(argnums, (tuple, list, range))
    numbers: tuple[Any, ...] = (*argnums,) if several else (argnums,)  # type: ignore[misc]
    if not all(isinstance(number, int) for number in numbers):
        raise TypeError(f"{caller}: argnums must be an int or a tuple of them, not {argnums!r}")

    def call(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(
                f"{caller}: argnums is {argnums}, but the call has {len(args)} positional arguments"
            )
        chosen = {number % len(args): args[number] for number in numbers}
        if len(chosen) < len(numbers):
            raise ValueError(f"{caller}: argnums {argnums} names an argument twice")
        leaves, sources, structure = _tree.flatten_sources(chosen, caller)
        tape = _core.Tape(variables=any(isinstance(source, Variable) for source in sources))
        for i, source in enumerate(sources):
            if isinstance(source, Variable):
                _check_inexact(caller, source)
            elif source is not None:
                leaves[i] = sources[i] = _source(caller, source)
                tape.watch(sources[i], None)
        chosen = _tree.unflatten(structure, leaves)
        with tape:
            value = function(*[chosen.get(i, arg) for i, arg in enumerate(args)], **kwargs)
        found = _gradients(tape, [_loss(caller, value, has_aux)], [None], sources)
        for i, source in enumerate(sources):
            if found[i] is None and source is not None:
                found[i] = ops.zeros_like(source.read() if isinstance(source, Variable) else source)
        gradients = tuple(_tree.unflatten(structure, found).values())
        return select(value, gradients if several else gradients[0])

    return functools.update_wrapper(call, function, updated=())
