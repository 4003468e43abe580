"""Python functions that a program calls, and the types that stand for tensors."""

from __future__ import annotations

from operator import index

from tensorplug import _core, _tree
from tensorplug._conversion import asarray
from tensorplug._core import Device, Tensor
from tensorplug._dtypes import to_dtype

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, SupportsIndex

    from tensorplug._core import DTypeLike


class TensorSpec:
    """The shape, dtype and device of a tensor, for `ir` and `host_call`.

    A dimension is None if it differs between the components of the device.
    """

    __slots__ = ("device", "dtype", "shape")

    def __init__(
        self,
        shape: SupportsIndex | Sequence[SupportsIndex | None],
        dtype: DTypeLike,
        *,
        device: Device | str | None = None,
    ) -> None:
        dims: Any = shape if hasattr(shape, "__iter__") else (shape,)
        try:
            self.shape = tuple(None if dim is None else index(dim) for dim in dims)
        except TypeError:
            raise TypeError(f"TensorSpec: expected a shape of integers, got {shape!r}") from None
        if any(dim is not None and not 0 <= dim < 2**63 for dim in self.shape):
            raise ValueError(f"TensorSpec: a dimension of {self.shape} is out of range")
        self.dtype = to_dtype("TensorSpec", dtype)
        self.device = None if device is None else _core.device(device)

    def __repr__(self) -> str:
        return f"tensorplug.TensorSpec({self.shape}, {self.dtype!r}, device={self.device!r})"


def host_call(function: Callable[..., object], /, *args: object, returns: object = None) -> Any:
    """Calls `function(*args)` on the host: at once, or at every run of a jitted function.

    It gets a CPU copy of each tensor. `returns` states what it gives back: None, or
    TensorSpecs and tensors, alone or nested, whose types the results have. A spec with no
    device stands for that of the first tensor in `args`.
    """
    if not callable(function):
        raise TypeError(f"host_call: expected a function, got {type(function).__name__}")
    tensors, template = _tree.take_out(Tensor, *_tree.flatten(args, "host_call"))
    stated, structure = ([], None) if returns is None else _tree.flatten(returns, "host_call")
    specs = []
    for spec in stated:
        if not isinstance(spec, (Tensor, TensorSpec)):
            raise TypeError(
                f"host_call: returns must hold TensorSpecs or tensors, not {type(spec).__name__}"
            )
        device = spec.device or (tensors[0].device if tensors else None)
        specs.append(TensorSpec(spec.shape, spec.dtype, device=device))
    has_results = returns is not None

    def run(inputs: list[Tensor]) -> list[Tensor]:
        result = function(*template.fill(inputs))
        values = _tree.leaves_like(structure, result, "host_call") if has_results else []
        # An array keeps its dtype, so that a wrong one is reported and not cast.
        results = [
            asarray(value, dtype=None if hasattr(value, "dtype") else spec.dtype, device="cpu")
            for value, spec in zip(values, specs, strict=True)
        ]
        for tensor in results:
            _core.check_untracked(tensor, "host_call", "its function's result")
        return results

    results = _core.host_call(run, tensors, specs)
    return _tree.unflatten(structure, results) if has_results else None
