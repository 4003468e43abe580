"""The ops behind `Adam(fused=True)`, which transformers uses by default, and `GradScaler`.

They update lists of tensors, so they have no functional row in the table.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import tensorplug as tp

from . import _storage
from ._aten.dtypes import cast, widened


@tp.jit
def _adam_step(
    old: list[tp.Tensor],
    step: tp.Tensor,
    numbers: dict[str, tp.Tensor],
    is_decoupled: bool,
    maximize: bool,
) -> list[tp.Tensor]:
    """`old` is the weight, its gradient, the two moments, and for AMSGrad the greatest second."""
    weight, given, first, second, *greatest = map(widened, old)
    n = {name: cast(x, weight.dtype) for name, x in {"step": step, **numbers}.items()}
    if "grad_scale" in n:
        given = given / n["grad_scale"]
    grad = -given if maximize else given
    if is_decoupled:
        weight = weight * (1 - n["lr"] * n["weight_decay"])
    else:
        grad = grad + weight * n["weight_decay"]
    # A beta is near 1, so what it leaves is given in its place.
    first = first + (grad - first) * n["rest1"]
    second = second + (grad * grad - second) * n["rest2"]
    greatest = [tp.maximum(x, second) for x in greatest]
    bias1, bias2 = (-tp.expm1(n["step"] * tp.log1p(-n[name])) for name in ("rest1", "rest2"))
    spread = tp.sqrt(greatest[0] if greatest else second) / tp.sqrt(bias2) + n["eps"]
    new = [weight - first / spread * (n["lr"] / bias1), given, first, second, *greatest]
    new = [cast(x, before.dtype) for x, before in zip(new, old, strict=True)]
    return new if "grad_scale" in n else [new[0], *new[2:]]


def _adam(is_decoupled: bool, *lists: list[Tensor], **options: Any) -> None:
    skip = options.pop("found_inf", None)
    if skip is not None and skip.item():
        return
    *lists, greatest, steps = lists  # type: ignore[assignment]
    columns = [*lists, greatest] if options.pop("amsgrad") else lists
    maximize = options.pop("maximize")
    options["rest1"], options["rest2"] = 1 - options.pop("beta1"), 1 - options.pop("beta2")
    numbers = {
        name: tp.asarray(float(x), device="cpu") for name, x in options.items() if x is not None
    }
    for step, *tensors in zip(steps, *columns, strict=True):
        count = _storage.import_cpu(step) if step.is_cpu else _storage.read(step)
        new = _adam_step(list(map(_storage.read, tensors)), count, numbers, is_decoupled, maximize)
        if len(new) < len(tensors):
            del tensors[1]
        for t, x in zip(tensors, new, strict=True):
            _storage.write(t, x, is_new=True)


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


# By the name of the overload.
KERNELS: dict[str, Callable[..., Any]] = {
    "_fused_adam_": functools.partial(_adam, False),
    "_fused_adam_.tensor_lr": functools.partial(_adam, False),
    "_fused_adamw_": functools.partial(_adam, True),
    "_fused_adamw_.tensor_lr": functools.partial(_adam, True),
    "_amp_foreach_non_finite_check_and_unscale_": _unscale,
    "_amp_update_scale_": _update_scale,
}
