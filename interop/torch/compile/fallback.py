"""Runs an op that has no row, in a compiled graph, on PyTorch's CPU kernel."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import torch

import tensorplug as tp
from tensorplug._scopes import timed_fallback

from .. import _schemas, _storage
from .._aten.dtypes import THEIRS, ours
from .._schemas import Op, mapped

_is_tracing = contextvars.ContextVar("is_tracing", default=False)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    token = _is_tracing.set(True)
    try:
        yield
    finally:
        _is_tracing.reset(token)


def run_on_host(
    op: Op,
    device: tp.Device,
    dtypes: Sequence[torch.dtype],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    seed: tp.Tensor | None = None,
) -> Any:
    """Runs PyTorch's CPU kernel, as a host call if this is a trace.

    `dtypes` are PyTorch's for the tensors among the arguments, which the device may have narrowed.
    """
    inputs: list[tp.Tensor] = []
    mapped(tp.Tensor, inputs.append, (args, kwargs, seed))

    def call(tensors: Sequence[torch.Tensor], where: str) -> Any:
        items = iter(tensors)
        wide = iter(dtypes)
        given, options = mapped(tp.Tensor, lambda _: next(items).to(next(wide)), (args, kwargs))
        if "device" in _schemas.names(op):
            options["device"] = torch.device(where)
        return _schemas.with_tensors_for_numbers(op, given)(*given, **options)

    def run(*tensors: tp.Tensor) -> Any:
        tp.fallback.note(op.name(), device)
        return timed_fallback(op.name(), device, lambda: tensors, lambda: run_on_copies(tensors))

    def run_on_copies(tensors: Sequence[tp.Tensor]) -> Any:
        copies = [torch.from_dlpack(tp.asarray(x, device="cpu", copy=True)) for x in tensors]
        with torch.random.fork_rng([], enabled=seed is not None):
            if seed is not None:
                torch.default_generator.manual_seed(int(copies[-1]))
            result = call(copies, "cpu")
        return mapped(torch.Tensor, lambda t: _storage.import_cpu(t).to_device(device), result)

    if not _is_tracing.get():
        return run(*inputs)
    result = call(
        [torch.empty(x.shape, dtype=THEIRS[x.dtype], device="meta") for x in inputs], "meta"
    )
    specs = [
        tp.TensorSpec(tuple(t.shape), ours(t.dtype), device=device)
        for t in _schemas.tensors_in(result)
    ]

    def run_flat(*tensors: tp.Tensor) -> list[tp.Tensor]:
        results: list[tp.Tensor] = []
        mapped(tp.Tensor, results.append, run(*tensors))
        return results

    traced = iter(tp.host_call(run_flat, *inputs, returns=specs))
    return mapped(torch.Tensor, lambda _: next(traced), result)
