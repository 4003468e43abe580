"""Linear algebra: the array API standard's linalg extension.

The matrices of a tensor are in its last two axes. Halves are computed in
float32 or better and rounded once; integers become the default float wherever
the result is not exact. Factorising a matrix that holds a NaN gives NaNs.
"""

from tensorplug import matmul, matrix_transpose, tensordot, vecdot
from tensorplug._core import LinAlgError
from tensorplug._linalg import (
    cholesky,
    cross,
    det,
    diagonal,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrix_norm,
    matrix_power,
    matrix_rank,
    outer,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
    trace,
    vector_norm,
)

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
