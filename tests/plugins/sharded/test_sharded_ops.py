"""Random programs on randomly split inputs give the CPU's answer."""

import numpy as np
import pytest

import tensorplug as tp
from layouts import MESHES, split_at_random

SEEDS = range(60)


class Draw:
    """Random arguments. Equal seeds give equal values on every device."""

    def __init__(self, seed, device, dtype="float64"):
        self.rng, self.layouts = np.random.default_rng(seed), np.random.default_rng(seed + 1)
        self.device, self.dtype = device, dtype
        self.shape = [self.length() for _ in range(self.integer(1, 3))]
        self.axis = self.integer(0, len(self.shape) - 1)

    def integer(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def pick(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def length(self):
        return self.pick(1, 2, 3, 4, 6, 7, 12)

    def place(self, values):
        return split_at_random(np.asarray(values), self.device, self.layouts)

    def array(self, *shape):
        return self.place((self.rng.integers(-6, 7, shape) / 2).astype(self.dtype))

    def x(self):
        return self.array(*self.shape)

    def broadcastable(self, shape):
        return self.array(*(self.pick(n, n, 1) for n in shape[self.integer(0, len(shape)) :]))

    def indices(self, *shape):
        length = self.shape[self.axis]
        return self.place(self.rng.integers(-length, length, shape))

    def axes(self):
        return tuple(i for i in range(len(self.shape)) if self.pick(True, False))

    def slices(self):
        def bound(n):
            return self.pick(None, self.integer(-n, n))

        return tuple(slice(bound(n), bound(n), self.pick(1, 1, 1, 2, 3, -1)) for n in self.shape)

    def regrouped(self, shape):
        """A shape with as many elements."""
        left, dims = int(np.prod(shape)), []
        for _ in range(self.integer(0, 3)):
            dims.append(self.pick(*(n for n in range(1, left + 1) if left % n == 0)))
            left //= dims[-1]
        return [*dims, left]


def reduction(name):
    def case(d):
        axis = d.axis if name.startswith("arg") else d.axes()
        keepdims = d.pick(True, False)
        return lambda x: getattr(tp, name)(x, axis=axis, keepdims=keepdims), d.x()

    return case


def along_axis(function):
    return lambda d: (lambda x: function(x, axis=d.axis), d.x())


def reshapes(d):
    first, second = d.regrouped(d.shape), d.regrouped(d.shape)

    def run(x, y, z):
        return tp.reshape(tp.reshape(x, first) * 2 + y, second) * z

    return run, d.x(), d.array(*first), d.array(*second)


def transposes(d):
    order = [int(i) for i in d.rng.permutation(len(d.shape))]
    shape = d.regrouped(d.shape)
    return lambda x: tp.reshape(tp.permute_dims(x, order), shape) + 1, d.x()


def slices(d):
    key, flat = d.slices(), slice(d.integer(0, 12), d.integer(0, 144))
    return lambda x: (x[key] + 1, (x.reshape(-1) * 2)[flat] + 1, x[-1] * 2), d.x()


def writes(d):
    key = d.slices()

    def run(x, value):
        x = x * 1
        x[key] = value
        return x

    return run, d.x(), d.broadcastable(np.empty(d.shape)[key].shape)


def scatters(name):
    def case(d):
        count = [d.length() for _ in range(d.integer(0, 2))]
        taken = [*d.shape[: d.axis], *count, *d.shape[d.axis + 1 :]]
        op = tp.op(name)
        return (
            lambda x, i, v: op(x, i, v, axis=d.axis),
            *(d.x(), d.indices(*count), d.broadcastable(taken)),
        )

    return case


def gathers_along(d):
    shape = [d.length() if i == d.axis else n for i, n in enumerate(d.shape)]
    return lambda x, i: tp.take_along_axis(x, i, axis=d.axis), d.x(), d.indices(*shape)


def products(d):
    n, k, m = d.length(), d.length(), d.length()
    left = d.pick([k], [n, k], [2, n, k], [3, 1, n, k])
    right = d.pick([k], [k, m], [2, k, m], [1, k, m])
    return (
        lambda a, b, c, e: (a @ b + c @ e, a @ e),
        *(d.array(*shape) for shape in (left, right, left, right)),
    )


def quantized(d):
    bits, groups, rows = d.pick(4, 8), d.pick(1, 2, 5), d.length()
    columns = groups * d.pick(2, 8)
    w = d.place(d.rng.integers(256, size=(rows, columns * bits // 8), dtype=np.uint8))
    return (
        lambda x, *weights: tp.nn.quantized_matmul(x, *weights, bits=bits),
        *(d.array(d.length(), columns), w, d.array(rows, groups), d.array(rows, groups)),
    )


def convolution(d):
    groups, into, out = d.pick(1, 1, 2), d.pick(1, 2, 3), d.pick(1, 2, 4)
    stride = d.pick(1, 2)
    return (
        lambda x, w, b: tp.nn.conv(x, w, b, stride=stride, padding=1, groups=groups),
        d.array(d.pick(1, 2, 5), groups * into, 5, 4),
        d.array(groups * out, into, 3, 2),
        d.array(groups * out),
    )


def attention(d):
    batch, keys, share, tokens = d.pick(1, 3), d.pick(1, 2, 4), d.pick(1, 3), d.pick(1, 5)
    causal = d.pick(True, False)
    return (
        lambda q, k, v, b: tp.nn.attention(q, k, v, bias=b, causal=causal),
        d.array(batch, keys * share, tokens, 4),
        d.array(batch, keys, 5, 4),
        d.array(batch, keys, 5, 3),
        d.broadcastable([batch, keys * share, tokens, 5]),
    )


def pools(d):
    x = d.array(d.length(), d.length(), 5, 4)
    return lambda x: (tp.nn.max_pool(x, 2), tp.nn.avg_pool(x, 2, stride=1)), x


def norms(d):
    weights = d.array(d.shape[-1]), d.array(d.shape[-1])
    return lambda x, w, b: (tp.nn.layer_norm(x, w, b), tp.nn.rms_norm(x, w)), d.x(), *weights


CASES = {
    **{
        name: reduction(name)
        for name in ("sum", "prod", "max", "min", "mean", "var", "any", "argmax", "argmin")
    },
    "elementwise": lambda d: (
        lambda a, b, c: tp.where(a > b, a * c, tp.exp(b)),
        *(d.x(), d.broadcastable(d.shape), d.broadcastable(d.shape)),
    ),
    "constants": lambda d: (
        lambda x, y: tp.broadcast_to(y, x.shape) * tp.ones_like(x) + tp.full_like(x, 3),
        *(d.x(), d.broadcastable(d.shape)),
    ),
    "joins": lambda d: (
        lambda a, b: (tp.concat([a, b], axis=d.axis), tp.stack([a, b], axis=d.axis)),
        *(d.x(), d.x()),
    ),
    "take": lambda d: (
        lambda x, i: tp.take(x, i, axis=d.axis),
        *(d.x(), d.indices(d.pick(0, 1, 5))),
    ),
    "softmax": along_axis(tp.nn.softmax),
    "log_softmax": along_axis(tp.nn.log_softmax),
    "cumulative_sum": along_axis(tp.cumulative_sum),
    "sort": along_axis(tp.sort),
    "top_k": along_axis(lambda x, axis: tuple(tp.top_k(x, 1, axis=axis))),
    "put": scatters("put"),
    "scatter_add": scatters("scatter_add"),
    **{
        case.__name__: case
        for case in (
            *(reshapes, transposes, slices, writes, gathers_along),
            *(products, quantized, convolution, attention, pools, norms),
        )
    },
}


def with_gradients(function):
    def listed(*args):
        results = function(*args)
        return list(results) if isinstance(results, tuple) else [results]

    def run(*args):
        floats = [i for i, x in enumerate(args) if x.dtype == tp.float64]

        def loss(*args):
            terms = [tp.sum(tp.sin(y)) for y in listed(*args) if y.dtype == tp.float64]
            return sum(terms, tp.sum(args[0]))

        return [*listed(*args), *tp.grad(loss, argnums=tuple(floats))(*args)]

    return run


@pytest.mark.parametrize("mesh", MESHES)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_those_of_one_device(name, mesh, wrap):
    device = tp.device(f"sharded({mesh})")
    for seed in SEEDS:
        function, *args = CASES[name](Draw(seed, tp.device("cpu")))
        expected = with_gradients(function)(*args)
        function, *args = CASES[name](Draw(seed, device))
        found = wrap(with_gradients(function))(*args)
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours.device, ours.dtype, ours.shape) == (device, theirs.dtype, theirs.shape)
            np.testing.assert_allclose(
                np.asarray(ours.to_device("cpu")),
                np.asarray(theirs),
                rtol=1e-9,
                atol=1e-9,
                err_msg=f"seed {seed}",
            )
