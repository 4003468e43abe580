"""Evaluates a mutant's witness, the expression on which it is wrong, on a device."""

import numpy as np

import tensorplug as tp


class Witness:
    """What a witness may name: NumPy's functions, `tp`, `here`, and the public methods."""

    def __init__(self, mutant, device, second_device):
        self._mutant = mutant
        self._second_device = second_device
        self._rng = np.random.default_rng(0)
        self.here = {"dtype": mutant.dtype, "device": device}

    def evaluate(self):
        own = {name: getattr(self, name) for name in dir(self) if not name.startswith("_")}
        return eval(self._mutant.witness, {**vars(np), "tp": tp, **own})

    def f(self, *args, **kwargs):
        """The mutant's op. Lists and arrays become operands, and arrays of bools masks."""
        kwargs = {name: self._convert(value) for name, value in kwargs.items()}
        return tp.op(self._mutant.op)(*map(self._convert, args), **kwargs)

    def _convert(self, value):
        if isinstance(value, np.ndarray):
            return self._upload(value) if value.dtype == bool else self.on(value)
        if isinstance(value, list) and not isinstance(value[0], tp.Tensor):
            return self.on(value)
        return value

    def _upload(self, values):
        return tp.asarray(values, device=self.here["device"], copy=True)

    def on(self, values):
        """A tensor of the mutant's dtype on its device."""
        return self._upload(tp.astype(tp.asarray(values, device="cpu"), self._mutant.dtype))

    def dense(self, view):
        """Makes the device compute a view, which Python otherwise puts off."""
        return tp.op("copy")(view)

    def second(self, values):
        return self.on(values).to_device(self._second_device)

    def index(self, values):
        return self._upload(np.array(values, np.int64))

    def huge(self, count):
        return tp.ones(count, **self.here)

    def normal(self, *shape):
        return self._rng.standard_normal(shape)

    def definite(self, size):
        x = self.normal(size, size)
        return x @ x.T / size + np.eye(size)

    def qkv(self, queries, keys, width=8, heads=1, shared=None, batch=None):
        outer = () if batch is None else (batch,)
        q = self.normal(*outer, heads, queries, width)
        return [q, *(self.normal(*outer, shared or heads, keys, width) for _ in "kv")]

    def quantized(self, rows, depth, columns, bits=4, group=32):
        packed = self._rng.integers(256, size=(columns, depth * bits // 8), dtype=np.uint8)
        scales, offsets = self.normal(2, columns, depth // group)
        return self.normal(rows, depth), self._upload(packed), scales / 2**bits, offsets

    def neighbour(self, *inputs):
        """A tensor that lies right after the op's result, once the op has run."""
        inputs = [self.on(values) for values in inputs]
        gap = self.f(*inputs)
        neighbour = self.on(np.ones(1024))
        del gap
        self.f(*inputs)
        return neighbour
