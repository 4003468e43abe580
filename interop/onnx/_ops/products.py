"""Matrix products and determinants."""

from __future__ import annotations

import tensorplug as tp
from tensorplug import Tensor

from .operands import Optional, cast
from .table import MICROSOFT, row, rows

rows(
    {
        "Det": lambda x: tp.linalg.det(x),
        "Einsum": lambda first, *others, equation: tp.einsum(equation, first, *others),
        "MatMul": lambda a, b: a @ b,
    }
)


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else cast(x * factor, x.dtype)


@row("Gemm")
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Optional = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = _times((a.mT if transA else a) @ (b.mT if transB else b), alpha)
    return product if c is None or not beta else product + _times(c, beta)


@row("FusedMatMul", domain=MICROSOFT)
def _fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    a = tp.moveaxis(a, 0, -2) if transBatchA else a
    b = tp.moveaxis(b, 0, -2) if transBatchB else b
    return _gemm(a, b, alpha=alpha, transA=transA and a.ndim > 1, transB=transB and b.ndim > 1)
