"""The table from PyTorch's ops to ours, with a file for each family.

A row is the function of a functional overload. It takes the overload's arguments, with our
tensors in place of PyTorch's and our `Device` as a factory's `device`, and follows PyTorch's rules
for dtypes. It may return a view of an input, or the input itself. For a case that it lacks it
returns NotImplemented. It reads no value unless the result's shape depends on one, so it can be
traced.
"""

import torch

from . import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    convolution,
    copies,
    counting,
    distances,
    embeddings,
    factories,
    fourier,
    indexing,
    linalg,
    logic,
    losses,
    norms,
    pooling,
    products,
    reductions,
    resampling,
    sampling,
    searching,
    sorting,
    views,
)
from .table import TABLE, Function

# Rows for ops that PyTorch breaks up before a device sees them. The parts also compute what a
# gradient would need, so these are quicker when none is wanted. They have no derivatives.
WHOLE: dict[torch._ops.OpOverload, Function] = {
    torch.ops.aten.layer_norm.default: norms.layer_norm,
    torch.ops.aten.rms_norm.default: norms.rms_norm,
    torch.ops.aten.max_pool2d.default: pooling.of_rank(pooling.max_pool, 2),
    torch.ops.aten.max_pool3d.default: pooling.of_rank(pooling.max_pool, 3),
    torch.ops.aten.scaled_dot_product_attention.default: attention.attention,
}

__all__ = ["TABLE", "WHOLE"]
