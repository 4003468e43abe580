"""A tensor's methods do what those of NumPy's arrays do, and NumPy's functions ignore them."""

import inspect

import numpy as np
import pytest

import tensorplug as tp

# Each is evaluated with `x` as an array and as a tensor, of shape (2, 1, 3, 4).
CALLS = [
    *(
        f"x.{name}({arguments})"
        for name in ("sum", "prod", "mean", "std", "var", "max", "min", "any", "all")
        for arguments in ("", "2", "(0, -1), keepdims=True", "axis=None")
    ),
    *(
        f"x.{name}({arguments})"
        for name in ("argmax", "argmin", "cumsum", "cumprod", "argsort")
        for arguments in ("", "2", "axis=None")
    ),
    *(f"x.{name}(0, np.float64)" for name in ("sum", "prod", "mean", "var", "cumsum", "cumprod")),
    *(f"x.{name}()" for name in ("copy", "conj", "conjugate", "flatten", "ravel", "squeeze")),
    *("x.std(2, ddof=1)", "x.var(ddof=2)", "x.argmax(-1, keepdims=True)"),
    *("x.reshape(4, -1)", "x.reshape((6, 4))", "x.reshape(-1)", "x.reshape([24, 1])"),
    *("x[0, 0, 0, :1].reshape(())", "x[0, 0, 0, 0].cumsum()", "x[0, 0, 0, 0].transpose()"),
    *(
        "x.transpose()",
        "x.transpose(None)",
        "x.transpose(3, 0, 2, 1)",
        "x.transpose([0, 1, -1, 2])",
    ),
    *("x.ravel().transpose(0)", "x.swapaxes(0, -1)", "x.squeeze(1)", "x.squeeze().squeeze()"),
    *("x.astype('float16')", "x.astype(int)", "x.astype(np.int8, copy=False)"),
    *("x.clip(-2, 3)", "x.clip(max=1)", "x.clip(0)", "x.round()", "x.round(1)", "x.round(-1)"),
    *("x.take([5, 0])", "x.take([[1], [-1]], 3)", "x.repeat(2)", "x.repeat(2, 0)"),
]


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_methods_follow_numpy(dtype, device, rng):
    array = (rng.permutation(24) - 11.7).astype(dtype).reshape(2, 1, 3, 4) * 2
    array.flat[np.flatnonzero(array == 0)[:1]] = 1
    tensor = tp.asarray(array, device=device)
    for call in CALLS:
        with np.errstate(over="ignore"):
            expected = eval(call, {"x": array, "np": np})
        result = eval(call, {"x": tensor, "np": np})
        assert (result.shape, result.device) == (expected.shape, device), call
        if not (dtype == "int16" and call.startswith("x.conj")):
            assert result.dtype == expected.dtype, call
        np.testing.assert_allclose(np.asarray(result), expected, 1e-5, 1e-5, err_msg=call)
    found = zip((tensor > 0).nonzero(), (array > 0).nonzero(), strict=True)
    assert all(ours.tolist() == theirs.tolist() for ours, theirs in found)


def test_copies_and_views(device):
    x = tp.zeros((2, 3), device=device)
    copies = x.copy(), x.flatten(), x.astype(float), x.reshape(6, copy=True)
    views = x.ravel(), x.reshape(3, 2), x.transpose(), x.swapaxes(0, 1), x[None].squeeze()
    x += 1
    assert [each.sum().item() for each in (*copies, *views)] == [0] * 4 + [6] * 5
    assert x.astype(float, copy=False) is x


def test_methods_are_traced_and_differentiated(wrap):
    gradient = wrap(tp.grad(lambda x: x.reshape(2, -1).transpose().max(1).astype("float32").sum()))
    assert gradient(tp.asarray([1.0, 5.0, 2.0, 3.0])).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: x.sum(2), IndexError, "sum.*axis 2"),
        (lambda x: x.sum(dim=0), TypeError, r"Tensor.sum\(\).*'dim'"),
        (lambda x: x.mean(dtype=int), TypeError, "mean: dtype must be floating"),
        (lambda x: x.reshape(), TypeError, "reshape: needs a shape"),
        (lambda x: x.reshape(4, -1), ValueError, "reshape"),
        (lambda x: x.transpose(0, 0), ValueError, "permute_dims"),
        (lambda x: x.swapaxes(0, 2), IndexError, "swapaxes: axis 2"),
        (lambda x: x.squeeze(0), ValueError, "squeeze"),
        (lambda x: x.round(0.5), TypeError, "integer"),
    ],
)
def test_bad_calls(call, kind, message):
    with pytest.raises(kind, match=message):
        call(tp.ones((2, 3)))


@pytest.mark.parametrize(
    ("dtype", "values", "decimals"),
    [
        ("int64", [2**62 + 1234, -(2**62) - 1235, 15, 25, -15, -25, -26], -1),
        ("uint8", [50, 150, 151, 249], -2),
        ("int8", [127, -128], -400),
        ("float16", [1000.5, -60000, 0.126], 2),
        ("bfloat16", [1.234], 2),
        ("float32", [1e38, 1.5], 40),
        ("float64", [1e308, 1.5], 400),
        ("float64", [1e300, 1.5], -400),
    ],
)
def test_round_agrees_with_pythons_at_the_extremes(dtype, values, decimals):
    x = tp.asarray(values, dtype=dtype)
    expected = tp.asarray([round(value, decimals) for value in x.tolist()], dtype=dtype)
    assert (x.round(decimals).dtype, x.round(decimals).tolist()) == (dtype, expected.tolist())


def test_methods_describe_themselves():
    assert tp.Tensor.cumsum.__doc__ == tp.cumulative_sum.__doc__
    assert list(inspect.signature(tp.ones(1).std).parameters) == [
        *("axis", "dtype", "ddof", "keepdims")
    ]


@pytest.mark.parametrize(
    "call",
    [
        *(f"np.{name}(x)" for name in ("sum", "amax", "min", "any", "mean", "std", "argsort")),
        *(f"np.{name}(x)" for name in ("cumsum", "transpose", "squeeze", "around", "argwhere")),
        "np.sum(x, 1, where=[True, False, True], initial=5)",
        "np.mean(a=x, axis=0, out=np.empty(3))",
        "np.reshape(x, 6, order='F')",
        "np.moveaxis(x, 0, 1)",
        "np.take(x, [9], mode='wrap')",
        "np.clip(x, 1, 2)",
        "np.concatenate([x, np.ma.ones((1, 3))])",
        "np.array_split(x, 2, axis=1)[0]",
    ],
)
def test_numpys_functions_give_numpys_results(call, device):
    array = np.arange(6.0).reshape(2, 3)
    result = eval(call, {"x": tp.asarray(array, device=device), "np": np})
    expected = eval(call, {"x": array, "np": np})
    assert type(result) is type(expected)
    np.testing.assert_array_equal(result, expected)


def test_numpys_functions_lose_no_gradient():
    def function(x):
        assert np.any(x)
        assert np.shape(x) == (2,)
        return np.sum(x)

    with pytest.raises(TypeError, match=r"sum.*stop_gradient"):
        tp.grad(function)(tp.ones(2))
