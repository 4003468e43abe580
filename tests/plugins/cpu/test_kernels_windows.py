"""Convolution, pooling and padding against NumPy."""

import itertools

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import (
    FLOATS,
    NUMBERS,
    SIZES,
    assert_close,
    assert_same,
    call,
    on_every_cpu,
    on_one_thread,
    quietly,
    random,
    sample,
    widened,
)

pytestmark = [on_every_cpu, quietly]


def padded(x, value, low, high, interior):
    for axis, (before, after, gap) in enumerate(zip(low, high, interior, strict=True)):
        places = before + np.arange(x.shape[axis]) * (gap + 1)
        length = before + after + (places[-1] - before + 1 if len(places) else 0)
        result = np.full((length, *np.delete(x.shape, axis)), value, x.dtype)
        kept = (places >= 0) & (places < length)
        result[places[kept]] = np.moveaxis(x, axis, 0)[kept]
        x = np.moveaxis(result, 0, axis)
    return x


def windows(x, value, window, stride, padding, dilation, input_dilation=None):
    """Has the axes batch, channel, each position, and then all the taps."""
    gaps = [gap - 1 for gap in input_dilation or [1] * len(window)]
    x = padded(x, value, [0, 0, *padding[::2]], [0, 0, *padding[1::2]], [0, 0, *gaps])
    spans = [(size - 1) * step + 1 for size, step in zip(window, dilation, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    taken = every[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    return taken.reshape(*taken.shape[: x.ndim], np.prod(window))


def convolved(x, w, bias, groups, **geometry):
    taken = windows(x, 0, w.shape[2:], **geometry)
    positions = taken.shape[2:-1]
    taken = taken.reshape(len(x), groups, w.shape[1], np.prod(positions), taken.shape[-1])
    filters = w.reshape(groups, len(w) // groups, w.shape[1], taken.shape[-1])
    sums = np.einsum("ngcpt,goct->ngop", taken, filters, optimize=True)
    return sums.reshape(len(x), len(w), *positions) + bias.reshape(-1, *[1] * len(positions))


def geometry_of(rank, **given):
    """Attributes, with a number standing for each axis."""
    given = {"stride": 1, "padding": 0, "dilation": 1} | given
    return {
        name: np.broadcast_to(value, rank * (1 + (name == "padding"))).tolist()
        for name, value in given.items()
    }


def random_geometry(rng, convolution):
    """An input's lengths, a window that fits it once it is padded, and the attributes."""
    rank = rng.integers(1, 4)
    while True:
        lengths = rng.integers(1, [40, 14, 7][rank - 1], rank)
        window, stride = rng.integers(1, 5, (2, rank))
        dilation, gaps = rng.choice([1, 1, 1, 2, 3, 4], (2, rank)) ** [[1], [convolution]]
        padding = rng.choice([-2 * convolution, 0, 0, 1, 1, 2, 3, 11], 2 * rank)
        if not convolution:
            padding = np.minimum(padding, ((window - 1) * dilation).repeat(2))
        room = (lengths - 1) * gaps + padding[::2] + padding[1::2]
        if (room >= (window - 1) * dilation).all():
            more = {"input_dilation": gaps} if convolution else {}
            attributes = geometry_of(
                rank, stride=stride, padding=padding, dilation=dilation, **more
            )
            return lengths.tolist(), window.tolist(), attributes


def check_conv(cpu, x, w, bias, groups, geometry):
    found = call(cpu, "nn.conv", x, w, bias, groups=groups, **geometry)
    operands = [widened(x), widened(w), np.zeros(len(w)) if bias is None else widened(bias)]
    exact = convolved(*operands, groups, **geometry)
    scale = convolved(*map(abs, operands), groups, **geometry)
    case = (x.shape, x.strides, w.shape, w.strides, groups, geometry)
    # Repeated values round the same way each time.
    assert_close(found, exact, x.dtype, 8 + min(w[:1].size, 1024) / 4, scale, case)
    return found


# Groups, and the input and output channels of each: full and partial panels of each loop.
CHANNELS = [(1, 3, 37), (1, 2, 3), (2, 3, 8), (3, 1, 16), (19, 1, 1), (9, 2, 2), (1, 1, 1)]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_conv_of_any_geometry_and_layout(cpu, rng, dtype):
    for groups, inputs, outputs in CHANNELS * 12:
        lengths, window, geometry = random_geometry(rng, convolution=True)
        x = sample(rng, (rng.integers(1, 3), groups * inputs, *lengths), dtype)
        w = sample(rng, (groups * outputs, inputs, *window), dtype)
        bias = sample(rng, len(w), dtype) if rng.random() < 0.5 else None
        check_conv(cpu, x, w, bias, groups, geometry)


# Past each size at which positions or taps are cut into boxes, along each kind of axis.
LARGE = [
    ((2, 70, 9, 9), (40, 70, 3, 3), 1, {"padding": 1}),
    ((1, 3, 70, 70), (20, 3, 5, 5), 1, {"padding": 2}),
    ((1, 45, 32, 32), (100, 45, 3, 3), 1, {"padding": 1}),
    ((50, 2, 5, 6), (17, 2, 3, 3), 1, {"padding": 1}),
    ((1, 300, 30, 30), (18, 300, 1, 1), 1, {"stride": 2}),
    ((70, 9, 4, 5), (21, 9, 4, 5), 1, {}),
    ((1, 2, 3000), (9, 2, 700), 1, {"padding": 400, "stride": 7}),
    ((1, 50, 20, 20), (3, 50, 7, 7), 1, {"padding": 3, "input_dilation": 2}),
    ((5, 2, 40, 40), (20, 2, 20, 20), 1, {"padding": 1, "dilation": 2}),
    ((2, 11, 60, 50), (11, 1, 3, 3), 11, {"padding": 1}),
    ((1, 10, 70, 70), (20, 1, 5, 5), 10, {"padding": 2, "stride": 2}),
    ((1, 10, 30, 30), (10, 1, 5, 5), 10, {"padding": 2, "input_dilation": 2}),
    ((1, 20, 60, 60), (10, 2, 60, 60), 10, {"padding": 1}),
    ((1, 9, 9000), (9, 1, 3), 9, {"padding": 3000, "dilation": 3000}),
    ((1, 20, 30), (1, 20, 512), 1, {"padding": 511, "input_dilation": 128}),
    ((1, 9, 9000), (9, 1, 2), 9, {"stride": 2500}),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_conv_on_any_number_of_threads(cpu, rng, dtype):
    alone = on_one_thread(cpu)
    for image, filters, groups, given in LARGE:
        x, w, bias = (random(rng, shape, dtype) for shape in (image, filters, filters[0]))
        geometry = geometry_of(x.ndim - 2, **given)
        found = check_conv(cpu, x, w, bias, groups, geometry)
        assert_same(call(alone, "nn.conv", x, w, bias, groups=groups, **geometry), found, image)


def test_every_phase_of_a_dilated_input(cpu, rng):
    x, w = random(rng, (1, 2, 20), np.float32), random(rng, (3, 2, 14), np.float32)
    for stride, dilation, gap in itertools.product([1, 2, 3, 9], [1, 2, 5, 6], [2, 4, 7, 12]):
        given = {"stride": stride, "dilation": dilation, "input_dilation": gap}
        check_conv(cpu, x, w, None, 1, geometry_of(1, padding=rng.integers(14, 30, 2), **given))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_conv_with_one_tap_is_a_product(cpu, rng, dtype):
    for outputs, inputs, image, stride in [
        (1, 5, (9, 8), 1),
        (7, 1, (70,), 2),
        (19, 40, (13, 14), [2, 1]),
        (100, 9, (11, 1, 31), 3),
    ] * 5:
        x = sample(rng, (rng.integers(1, 14), inputs, *image), dtype)
        w = sample(rng, (outputs, inputs, *[1] * len(image)), dtype)
        bias = sample(rng, outputs, dtype) if rng.random() < 0.7 else None
        check_conv(cpu, x, w, bias, 1, geometry_of(len(image), stride=stride))


@pytest.mark.parametrize(("groups", "outputs"), [(1, 20), (4, 4)])
def test_conv_of_empty_operands_is_the_bias(cpu, rng, groups, outputs):
    bias = random(rng, outputs, np.float32)
    for batch, inputs, length in [(0, 2, 4), (2, 0, 4), (2, 2, 0)]:
        x = np.ones((batch, groups * inputs, length), np.float32)
        w = np.ones((outputs, inputs, 3), np.float32)
        found = call(cpu, "nn.conv", x, w, bias, padding=2, groups=groups)
        assert_same(found, np.broadcast_to(bias[:, None], (batch, outputs, length + 2)))


@pytest.mark.parametrize("groups", [1, 9])
def test_a_nan_reaches_only_its_windows(cpu, rng, groups):
    x, w = random(rng, (2, 9, 8, 8), np.float32), random(rng, (9, 9 // groups, 3, 3), np.float32)
    x[0, 8, 3, 7], x[1, 0, 0, 0] = np.nan, np.inf
    check_conv(cpu, x, w, None, groups, geometry_of(2, padding=1))


@pytest.mark.parametrize("groups", [1, 2])
def test_vast_padding_and_dilation_cost_nothing(cpu, groups):
    x = np.arange(1, 7, dtype=np.float32).reshape(1, 2, 3)
    w, far = np.ones((2, 2 // groups, 3), np.float32), 2**30
    sums = x if groups == 2 else x + x[:, ::-1]
    assert_same(call(cpu, "nn.conv", x, w, padding=far, dilation=far, groups=groups), sums)
    found = call(cpu, "nn.conv", x, w[..., :1], stride=far, input_dilation=far, groups=groups)
    assert_same(found, sums)
    found = call(cpu, "nn.max_pool", x, [2 * far], stride=1, padding=[far, far - 1])
    assert_same(found, x.max(axis=2, keepdims=True).repeat(3, axis=2))


def check_pools(cpu, x, window, geometry):
    case = (x.shape, x.strides, window, geometry)
    lowest = -np.inf if x.dtype in FLOATS else np.iinfo(x.dtype).min
    taken = windows(widened(x), lowest, window, **geometry)
    maxima = taken.max(axis=-1, keepdims=True)
    found = call(cpu, "nn.max_pool", x, window, **geometry)
    assert_same(found, maxima[..., 0].astype(x.dtype), case)

    plane = np.arange(np.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:])
    places = windows(plane, -1, window, **geometry)
    winners = ((taken == maxima) | np.isnan(taken)) & (places >= 0)
    first = np.where(winners, places, plane.size).min(axis=-1)
    found = call(cpu, "nn.argmax_pool", x, window, **geometry)
    assert_same(found, np.where(first < plane.size, first, -1), case)

    if x.dtype in FLOATS:
        terms = windows(widened(x), 0, window, **geometry)
        found = call(cpu, "nn.sum_pool", x, window, **geometry)
        assert_close(found, terms.sum(axis=-1), x.dtype, 16, abs(terms).sum(axis=-1), case)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_pools_of_any_geometry_and_layout(cpu, rng, dtype):
    for planes in [(1, 1), (2, 3), (11, 1), (2, 19), (0, 2)] * 5:
        lengths, window, geometry = random_geometry(rng, convolution=False)
        check_pools(cpu, sample(rng, (*planes, *lengths), dtype), window, geometry)
    check_pools(cpu, np.ones((2, 3, 0, 4), dtype), [2, 2], geometry_of(2, padding=1))


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
def test_large_pools_with_ties_and_special_values(cpu, rng, dtype):
    x = rng.integers(-3, 3, (2, 5, 70, 60)).astype(dtype)
    if x.dtype in FLOATS:
        x[0, 0], x[0, 1, ::9, ::7], x[0, 2, 50:] = -np.inf, np.nan, np.nan
    for window, stride, padding in [(3, 2, 1), (2, 2, 0), (50, 9, 3), (60, 1, 0)]:
        check_pools(cpu, x, [window] * 2, geometry_of(2, stride=stride, padding=padding))


@pytest.mark.parametrize("dtype", SIZES, ids=str)
def test_pad(cpu, rng, dtype):
    cases = [([300, 200], [2, -1], [1, 3], [0, 0]), ([200, 300], [1, 1], [0, 1], [1, 0])]
    while len(cases) < 150:
        shape, low, high, gaps = rng.integers([0, -4, -4, -2], [6, 4, 4, 3], (rng.integers(4), 4)).T
        gaps = gaps.clip(0)
        if (low + high + shape + (shape - 1).clip(0) * gaps >= 0).all():
            cases.append(tuple(each.tolist() for each in (shape, low, high, gaps)))
    for shape, low, high, interior in cases:
        x = sample(rng, shape, dtype)
        value = sample(rng, (), dtype) if rng.random() < 0.5 else None
        found = call(cpu, "pad", x, value, low=low, high=high, interior=interior)
        expected = padded(x, 0 if value is None else value, low, high, interior)
        assert_same(found, expected, (shape, low, high, interior))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_program_fuses_a_conv_and_packs_its_weights(cpu, rng, dtype):
    conv = tp.op("nn.conv")
    for image, filters, groups, given in [LARGE[i] for i in (0, 1, 3, 4, 5, 9, 10)]:
        x, w, bias = (
            tp.asarray(random(rng, shape, dtype), device=cpu) * 1  # In its own memory.
            for shape in (image, filters, filters[0])
        )
        residual = conv(x, w, groups=groups, **given)

        def layer(x, w=w, bias=bias, residual=residual, groups=groups, given=given):
            y = conv(x, w, bias, groups=groups, **given)
            return tp.nn.relu(y + bias[:, None, None] + residual)

        captured = tp.jit(lambda x: layer(x))
        text = captured.ir(x, stage="device")
        assert "steps: 1," in text or dtype.itemsize == 2, text
        assert ("packed arg" in text) == (filters[2:] != (1, 1))
        assert_same(np.asarray(captured(x)), np.asarray(layer(x)), image)
        passed = tp.jit(lambda x, w: layer(x, w))
        for _ in range(2):
            w[0] += 1
            for _ in range(3):  # The second call packs.
                assert_same(np.asarray(passed(x, w)), np.asarray(layer(x)), image)


def test_the_same_weights_are_packed_for_each_number_of_groups(cpu, rng):
    conv = tp.op("nn.conv")
    x, w = (
        tp.asarray(random(rng, s, np.float32), device=cpu) * 1 for s in [(1, 20, 9), (20, 1, 3)]
    )

    def each(x):
        return [conv(x[:, :groups], w, groups=groups) for groups in (1, 2, 20)]

    for found, expected in zip(tp.jit(each)(x), each(x), strict=True):
        assert_same(np.asarray(found), np.asarray(expected))
