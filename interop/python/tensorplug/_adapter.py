"""Stands between the C hooks and an instance of a class that is a plugin.

It gives the methods NumPy's arrays and dtypes, runs them one at a time, and checks what they
return. A method of `Adapter` that has a hook's name declines by returning NotImplemented.
"""

from __future__ import annotations

import contextlib
import inspect
import math
import os
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorplug import _core
from tensorplug._causes import PluginFault
from tensorplug._core import DType
from tensorplug._dtypes import to_dtype
from tensorplug._numpy import numpy_dtype

_Shape = tuple[Any, ...]  # A dimension that depends on the data is None.
_RawType = tuple[_Shape, DType]

_NUMPY_DTYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 "
    "complex64 complex128"
)
_FIGURES = "in_use", "cached", "limit"


class Type(NamedTuple):
    shape: _Shape
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if dim is None else str(dim) for dim in self.shape)}]"


class Call(NamedTuple):
    """As TpCall, with types for tensors. An input that is absent is None."""

    op: str
    inputs: list[Type | None]
    attrs: dict[str, Any]
    results: list[Type]
    donated: list[bool]
    profiled: int


class Node(NamedTuple):
    """As TpNode. Its inputs and results are indices of values."""

    op: str
    inputs: list[int | None]
    attrs: dict[str, Any]
    results: range
    origin: str


class Program(NamedTuple):
    """As TpProgram. The first `num_args` values are the arguments."""

    values: list[Type]
    num_args: int
    literals: dict[int, Any]
    nodes: list[Node]
    results: list[int]


class _Kernel(NamedTuple):
    function: Callable[..., Any]
    takes_call: bool


def names_in(owner: object, attribute: str) -> list[str]:
    """Reads a list of names, which may be one string."""
    names = getattr(owner, attribute, ())
    if isinstance(names, str):
        return names.replace(",", " ").split()
    if not isinstance(names, Iterable) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"plugin: {attribute} must be a list of names, not {names!r}")
    return list(names)


def flags_of(owner: object) -> int:
    flags = 0
    for name in names_in(owner, "flags"):
        flag = _core.device_flags.get(name.lower().removeprefix("tp_device_"))
        if flag is None:
            raise ValueError(f"plugin: {name!r} is not one of {', '.join(_core.device_flags)}")
        flags |= flag
    return flags


class Adapter:
    def __init__(self, device: Any) -> None:
        self._device = device
        self.methods = [name for name in vars(Adapter) if callable(getattr(device, name, None))]
        self.flags = flags_of(device)
        dtypes = getattr(device, "dtypes", _NUMPY_DTYPES)
        dtypes = dtypes.replace(",", " ").split() if isinstance(dtypes, str) else dtypes
        held = [to_dtype("dtypes", dtype) for dtype in dtypes]
        self.dtypes = {dtype: numpy_dtype(dtype) for dtype in held}
        if not held:
            raise ValueError("dtypes is empty")
        self._flat = bool(self.flags & _core.device_flags["flat"])
        self._thread_safe = bool(self.flags & _core.device_flags["thread_safe"])
        # By dtype: whether each payload of copy_to_device has had its tensor's shape and dtype.
        self._has_type: dict[np.dtype[Any], bool] = {}
        self._released: deque[tuple[object, bool]] = deque()
        self._make_lock()
        if self.flags & _core.device_flags["fork_safe"]:
            os.register_at_fork(after_in_child=self._make_lock)

    def _make_lock(self) -> None:
        self._lock = threading.RLock()
        self._depth = 0  # How many methods the lock's holder is in.

    # ----- The two ways in. `released` has objects that the runtime is done with, each with
    # whether it is a payload.

    def enter(self, released: list[tuple[object, bool]], hook: str, *args: Any) -> Any:
        self._released.extend(released)
        released.clear()
        # A device does not warn of an overflow or a NaN.
        with np.errstate(all="ignore"):
            if self._thread_safe:
                self._free()
                return getattr(self, hook)(*args)
            try:
                with self._lock:
                    self._free_between_methods()
                    self._depth += 1
                    try:
                        return getattr(self, hook)(*args)
                    finally:
                        self._depth -= 1
            finally:
                if self._released:
                    self.release([])

    def release(self, released: list[tuple[object, bool]]) -> None:
        """Never waits: a thread that is in a method frees them on its way out."""
        self._released.extend(released)
        released.clear()
        if self._thread_safe:
            self._free()
        elif self._lock.acquire(blocking=False):
            try:
                self._free_between_methods()
            finally:
                self._lock.release()

    def _free_between_methods(self) -> None:
        if self._depth == 0:
            self._depth = 1
            try:
                self._free()
            finally:
                self._depth = 0

    def _free(self) -> None:
        while self._released:
            try:
                payload, is_payload = self._released.popleft()
            except IndexError:  # Another thread took the last.
                return
            if is_payload:
                self._call_printing_errors("deallocate", payload)

    def _call_printing_errors(self, method: str, *args: object) -> None:
        """For the hooks that cannot fail, whose exceptions are printed as those of __del__ are."""
        try:
            if hasattr(self._device, method):
                getattr(self._device, method)(*args)
        except Exception:
            traceback.print_exc()

    # ----- The hooks.

    def copy_to_device(self, data: bytearray, raw: _RawType) -> Any:
        wanted = self._type(raw)
        payload = self._device.copy_to_device(
            np.frombuffer(data, wanted.dtype).reshape(wanted.shape)
        )
        if payload is None or payload is NotImplemented:
            raise self._fault(f"copy_to_device returned {payload}, and no payload")
        has_type = self._fits(_type_of(payload), wanted)
        self._has_type[wanted.dtype] = has_type and self._has_type.get(wanted.dtype, True)
        return payload

    def copy_from_device(self, payload: Any, raw: _RawType, maker: str) -> Any:
        return _bytes_of(self._read(payload, self._type(raw), maker)[0])

    def read_range(self, payload: Any, dtype: DType, offset: int, size: int) -> Any:
        count = size // dtype.itemsize
        values = self._device.read_range(payload, offset // dtype.itemsize, count)
        if values is NotImplemented:
            return values
        return _bytes_of(self._array(values, self._type(((count,), dtype)), "read_range")[0])

    def write_range(self, payload: Any, dtype: DType, offset: int, data: bytearray) -> Any:
        values = np.frombuffer(data, self.dtypes[dtype])
        return self._device.write_range(payload, offset // dtype.itemsize, values)

    def summarize(self, payload: Any) -> Any:
        text = self._device.summarize(payload)
        return text if text is NotImplemented else str(text).encode(errors="replace")

    def wait(self, payload: Any) -> None:
        self._device.wait(payload)

    def memory(self) -> list[int]:
        figures = self._device.memory()
        if not isinstance(figures, Mapping) or not figures.keys() <= {*_FIGURES}:
            raise self._fault(f"memory returned {figures!r}, not a dict of {', '.join(_FIGURES)}")
        return [-1 if figures.get(name) is None else int(figures[name]) for name in _FIGURES]

    def report_timings(self) -> list[tuple[int, int]]:
        return [(call, round(seconds * 1e9)) for call, seconds in self._device.report_timings()]

    def close(self) -> None:
        self._call_printing_errors("close")

    def find_kernel(self, op: str, operands: DType, result: DType) -> Any:
        if operands not in self.dtypes or result not in self.dtypes:
            return NotImplemented
        found = self._device.find_kernel(op, self.dtypes[operands], self.dtypes[result])
        return self._kernel(found, f"find_kernel, for {op},")

    def supports(self, described: tuple[Any, ...]) -> bool:
        answer = self._device.supports(self._call(*described))
        return answer is not NotImplemented and bool(answer)

    def compile(
        self, values: list[Any], num_args: int, nodes: list[Any], results: list[int]
    ) -> Any:
        types = [self._type(raw) for raw, _ in values]
        literals = {
            i: np.frombuffer(data, types[i].dtype).reshape(())
            for i, (_, data) in enumerate(values)
            if data is not None
        }
        steps = [
            Node(op, inputs, self._attrs(attrs), range(first, first + count), origin)
            for op, inputs, attrs, first, count, origin in nodes
        ]
        program = Program(types, num_args, literals, steps, results)
        return self._kernel(self._device.compile(program), "compile")

    def compute(self, kernel: _Kernel, payloads: list[Any], described: tuple[Any, ...]) -> Any:
        """Runs a kernel or a compiled program, and returns each result's payload and shape."""
        call = self._call(*described)
        named = {**call.attrs, "call": call} if kernel.takes_call else call.attrs
        returned = kernel.function(*payloads, **named)
        if returned is NotImplemented:
            return returned
        is_list = call.op == "program" or len(call.results) > 1
        results = list(returned) if is_list and isinstance(returned, tuple | list) else [returned]
        try:
            if len(results) != len(call.results):
                raise self._fault(
                    f"{_named(call.op)} returned {len(results)} payloads for "
                    f"{len(call.results)} results"
                )
            return [
                (payload, self._checked_shape(payload, wanted, call.op))
                for payload, wanted in zip(results, call.results, strict=True)
            ]
        except BaseException:
            made = {id(x): x for x in results if all(x is not old for old in [*payloads, None])}
            self._released.extend((payload, True) for payload in made.values())
            raise

    # ----- Arguments for the methods.

    def _type(self, raw: _RawType) -> Type:
        return Type(raw[0], self.dtypes[raw[1]])

    def _attrs(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return {name: numpy_dtype(x) if isinstance(x, DType) else x for name, x in attrs.items()}

    def _call(
        self,
        op: str,
        inputs: list[_RawType | None],
        attrs: dict[str, Any],
        results: list[_RawType],
        donated: int,
        profiled: int,
    ) -> Call:
        return Call(
            op,
            [raw and self._type(raw) for raw in inputs],
            self._attrs(attrs),
            [self._type(raw) for raw in results],
            [bool(donated >> i & 1) for i in range(len(inputs))],
            profiled,
        )

    # ----- What the methods return.

    def _fault(self, text: str) -> PluginFault:
        return PluginFault(f"the class {type(self._device).__name__} is at fault: its {text}")

    def _kernel(self, function: Any, method: str) -> Any:
        if function is None or function is NotImplemented:
            return NotImplemented
        if not callable(function):
            raise self._fault(f"{method} returned {function!r}, not a function or None")
        with contextlib.suppress(TypeError, ValueError):  # A built-in may have no signature.
            return _Kernel(function, "call" in inspect.signature(function).parameters)
        return _Kernel(function, takes_call=False)

    def _fits(self, found: Type | None, wanted: Type) -> bool:
        if found is None or found.dtype != wanted.dtype:
            return False
        if self._flat and None not in wanted.shape:
            return math.prod(found.shape) == math.prod(wanted.shape)
        return len(found.shape) == len(wanted.shape) and all(
            dim in (None, own) for own, dim in zip(found.shape, wanted.shape, strict=True)
        )

    def _checked_shape(self, payload: Any, wanted: Type, op: str) -> _Shape:
        if payload is None:
            raise self._fault(
                f"{_named(op)} returned None; one that declines returns NotImplemented"
            )
        found = _type_of(payload)
        if found is not None and self._fits(found, wanted):
            return found.shape
        # A payload need not look like its tensor. Then only a copy tells, now or when it is read.
        has_type = self._has_type.get(wanted.dtype)
        if None not in wanted.shape and (found is None or has_type is False):
            return wanted.shape
        try:
            array, is_raw = self._read(payload, wanted, op)
            if not (is_raw and has_type):
                return tuple(array.shape)
        except PluginFault:
            if found is None or has_type is False:
                raise
        raise self._fault(f"{_named(op)} returned {found} for a result of {wanted}")

    def _read(self, payload: Any, wanted: Type, maker: str) -> tuple[Any, bool]:
        source = f"copy_from_device, given a payload from its {_named(maker)},"
        return self._array(self._device.copy_from_device(payload), wanted, source)

    def _array(self, returned: Any, wanted: Type, source: str) -> tuple[Any, bool]:
        """Returns host data as an array of the wanted type, and whether it was raw bytes."""
        try:
            array = np.asarray(returned if hasattr(returned, "__array__") else memoryview(returned))
        except TypeError:
            kind = type(returned).__name__
            raise self._fault(f"{source} returned a {kind}, not an array or a buffer") from None
        found = Type(array.shape, array.dtype)
        if self._fits(found, wanted):
            return array, False
        if array.dtype == np.uint8 and array.ndim == 1:
            with contextlib.suppress(ValueError):
                shape = [-1 if dim is None else dim for dim in wanted.shape]
                return np.ascontiguousarray(array).view(wanted.dtype).reshape(shape), True
        raise self._fault(f"{source} returned {found} for {wanted}")


def _named(maker: str) -> str:
    return maker if maker in ("copy_to_device", "program") else f"kernel for {maker}"


def _type_of(payload: Any) -> Type | None:
    dtype = getattr(payload, "dtype", None)
    has_type = isinstance(dtype, np.dtype) and hasattr(payload, "shape")
    return Type(tuple(payload.shape), payload.dtype) if has_type else None


def _bytes_of(array: Any) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
