"""Eager ops on lengths and offsets that keep changing: few compilations, and NumPy's results."""

import numpy as np
import pytest

import tensorplug as tp

pytestmark = pytest.mark.peers


def attention(xp, q, k, v, mask=None, causal=False):
    if xp is tp:
        return tp.nn.attention(q, k, v, mask=mask, causal=causal)
    allowed = np.tri(q.shape[-2], k.shape[-2], dtype=bool) if causal else True
    scores = np.exp(q @ k.mT / q.shape[-1] ** 0.5) * allowed * (True if mask is None else mask)
    return scores @ v / np.maximum(scores.sum(-1, keepdims=True), 1e-300)


def assigned(xp, x, y):
    z = xp.asarray(x, copy=True)
    z[1, 2:4] = y[0, -2:]
    return z


# Of x and y with shape (2, n, 3), and i with n indices below 3.
PROGRAMS = {
    "elementwise": lambda xp, x, y, i: xp.where(x > 0, xp.exp(x) / y, x[:, :1] - y[0, :, :1]),
    "integer power": lambda xp, x, y, i: 3 ** (i - xp.min(i)) // (i + 1),
    "sum": lambda xp, x, y, i: xp.sum(x, axis=1) + xp.mean(x, axis=(0, 1)) + xp.sum(x),
    "sum over others": lambda xp, x, y, i: xp.sum(x, axis=0) * xp.sum(y, axis=2, keepdims=True),
    "prod": lambda xp, x, y, i: xp.prod(x, axis=1, keepdims=True),
    "max": lambda xp, x, y, i: xp.max(-xp.abs(x), axis=1) + xp.min(xp.abs(y), axis=1),
    "all": lambda xp, x, y, i: xp.all(x < 99, axis=1) & ~xp.any(y > 99, axis=1),
    "argmax": lambda xp, x, y, i: xp.argmax(-xp.abs(x), axis=1) + xp.argmin(xp.abs(y), axis=1),
    "flat argmax": lambda xp, x, y, i: xp.argmax(-xp.abs(x[0])) + 100 * xp.argmin(xp.abs(y)),
    "cumulative": lambda xp, x, y, i: xp.cumulative_sum(x, axis=1),
    "from zero": lambda xp, x, y, i: xp.cumulative_sum(x, axis=1, include_initial=True),
    "inner product": lambda xp, x, y, i: x.mT @ y + x[0, :, 0] @ y[1] + y.mT[0] @ x[0, :, 1],
    "outer product": lambda xp, x, y, i: x @ y[0].T + x[0, 0] @ y[0].T,
    "batched product": lambda xp, x, y, i: xp.permute_dims(x, (1, 2, 0)) @ y[:, 0],
    "reshape": lambda xp, x, y, i: xp.reshape(xp.permute_dims(x, (1, 0, 2)), (1, -1, 6)),
    "flatten": lambda xp, x, y, i: xp.reshape(x, (-1,)),
    "broadcast": lambda xp, x, y, i: xp.broadcast_to(x[:, None], (2, 4, *x.shape[1:])),
    "concat": lambda xp, x, y, i: xp.concat([x[:, :0], x[:, :1], y, x, y[:, :2]], axis=1),
    "concat across": lambda xp, x, y, i: xp.concat([x, y[..., :0], y], axis=2),
    "slice": lambda xp, x, y, i: x[:, 1:] - y[:, :-1] + x[:, -1:, ::-1],
    "steps": lambda xp, x, y, i: xp.concat([x[:, ::2], y[:, ::-1], x[:, -2::-3]], axis=1),
    "assign": lambda xp, x, y, i: assigned(xp, x, y),
    "take": lambda xp, x, y, i: xp.take(y[0, :3], i, axis=0) + xp.take(x, i[:3], axis=2),
    "take along": lambda xp, x, y, i: xp.take(x, i - 1, axis=1),
    "arange": lambda xp, x, y, i: xp.arange(5, 5 + i.shape[0], device=i.device) * i,
    "triangle": lambda xp, x, y, i: xp.tril(xp.ones((i.shape[0],) * 2, device=i.device)) @ x,
    "sort": lambda xp, x, y, i: xp.sort(x, axis=1),
    "attention": lambda xp, x, y, i: attention(xp, x[:, -1:], x, y),
    "causal attention": lambda xp, x, y, i: attention(xp, x, y[0], x, causal=True),
    "masked attention": lambda xp, x, y, i: attention(xp, x, x, y, (i > 1) & (i > 0)[:, None]),
    "masked queries": lambda xp, x, y, i: attention(xp, x, x, y, (i > 0)[:, None]),
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_padding_changes_no_result(program, rng):
    # Uploads are padded from the third length on. At 32, the padding itself grows.
    for n in (29, 30, 31, 32):
        x, y = rng.normal(size=(2, 2, n, 3))
        i = rng.integers(0, 3, n)
        on_device = [tp.asarray(a, device="pjrt") for a in (x, y, i)]
        if n < 31:
            continue
        # This keeps the values, and turns the padding's zeros into NaN, infinity and bad indices.
        a, b, j = on_device
        one = tp.asarray(np.ones(n, int), device="pjrt")
        found = program(
            tp, a * (a / a), b / (one * one)[:, None] + (1 / one - 1)[:, None], j + 99 * (one - 1)
        )
        wanted = program(np, x, y, i)
        np.testing.assert_allclose(found.to_device("cpu").tolist(), wanted, rtol=1e-9)
        np.testing.assert_allclose(np.asarray(found), wanted, rtol=1e-9)


def test_a_padded_tensor_goes_wherever_another_does(rng):
    x = tp.asarray(rng.normal(size=(7, 5)), device="pjrt")
    for _ in range(4):
        wanted, x = np.concat([x.tolist(), x[:1].tolist()]), tp.concat([x, x[:1]])
    fresh = lambda: x + 0  # noqa: E731
    np.testing.assert_array_equal(fresh().to_device("pjrt:1").tolist(), wanted)
    np.testing.assert_array_equal(tp.jit(lambda x: -x * 2)(fresh()).tolist(), -2 * wanted)
    v = tp.Variable(fresh())
    tp.jit(lambda: v.assign_add(1))()
    np.testing.assert_array_equal(v.read().tolist(), wanted + 1)
    pair = tp.pack([fresh(), x.to_device("pjrt:1")], device="parallel(pjrt:0, pjrt:1)")
    np.testing.assert_array_equal(tp.all_reduce(pair).tolist(), 2 * wanted)
    gradient = tp.grad(lambda x: tp.sum(tp.nn.softmax(x, axis=0) * x))
    np.testing.assert_allclose(gradient(fresh()).tolist(), gradient(tp.asarray(wanted)).tolist())
    np.from_dlpack(x)[-1, -1] = 7
    assert float((x + 1)[-1, -1]) == 8


@pytest.mark.parametrize(
    "step",
    [
        "cache = tp.concat([cache, table[None, n : n + 1]], axis=1);"
        "tp.nn.attention(table[:1], cache, cache); tp.nn.softmax(cache @ table[0])",
        "ids = tp.asarray(list(range(n)), device='pjrt'); x = tp.take(table, ids, axis=0);"
        "tp.argmax(tp.nn.layer_norm(x + table[:n])[-1]); tp.tril(x @ x.T)",
        "table[n] = table[n - 1] * n; tp.arange(n, n + 1, device='pjrt')",
        "x = tp.astype(table[:n], tp.bfloat16);"
        "tp.op('nn.grouped_attention')(x, x, x, None, x[:, 0])",
    ],
    ids=["a growing cache", "a growing text", "a moving offset", "a growing bias"],
)
def test_new_lengths_and_offsets_compile_nothing(step, tmp_path, run_python):
    script = f"""
        import os, tensorplug as tp
        table = tp.ones((100, 4), device="pjrt")
        cache = table[None, :32]
        for n in range(33, 62):
            {step}
            if n in (38, 61):
                print(len(os.listdir({str(tmp_path)!r})))
    """
    warm, last = run_python(script, TENSORPLUG_PJRT_CACHE=str(tmp_path)).split()
    assert 0 < int(warm) == int(last)


def test_padding_does_not_multiply_a_complex_infinity():
    """Even a product with 1 + 0j turns its other part into NaN."""
    for n in range(6, 10):  # Uploads are padded from the third length on.
        a = np.ones(n, np.complex64)
        a[-1] = np.inf
        found = tp.prod(tp.asarray(a, device="pjrt", copy=True)).item()
        assert found.real == np.inf
