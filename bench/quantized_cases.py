"""Products of 8-bit integers, and with quantised weights, beside ONNX Runtime and PyTorch.

ONNX Runtime's product of uint8 and int8 is left out: on AVX2 its sums saturate.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import limits
import numpy as np
import torch
from harness import Case
from onnx_peer import onnx_op

import tensorplug as tp

THREADS = ("1", "all")

# Rows, depth and columns.
INTEGER_SIZES = [(1024, 1024, 1024), (128, 384, 1536), (3072, 768, 16), (16, 768, 3072)]
INTEGER_SIZES += [(4, 768, 3072), (1, 768, 3072)]
# Rows, depth, columns, bits and the length of a group. The last weights fit in no cache.
QUANTIZED_SIZES = [(rows, 768, 3072, 4, 32) for rows in (512, 16, 4, 1)]
QUANTIZED_SIZES += [(1, 768, 3072, 4, 128), (512, 768, 3072, 8, 64), (1, 768, 3072, 8, 64)]
QUANTIZED_SIZES += [(1, 4096, 32768, 4, 32)]

Work = Callable[[], Any]
rng = np.random.default_rng(0)


def case(name: str, ours: Work, peers: dict[str, Work], tolerance: float = 0, **rest: Any) -> Case:
    def check() -> None:
        np.testing.assert_allclose(ours(), peers["ONNX Runtime"](), 0, tolerance)

    return Case(name, 1.05, ours, peers, check=check, rounds=7, **rest)


def integers(shape: tuple[int, ...], dtype: str) -> Any:
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


def integer_cases(rows: int, depth: int, columns: int, dtype: str) -> Iterator[Case]:
    a, b = integers((rows, depth), dtype), integers((depth, columns), dtype)
    name = f"{dtype} {rows} x {depth} x {columns}"
    x, product = tp.asarray(a, device="cpu"), partial(tp.matmul, dtype=tp.int32)
    for suffix, matrix in ("", b), (", b transposed", b.T.copy().T):
        peers = {"ONNX Runtime": onnx_op("MatMulInteger", [a, b], [])}  # It needs a dense b.
        if dtype == "int8":
            peers["PyTorch"] = partial(torch._int_mm, *map(torch.from_numpy, (a, matrix)))
        yield case(name + suffix, partial(product, x, tp.from_dlpack(matrix)), peers)
    w = tp.asarray(b, device="cpu", copy=True)
    peers = {"ONNX Runtime": onnx_op("MatMulInteger", [a], [b])}
    yield case(f"{name}, b constant", partial(tp.jit(lambda x: product(x, w)), x), peers)


def quantized_case(rows: int, depth: int, columns: int, bits: int, group: int) -> Case:
    x = rng.standard_normal((rows, depth), np.float32)
    w = integers((columns, depth * bits // 8), "uint8")
    scales = rng.random((columns, depth // group), np.float32) / 2**bits
    arrays = x, w, scales, -(2 ** (bits - 1)) * scales
    tensors = [tp.asarray(array, device="cpu", copy=True) for array in arrays]
    peer = onnx_op(
        "MatMulNBits",
        [x],
        [w.reshape(*scales.shape, -1), scales.ravel()],
        domain="com.microsoft",
        K=depth,
        N=columns,
        bits=bits,
        block_size=group,
        accuracy_level=1,  # In float32.
    )
    return case(
        f"{bits} bits in groups of {group}, {rows} x {depth} x {columns}",
        partial(tp.op("nn.quantized_matmul"), *tensors, bits=bits),
        {"ONNX Runtime": peer},
        tolerance=1e-3,
        limit=limits.traffic(w.nbytes + 2 * scales.nbytes, 0) if rows == 1 else None,
    )


def cases() -> Iterator[Case]:
    for dtype in "int8", "uint8":
        for size in INTEGER_SIZES:
            yield from integer_cases(*size, dtype)
    for sizes in QUANTIZED_SIZES:
        yield quantized_case(*sizes)
