"""RNN, GRU and LSTM. The host loops over time, and each step is one jitted call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorplug as tp
from tensorplug import Tensor

from .elementwise import ACTIVATIONS
from .operands import Optional, cast, plus
from .quantization import rounded_to_bytes
from .table import MICROSOFT, Kind, choice, row

Activation = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Any] = {
    **{name.lower(): function for name, function in ACTIVATIONS.items()},
    "affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "relu": lambda x: tp.nn.relu(x),
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: tp.tanh(x * beta) * alpha,
    "sigmoid": lambda x: tp.nn.sigmoid(x),
    "tanh": lambda x: tp.tanh(x),
}


class _Weights(NamedTuple):
    """The recurrent weights of one direction."""

    hidden: Tensor
    bias: Optional
    peepholes: Optional


def _rnn(f: Sequence[Activation], flag: bool, w: _Weights, x: Tensor, h: Tensor) -> list[Tensor]:
    return [f[0](x + plus(h @ w.hidden.mT, w.bias))]


def _gru(
    f: Sequence[Activation], linear_before_reset: bool, w: _Weights, x: Tensor, h: Tensor
) -> list[Tensor]:
    def through(value: Tensor, part: slice) -> Tensor:
        return plus(value @ w.hidden[part].mT, None if w.bias is None else w.bias[part])

    gates, last = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
    update, reset = tp.split(f[0](x[:, gates] + through(h, gates)), 2, axis=1)
    old = reset * through(h, last) if linear_before_reset else through(reset * h, last)
    return [(1 - update) * f[1](x[:, last] + old) + update * h]


def _lstm(
    f: Sequence[Activation], input_forget: bool, w: _Weights, x: Tensor, h: Tensor, c: Tensor
) -> list[Tensor]:
    admit, emit, forget, new = tp.split(x + plus(h @ w.hidden.mT, w.bias), 4, axis=1)
    if w.peepholes is not None:
        to_admit, to_emit, to_forget = tp.split(w.peepholes, 3)
        admit, forget = admit + to_admit * c, forget + to_forget * c
    admit = f[0](admit)
    c = (1 - admit if input_forget else f[0](forget)) * c + admit * f[1](new)
    return [f[0](emit if w.peepholes is None else emit + to_emit * c) * f[2](c), c]


@functools.lru_cache(64)
def _step(
    cell: Any, activations: tuple[Any, ...], clip: float | None, flag: bool, rounds: bool
) -> Any:
    """Returns the jitted step. It gives the output, and then the new states.

    `flag` is a GRU's linear_before_reset, or an LSTM's input_forget.
    """

    def activation(function: Any, parameters: tuple[float, ...]) -> Activation:
        return lambda x: function(x if clip is None else tp.clip(x, -clip, clip), *parameters)

    f = [activation(*each) for each in activations]
    if cell is _lstm:  # The cell's state is not clipped.
        f[2] = lambda x: activations[2][0](x, *activations[2][1])

    def step(weights: _Weights, x: Tensor, is_live: Optional, *old: Tensor) -> tuple[Tensor, ...]:
        new = cell(f, flag, weights, x, rounded_to_bytes(old[0]) if rounds else old[0], *old[1:])
        if is_live is None:
            return new[0], *new
        pairs = zip(new, old, strict=True)
        return tp.where(is_live, new[0], 0), *(tp.where(is_live, *pair) for pair in pairs)

    return tp.jit(step)


def _with_parameters(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> Any:
    """Each activation that has an alpha or a beta takes the next from its list."""
    lists, found = [list(alphas), list(betas)], []
    for name in names:
        function = choice("an activation", name.lower(), _ACTIVATIONS)
        optional = list(inspect.signature(function).parameters.values())[1:]
        pairs = zip(optional, lists, strict=False)
        found.append(
            (function, tuple(rest.pop(0) if rest else each.default for each, rest in pairs))
        )
    return found


def _check(lengths: Optional, states: list[Optional], steps: int, shape: tuple[int, ...]) -> None:
    """`shape` is that of a state: directions, batch and width."""
    if wrong := [each.shape for each in states if each is not None and each.shape != shape]:
        raise ValueError(f"an initial state must have the shape {shape}, not {wrong[0]}")
    if lengths is not None:
        given = lengths.tolist()
        if lengths.shape != shape[1:2] or not all(0 <= n <= steps for n in given):
            raise ValueError(f"expected {shape[1]} lengths from 0 to {steps}, but got {given}")


def _layer(
    cell: Any, defaults: list[str], state_count: int, rounds: bool = False
) -> Callable[..., Any]:
    """Makes a layer's row. With `rounds`, the inputs and hidden states are rounded to bytes."""

    def run(
        x: Tensor,
        w: Tensor,
        r: Tensor,
        bias: Optional = None,
        lengths: Optional = None,
        initial_h: Optional = None,
        initial_c: Optional = None,
        peepholes: Optional = None,
        *,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
        linear_before_reset: int = 0,
        input_forget: int = 0,
    ) -> tuple[Tensor, ...]:
        ways = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}
        functions = _with_parameters(activations or defaults * 2, activation_alpha, activation_beta)
        initial = [initial_h, initial_c][:state_count]
        if layout:
            x, initial = x.swapaxes(0, 1), [s if s is None else s.swapaxes(0, 1) for s in initial]
        steps, batch, _ = x.shape
        x = rounded_to_bytes(x) if rounds else x
        zeros = tp.zeros((batch, r.shape[2]), dtype=x.dtype, device=x.device)
        _check(lengths, initial, steps, (w.shape[0], *zeros.shape))
        live = None if lengths is None else tp.arange(steps, device=x.device)[:, None] < lengths
        outputs, finals = [], []
        for i, way in enumerate(choice("direction", direction, ways)):
            own = tuple(functions[i * len(defaults) : (i + 1) * len(defaults)])
            step = _step(cell, own, clip, bool(linear_before_reset or input_forget), rounds)
            input_bias, hidden_bias = (None, None) if bias is None else tp.split(bias[i], 2)
            weights = _Weights(r[i], hidden_bias, None if peepholes is None else peepholes[i])
            gates = plus(x @ w[i].mT, input_bias)
            states, ys = [zeros if each is None else each[i] for each in initial], []
            for t in range(steps)[::way]:
                y, *states = step(
                    weights, gates[t], None if live is None else live[t, :, None], *states
                )
                ys.append(y)
            outputs.append(tp.stack(ys[::way]) if steps else zeros[None][:0])
            if lengths is not None:  # As for ONNX Runtime, an empty sequence ends in zeros.
                states = [tp.where(lengths[:, None] > 0, each, 0) for each in states]
            finals.append(states)
        y = tp.stack(outputs, axis=1)
        last = [tp.stack(each, axis=layout) for each in zip(*finals, strict=True)]
        return tp.moveaxis(y, 2, 0) if layout else y, *last

    return run


row("RNN", kind=Kind.STEPPED)(_layer(_rnn, ["Tanh"], 1))
row("GRU", kind=Kind.STEPPED)(_layer(_gru, ["Sigmoid", "Tanh"], 1))
_LSTM = _lstm, ["Sigmoid", "Tanh", "Tanh"], 2
row("LSTM", kind=Kind.STEPPED)(_layer(*_LSTM))
_rounding_lstm = _layer(*_LSTM, rounds=True)


@row("DynamicQuantizeLSTM", kind=Kind.STEPPED, domain=MICROSOFT)
def _quantized_lstm(x: Tensor, w: Tensor, r: Tensor, *more: Any, **attributes: Any) -> Any:
    """The weights are transposed. Their scales and zero points follow an LSTM's inputs."""

    def restored(weights: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        scale, zero = (tp.reshape(each, (weights.shape[0], -1, 1)) for each in (scale, zero))
        return (cast(weights.mT, x.dtype) - cast(zero, x.dtype)) * scale

    weights = restored(w, *more[5:7]), restored(r, *more[7:])
    return _rounding_lstm(x, *weights, *more[:5], **attributes)
