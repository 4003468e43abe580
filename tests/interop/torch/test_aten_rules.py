"""What PyTorch's samples leave out: mixed dtypes, special values, and bad indices and shapes."""

import itertools
import math
import operator
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from comparison import CPU, compare, moved
from torch.testing import assert_close

import tensorplug.torch
from tensorplug.torch._aten.fusion import LARGE

pytestmark = pytest.mark.peers

TP = tensorplug.torch.device("cpu")
DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
]
# PyTorch 2.11 wraps a negative bound of an unsigned dtype around. It takes -0.0 for 0.0 in `angle`,
# and in the gradient of `logit`.
IS_OLDEST = torch.__version__ < "2.12"
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 30.0, -1e30, math.inf, -math.inf, math.nan]


def outcome(function, arguments, device):
    try:
        return function(*moved(arguments, device))
    except (RuntimeError, TypeError, IndexError) as error:
        return error


def assert_agrees(function, *arguments, **tolerances):
    """Both refuse, or both give the same. We may have a kernel for a dtype that the CPU lacks."""
    expected, actual = (outcome(function, arguments, device) for device in (CPU, TP))
    if isinstance(expected, Exception):
        assert isinstance(actual, Exception) or "not implemented for" in str(expected), arguments
    elif "complex32" in str(getattr(expected, "dtype", "")):
        assert isinstance(actual, Exception)
    else:
        assert not isinstance(actual, Exception), (arguments, actual)
        options = {"equal_nan": True, "check_device": False, **tolerances}
        assert_close(actual, expected, msg=lambda text: f"{text}\nfor {arguments}", **options)


def named(*names):
    return [getattr(torch, name, None) or getattr(F, name) for name in " ".join(names).split()]


BINARY = named(
    "add sub rsub mul div floor_divide remainder fmod pow maximum fmin atan2 copysign eq lt",
    "logical_xor bitwise_and bitwise_left_shift clamp_min",
)


def choose(x, y):
    return torch.where(torch.tensor([True, False, True], device=x.device), x, y)


def trunc_divide(x, y):
    return torch.div(x, y, rounding_mode="trunc")


def add_twice(x, y):
    return torch.add(x, y, alpha=2)


@pytest.mark.falls_back("aten::scalar_tensor on *")  # For complex32, before it is refused.
@pytest.mark.parametrize("op", [*BINARY, choose, trunc_divide, add_twice])
def test_promotion(op):
    for first in DTYPES:
        x = torch.tensor([1, 2, 5]).to(first)
        for second in DTYPES:
            assert_agrees(op, x, torch.tensor([3, 1, 2]).to(second))
            assert_agrees(op, x, torch.tensor(3).to(second))
        for number in (True, 3, -2, 2.5, 1j):
            if not (IS_OLDEST and (op, first, number) == (torch.clamp_min, torch.uint8, -2)):
                assert_agrees(op, x, number)


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_round_as_pytorchs_do(op, dtype):
    x, y = torch.randn(2, 256, generator=torch.Generator().manual_seed(0)).to(dtype)
    assert_agrees(op, x, y, rtol=0, atol=0)
    # As on PyTorch's GPUs, a number is not rounded first. Its CPU does that for sums only.
    for number in (0.1, 1e-3, 3):
        assert torch.equal(op(x.to(TP), number).cpu(), op(x.float(), number).to(dtype))
    assert_agrees(op, x, torch.tensor(0.1), rtol=0, atol=0)


def test_a_scalar_tensor_may_stay_on_the_cpu():
    x, scalar = torch.tensor([1, 2, 5], dtype=torch.int32), torch.tensor(2.5, dtype=torch.float64)
    for op in (torch.add, torch.mul, torch.pow, torch.fmod, torch.lt):
        assert_close(op(x.to(TP), scalar).cpu(), op(x, scalar))
        assert_close(op(scalar, x.to(TP)).cpu(), op(scalar, x))


def test_the_default_dtype_is_followed():
    torch.set_default_dtype(torch.float64)
    try:
        for function in (torch.sqrt, torch.sigmoid, lambda x: x / 3, lambda x: x * 0.1):
            assert_agrees(function, torch.arange(4))
    finally:
        torch.set_default_dtype(torch.float32)


UNARY = named(
    "abs sign sgn signbit frac round rsqrt exp2 angle nan_to_num relu relu6 sigmoid tanh silu mish",
    "elu celu softplus hardtanh hardsigmoid hardswish leaky_relu logsigmoid hardshrink softshrink",
    "sinc logit isposinf",
)


def spread(op):
    return lambda arguments, device: op(*arguments)


@pytest.mark.parametrize("op", UNARY)
def test_special_values(op):
    # Our silu(-inf) is its limit, where PyTorch's is NaN.
    values = (
        [x or 0.0 for x in SPECIAL] if IS_OLDEST and op in (torch.angle, torch.logit) else SPECIAL
    )
    assert_agrees(op, torch.tensor([x for x in values if op is not F.silu or x != -math.inf]))
    finite = torch.tensor(values[:8], requires_grad=True)
    assert compare(spread(op), [finite], TP)


@pytest.mark.parametrize(
    "op",
    [
        *named(
            "floor_divide remainder fmod pow maximum fmax atan2 hypot logaddexp xlogy clamp_max"
        ),
        trunc_divide,
    ],
)
def test_pairs_of_special_values(op):
    x, y = torch.tensor(list(itertools.product(SPECIAL, SPECIAL))).T
    assert_agrees(op, x, y)
    for number in SPECIAL:
        assert_agrees(op, torch.tensor(SPECIAL), number)


@pytest.mark.parametrize(
    "op",
    named(
        "amax argmax argmin max min sum nansum var logsumexp cumsum cummax cummin logcumsumexp",
        "sort median nanmedian softmax log_softmax",
    ),
)
def test_special_values_along_a_dim(op):
    values = [1.0, -2.0, math.inf, -math.inf, math.nan]
    lines = torch.tensor(list(itertools.permutations(values, 3)))
    assert_agrees(lambda x: op(x, 1), lines)


def test_integers_wrap_and_zero_divides_nothing():
    x = torch.tensor([-128, -7, 0, 7, 127], dtype=torch.int8)
    for op in (torch.add, torch.mul, torch.floor_divide, torch.remainder, torch.fmod, trunc_divide):
        for other in (0, 3, -3, 300, x, x | 1):
            assert_agrees(op, x, other)
    assert_agrees(torch.pow, torch.tensor([-2, -1, -1, 1, 2]), torch.tensor([-1, -1, -2, -3, 3]))


@pytest.mark.filterwarnings("error")  # A changing number must not be traced anew.
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, rate: x.add(w, alpha=rate).lerp(x * w, rate),
        lambda x, w, rate: x.addcmul(x, w, value=rate).addcdiv(x, w * w + 1, value=-rate),
        lambda x, w, rate: F.gelu(x) + F.silu(x).tanh() + (x**3).sigmoid(),
        lambda x, w, rate: x.softmax(1) + x.log_softmax(-1),
        lambda x, w, rate: F.layer_norm(x, w.shape, w, w, rate) + F.rms_norm(x, w.shape, w, rate),
        lambda x, w, rate: F.group_norm(x, 4, w, w, rate),
        lambda x, w, rate: F.batch_norm(x, None, None, w, w, True, eps=rate),
    ],
)
def test_rows_that_fuse_large_tensors(function, dtype):
    torch.manual_seed(0)
    operands = [torch.randn(shape, dtype=dtype).requires_grad_() for shape in ((16, 64, 64), 64)]
    assert operands[0].numel() >= LARGE
    for rate in (0.1, 0.2, 0.3, 0.4, 0.6, 0.7):
        assert compare(spread(function), [*operands, rate], TP)


def test_floats_wrap_around_in_short_integers():
    for dtype in (torch.uint8, torch.int8, torch.int16):
        assert_agrees(lambda x, dtype=dtype: x.to(dtype), torch.tensor([-1.5, 256.0, 40000.7]))


def test_an_unsigned_constant_wraps_around_in_int64():
    for op in (operator.add, operator.mul, operator.and_):
        assert_agrees(op, torch.tensor([1, -2, 2**40]), 0x9E3779B97F4A7C15)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_single_half_may_overflow(dtype):
    x, lowest = torch.tensor([1, -2], dtype=dtype), torch.finfo(torch.float32).min
    assert_agrees(lambda x: torch.where(x > 0, x, lowest), x)
    assert_agrees(lambda x: torch.full((), -lowest, dtype=dtype, device=x.device), x)
    assert_agrees(lambda x: torch.full((2,), lowest, dtype=dtype, device=x.device), x)


def test_hardshrink_rounds_its_bound_as_its_gradient_does():
    x = torch.tensor([0.1, -0.1, 0.3], dtype=torch.bfloat16, requires_grad=True)
    assert compare(spread(F.hardshrink), [x, 0.1], TP)


@pytest.mark.parametrize("op", [torch.tril_indices, torch.triu_indices])
def test_the_indices_of_a_triangle(op):
    for sizes in itertools.product((0, 1, 4), (0, 3, 6), range(-7, 8)):
        assert_close(op(*sizes, device=TP).cpu(), op(*sizes))
    corner = (10**5, 10**5, (10**5 - 3) * (1 if op is torch.triu_indices else -1))
    assert_close(op(*corner, device=TP).cpu(), op(*corner))


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=3)))
def test_a_large_triangle_is_solved(flags):
    torch.manual_seed(0)
    options = dict(zip(("upper", "left", "unitriangular"), flags, strict=True))
    a = torch.randn(2, 1, 301, 301, dtype=torch.float64) / 20 + 2 * torch.eye(301)
    b = torch.randn(3, 301, 2, dtype=torch.float64)
    b = b if options["left"] else b.mT
    assert compare(spread(partial(torch.linalg.solve_triangular, **options)), [a, b], TP)


@pytest.mark.parametrize("shift", [0, 1000])
def test_margins_among_too_many_classes_to_pair(shift):
    torch.manual_seed(0)
    x, target = torch.randn(2, 100_000) + shift, torch.full((2, 100_000), -1)
    target[0, :4] = torch.tensor([7, 99_999, 7, 0])
    assert compare(spread(F.multilabel_margin_loss), [x.requires_grad_(), target], TP)


def test_margins_of_special_values():
    x = torch.tensor(list(itertools.product([0.5, 1.5, math.inf, -math.inf, math.nan], repeat=3)))
    target = torch.tensor([1, -1, 0]).expand(x.shape)
    assert_agrees(partial(F.multilabel_margin_loss, reduction="none"), x, target)


def test_the_gradient_of_an_average_over_a_whole_image():
    x = torch.randn(1, 2, 700, 700, requires_grad=True)
    assert compare(spread(F.avg_pool2d), [x, 700], TP)


def _rows(index):
    return index[:, None].expand(-1, 3)


STRICT = {
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "index_select": lambda x, i: x.index_select(0, i),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:2]),
    "index_reduce": lambda x, i: x.index_reduce(0, i, x[:2], "amax"),
    "gather": lambda x, i: x.gather(0, _rows(i)),
    "scatter": lambda x, i: x.scatter(0, _rows(i), 1.0),
    "scatter_add": lambda x, i: x.scatter_add(0, _rows(i), x),
    "nll_loss": lambda x, i: F.nll_loss(x.T[:2], i),
    "cross_entropy": lambda x, i: F.cross_entropy(x.T[:2], i, x[:, 0]),
}
FROM_THE_END = {
    "index": lambda x, i: x[i],
    "two indices": lambda x, i: x.T[i % 3, i],
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "accumulate": lambda x, i: x.T.index_put((i % 3, i), x[0, :2], accumulate=True),
    "index_fill": lambda x, i: x.index_fill(0, i, 1.0),
    "take": lambda x, i: x[:, 0].take(i),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", [*STRICT, *FROM_THE_END])
@pytest.mark.parametrize("index", [3, 4, -1, -5, 2**32 + 1])
def test_an_index_out_of_range_raises(name, index):
    function = (STRICT | FROM_THE_END)[name]
    arguments = torch.arange(1.0, 13).reshape(4, 3), torch.tensor([0, index])
    expected, actual = (outcome(function, arguments, device) for device in (CPU, TP))
    if index == 3 or (index == -1 and name in FROM_THE_END):
        assert_close(actual.cpu(), expected)
    else:
        assert isinstance(expected, Exception)
        assert isinstance(actual, type(expected))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mm(x.double().T),
        lambda x: x.mm(x),
        lambda x: x[None].bmm(x.T.expand(2, 3, 4)),
        lambda x: torch.addmm(x[None, :, :1], x, x.T),
        lambda x: x.long().mean(),
        lambda x: x.long().softmax(0),
        lambda x: F.logsigmoid(x.long()),
        lambda x: F.huber_loss(x.long(), x.long()),
        lambda x: torch.logaddexp(x.long(), x.long()),
        lambda x: F.binary_cross_entropy(x, x / 12),
        lambda x: F.multi_margin_loss(x, -x[:, 0].long()),
        lambda x: x.sum((0, -2)),
        lambda x: x.sum(2),
        lambda x: x[:0].amax(0),
        lambda x: x.masked_fill(x, 0),
        lambda x: x.half().masked_fill(x > 0, -1e9),
        lambda x: x.masked_scatter(x > 0, x[0]),
        lambda x: x[x[0] > 0],
        lambda x: x[x],
        lambda x: x.index_put((x[0].long() % 2,), x.T),
        lambda x: x.index_put((x[0].long() % 2,), x[None, 0].expand(2, 3, 3)),
        lambda x: x.gather(0, x.T.long() % 2),
        lambda x: torch.cat([x, x.T]),
        lambda x: x.topk(4),
        lambda x: F.layer_norm(x, (3,), x[0, :1]),
        lambda x: F.layer_norm(x, (3,), x[0].double()),
        lambda x: F.batch_norm(x, x[0, :1], x[0, :1]),
        lambda x: F.group_norm(x, 2),
        lambda x: F.conv1d(x[None], x[None, :3]),
        lambda x: F.conv1d(x[None, :, :2], x[None]),
        lambda x: F.conv1d(x[None], x[None], x[0]),
        lambda x: F.conv_transpose1d(x[None], x[None]),
        lambda x: F.max_pool2d(x[None], 5),
        lambda x: F.avg_pool2d(x[None], 2, padding=2),
        lambda x: F.pad(x, (3, 0), mode="reflect"),
        lambda x: F.scaled_dot_product_attention(x[None], x.T[None], x[None]),
        lambda x: F.scaled_dot_product_attention(*[x[None]] * 3, x > 0),
        lambda x: F.scaled_dot_product_attention(*[x[None]] * 3, x[:, :1].expand(2, 4, 4) > 0),
        lambda x: (-x).multinomial(1),
        lambda x: x.bernoulli(),
    ],
)
def test_bad_arguments_are_refused(function):
    x = torch.arange(1.0, 13).reshape(4, 3)
    expected, actual = (outcome(function, [x], device) for device in (CPU, TP))
    assert isinstance(expected, Exception)
    assert isinstance(actual, Exception)
