"""Matrix products."""

from __future__ import annotations

import tensorplug as tp
from tensorplug import Tensor

from .dtypes import HALVES, NUMERIC, Number, cast, check_dtype, fitted, same_dtype, widened
from .table import row, rows

_wide_matmul = tp.op("wide_matmul")


def _check(a: Tensor, b: Tensor, ranks: tuple[int, int]) -> None:
    if (a.ndim, b.ndim) != ranks or (ranks[0] == 3 and a.shape[0] != b.shape[0]):
        raise RuntimeError(
            f"expected a {ranks[0]}-d and a {ranks[1]}-d tensor of one batch size, "
            f"but got shapes {list(a.shape)} and {list(b.shape)}"
        )
    if a.dtype is not b.dtype or a.dtype not in NUMERIC:
        same_dtype(a, b)
        check_dtype(a.dtype, NUMERIC)


def _product(a: Tensor, b: Tensor, ranks: tuple[int, int]) -> Tensor:
    _check(a, b, ranks)
    return a @ b


def _unrounded(x: Tensor, a: Tensor, b: Tensor, ranks: tuple[int, int]) -> Tensor:
    """A product to be added to `x`. That of halves stays in float32 until after the sum."""
    _check(a, b, ranks)
    if x.dtype is not a.dtype:
        same_dtype(x, a)
    return _wide_matmul(a, b) if a.dtype in HALVES else a @ b


def _accumulate(x: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    """beta * x + alpha * product. A factor of 0 drops its term, with any NaN in it."""
    if alpha != 1:
        product = product * fitted(alpha, product.dtype) if alpha else tp.zeros_like(product)
    if beta == 1:
        total = product + x
    elif beta == 0:
        total = product + tp.zeros_like(x)
    else:
        total = product + widened(x) * fitted(beta, product.dtype)
    if total.shape != product.shape:
        raise RuntimeError(f"cannot expand shape {list(x.shape)} to {list(product.shape)}")
    return cast(total, x.dtype)


@row("addmm")
def _addmm(x: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _accumulate(x, _unrounded(x, mat1, mat2, (2, 2)), beta, alpha)


@row("addmv")
def _addmv(x: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _accumulate(x, _unrounded(x, mat, vec, (2, 1)), beta, alpha)


@row("baddbmm")
def _baddbmm(
    x: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    return _accumulate(x, _unrounded(x, batch1, batch2, (3, 3)), beta, alpha)


@row("addbmm")
def _addbmm(
    x: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    products = _unrounded(x, batch1, batch2, (3, 3))
    return _accumulate(x, tp.sum(products, axis=0, dtype=products.dtype), beta, alpha)


@row("_int_mm")
def _int_mm(x: Tensor, mat2: Tensor) -> Tensor:
    if x.dtype is tp.uint8 and mat2.dtype is tp.int8:
        x, mat2 = cast(x, tp.int16), cast(mat2, tp.int16)
    else:
        check_dtype(x.dtype, frozenset({tp.int8}))
    _check(x, mat2, (2, 2))
    return _wide_matmul(x, mat2)


rows(
    {
        "mm": lambda x, mat2: _product(x, mat2, (2, 2)),
        "bmm": lambda x, mat2: _product(x, mat2, (3, 3)),
        "mv": lambda x, vec: _product(x, vec, (2, 1)),
        "dot": lambda x, tensor: _product(x, tensor, (1, 1)),
        "vdot": lambda x, other: _product(tp.conj(x), other, (1, 1)),
    }
)
