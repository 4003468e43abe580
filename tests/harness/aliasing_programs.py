"""Seeded random programs of views, writes, captures, variables, jit and tapes.

Each runs on a device and on NumPy side by side. A step is chosen by looking at NumPy's arrays, and
is a function of a namespace and a list of arrays, so it can be replayed under jit or a tape.
Gradients are checked against NumPy on complex numbers, a small imaginary step apart.
"""

import random
from math import prod

import numpy as np

import tensorplug as tp

SHAPES = [(4, 6), (6, 4), (3, 3), (12,), (2, 3, 4), (1, 5), (), (0, 3)]


def fresh(x):
    """NumPy would give a scalar for a 0-d result, and keep its inputs' layout for any other."""
    return x if isinstance(x, tp.Tensor) else np.array(x, order="C")


def owner(array):
    return array if array.base is None else array.base


def as_complex(view):
    """A float32 array as complex128, laid out alike, so that the same reshapes copy."""
    whole = owner(view)
    offset = (view.ctypes.data - whole.ctypes.data) * 4 if view.size else 0
    strides = [4 * stride for stride in view.strides]
    return np.ndarray(view.shape, np.complex128, whole.astype(np.complex128), offset, strides)


class Steps:
    """Draws steps that suit `pool`, a list of NumPy arrays, and runs them on it."""

    def __init__(self, draw, pool, fixed=0):
        self.draw = draw
        self.pool = pool
        # What a jitted function was given or captured, and so may not write to.
        self.fixed = pool[:fixed]

    def next(self):
        makers = [self.view] * 4 + [self.write] * 3 + [self.compute] * 2
        while (step := self.draw.choice(makers)()) is None:
            pass
        step(np, self.pool)
        return step

    def pick(self, fits=lambda x: True):
        found = [i for i, x in enumerate(self.pool) if fits(x)]
        return self.draw.choice(found[-3:] + found) if found else None

    def is_writable(self, x):
        return x.flags.writeable and not any(owner(x) is owner(y) for y in self.fixed)

    def key(self, shape):
        items = []
        for length in shape[: self.draw.randint(0, len(shape))]:
            if length and self.draw.random() < 0.35:
                items.append(self.draw.randrange(-length, length))
            else:
                ends = [None, None, *range(-length, length + 1)]
                start, stop = self.draw.choice(ends[:4]), self.draw.choice([None, *ends])
                items.append(slice(start, stop, self.draw.choice([1, 1, 1, 2, -1, -2, 3])))
            if self.draw.random() < 0.1:
                items.append(None)
        return (*items, ...)

    def index_arrays(self, shape):
        """A key with arrays for one or two axes. They name no element twice."""
        axes = sorted(self.draw.sample(range(len(shape)), min(len(shape), self.draw.randint(1, 2))))
        count = self.draw.randint(1, min(shape[axis] for axis in axes))
        key = [slice(None)] * len(shape)
        for axis in axes:
            chosen = self.draw.sample(range(shape[axis]), count)
            key[axis] = [i - self.draw.choice([0, shape[axis]]) for i in chosen]
        return tuple(key)

    def shape_of_size(self, size):
        shape = []
        while size > 1:
            shape.append(self.draw.choice([n for n in range(1, size + 1) if size % n == 0]))
            size //= shape[-1]
        return (*shape[:4], -1) if size else (0, 2)

    def view(self):
        i = self.pick()
        x = self.pool[i]
        key, shape = self.key(x.shape), self.shape_of_size(x.size)
        axes = tuple(self.draw.sample(range(x.ndim), x.ndim))
        makers = [
            lambda xp, x: x[key],
            lambda xp, x: x[key],
            lambda xp, x: xp.reshape(x, shape),
            lambda xp, x: xp.permute_dims(x, axes),
        ]
        if x.ndim:
            makers.append(lambda xp, x: xp.flip(x, axis=axes[0]))
            makers.append(lambda xp, x: xp.moveaxis(x, axes[0], -1))
        if x.size < 20 and x.ndim < 4:
            makers.append(lambda xp, x: xp.broadcast_to(x, (2, *x.shape))[:, ...][::1])
        make = self.draw.choice(makers)
        return lambda xp, pool: pool.append(make(xp, pool[i]))

    def partner(self, shape):
        """Gives a function from the pool to an operand that broadcasts to `shape`."""

        def fits(y):
            return y.ndim <= len(shape) and all(
                n in (1, m) for n, m in zip(y.shape[::-1], shape[::-1], strict=False)
            )

        j, number = self.pick(fits), self.draw.choice([-1.0, 0.5, 2.0])
        k = self.pick(lambda y: y.size >= prod(shape) > 0)
        choice = self.draw.random()
        if k is not None and choice < 0.5:
            return lambda xp, pool: xp.reshape(xp.reshape(pool[k], (-1,))[: prod(shape)], shape)
        if j is not None and choice < 0.85:
            return lambda xp, pool: pool[j]
        return lambda xp, pool: number

    def write(self):
        i = self.pick(self.is_writable)
        if i is None:
            return None
        x = self.pool[i]
        by_arrays = x.ndim > 0 and x.size > 0 and self.draw.random() < 0.25
        key = self.index_arrays(x.shape) if by_arrays else self.key(x.shape)
        value = self.partner(x[key].shape)

        def assign(xp, pool):
            given = value(xp, pool)
            # NumPy does not guard a write through index arrays against overlap.
            pool[i][key] = np.array(given) if xp is np else given

        def add(xp, pool):
            pool[i][key] += value(xp, pool)

        def scale(xp, pool):
            pool[i] *= -0.5

        return self.draw.choice([assign, assign, add, scale])

    def compute(self):
        i = self.pick()
        x = self.pool[i]
        other = self.partner(x.shape)
        makers = [
            lambda xp, pool: +pool[i],
            lambda xp, pool: pool[i] - other(xp, pool),
            lambda xp, pool: pool[i] * xp.tanh(other(xp, pool) + 0 * pool[i]),
            lambda xp, pool: xp.sum(pool[i]) * 0.25,
        ]
        if x.ndim and x.size:
            key = self.index_arrays(x.shape)
            makers.append(lambda xp, pool: pool[i][key])
        if x.ndim == 2:
            makers.append(lambda xp, pool: pool[i] @ pool[i].T * 0.125)
        make = self.draw.choice(makers)
        return lambda xp, pool: pool.append(fresh(make(xp, pool)))


def replay(steps, xp, pool):
    pool = list(pool)
    for step in steps:
        step(xp, pool)
    return pool


def expect_close(found, expected):
    assert found.shape == expected.shape
    scale = max(1, np.max(np.abs(expected), initial=0))
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-3, atol=1e-4 * scale)


class Run:
    """One program. `ours` and `theirs` hold the same values, and share memory alike."""

    def __init__(self, seed, device):
        self.draw = random.Random(seed)
        self.values = np.random.default_rng(seed)
        self.device = device
        self.ours, self.theirs = [], []
        self.variables = []  # Each with its value.
        self.functions = []  # Each jitted, on NumPy, and with the shape of its argument.
        for _ in range(2):
            self.keep(*self.new(self.draw.choice(SHAPES)))

    def run(self, length):
        actions = [self.step] * 8 + [self.use_variable, self.define, self.call, self.call]
        for _ in range(length):
            self.draw.choice([*actions, self.differentiate])()
            i = self.draw.randrange(len(self.ours))
            expect_close(self.ours[i], self.theirs[i])
        for ours, theirs in zip(self.ours, self.theirs, strict=True):
            expect_close(ours, theirs)
        for variable, value in self.variables:
            expect_close(variable.read(), value)

    def new(self, shape):
        array = np.array(self.values.uniform(-1, 1, shape), np.float32)
        return tp.asarray(array, device=self.device, copy=True), array

    def keep(self, ours, theirs):
        self.ours.append(ours)
        self.theirs.append(fresh(theirs))

    def step(self):
        Steps(self.draw, self.theirs).next()(tp, self.ours)

    def use_variable(self):
        i = self.draw.randrange(len(self.ours))
        fitting = [pair for pair in self.variables if pair[1].shape == self.theirs[i].shape]
        if not fitting:
            self.variables.append((tp.Variable(self.ours[i]), fresh(self.theirs[i])))
            return
        variable, value = self.draw.choice(fitting)
        self.keep(variable.read(), value)
        if self.draw.random() < 0.5:
            variable.assign(self.ours[i])
            value[...] = self.theirs[i]
        else:
            variable.assign_add(self.ours[i])
            value += self.theirs[i]

    def draw_function(self, shape, length):
        """Returns a function of a namespace and an argument, which captures two arrays."""
        places = [self.draw.randrange(len(self.ours)) for _ in range(2)]
        pool = [*(self.theirs[i] for i in places), np.zeros(shape, np.float32)]
        pool += [fresh(x) for x in pool]
        maker = Steps(self.draw, pool, fixed=3)
        steps = [maker.next() for _ in range(length)]
        results = self.draw.choices(range(2, len(pool)), k=3)

        def function(xp, x):
            pool = [*((self.ours if xp is tp else self.theirs)[i] for i in places), x]
            if xp is np and np.iscomplexobj(x):
                pool[:2] = map(as_complex, pool[:2])
            pool += [fresh(y + 0 * xp.sum(x)) for y in pool]
            pool = replay(steps, xp, pool)
            return [pool[i] for i in results]

        return function

    def define(self):
        shape = self.draw.choice(SHAPES)
        function = self.draw_function(shape, 6)
        i = self.draw.randrange(len(self.ours))
        variable, value = self.draw.choice(self.variables) if self.variables else (None, None)

        def ours(x):
            results = [*function(tp, x), tp.tanh(self.ours[i]) * 2]
            if variable is not None:
                changed = variable.read()
                tp.reshape(changed, (-1,))[::2] = tp.sum(x)
                variable.assign(changed)
            return results

        def theirs(x):
            if variable is not None:
                value.reshape(-1)[::2] = np.sum(x)
            return [*function(np, x), np.tanh(self.theirs[i]) * 2]

        self.functions.append((tp.jit(ours), theirs, shape))

    def call(self):
        if not self.functions:
            return
        jitted, on_numpy, shape = self.draw.choice(self.functions)
        x, array = self.new(shape)
        for pair in zip(jitted(x), on_numpy(array), strict=True):
            self.keep(*pair)

    def differentiate(self):
        shape = self.draw.choice(SHAPES[:-1])
        function = self.draw_function(shape, 8)

        def loss(xp, x):
            return sum(xp.sum(y * y) for y in function(xp, x))

        def ours(x):
            return loss(tp, x)

        (x, array), (direction, along) = self.new(shape), self.new(shape)
        slope = np.imag(loss(np, fresh(array + 1e-20j * along.astype(np.float64)))) * 1e20
        how = self.draw.randrange(4)
        if how == 0:
            found = tp.jvp(ours, (x,), (direction,))[1]
        else:
            gradient = [tp.grad(ours), tp.jit(tp.grad(ours)), tp.grad(tp.jit(ours))][how - 1]
            found = tp.sum(gradient(x) * direction)
        scale = max(1, abs(loss(np, array)))
        np.testing.assert_allclose(found.item(), slope, rtol=2e-3, atol=2e-4 * scale)


def check(seeds, device, length=40):
    for seed in seeds:
        try:
            Run(seed, device).run(length)
        except Exception as error:
            raise AssertionError(f"seed {seed} on {device}") from error
