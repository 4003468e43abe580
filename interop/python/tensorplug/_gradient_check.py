"""Compares whole Jacobians with central differences."""

from __future__ import annotations

from tensorplug import _core, _tree
from tensorplug._composite import pack, unpack
from tensorplug._conversion import asarray
from tensorplug._core import Tensor
from tensorplug._dtypes import COMPLEX, INEXACT
from tensorplug._gradients import GradientTape, check_call, jvp
from tensorplug._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

MAX_ENTRIES = 2**24
MAX_SIDE = 2**15

_STEP = 2.0**-20
# An entry counts as no smaller than this much of the values in its row, whose rounding
# errors its difference quotient has.
_FLOOR = 1e-3
# The most that is put down to the error of a difference quotient. More is a kink or a jump.
_MOST_NOISE = 1e-7
# The rounding error that is allowed where terms cancel, relative to the largest entry.
_ROUNDING = 1e-15

_FLOAT64, _COMPLEX128 = _core.dtypes["float64"], _core.dtypes["complex128"]


class JacobianEntry:
    """The derivative of one element of the results with respect to one of the arguments."""

    def __init__(
        self, mode: str, output: str, input: str, analytic: float, numeric: float, error: float
    ) -> None:
        self.mode = mode
        self.output = output
        self.input = input
        self.analytic = analytic
        self.numeric = numeric
        self.error = error

    def __repr__(self) -> str:
        return (
            f"the derivative of {self.output} with respect to {self.input} is "
            f"{self.analytic:.9g} in {self.mode} mode and {self.numeric:.9g} by central "
            f"differences, a relative error of {self.error:.2g}"
        )


def check_gradients(
    function: Callable[..., Any], args: Sequence[Any], /, *, tolerance: float = 1e-5
) -> JacobianEntry | None:
    """Compares the Jacobian of `function` at `args`, in both modes, with central differences.

    Arguments that hold floats or complex numbers are widened to 64 bits on their own device.
    Returns the entry with the greatest relative error, or None if the Jacobian is empty.
    Raises AssertionError with that entry if its error is above `tolerance`.
    """
    check_call("check_gradients", function, args)
    if not tolerance >= 0:
        raise ValueError(f"check_gradients: tolerance must be 0 or more, not {tolerance}")
    leaves, sources, structure = _tree.flatten_sources(tuple(args), "check_gradients")
    inputs = {i: wide for i, leaf in enumerate(sources) if (wide := _widened(leaf)) is not None}
    if not inputs:
        raise TypeError("check_gradients: no argument holds floats or complex numbers")

    def outputs_at(vector: Tensor) -> dict[int, Tensor]:
        reader = _Reader(vector)
        given = [reader.like(inputs[i]) if i in inputs else leaf for i, leaf in enumerate(leaves)]
        return _outputs(function(*_tree.unflatten(structure, given)))

    def flat(vector: Tensor) -> Tensor:
        return _flattened(outputs_at(vector))

    x = _flattened(inputs)
    outputs = outputs_at(x)
    y = _flattened(outputs)
    if x.size * y.size > MAX_ENTRIES or max(x.size, y.size) > MAX_SIDE:
        raise ValueError(
            f"check_gradients: a Jacobian of {y.size} by {x.size} is past the limit of "
            f"{MAX_ENTRIES} entries, or of {MAX_SIDE} rows or columns"
        )
    if x.size * y.size == 0:
        return None

    steps = ops.maximum(abs(x), 1) * _STEP
    numeric, coarse = _differences(flat, x, steps), _differences(flat, x, 2 * steps)
    largest = _row_maxima(numeric)
    noise = ops.minimum(4 * _row_maxima(numeric - coarse), _MOST_NOISE)
    noise = noise + _ROUNDING * ops.max(largest)
    floor = ops.maximum(largest, abs(y)[:, None] * _STEP / steps)
    entries = []
    for mode, analytic in ("reverse", _rows(flat, x)), ("forward", _columns(flat, x)):
        gap = ops.maximum(abs(analytic - numeric) - noise, 0)
        scale = ops.maximum(ops.maximum(abs(analytic), abs(numeric)), floor * _FLOOR)
        errors = ops.where(gap == 0, 0.0, gap / scale)
        errors = ops.where(ops.isnan(errors), float("inf"), errors)
        at = divmod(int(ops.argmax(errors)), x.size)
        names = _name("output", outputs, at[0]), _name("input", inputs, at[1])
        values = (matrix[at].item() for matrix in (analytic, numeric, errors))
        entries.append(JacobianEntry(mode, *names, *values))
    worst = max(entries, key=lambda entry: entry.error)
    if worst.error > tolerance:
        raise AssertionError(f"check_gradients: {worst}")
    return worst


def _row_maxima(matrix: Tensor) -> Tensor:
    finite = ops.where(ops.isfinite(matrix), abs(matrix), 0)
    return ops.max(finite, axis=1, keepdims=True)


def _basis(like: Tensor) -> Iterator[Tensor]:
    indices = ops.arange(like.size, device="cpu")
    return (asarray(indices == i, dtype=_FLOAT64) for i in range(like.size))


def _differences(flat: Callable[[Tensor], Tensor], x: Tensor, steps: Tensor) -> Tensor:
    columns = [flat(x + unit * steps) - flat(x - unit * steps) for unit in _basis(x)]
    return ops.stack(columns, axis=1) / ((x + steps) - (x - steps))


def _columns(flat: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return ops.stack([jvp(flat, (x,), (unit,))[1] for unit in _basis(x)], axis=1)


def _rows(flat: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = flat(x)
    rows = [tape.gradient(y, x, seeds=unit) for unit in _basis(y)]
    return ops.stack([ops.zeros_like(x) if row is None else row for row in rows])


def _widened(leaf: object) -> Tensor | None:
    if not isinstance(leaf, (Tensor, float, complex)) and not hasattr(leaf, "__array__"):
        return None
    tensor = asarray(leaf)
    if tensor.dtype not in INEXACT:
        return None
    wide = _COMPLEX128 if tensor.dtype in COMPLEX else _FLOAT64
    if wide not in tensor.device.dtypes:
        raise TypeError(f"check_gradients: needs {wide}, which {tensor.device} does not hold")
    return asarray(tensor, dtype=wide)


def _outputs(result: object) -> dict[int, Tensor]:
    leaves = enumerate(_tree.flatten(result, "check_gradients")[0])
    outputs = {i: leaf for i, leaf in leaves if isinstance(leaf, Tensor) and leaf.dtype in INEXACT}
    if not outputs:
        raise TypeError("check_gradients: no result is a tensor of floats or complex numbers")
    for i, output in outputs.items():
        if output.dtype not in (_FLOAT64, _COMPLEX128):
            raise TypeError(
                f"check_gradients: output {i} is {output.dtype} for 64-bit arguments, which is "
                "too coarse for central differences"
            )
    return outputs


def _pieces(tensor: Tensor, where: str = "") -> Iterator[tuple[str, Tensor]]:
    """The real tensors that hold its independent values, and what to call them."""
    if not _core.is_replicated(tensor):
        for i, part in enumerate(unpack(tensor)):
            yield from _pieces(part, f"{where} on component {i}")
    elif tensor.dtype is _COMPLEX128:
        for name, take in ("real", ops.real), ("imag", ops.imag):
            yield f"{where} ({name})", take(tensor.to_device("cpu"))
    else:
        yield where, tensor.to_device("cpu")


def _flattened(tensors: dict[int, Tensor]) -> Tensor:
    pieces = [piece for tensor in tensors.values() for _, piece in _pieces(tensor)]
    return ops.concat([ops.reshape(piece, (-1,)) for piece in pieces])


class _Reader:
    """Undoes `_flattened`, a tensor at a time."""

    def __init__(self, vector: Tensor) -> None:
        self._rest = vector

    def like(self, model: Tensor) -> Tensor:
        if not _core.is_replicated(model):
            return pack([self.like(part) for part in unpack(model)], device=model.device)
        values = self._take(model)
        if model.dtype is _COMPLEX128:
            values = values + 1j * self._take(model)
        return asarray(values, device=model.device, copy=True)

    def _take(self, model: Tensor) -> Tensor:
        values, self._rest = self._rest[: model.size], self._rest[model.size :]
        return ops.reshape(values, model.shape)


def _name(kind: str, tensors: dict[int, Tensor], place: int) -> str:
    for number, tensor in tensors.items():
        for where, piece in _pieces(tensor):
            if place >= piece.size:
                place -= piece.size
                continue
            index: list[int] = []
            for dim in reversed(piece.shape):
                place, last = divmod(place, dim)
                index.insert(0, last)
            return f"{kind} {number}{index or ''}{where}"
    raise IndexError(place)
