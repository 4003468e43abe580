"""Every op of the table as a case, beside NumPy and PyTorch.

An elementwise op needs no entry here. Any other has one in CALLS, or is in WITHOUT_PEER.
"""

import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from harness import Case

import tensorplug as tp
from tensorplug import _core

DTYPES = ("float32", "float64", "bfloat16", "int32")

# The calls use these names:
#
#   x, y    n x n, from 0.5 to 1 or from 1 to 99    big     x + 1
#   v, p    a row of x, and that row sorted         c       bool, like x
#   i, j    n indices, and indices like x           d       the dtype
#   im, f   images of 16 channels, their filters    q       4 heads of tokens
#   m       positive definite, at most 300 x 300
#
# Each entry has our statement, NumPy's and PyTorch's. None means that NumPy's is the same as ours,
# and "" that the library has none. A bare name in a statement is that library's function.
CALLS: dict[str, tuple[str, str | None, str]] = {
    "empty": ("empty((n, n), dtype=d)", None, "empty((n, n), dtype=d)"),
    "zeros": ("zeros((n, n), dtype=d)", "full((n, n), 0, d)", "zeros((n, n), dtype=d)"),
    "ones": ("ones((n, n), dtype=d)", None, "ones((n, n), dtype=d)"),
    "full": ("full((n, n), 3, dtype=d)", None, "full((n, n), 3, dtype=d)"),
    "full_like": ("full_like(x, 3)", None, "full_like(x, 3)"),
    "arange": ("arange(n * n, dtype=d)", None, "arange(n * n, dtype=d)"),
    "linspace": ("linspace(0, 9, n * n, dtype=d)", None, "linspace(0, 9, n * n, dtype=d)"),
    "eye": ("eye(n, dtype=d)", None, "eye(n, dtype=d)"),
    "random.uniform": (
        "random.uniform((n, n), 1, dtype=d)",
        "rng.random((n, n), d)",
        "rand_like(x)",
    ),
    "random.normal": (
        "random.normal((n, n), 1, dtype=d)",
        "rng.standard_normal((n, n), d)",
        "randn_like(x)",
    ),
    "random.integers": (
        "random.integers((n, n), 1, 0, 99, dtype=d)",
        "rng.integers(0, 99, (n, n), d)",
        "randint_like(x, 99)",
    ),
    "copy": ("copy(x)", "x.copy()", "x.clone()"),
    "astype": ("astype(x, float16)", None, "x.to(float16)"),
    "erf": ("erf(x)", "", "erf(x)"),
    "acosh": ("acosh(big)", None, "acosh(big)"),
    "clip": ("clip(x, 1, 50)", None, "clip(x, 1, 50)"),
    "where": ("where(c, x, y)", None, "where(c, x, y)"),
    "complex": ("op('complex')(x, y)", "", "complex(x, y)"),
    **{
        name: (f"{name}(x, axis=1)", None, f"{theirs}(x, 1)")
        for name, theirs in {
            **{name: name for name in ["sum", "prod", "argmax", "argmin", "mean", "any", "all"]},
            **{"max": "amax", "min": "amin", "count_nonzero": "count_nonzero"},
            **{"cumulative_sum": "cumsum", "cumulative_prod": "cumprod"},
        }.items()
    },
    **{
        name: (f"{name}(x, axis=1)", None, f"{name}(x, 1, correction=0)") for name in ("var", "std")
    },
    "logsumexp": ("logsumexp(x, axis=1)", "", "logsumexp(x, 1)"),
    **{name: (f"{name}(x)", None, f"{name}(x)") for name in ("tril", "triu", "diff")},
    "sort": ("sort(x)", None, "sort(x)"),
    "argsort": ("argsort(x)", "argsort(x, stable=True)", "argsort(x, stable=True)"),
    "top_k": ("top_k(x, 4)", "", "topk(x, 4)"),
    "searchsorted": ("searchsorted(p, x)", None, "searchsorted(p, x)"),
    "isin": ("isin(x, v)", None, "isin(x, v)"),
    "matmul": ("x[:512] @ y", None, "x[:512] @ y"),
    "vecdot": ("vecdot(x, y)", None, "linalg.vecdot(x, y)"),
    "linalg.tensordot": ("tensordot(x, y)", None, "tensordot(x, y)"),
    "linalg.diagonal": ("linalg.diagonal(x)", "diagonal(x).copy()", "diagonal(x).clone()"),
    "reshape": ("reshape(x, (-1,))", None, "reshape(x, (-1,))"),
    "expand_dims": ("expand_dims(x, axis=0)", None, "unsqueeze(x, 0)"),
    "squeeze": ("squeeze(q, axis=0)", None, "squeeze(q, 0)"),
    "permute_dims": ("permute_dims(x, (1, 0))", None, "permute(x, (1, 0))"),
    "matrix_transpose": ("x.mT", None, "x.mT"),
    "moveaxis": ("moveaxis(x, 0, 1)", None, "moveaxis(x, 0, 1)"),
    "broadcast_to": ("broadcast_to(v, (n, n))", None, "broadcast_to(v, (n, n))"),
    "flip": ("flip(x, axis=1)", None, "flip(x, (1,))"),
    "concat": ("concat([x, y], axis=1)", None, "cat([x, y], 1)"),
    "stack": ("stack([x, y])", None, "stack([x, y])"),
    "roll": ("roll(x, 1, axis=1)", None, "roll(x, 1, 1)"),
    "tile": ("tile(x, (1, 2))", None, "tile(x, (1, 2))"),
    "repeat": ("repeat(x, 2, axis=1)", None, "repeat_interleave(x, 2, 1)"),
    "pad": ("pad(x, 1)", None, "F.pad(x, (1, 1, 1, 1))"),
    "slice": ("x[1:, ::2]", None, "x[1:, ::2]"),
    "select": ("x[1]", None, "x[1]"),
    "take": ("take(x, i, axis=1)", None, "index_select(x, 1, i)"),
    "take_at": ("x[i]", None, "x[i]"),
    "take_along_axis": ("take_along_axis(x, j, axis=1)", None, "gather(x, 1, j)"),
    "put": ("op('put')(x, i, y, axis=0)", "x.copy().__setitem__(i, y)", "x.index_put((i,), y)"),
    "scatter_add": (
        "op('scatter_add')(x, i, y, axis=0)",
        "add.at(x.copy(), i, y)",
        "index_add(x, 0, i, y)",
    ),
    "scatter_add_along_axis": (
        "op('scatter_add_along_axis')(x, j, y)",
        "",
        "scatter_add(x, 1, j, y)",
    ),
    "flatnonzero": ("op('flatnonzero')(c)", "flatnonzero(c)", "nonzero(c.view(-1))"),
    "update": ("op('update')(x, 1, (1,), (2,), (1,))", "x.copy().__setitem__(1, 1)", ""),
    "assign": ("big[1:] = y[1:]", None, "big[1:] = y[1:]"),
    "assign_at": ("big[i] = y", None, "big[i] = y"),
    **{f"nn.{name}": (f"nn.{name}(x)", "", f"F.{name}(x)") for name in ("gelu", "silu", "sigmoid")},
    "nn.relu": ("nn.relu(x)", "maximum(x, 0)", "relu(x)"),
    **{f"nn.{name}": (f"nn.{name}(x)", "", f"{name}(x, 1)") for name in ("softmax", "log_softmax")},
    "nn.layer_norm": ("nn.layer_norm(x, v, v)", "", "layer_norm(x, (n,), v, v)"),
    "nn.rms_norm": ("nn.rms_norm(x, v)", "", "rms_norm(x, (n,), v)"),
    "nn.attention": ("nn.attention(q, q, q)", "", "F.scaled_dot_product_attention(q, q, q)"),
    "nn.conv": ("nn.conv(im, f, padding=1)", "", "conv2d(im, f, padding=1)"),
    "nn.max_pool": ("nn.max_pool(im, 2)", "", "max_pool2d(im, 2)"),
    "nn.sum_pool": ("nn.avg_pool(im, 2)", "", "F.avg_pool2d(im, 2)"),
    **{
        name: (f"{name}(m)", None, f"{name}(m)")
        for name in _core.op_names()
        if name.startswith("linalg.") and not name.endswith(("tensordot", "diagonal"))
    },
    "linalg.solve": ("linalg.solve(m, m)", None, "linalg.solve(m, m)"),
    **{
        f"fft.{name}": (f"fft.{name}(x)", None, f"fft.{name}(x)")
        for name in ("fft", "ifft", "rfft", "irfft")
    },
}
# The collectives have groups of their own, as do the narrow products and attention's variants. For
# the others, the peers have no such function, or return their argument.
NOT_TIMED = """
    all_reduce all_gather reduce_scatter all_to_all broadcast_from component_index
    reduce_scatter_like all_to_all_like reduce_to_like
    wide_matmul nn.quantized_matmul nn.grouped_attention nn.attention_backward nn.argmax_pool
    stop_gradient reshape_like broadcast_like sum_like arange_like bitcast
    real imag conj positive
"""
WITHOUT_PEER = set(NOT_TIMED.split())
IN_PYTORCH = {"equal": "eq", "bitwise_invert": "bitwise_not"}


def calls_of(name: str) -> tuple[str, str | None, str]:
    if name in CALLS:
        return CALLS[name]
    parameters = inspect.signature(tp.op(name)).parameters
    arguments = "x, y" if "x2" in parameters else "x"
    return f"{name}({arguments})", None, f"{IN_PYTORCH.get(name, name)}({arguments})"


def scopes(dtype: str, n: int) -> list[dict[str, Any]]:
    """The names in our calls, NumPy's and PyTorch's. Each has its own copy of the arrays."""
    rng = np.random.default_rng(0)

    def values(*shape: int) -> Any:
        return rng.integers(1, 100, shape) if dtype == "int32" else rng.uniform(0.5, 1, shape)

    x, side = values(n, n), min(n, 300)
    square = values(side, side) - 0.75
    numbers = {"x": x, "y": values(n, n), "big": x + 1, "v": x[0], "p": np.sort(x[0])}
    numbers |= {"q": values(1, 4, n // 4, 64), "m": square @ square.T + np.eye(side)}
    numbers |= {"im": values(1, 16, max(n // 4, 2), max(n // 4, 2)), "f": values(16, 16, 3, 3)}
    others = {"c": x > np.median(x), "i": rng.permutation(n), "j": rng.integers(n, size=(n, n))}
    found = []
    for xp in (tp, np, torch):
        scope = {name: getattr(xp, name, None) for name in dir(xp)}
        scope |= {"n": n, "rng": rng, "linalg": xp.linalg, "fft": xp.fft, "F": torch.nn.functional}
        scope["d"] = getattr(xp, dtype, None)
        scope |= {name: xp.asarray(array, copy=True) for name, array in others.items()}
        if scope["d"] is not None:
            scope |= {k: xp.asarray(a, dtype=scope["d"], copy=True) for k, a in numbers.items()}
        found.append(scope)
    found[0] |= {"nn": tp.nn, "random": tp.random}
    return found


def runnable(statement: str, scope: dict[str, Any]) -> Any:
    """A function that runs the statement, or None if the library refuses it for these dtypes."""
    if not statement or scope["d"] is None:
        return None
    made: dict[str, Any] = {}
    exec(f"def run(): {statement}", scope, made)
    try:
        made["run"]()
    except (TypeError, ValueError, RuntimeError):
        return None
    return made["run"]


def cases(n: int, target: float, with_pytorch: bool = True) -> Iterator[Case]:
    warnings.simplefilter("ignore")  # Of overflow, and of values outside a function's domain.
    for dtype in DTYPES:
        ours, numpys, torchs = scopes(dtype, n)
        for name in _core.op_names():
            if name in WITHOUT_PEER:
                continue
            call, in_numpy, in_pytorch = calls_of(name)
            # An op applies to integers if it computes in them.
            if dtype == "int32" and not keeps_integers(name, call, ours):
                continue
            peers = {
                "NumPy": runnable(call if in_numpy is None else in_numpy, numpys),
                "PyTorch": runnable(in_pytorch, torchs) if with_pytorch else None,
            }
            peers = {library: run for library, run in peers.items() if run}
            if peers and (run := runnable(call, ours)):
                label = f"{name}, {dtype}, {n} x {n}"
                yield Case(label, target, run, peers, rounds=3, seconds=0.002)


def keeps_integers(name: str, call: str, scope: dict[str, Any]) -> bool:
    if name.startswith(("linalg.", "fft.")) or " = " in call:
        return " = " in call
    try:
        result = eval(call, scope)
    except TypeError:
        return False
    return name == "astype" or not tp.isdtype(
        (result[0] if isinstance(result, tuple) else result).dtype, "real floating"
    )
