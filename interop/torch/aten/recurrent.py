"""The fused cells of LSTMs and GRUs, which PyTorch calls on any device but its CPU."""

from __future__ import annotations

import tensorplug as tp
from tensorplug import Tensor

from .checks import check_shape, require
from .dtypes import FLOATS, cast, check_dtype, same_dtype, widened
from .table import row


def _gates(gates: Tensor, bias: Tensor | None, state: Tensor, count: int) -> list[Tensor]:
    """Adds the bias, and returns each gate."""
    check_dtype(gates.dtype, FLOATS)
    same_dtype(gates, bias, state)
    require(state.ndim == 2, "the state must be a matrix")
    check_shape(gates, (state.shape[0], count * state.shape[1]), "gates")
    check_shape(bias, gates.shape[1:], "a bias")
    return _parts(gates if bias is None else widened(gates) + widened(bias), count)


def _parts(x: Tensor, count: int) -> list[Tensor]:
    wide, width = widened(x), x.shape[1] // count
    return [wide[:, i * width : (i + 1) * width] for i in range(count)]


def _joined(parts: list[Tensor], like: Tensor) -> Tensor:
    return cast(tp.concat(parts, axis=1), like.dtype)


@row("_thnn_fused_lstm_cell")
def _lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    of_input, of_state = (
        _gates(input_gates, input_bias, cx, 4),
        _gates(hidden_gates, hidden_bias, cx, 4),
    )
    i, f, c, o = map(tp.add, of_input, of_state)
    i, f, c, o = tp.nn.sigmoid(i), tp.nn.sigmoid(f), tp.tanh(c), tp.nn.sigmoid(o)
    cy = f * widened(cx) + i * c
    return cast(o * tp.tanh(cy), cx.dtype), cast(cy, cx.dtype), _joined([i, f, c, o], cx)


@row("_thnn_fused_lstm_cell_backward_impl")
def _lstm_cell_backward(
    grad_hy: Tensor | None,
    grad_cy: Tensor | None,
    cx: Tensor,
    cy: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    i, f, c, o = _parts(workspace, 4)
    of_h, of_c = (widened(tp.zeros_like(cx) if g is None else g) for g in (grad_hy, grad_cy))
    t = tp.tanh(widened(cy))
    of_c = of_c + of_h * o * (1 - t * t)
    of_i, of_f = of_c * c * i * (1 - i), of_c * widened(cx) * f * (1 - f)
    of_gates = _joined([of_i, of_f, of_c * i * (1 - c * c), of_h * t * o * (1 - o)], cx)
    return of_gates, cast(of_c * f, cx.dtype), tp.sum(of_gates, axis=0) if has_bias else None


@row("_thnn_fused_gru_cell")
def _gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_r, input_z, input_n = _gates(input_gates, input_bias, hx, 3)
    hidden_r, hidden_z, hidden_n = _gates(hidden_gates, hidden_bias, hx, 3)
    r, z, h = tp.nn.sigmoid(input_r + hidden_r), tp.nn.sigmoid(input_z + hidden_z), widened(hx)
    n = tp.tanh(input_n + r * hidden_n)
    return cast(n + z * (h - n), hx.dtype), _joined([r, z, n, h, hidden_n], hx)


@row("_thnn_fused_gru_cell_backward")
def _gru_cell_backward(
    grad_hy: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    r, z, n, h, hidden_n = _parts(workspace, 5)
    grad = widened(grad_hy)
    of_n = grad * (1 - z) * (1 - n * n)
    of_r, of_z = of_n * hidden_n * r * (1 - r), grad * (h - n) * z * (1 - z)
    of_gates = [_joined([of_r, of_z, last], grad_hy) for last in (of_n, of_n * r)]
    of_biases = [tp.sum(each, axis=0) if has_bias else None for each in of_gates]
    return *of_gates, cast(grad * z, grad_hy.dtype), *of_biases
