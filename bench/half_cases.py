"""Products of bfloat16 and of float16, beside PyTorch and, in float16, ONNX Runtime."""

from collections.abc import Iterator
from functools import partial
from operator import matmul

import limits
import torch
from harness import Case, Work
from onnx_peer import onnx_op

import tensorplug as tp

THREADS = ("1", "all")

# Rows, depth and columns.
SIZES = [(1024, 1024, 1024), (128, 384, 1536), (3072, 768, 16), (16, 768, 3072)]
SIZES += [(4, 768, 3072), (1, 768, 3072), (1, 4096, 4096)]
# Beyond so many multiply-adds, PyTorch's float16 takes seconds unless `b` is transposed.
MOST_FOR_PYTORCH = 10**8


def case(dtype: str, rows: int, depth: int, columns: int, transposed: bool) -> Case:
    torch.manual_seed(0)
    a, b = (torch.randn(s).to(getattr(torch, dtype)) for s in [(rows, depth), (depth, columns)])
    peers: dict[str, Work] = {}
    if dtype == "float16":
        peers["ONNX Runtime"] = onnx_op("MatMul", [a.numpy(), b.numpy()], [])  # It needs a dense b.
    b = b.T.contiguous().T if transposed else b
    if dtype == "bfloat16" or transposed or rows * depth * columns < MOST_FOR_PYTORCH:
        peers["PyTorch"] = partial(matmul, a, b)
    ours = partial(matmul, tp.from_dlpack(a), tp.from_dlpack(b))

    def check() -> None:
        found, exact = torch.from_dlpack(ours()).float(), a.float() @ b.float()
        torch.testing.assert_close(found, exact, rtol=torch.finfo(a.dtype).eps, atol=1e-3)

    name = f"{dtype} {rows} x {depth} x {columns}" + (", b transposed" if transposed else "")
    limit = limits.traffic(b.nbytes, 0) if rows == 1 else None
    return Case(name, 1.05, ours, peers, limit=limit, check=check, rounds=7)


def cases() -> Iterator[Case]:
    for dtype in "bfloat16", "float16":
        for size in SIZES:
            yield from (case(dtype, *size, transposed) for transposed in (False, True))
