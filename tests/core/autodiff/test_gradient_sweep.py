"""Every derivative at large, tiny, tied and infinite inputs.

The narrow dtypes must agree with float64 at the same inputs, and float64 with PyTorch. An
elementwise op gets every combination of some special values, and each element of its gradient is
judged alone. Any other op gets its own samples, scaled or with elements replaced, and its error
is judged against the greatest element.
"""

import itertools
import operator
from functools import cache

import numpy as np
import pytest

import tensorplug as tp
from gradient_cases import REAL, cases, inexact, without_phase

NARROW = [tp.float16, tp.bfloat16, tp.float32]
DTYPES = [*NARROW, tp.float64]
INF = np.inf

# The forms (see extreme_forms) that make some sample singular, or not positive definite.
SINGULAR = {"all tied", "zeros", "one zero"}
REFUSED = {
    **{f"linalg.{name}": SINGULAR for name in ("inv", "solve", "slogdet", "qr", "eig", "eigvals")},
    "linalg.cholesky": {*SINGULAR, "one tiny", "one -inf"},
}
# The next two tables pick points by the form of the inputs or, for an elementwise op, by value.
TIED = {"all tied", "zeros"}
# Where no derivative exists, or where rounding an input changes it beyond recognition.
UNDEFINED = {
    "copysign": lambda x, _: x == 0,
    "nextafter": lambda x, towards: x == towards,
    "remainder": lambda _, divisor: np.isinf(divisor),
    "pow": lambda x, y: (
        ((x == 0) & (y < 0)) | ((x < 0) & (abs(y) > 2**24)) | ((abs(x) == 1) & np.isinf(y))
    ),
    "std": {"squares vanish"},  # As in NumPy, the result is 0, where it has a kink.
    "nn.attention": {"one large"},  # The rounding of a large score is exponentiated.
    "nn.attention_backward": {"large", "one large"},  # Its terms are cubes of the inputs.
    # Repeated eigenvalues or singular values.
    **{f"linalg.{name}": TIED for name in ("eigh", "eigvalsh", "svd", "svdvals")},
}
# Where PyTorch's float64 is wrong. The same formulas are still checked in float32.
PYTORCH_IS_WRONG = {
    "expm1": lambda x: x < -1,  # It adds 1 to the result.
    "asinh": lambda x: abs(x) > 1e150,  # These four square their inputs.
    "acosh": lambda x: abs(x) > 1e150,
    "atan2": lambda y, x: abs(np.log10(np.hypot(x, y))) > 150,
    "linalg.svd": {"squares vanish"},
    "linalg.qr": {"tiny", "one tiny", "squares vanish"},  # It loses the term of R.
    "nn.rms_norm": {"large", "one large"},  # It cubes the reciprocal of the spread.
    "logsumexp": {"squares overflow"},  # It exponentiates the rounding of the result.
    "hypot": lambda x, y: np.isinf(np.hypot(x, y)),  # These three use a result that is lost.
    "prod": {"tiny", "squares vanish"},
    "linalg.det": {"tiny", "squares vanish", "some tied", *TIED},
}
# Derivatives that are differences of terms near 1, so that their error is relative to 1.
CANCELLING = {"tanh", "nn.gelu", "nn.sigmoid", "nn.softmax", "nn.attention"}
# PyTorch lacks their general forms. test_model_ops.py builds those from its other functions.
WITHOUT_COUNTERPART = {
    f"nn.{name}"
    for name in ("attention_backward", "conv", "grouped_attention", "max_pool", "quantized_matmul")
}


def host(x):
    return np.array(tp.astype(x, tp.float64))


def rounded(values, dtype):
    return tp.astype(tp.asarray(values), dtype)


def places_of(inputs):
    return [i for i, x in enumerate(inputs) if x is not None and inexact(x)]


def replaced(inputs, values):
    values = dict(zip(places_of(inputs), values, strict=True))
    return [values.get(i, x) for i, x in enumerate(inputs)]


def cast(inputs, dtype):
    return replaced(inputs, [tp.astype(inputs[i], dtype) for i in places_of(inputs)])


@cache
def samples(name):
    return list(cases(name, False))


@cache
def is_elementwise(name):
    """Whether, with each sample's attributes, it maps vectors one element at a time."""
    for function, inputs in samples(name):
        if len(places_of(inputs)) < sum(x is not None for x in inputs) or "_like" in name:
            return False
        vectors = [tp.asarray([0.7, 0.2, 1.4, 0.4]) + i / 8 for i in range(len(inputs))]
        try:
            apart = [function(*(tp.copy(x[i : i + 1]) for x in vectors)) for i in range(4)]
            apart, whole = host(tp.real(tp.concat(apart))), host(tp.real(function(*vectors)))
        except (ValueError, TypeError):
            return False
        if whole.shape != (4,) or not np.array_equal(apart, whole, equal_nan=True):
            return False
    return True


def special_values(dtype):
    info = tp.finfo(dtype)
    large, tiny = info.max, info.smallest_normal
    sizes = [tiny * 4, tiny**0.6, 0.01, 0.5, 1 - info.eps, 1, 1 + info.eps, 3, 9, 100, 101]
    sizes += [large**0.4, large**0.6, large * 0.9, INF]
    return [0, *sizes, *(-size for size in sizes)]


def extreme_forms(dtype):
    """Ways to make an ordinary array extreme, by name."""
    info = tp.finfo(dtype)
    scale, vast = (2.0 ** int(np.log2(info.max) * share) for share in (0.4, 0.6))

    def with_first(value):
        return lambda x: np.where(np.arange(x.size).reshape(x.shape) == 0, value, x)

    return {
        "ordinary": lambda x: x,
        "large": lambda x: x * scale,
        "tiny": lambda x: x / scale,
        "squares overflow": lambda x: x * vast,
        "squares vanish": lambda x: x / vast,
        "some tied": lambda x: np.round(x * 2) / 2,
        "all tied": np.ones_like,
        "zeros": np.zeros_like,
        "one zero": with_first(0),
        "one large": with_first(scale),
        "one tiny": with_first(1 / scale),
        "one inf": with_first(INF),
        "one -inf": with_first(-INF),
    }


def points(name, dtype):
    """Each as the name of its form, the function, and inputs in the dtype."""
    found = samples(name)
    if is_elementwise(name):
        for function, inputs in {str(f.attrs): (f, x) for f, x in reversed(found)}.values():
            grid = itertools.product(special_values(dtype), repeat=len(places_of(inputs)))
            yield (
                "grid",
                function,
                replaced(inputs, [rounded(x, dtype) for x in zip(*grid, strict=True)]),
            )
        return
    for function, inputs in found:
        arrays = [host(inputs[i]) for i in places_of(inputs)]
        if not all(x.size for x in arrays):
            continue
        for form, change in extreme_forms(dtype).items():
            if form not in REFUSED.get(name, ()):
                yield form, function, replaced(inputs, [rounded(change(x), dtype) for x in arrays])


def weights_like(name, x):
    """Cotangents or tangents that every dtype holds."""
    if is_elementwise(name):
        return np.full(x.shape, 1.0)
    return (np.arange(np.prod(x.shape, dtype=int)) * 3 % 7 / 4 - 0.625).reshape(x.shape)


def real_results(name, function, inputs, real=tp.real):
    results = without_phase(name, function)(*inputs)
    results = results if isinstance(results, (list, tuple)) else [results]
    return [real(r) for r in results if "int" not in str(r.dtype)]


def derive(name, function, inputs, mode="reverse"):
    """The results and their derivatives, as arrays."""
    sources = [inputs[i] for i in places_of(inputs)]

    def results_at(*sources):
        return real_results(name, function, replaced(inputs, [tp.copy(x) for x in sources]))

    def weights(tensors):
        return [rounded(weights_like(name, x), x.dtype) for x in tensors]

    def reverse(*sources):
        with tp.GradientTape() as tape:
            tape.watch(sources)
            results = results_at(*sources)
        found = tape.gradient(results, sources, seeds=weights(results))
        return results, [
            tp.zeros_like(x) if g is None else g for x, g in zip(sources, found, strict=True)
        ]

    if mode == "forward" and is_elementwise(name):
        results, derivatives = results_at(*sources), []
        for i, weight in enumerate(weights(sources)):
            tangents = [weight if j == i else None for j in range(len(sources))]
            derivatives += tp.jvp(results_at, sources, tangents)[1]
    elif mode == "forward":
        results, derivatives = tp.jvp(results_at, sources, weights(sources))
    else:
        results, derivatives = (tp.jit(reverse) if mode == "jitted" else reverse)(*sources)
    return [host(r) for r in results], [host(d) for d in derivatives]


def picked(table, name, form, inputs):
    entry = table.get(name, ())
    return (
        entry(*(host(inputs[i]) for i in places_of(inputs))) if callable(entry) else form in entry
    )


def faults(name, form, inputs, dtype, judged, found, expected):
    """Describes where derivatives differ by more than the dtype explains."""
    info = tp.finfo(dtype)
    elementwise = is_elementwise(name)
    judged = judged & ~np.asarray(picked(UNDEFINED, name, form, inputs))
    greatest = max(np.max(abs(x), where=np.isfinite(x), initial=0) for x in expected)
    if not elementwise and any((abs(x) > info.max).any() for x in expected):
        return  # Terms that overflow may meet with either sign.
    for i, (got, want) in enumerate(zip(found, expected, strict=True)):
        size = np.maximum(abs(want) if elementwise else greatest, name in CANCELLING)
        limit = (4 if info.bits == 16 else 64) * info.eps * size + info.smallest_normal
        right = (abs(got - want) <= limit) & np.isfinite(want) | (got == host(rounded(want, dtype)))
        for at in map(
            tuple, np.argwhere(judged & ~right & ~np.isnan(want))[: 400 if elementwise else 1]
        ):
            arrays = [host(inputs[j]) for j in places_of(inputs)]
            where = [f"{x[at]:.4g}" if elementwise else x.shape for x in arrays]
            yield f"{dtype}, {form} {where}: derivative {i} is {got[at]:.5g}, not {want[at]:.5g}"


def has_value(name, dtype, results, exact):
    """Where an elementwise op is not NaN, or whether another op's results are finite and right."""
    if is_elementwise(name):
        return ~np.isnan(exact[0])
    info = tp.finfo(dtype)
    return all(
        np.isfinite(x).all()
        and abs(r - x).max(initial=0) <= abs(x).max(initial=0) / 4 + info.smallest_normal
        for r, x in zip(results, exact, strict=True)
    )


def is_linear(name):
    """Whether the derivative is the same at all inputs, so that ordinary ones test it."""
    first = {}
    for form, function, inputs in points(name, tp.float64):
        if form == "grid":
            return all((d == d[0]).all() for d in derive(name, function, inputs)[1])
        found = np.concatenate([d.ravel() for d in derive(name, function, inputs)[1]])
        if not np.array_equal(first.setdefault(function, found), found):
            return False
    return True


with np.errstate(all="ignore"):
    NONLINEAR = [name for name in REAL if not is_linear(name)]


def test_the_ops_are_told_apart():
    assert {"exp", "pow", "maximum", "sort", "matmul", "linalg.det"} <= set(NONLINEAR)
    assert all(map(is_elementwise, ["exp", "pow", "clip", "nn.gelu"]))
    assert not any(map(is_elementwise, ["sum", "sort", "nn.softmax"]))


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        pytest.param(name, mode, marks=() if quick else pytest.mark.long)
        for name in REAL
        for mode, quick in {"reverse": True, "forward": name in NONLINEAR, "jitted": False}.items()
    ],
)
def test_against_float64(name, mode):
    wrong = []
    for dtype in NARROW:
        for form, function, inputs in points(name, dtype):
            exact, expected = derive(name, function, cast(inputs, tp.float64), mode)
            results, found = derive(name, function, inputs, mode)
            judged = has_value(name, dtype, results, exact)
            wrong += faults(name, form, inputs, dtype, judged, found, expected)
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("name", NONLINEAR)
def test_a_finite_result_has_no_nan_for_its_derivative(name):
    """It covers what the comparisons cannot, since PyTorch often gives NaN at infinity."""
    for form, function, inputs in points(name, tp.float64):
        results, found = derive(name, function, inputs)
        judged = (
            np.isfinite(results[0])
            if form == "grid"
            else has_value(name, tp.float64, results, results)
        )
        judged = judged & ~np.asarray(picked(UNDEFINED, name, form, inputs))
        if name == "pow":  # A negative base has powers only at whole exponents.
            found[1][host(inputs[0]) < 0] = 0
        for i, derivative in enumerate(found):
            nan = np.isnan(derivative) & judged
            assert not nan.any(), (
                i,
                form,
                [host(inputs[j])[nan] for j in places_of(inputs)] if form == "grid" else "",
            )


def counterparts(torch):
    """PyTorch's form of the ops that it names or calls in another way."""
    nn = torch.nn.functional

    def over_axes(reduce):
        def function(x, axis, keepdims, dtype=None, **more):
            for_all = tuple(range(x.ndim)) if axis is None else axis
            return reduce(x[None], (0, *(a % x.ndim + 1 for a in for_all)), **more)

        return function

    def prod(x, axes):
        return x.movedim(axes, tuple(range(len(axes)))).flatten(0, len(axes) - 1).prod(0)

    def cumulative_prod(x, axis, dtype, include_initial):
        axis = axis or 0
        initial = [torch.ones_like(x.narrow(axis, 0, 1))] * include_initial
        return torch.cat([*initial, x.cumprod(axis)], axis)

    def attention(q, k, v, mask, scale, causal):
        if causal:
            past = torch.ones(q.shape[-2], k.shape[-2], dtype=bool).tril()
            mask = past if mask is None else mask & past
        return nn.scaled_dot_product_attention(q, k, v, mask, scale=scale)

    def from_lower(function):
        return lambda x: function(x.tril() + x.tril(-1).mT)

    return {
        "prod": over_axes(prod),
        "max": over_axes(torch.amax),
        "min": over_axes(torch.amin),
        "var": over_axes(torch.var),
        "std": over_axes(torch.std),
        "cumulative_prod": cumulative_prod,
        "clip": lambda x, low, high: x.maximum(low).minimum(high),
        "sort": lambda x, axis, descending, stable: x.sort(
            dim=axis, descending=descending, stable=True
        )[0],
        "vecdot": lambda a, b, axis: torch.linalg.vecdot(a, b, dim=axis),
        "linalg.tensordot": lambda a, b, axes1, axes2: torch.tensordot(a, b, (axes1, axes2)),
        "nn.softmax": lambda x, axis: x.softmax(axis),
        "nn.layer_norm": lambda x, weight, bias, eps: nn.layer_norm(
            x, x.shape[-1:], weight, bias, eps
        ),
        "nn.gelu": lambda x, approximate: nn.gelu(x, approximate="tanh" if approximate else "none"),
        "nn.relu": torch.relu,
        "nn.sigmoid": torch.sigmoid,
        "nn.silu": nn.silu,
        "nn.log_softmax": lambda x, axis: x.log_softmax(axis),
        "nn.rms_norm": lambda x, weight, eps: nn.rms_norm(x, x.shape[-1:], weight, eps),
        "logsumexp": over_axes(torch.logsumexp),
        "top_k": lambda x, k, axis, mode: x.sort(
            dim=axis, descending=mode == "largest", stable=True
        )[0].narrow(axis, 0, k),
        "wide_matmul": torch.matmul,
        "nn.attention": attention,
        **{
            f"linalg.{name}": from_lower(getattr(torch.linalg, name))
            for name in ("cholesky", "eigh", "eigvalsh")
        },
    }


def derive_by_torch(torch, name, function, inputs, like):
    peer = counterparts(torch).get(name) or operator.attrgetter(name)(torch)
    given = [None if x is None else torch.tensor(np.asarray(x)) for x in inputs]
    sources = [given[i].requires_grad_() for i in places_of(inputs)]
    results = real_results(name, lambda *x: peer(*x, **function.attrs), given, torch.real)
    loss = sum(
        (r.reshape(x.shape) * torch.tensor(weights_like(name, x))).sum()
        for r, x in zip(results, like, strict=True)
    )
    return [g.numpy() for g in torch.autograd.grad(loss, sources, materialize_grads=True)]


@pytest.mark.peers
@pytest.mark.parametrize("name", sorted(set(NONLINEAR) - WITHOUT_COUNTERPART))
def test_against_pytorch(name):
    import torch

    wrong = []
    for dtype in DTYPES:
        for form, function, inputs in points(name, dtype):
            inputs = cast(inputs, tp.float64)
            results, found = derive(name, function, inputs)
            judged = has_value(name, tp.float64, results, results)
            judged = judged & ~np.asarray(picked(PYTORCH_IS_WRONG, name, form, inputs))
            if judged.any():
                expected = derive_by_torch(torch, name, function, inputs, results)
                wrong += faults(name, form, inputs, tp.float64, judged, found, expected)
    assert not wrong, "\n".join(wrong)
