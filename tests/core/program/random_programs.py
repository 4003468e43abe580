"""Seeded random programs, which run the same way eagerly and under a trace.

Every choice depends only on the seed and on the shapes, dtypes and devices so far. Values stay
small whole numbers, so that fusing or reordering arithmetic changes no bit.
"""

import random

import numpy as np

import tensorplug as tp

DTYPES = [tp.float32, tp.float32, tp.float64, tp.int32, tp.int64]
SHAPES = [(4, 6), (6, 4), (4, 4), (6,), (4, 1), (), (2, 4, 6), (0, 6), (67, 4)]
BINARY = [tp.add, tp.subtract, tp.multiply, tp.maximum, tp.minimum]


def inputs(seed, devices, count):
    """Tensors whose types depend on nothing but `seed[0]`."""
    choose, values = random.Random(seed[0]), np.random.default_rng(seed)
    return [
        tp.asarray(
            values.integers(-4, 5, choose.choice(SHAPES)),
            dtype=choose.choice(DTYPES),
            device=choose.choice(devices),
            copy=True,
        )
        for _ in range(count)
    ]


class Program:
    """One run. `values` are readable, and those in `writable` share no memory with an input."""

    def __init__(self, seed, devices, given, variables):
        self.random = random.Random(seed)
        self.devices = devices
        self.variables = variables
        self.values = list(given)
        self.writable = []

    def run(self, length):
        for _ in range(length):
            self.random.choice(self.STEPS)(self)
        return [self.pick() for _ in range(self.random.randint(1, 4))]

    def pick(self, fits=lambda x: True):
        found = [x for x in self.values if fits(x)]
        return self.random.choice(found[-4:] + found) if found else None

    def partner(self, x, fits):
        y = self.pick(fits)
        return self.random.randint(-2, 2) if y is None else y.to_device(x.device)

    def keep(self, x):
        x = tp.clip(x, -9, 9)
        self.values.append(x)
        self.writable.append(x)

    def unary(self):
        self.keep(self.random.choice([tp.negative, tp.abs, tp.square, tp.sign])(self.pick()))

    def binary(self):
        x = self.pick()
        y = self.partner(x, lambda y: broadcast(x.shape, y.shape) is not None)
        result = self.random.choice(BINARY)(x, y)
        self.keep(result + self.random.randint(-2, 2))

    def select(self):
        x = self.pick()
        y = self.partner(x, lambda y: broadcast(x.shape, y.shape) is not None)
        self.keep(tp.where(x > y, x, 1 - y))

    def cast(self):
        self.keep(tp.astype(self.pick(), self.random.choice(DTYPES)))

    def create(self):
        x = self.pick()
        self.keep(tp.full_like(x, 2) if x.ndim != 1 else tp.arange(len(x), device=x.device))

    def reduce(self):
        x = self.pick()
        axis = self.random.choice([None, *range(x.ndim)])
        op = self.random.choice([tp.sum, tp.max, tp.min] if x.size else [tp.sum])
        self.keep(op(x, axis=axis, keepdims=self.random.random() < 0.5))

    def matmul(self):
        x = self.pick()
        if x.ndim:
            y = self.pick(lambda y: y.ndim == 2 and x.shape[-1] in y.shape)
            if y is not None:
                y = y.to_device(x.device)
                product = x @ (y if y.shape[0] == x.shape[-1] else y.T)
                bias = self.partner(x, lambda z: z.shape == product.shape[-1:])
                self.keep(tp.maximum(product + bias, 0))

    def join(self):
        x = self.pick(lambda x: x.ndim and x.size < 100)
        if x is not None:
            self.keep(
                tp.concat([x, self.partner(x, lambda y: y.shape[1:] == x.shape[1:] and y.ndim)])
            )

    def transfer(self):
        self.keep(self.pick().to_device(self.random.choice(self.devices)))

    def view_of(self, x):
        views = [lambda: x[None], lambda: tp.flip(x), lambda: x[...]]
        if x.ndim:
            views += [lambda: x[..., ::2], lambda: x[1:]]
        if x.ndim and len(x):
            views.append(lambda: x[self.random.randrange(len(x))])
        if x.ndim > 1:
            views.append(lambda: x.mT)
        return self.random.choice(views)()

    def view(self):
        x = self.pick(lambda x: x.ndim < 4)
        self.values.append(self.view_of(x))
        if any(x is y for y in self.writable):
            self.writable.append(self.values[-1])

    def reshape(self):
        # Whether this copies depends on the layout, so the result is a copy either way.
        x = self.pick()
        wide = tp.broadcast_to(x, (2, *x.shape)) if x.size < 50 else x
        self.keep(tp.reshape(wide, (-1,)))

    def write(self):
        if self.writable:
            x = self.random.choice(self.writable)
            key = self.random.choice([..., slice(None, None, 2)] if x.ndim else [...])
            shape = x[key].shape
            value = self.partner(x, lambda y: broadcast(shape, y.shape) == shape)
            x[key] = value if isinstance(value, int) else tp.astype(value, x.dtype, copy=False)

    def negate_in_place(self):
        if self.writable:
            x = self.random.choice(self.writable)
            x *= -1

    def read_variable(self):
        self.values.append(self.random.choice(self.variables).read())

    def write_variable(self):
        v = self.random.choice(self.variables)
        value = self.partner(v, lambda y: broadcast(v.shape, y.shape) == v.shape)
        value = value if isinstance(value, int) else tp.astype(value, v.dtype, copy=False)
        if self.random.random() < 0.5:
            v.assign(value)
        else:
            v.assign_add(value)

    def call_host(self):
        x = self.pick()
        self.keep(tp.host_call(lambda x: np.asarray(1 - np.asarray(x)), x, returns=x))

    STEPS = (
        *[binary, view, write] * 3,
        *[reduce, matmul, read_variable, write_variable] * 2,
        *[unary, select, cast, create, join, transfer, reshape, negate_in_place, call_host],
    )


def broadcast(a, b):
    try:
        return np.broadcast_shapes(a, b)
    except ValueError:
        return None
