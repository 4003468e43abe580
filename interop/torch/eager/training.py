"""The ops behind the optimizers' `fused=True`, which transformers uses, and `GradScaler`.

They update lists of tensors, so they have no functional row in the table.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import tensorplug as tp

from .. import _storage
from .._aten.dtypes import cast, widened

Numbers = dict[str, tp.Tensor]
# From a weight, its gradient, its state and the numbers, it gives the new weight and state.
Rule = Callable[..., list[tp.Tensor]]


def _adam(
    weight: tp.Tensor, grad: tp.Tensor, state: list[tp.Tensor], n: Numbers, is_decoupled: bool
) -> list[tp.Tensor]:
    """The state is the two moments, and for AMSGrad the greatest second."""
    first, second, *greatest = state
    if is_decoupled:
        weight = weight * (1 - n["lr"] * n["weight_decay"])
    else:
        grad = grad + weight * n["weight_decay"]
    first = first + (grad - first) * n["rest1"]
    second = second + (grad * grad - second) * n["rest2"]
    greatest = [tp.maximum(x, second) for x in greatest]
    bias1, bias2 = (-tp.expm1(n["step"] * tp.log1p(-n[name])) for name in ("rest1", "rest2"))
    spread = tp.sqrt(greatest[0] if greatest else second) / tp.sqrt(bias2) + n["eps"]
    return [weight - first / spread * (n["lr"] / bias1), first, second, *greatest]


def _sgd(
    weight: tp.Tensor,
    grad: tp.Tensor,
    state: list[tp.Tensor],
    n: Numbers,
    nesterov: bool,
    is_first_step: bool,
) -> list[tp.Tensor]:
    grad = grad + weight * n["weight_decay"]
    if state:
        state = [grad if is_first_step else state[0] * n["momentum"] + grad * (1 - n["dampening"])]
        grad = grad + state[0] * n["momentum"] if nesterov else state[0]
    return [weight - grad * n["lr"], *state]


def _adagrad(
    weight: tp.Tensor, grad: tp.Tensor, state: list[tp.Tensor], n: Numbers
) -> list[tp.Tensor]:
    grad = grad + weight * n["weight_decay"]
    total = state[0] + grad * grad
    rate = n["lr"] / (1 + (n["step"] - 1) * n["lr_decay"])
    return [weight - grad / (tp.sqrt(total) + n["eps"]) * rate, total]


@tp.jit
def _step(
    rule: Rule, old: list[tp.Tensor], numbers: Numbers, maximize: bool, **flags: bool
) -> list[tp.Tensor]:
    """`old` is the weight, its gradient and its state. The gradient is new only if it is scaled."""
    weight, grad, *state = map(widened, old)
    n = {name: cast(x, weight.dtype) for name, x in numbers.items()}
    if "grad_scale" in n:
        grad = grad / n["grad_scale"]
    weight, *state = rule(weight, -grad if maximize else grad, state, n, **flags)
    new = [cast(x, before.dtype) for x, before in zip([weight, grad, *state], old, strict=True)]
    return new if "grad_scale" in n else [new[0], *new[2:]]


def _update(
    rule: Rule, columns: Sequence[list[Tensor]], steps: list[Tensor] | None, **options: Any
) -> None:
    skip = options.pop("found_inf", None)
    if skip is not None and skip.item():
        return
    flags = {name: x for name, x in options.items() if isinstance(x, bool)}
    numbers = {
        name: tp.asarray(float(x), device="cpu")
        for name, x in options.items()
        if x is not None and name not in flags
    }
    for place, (*tensors,) in enumerate(zip(*columns, strict=True)):
        if steps is not None:
            step = steps[place]
            numbers["step"] = _storage.import_cpu(step) if step.is_cpu else _storage.read(step)
        new = _step(rule, list(map(_storage.read, tensors)), numbers, **flags)
        if len(new) < len(tensors):
            del tensors[1]
        for t, x in zip(tensors, new, strict=True):
            _storage.write(t, x, is_new=True)


def _fused_adam(
    *lists: list[Tensor], amsgrad: bool, beta1: float, beta2: float, **options: Any
) -> None:
    # A beta is so near 1 that float32 would lose its digits, so the rule gets 1 - beta.
    columns = lists[: 5 if amsgrad else 4]
    _update(_adam, columns, lists[5], rest1=1 - beta1, rest2=1 - beta2, **options)


def _unscale(grads: list[Tensor], found_inf: Tensor, inv_scale: Tensor) -> None:
    for grad in grads:
        found_inf.masked_fill_(~grad.isfinite().all(), 1)
        grad.mul_(inv_scale.reshape(()))


def _update_scale(
    scale: Tensor, streak: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    failed, is_due = found_inf.reshape(scale.shape) != 0, streak + 1 == interval
    grown = scale * growth
    scale.copy_(torch.where(failed, scale * backoff, grown.where(is_due & grown.isfinite(), scale)))
    streak.copy_((streak + 1).masked_fill(failed | is_due, 0))
    return scale


_OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "_fused_adam_": functools.partial(_fused_adam, is_decoupled=False),
    "_fused_adamw_": functools.partial(_fused_adam, is_decoupled=True),
    # Without momentum, the third list is empty.
    "_fused_sgd_": lambda *lists, **options: _update(
        _sgd, lists if lists[2] else lists[:2], None, **options
    ),
    "_fused_adagrad_": lambda *lists, **options: _update(_adagrad, lists[:3], lists[3], **options),
}
_OVERLOADS = ("", ".tensor_lr")
# By the name of the overload.
KERNELS: dict[str, Callable[..., Any]] = {
    **{name + overload: kernel for name, kernel in _OPTIMIZERS.items() for overload in _OVERLOADS},
    "_amp_foreach_non_finite_check_and_unscale_": _unscale,
    "_amp_update_scale_": _update_scale,
}
