"""Runs a function of tensors on PyTorch's CPU and on a target, and compares all that it does."""

import contextlib
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import tensorplug as tp
from tensorplug.torch._aten import TABLE

CPU = torch.device("cpu")
# Relative and absolute. A result that misses these is judged against double precision.
TOLERANCES = {
    torch.float64: 1e-7,
    torch.float32: 2e-5,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
}
WIDE = {
    torch.float32: torch.float64,
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.complex64: torch.complex128,
}
NOT_TRACED = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.nondeterministic_seeded,
}


def _is_plain(x):
    is_lazy = x.is_meta or x.is_conj() or x.is_neg() or x._is_zerotensor()
    return x.layout is torch.strided and x.dtype is not torch.complex32 and not is_lazy


class Traced(TorchDispatchMode):
    """A target on which each op with a row runs as a jitted program, over CPU tensors.

    It reaches the rows that only compiled graphs use, and shows that none reads a value.
    """

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        expected = op(*args, **kwargs)
        # PyTorch's tag on `index` is for masks.
        by_integers = op is torch.ops.aten.index.Tensor and all(
            x is None or x.dtype is torch.int64 for x in args[1]
        )
        if op not in TABLE or (NOT_TRACED.intersection(op.tags) and not by_integers):
            return expected
        if expected is None or not all(map(_is_plain, tensors + _tensors(expected))):
            return expected

        def program(*operands):
            left = iter(operands)
            given, named = tree_map(
                lambda x: next(left) if isinstance(x, torch.Tensor) else x, (args, kwargs)
            )
            result = TABLE[op](*given, **named)
            return None if result is NotImplemented else result

        result = tp.jit(program)(*[tp.asarray(x, copy=True) for x in tensors])
        if result is None:
            return expected
        for ours, theirs in zip(tree_leaves(result), tree_leaves(expected), strict=True):
            if ours is None or theirs is None or "empty" in op.name():
                continue
            ours = torch.from_dlpack(tp.copy(ours))
            if op.is_view or "_unsafe_view" in op.name() or "unsafe_split" in op.name():
                torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
            elif ours.shape == theirs.shape and ours.dtype is theirs.dtype:
                theirs.copy_(ours)  # Keeps the strides that PyTorch expects.
            else:
                assert "embedding_bag" in op.name(), f"{op} gave {ours.dtype} {ours.shape}"
                theirs.resize_(ours.shape).copy_(ours)
        return expected


def moved(tree, device, wide=False):
    """Copies the tensors of a nest with their whole storages, so that they keep their strides."""
    copies = {}

    def move(x):
        if isinstance(x, (str, torch.device)) and str(x) == "cpu":
            return device
        if isinstance(x, torch.dtype) and wide:
            return WIDE.get(x, x)
        if not isinstance(x, torch.Tensor):
            return x
        if id(x) not in copies:
            dtype = WIDE.get(x.dtype, x.dtype) if wide else x.dtype
            plain = x.detach().resolve_conj().resolve_neg()
            if x.layout is torch.strided:
                whole = torch.empty(0, dtype=x.dtype).set_(plain.untyped_storage())
                copy = whole.to(device, dtype, copy=True)
                copy = copy.as_strided(plain.shape, plain.stride(), plain.storage_offset())
            else:
                copy = plain.to(device, dtype, copy=True)
            copies[id(x)] = copy.detach().requires_grad_(x.requires_grad)
        return copies[id(x)]

    return tree_map(move, tree)


def _tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _shared(x, arguments):
    """Returns the place of the first argument whose storage `x` has, or -1."""
    storages = [
        each.untyped_storage()._cdata if each.layout is torch.strided and each.numel() else object()
        for each in (x, *_tensors(arguments))
    ]
    return storages[1:].index(storages[0]) if storages[0] in storages[1:] else -1


def _observe(function, arguments, for_gradient, device, wide=False):
    """Returns the results, the arguments after the call, and the gradients of a random sum."""
    arguments = moved(arguments, device, wide)
    leaves = [x for x in _tensors(arguments) if x.requires_grad]
    results = function(arguments, device)
    differentiable = [x for x in _tensors(for_gradient(results)) if x.requires_grad]
    gradients = []
    if leaves and differentiable:
        source = torch.Generator().manual_seed(0)
        # Sixteenths are the same in every dtype.
        seeds = [torch.randint(-32, 32, x.shape, generator=source) / 16 for x in differentiable]
        seeds = [s.to(x.device, x.dtype) for s, x in zip(seeds, differentiable, strict=True)]
        gradients = torch.autograd.grad(differentiable, leaves, seeds, allow_unused=True)
    return {
        "result": results,
        "argument": _tensors(arguments),
        "gradient": list(gradients),
        "the device of result": [x.device == device for x in _tensors(results)],
        "the argument shared by result": [_shared(x, arguments) for x in _tensors(results)],
    }


def _check(actual, expected, get_exact, only_types):
    if not isinstance(expected, torch.Tensor):
        assert type(actual) is type(expected), f"got {actual!r} for {expected!r}"
        assert only_types or repr(actual) == repr(expected), f"got {actual!r} for {expected!r}"
        return
    assert isinstance(actual, torch.Tensor), f"got {actual!r} for a tensor"
    kinds = [(x.dtype, tuple(x.shape)) for x in (actual, expected)]
    assert kinds[0] == kinds[1], f"got {kinds[0]} for {kinds[1]}"
    if only_types:
        return
    actual, expected = actual.detach().cpu(), expected.detach()
    tolerance = TOLERANCES.get(expected.dtype.to_real(), 0)
    try:
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    except AssertionError:
        exact = get_exact() if expected.dtype in WIDE else None
        if exact is None or exact.shape != expected.shape:
            raise
        # We may be off by a few times as much as PyTorch is, since sums round by their order.
        # But its error in a huge element does not excuse a wrong small one.
        errors = (expected - exact).abs().nan_to_num(0, 0)
        scale = 1 + exact.abs().nan_to_num(0, 0)
        allowed = tolerance * scale + 4 * (errors + 100 * tolerance * scale).clamp(max=errors.max())
        close = ((actual - exact).abs() <= allowed) | torch.isclose(
            actual.to(exact.dtype), exact, 0, 0, True
        )
        if not (close | torch.isclose(actual, expected, tolerance, tolerance, True)).all():
            raise


def compare(function, arguments, target, for_gradient=lambda x: x, only_types=False):
    """Raises unless `function(arguments, device)` does on `target` what it does on the CPU.

    If it draws random numbers, only dtypes and shapes are compared. Returns False, having compared
    nothing, if the CPU refuses it.
    """
    state = torch.get_rng_state()
    try:
        expected = _observe(function, arguments, for_gradient, CPU)
    except Exception:
        return False
    only_types = only_types or not torch.equal(state, torch.get_rng_state())
    is_device = isinstance(target, torch.device)
    with contextlib.nullcontext() if is_device else target:
        actual = _observe(function, arguments, for_gradient, target if is_device else CPU)
    exact = {}

    def get_exact(part, index):
        with contextlib.suppress(Exception):
            if not exact:
                exact.update(_observe(function, arguments, for_gradient, CPU, wide=True))
            return tree_leaves(exact[part])[index].detach()

    for part in expected:
        pairs = zip(tree_leaves(actual[part]), tree_leaves(expected[part]), strict=True)
        for index, (ours, theirs) in enumerate(pairs):
            try:
                is_value = part in ("result", "argument", "gradient")
                _check(ours, theirs, partial(get_exact, part, index), only_types and is_value)
            except AssertionError as error:
                raise AssertionError(f"{part} {index}: {error}") from None
    return True
