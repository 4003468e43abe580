"""The weights that the option `freeze` makes constants, so that a device may pack them once."""

from __future__ import annotations

import functools
import weakref

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import tensorplug as tp

# By the id of PyTorch's tensor: its state, and our constant. All graphs share that constant, and
# so the packed form that a device derives from it.
_constants: dict[int, tuple[object, tp.Tensor]] = {}


def as_constant(t: torch.Tensor) -> tp.Tensor:
    """A change that PyTorch has noticed, as by `load_state_dict`, makes a new constant."""
    state = t.data_ptr(), t.shape, t.dtype, t._version
    known = _constants.get(id(t))
    if known is None:
        weakref.finalize(t, _constants.pop, id(t))
        _watch_optimizers()
    if known is None or known[0] != state:
        known = _constants[id(t)] = state, tp.asarray(tp.from_dlpack(t.detach()), constant=True)
    return known[1]


@functools.cache
def _watch_optimizers() -> None:
    """A fused optimizer changes its weights, but not their versions."""

    def outdate(optimizer: torch.optim.Optimizer, *args: object) -> None:
        for group in optimizer.param_groups:
            for key in _constants.keys() & map(id, group["params"]):
                _constants[key] = None, _constants[key][1]

    register_optimizer_step_post_hook(torch.compiler.disable(outdate))
