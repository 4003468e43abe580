"""The table from PyTorch's ops to ours, with a file for each family.

A row is the function of a functional overload. It takes the overload's arguments, with our
tensors in place of PyTorch's and our `Device` as a factory's `device`, and follows PyTorch's rules
for dtypes. It may return a view of an input, or the input itself. For a case that it lacks it
returns NotImplemented. It reads no value unless the result's shape depends on one, so it can be
traced.
"""

from . import arithmetic, copies, factories, products, reductions, views  # noqa: F401
from .seeds import next_seed, set_seed_provider
from .table import TABLE

__all__ = ["TABLE", "next_seed", "set_seed_provider"]
