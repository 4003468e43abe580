"""What the functions of tp.nn add to their ops: forms of padding, the choice of op, quantising."""

import numpy as np
import pytest

import tensorplug as tp

# A form of padding, a stride, and the (low, high) pairs for a window of (3, 4) on (7, 8) elements.
PADDINGS = [
    (1, 1, ((1, 1), (1, 1))),
    ((2, 0), 2, ((2, 2), (0, 0))),
    (((0, 1), (2, 3)), 1, ((0, 1), (2, 3))),
    ([1, [0, 2]], (1, 2), ((1, 1), (0, 2))),
    ([(0, 2)], 1, ((0, 2), (0, 2))),
    ("valid", 2, ((0, 0), (0, 0))),
    ("same", 1, ((1, 1), (1, 2))),
    (" SAME", (2, 3), ((1, 1), (1, 1))),
    ("same", 4, ((0, 0), (0, 0))),
]


@pytest.mark.peers
@pytest.mark.parametrize(("padding", "stride", "pairs"), PADDINGS)
def test_padding_against_pytorch(padding, stride, pairs, device, rng):
    import torch
    from torch.nn import functional

    arrays = [rng.normal(size=shape) for shape in ((2, 4, 7, 8), (6, 2, 3, 4), (6,))]
    x, w, bias = (tp.asarray(array, device=device) for array in arrays)
    image, *weights = map(torch.from_numpy, arrays)
    zeros, lowest = (functional.pad(image, pairs[1] + pairs[0], value=v) for v in (0, -np.inf))
    given = {"stride": stride, "padding": padding}
    for ours, theirs in (
        (
            tp.nn.conv(x, w, bias, groups=2, **given),
            functional.conv2d(zeros, *weights, stride, groups=2),
        ),
        (tp.nn.max_pool(x, (3, 4), **given), functional.max_pool2d(lowest, (3, 4), stride)),
        (tp.nn.avg_pool(x, (3, 4), **given), functional.avg_pool2d(zeros, (3, 4), stride)),
    ):
        np.testing.assert_allclose(np.asarray(ours), theirs, atol=1e-12, strict=True)
    padded = functional.avg_pool2d(image, 3, padding=1)
    np.testing.assert_allclose(np.asarray(tp.nn.avg_pool(x, 3, padding=1)), padded, atol=1e-12)


def test_same_padding_divides_each_length_by_the_stride(rng):
    for length, size, stride, dilation, spread in rng.integers(1, 6, (100, 5)).tolist():
        x, w = tp.ones((1, 1, length)), tp.ones((1, 1, size))
        given = {"stride": stride, "dilation": dilation, "padding": "same"}
        y = tp.nn.conv(x, w, input_dilation=spread, **given)
        assert y.shape[2] == -(-((length - 1) * spread + 1) // stride)
        assert tp.nn.max_pool(x, size, **given).shape[2] == -(-length // stride)
        assert tp.nn.avg_pool(x, size, padding="same").shape[2] == -(-length // size)


def test_a_mean_of_halves_does_not_overflow():
    mean = tp.nn.avg_pool(tp.full((1, 1, 7, 7), 60000, dtype="float16"), 7)
    assert (mean.item(), mean.dtype) == (60000, tp.float16)
    tp.check_gradients(lambda x: tp.nn.avg_pool(x, 2, padding=1), (np.ones((1, 2, 3)),))


@pytest.mark.peers
@pytest.mark.parametrize("causal", [False, True, "first", "last"])
@pytest.mark.parametrize("key_heads", [1, 2, 6])
@pytest.mark.parametrize("biased", [False, True])
def test_attention_against_pytorch(causal, key_heads, biased, device, rng):
    import torch

    q, (k, v) = rng.normal(size=(2, 6, 3, 4)), rng.normal(size=(2, 2, key_heads, 5, 4))
    bias, mask = rng.normal(size=(6, 3, 5)) if biased else None, np.arange(5) != 1
    visible = mask & np.tri(3, 5, {False: 5, "last": 2}.get(causal, 0), bool)
    added = np.where(visible, bias if biased else 0, -np.inf)
    expected = torch.nn.functional.scaled_dot_product_attention(
        *map(torch.from_numpy, (q, k, v, added)), scale=0.3, enable_gqa=True
    )
    found = tp.nn.attention(tp.asarray(q, device=device), k, v, mask, 0.3, causal, bias=bias)
    np.testing.assert_allclose(np.asarray(found), expected, atol=1e-12)


def test_attention_keeps_to_the_older_op_where_that_will_do():
    q, k = tp.ones((4, 3, 2)), tp.ones((2, 3, 2))
    program = tp.jit(tp.nn.attention).ir
    for keys in q, k[:1], k[0]:
        assert " nn.attention(" in program(q, keys, keys, causal=True, stage="traced")
    assert " nn.grouped_attention(" in program(q, k, k, stage="traced")


def test_shared_heads_in_uneven_shards(rng):
    q, k = rng.normal(size=(3, 2, 4, 5)), rng.normal(size=(3, 4, 5))
    queries, keys = (tp.shard(a, device="parallel(cpu, cpu)").reshape(-1, 4, 5) for a in (q, k))
    expected = tp.nn.attention(q.reshape(6, 4, 5), k, k)
    found = tp.unshard(tp.nn.attention(queries, keys, keys))
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("bits", [4, 8])
def test_no_weight_moves_by_more_than_half_a_level(bits, dtype, device, rng):
    values = rng.normal(size=(6, 48)) * np.array([1, 1e-6, 1e4, 0, 1, 1])[:, None]
    values[4], values[5] = -2.5, values[5] + 100
    w = tp.asarray(values, dtype=dtype, device=device)
    quantized = tp.nn.quantize(w, bits=bits, group_size=16)
    assert [part.dtype for part in quantized] == ["uint8", dtype, dtype]
    packed, scales, offsets = (np.array(part.tolist()) for part in quantized)
    levels = packed if bits == 8 else np.stack([packed & 15, packed >> 4], axis=-1)
    restored = levels.reshape(6, 3, 16) * scales[..., None] + offsets[..., None]
    groups, limits = np.reshape(w.tolist(), (6, 3, 16)), tp.finfo(dtype)
    assert np.all(abs(restored - groups) <= scales[..., None] * 0.5001)
    finest = np.ptp(groups, axis=2) / (2**bits - 1)
    assert np.all(scales <= finest * (1 + 2 * limits.eps) + limits.smallest_normal * limits.eps)
    product = tp.nn.quantized_matmul(tp.eye(48, dtype=dtype, device=device), *quantized, bits=bits)
    gaps = abs(np.array(product.T.tolist()).reshape(6, 3, 16) - restored)
    assert np.all(gaps <= 4 * limits.eps * abs(groups).max(2, keepdims=True) + 1e-7)


def test_quantize_empty_and_unusual_matrices():
    assert [p.shape for p in tp.nn.quantize(tp.ones((0, 64)), bits=4)] == [(0, 32), (0, 2), (0, 2)]
    assert [p.shape for p in tp.nn.quantize(tp.ones((2, 0)), bits=8)] == [(2, 0)] * 3
    for bad in np.nan, np.inf:
        quantized = tp.jit(tp.nn.quantize)(np.array([[1, bad], [1, 2]]), bits=8, group_size=2)
        first, second = tp.nn.quantized_matmul(tp.ones(2), *quantized, bits=8).tolist()
        assert not np.isfinite(first)
        assert second == pytest.approx(3)


def test_the_ops_behind_the_functions_are_not_public():
    hidden = {"argmax_pool", "sum_pool", "attention_backward", "grouped_attention", "wide_matmul"}
    assert not hidden & {*dir(tp), *dir(tp.nn)}


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: tp.nn.conv(x, x, padding="full"), ValueError, "nn.conv: padding .*'full'"),
        (lambda x: tp.nn.conv(x, x, padding=[(1, 1)] * 3), ValueError, "each of the 2 spatial"),
        (lambda x: tp.nn.conv(x, x, padding=[(1, 1, 1), 1]), ValueError, "each of the 2 spatial"),
        (lambda x: tp.nn.conv(x, x, padding=(1, 1, 1)), ValueError, "nn.conv.*padding"),
        (lambda x: tp.nn.conv(x, x, padding=0.5), TypeError, "nn.conv: padding takes integers"),
        (lambda x: tp.nn.conv(x, x[0], padding="same"), ValueError, "nn.conv.*x must be"),
        (lambda x: tp.nn.conv(x, x, padding="same", stride=0), ValueError, "stride must be at"),
        (lambda x: tp.nn.max_pool(x, [2] * 3, padding="same"), ValueError, "3 entries for 2 axes"),
        (lambda x: tp.nn.max_pool(x, 1.5, padding="same"), TypeError, "window takes integers"),
        (lambda x: tp.nn.max_pool(x[0, 0], 2, padding="same"), ValueError, "max_pool.*x must be"),
        (lambda x: tp.nn.avg_pool(x, 0), ValueError, "nn.avg_pool.*window"),
        (lambda x: tp.nn.avg_pool(x, 5), ValueError, "nn.avg_pool.*window of 5"),
        (lambda x: tp.nn.avg_pool(x.astype(int), 2), TypeError, "nn.avg_pool.*int64"),
        (lambda x: tp.nn.attention(x, x, x, causal="end"), ValueError, "attention.*'?end"),
        (lambda x: tp.nn.attention(x, x[:, :2], x[:, :2]), ValueError, "3 heads.*the 2"),
        (lambda x: tp.nn.quantize(x, bits=4), ValueError, "nn.quantize: w must be a matrix"),
        (lambda x: tp.nn.quantize(x[0, 0] > 0, bits=4), TypeError, "must hold floats, not bool"),
        (lambda x: tp.nn.quantize(x[0, 0], bits=2), ValueError, "bits must be 4 or 8, not 2"),
        (lambda x: tp.nn.quantize(x[0, 0], bits=8), ValueError, "must divide the 4 columns"),
        (lambda x: tp.nn.quantize(x[0, 0], bits=4, group_size=1), ValueError, "whole bytes"),
        (lambda x: tp.nn.quantize(x[0, 0], bits=4, group_size=0), ValueError, "at least 1"),
    ],
)
def test_bad_calls(call, kind, message):
    with pytest.raises(kind, match=message):
        call(tp.ones((1, 3, 4, 4)))
