"""The namespace against NumPy and array-api-strict, on seeded random arguments."""

import inspect
import itertools

import array_api_strict as strict
import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import quietly

pytestmark = quietly

DTYPES = list(strict.__array_namespace_info__().dtypes())
NUMERIC = [name for name in DTYPES if name != "bool"]
REAL = [name for name in NUMERIC if "complex" not in name]
INTEGRAL = [name for name in NUMERIC if "int" in name]
FLOATING = ["float32", "float64"]
ELEMENTWISE = [
    name
    for name in strict.__all__
    if getattr(getattr(strict, name), "__module__", "").endswith("elementwise_functions")
    and name != "clip"
]


class Draw:
    """Random arguments. Equal seeds give equal ones, in whichever namespace."""

    def __init__(self, xp, seed, dtypes, **where):
        self.xp, self.where = xp, where
        self.rng = np.random.default_rng(seed)
        self.dtype = dtypes[seed % len(dtypes)]
        self.shape = tuple(self.integer(int(seed % 5 > 0), 4) for _ in range(self.integer(1, 3)))
        self.axis = self.integer(-len(self.shape), len(self.shape) - 1)
        self.x = self.array(self.shape)

    def integer(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def flag(self):
        return bool(self.integer(0, 1))

    def maybe_axis(self):
        return self.axis if self.flag() else None

    def array(self, shape, dtype=None, low=-3, high=3):
        """Few distinct values, so that there are ties and zeros."""
        dtype = np.dtype(dtype or self.dtype)
        real, imag = self.rng.integers(0 if dtype.kind in "ub" else low, high + 1, (2, *shape))
        values = {"f": real / 2, "c": real / 2 + 1j * imag, "b": real % 2}.get(dtype.kind, real)
        return self.xp.asarray(np.asarray(values).astype(dtype), **self.where)

    def along(self, length):
        """The shape of x, but with another length along the axis."""
        shape = list(self.shape)
        shape[self.axis] = length
        return shape

    def indices(self, shape):
        length = self.shape[self.axis]
        if length == 0:
            return self.xp.asarray(np.zeros(shape, int), **self.where)
        return self.array(shape, "int64", -length, length - 1)


def with_masked(d):
    d.x[d.array(d.shape[: d.integer(0, len(d.shape))], "bool")] = d.array(())
    return d.x


def reduction(name, **more):
    return lambda xp, d: getattr(xp, name)(d.x, axis=d.maybe_axis(), keepdims=d.flag(), **more)


def scan(name):
    return lambda xp, d: getattr(xp, name)(d.x, axis=d.axis, include_initial=d.flag())


def unique(name):
    """The standard leaves the order open, so all is put in that of np.unique."""

    def call(xp, d):
        if xp is tp:
            return getattr(tp, name)(d.x)
        values, *rest = np.unique(np.from_dlpack(d.x), *[True] * 3)
        fields = dict(zip(["indices", "inverse_indices", "counts"], rest, strict=True))
        wanted = getattr(getattr(xp, name)(d.x), "_fields", None)
        return values if wanted is None else (values, *(fields[field] for field in wanted[1:]))

    return call


CASES = {
    "broadcast_arrays": (DTYPES, lambda xp, d: xp.broadcast_arrays(d.array(d.along(1)), d.x)),
    "clip": (REAL, lambda xp, d: xp.clip(d.x, 0, d.array(d.shape[-1:], low=0))),
    "concat": (DTYPES, lambda xp, d: xp.concat([d.x, d.array(d.along(2))], axis=d.maybe_axis())),
    "diff": (NUMERIC, lambda xp, d: xp.diff(d.x, axis=d.axis, n=d.integer(1, 5))),
    "diff with ends": (
        NUMERIC,
        lambda xp, d: xp.diff(d.x, axis=d.axis, prepend=d.array(d.along(2)), append=d.x),
    ),
    "flip": (DTYPES, lambda xp, d: xp.flip(d.x, axis=d.maybe_axis())),
    "isin": (INTEGRAL, lambda xp, d: xp.isin(d.x, d.array([d.integer(0, 3)]))),
    "linspace": (
        DTYPES,
        lambda xp, d: xp.linspace(1, [3, 2 - 1j][d.flag()], d.shape[0], endpoint=d.flag()),
    ),
    "matmul": (NUMERIC, lambda xp, d: d.x @ d.array([d.shape[-1], 2])),
    "meshgrid": (
        NUMERIC,
        lambda xp, d: xp.meshgrid(
            *(d.array([n]) for n in d.shape), indexing=["xy", "ij"][d.flag()]
        ),
    ),
    "nonzero": (DTYPES, lambda xp, d: xp.nonzero(d.x)),
    "read a mask": (DTYPES, lambda xp, d: d.x[d.array(d.shape[: d.integer(0, 3)], "bool")]),
    "read indices": (DTYPES, lambda xp, d: d.x[tuple(xp.nonzero(d.array(d.shape)))]),
    "repeat": (DTYPES, lambda xp, d: xp.repeat(d.x, d.integer(0, 3), axis=d.maybe_axis())),
    "repeat by counts": (
        DTYPES,
        lambda xp, d: xp.repeat(d.x, d.array([d.shape[d.axis]], "uint8"), axis=d.axis),
    ),
    "roll": (DTYPES, lambda xp, d: xp.roll(d.x, d.integer(-9, 9), axis=d.maybe_axis())),
    "roll twice": (DTYPES, lambda xp, d: xp.roll(d.x, (1, -6), axis=(0, -1))),
    "searchsorted": (
        REAL,
        lambda xp, d: xp.searchsorted(xp.sort(d.array([5])), d.x, side=["left", "right"][d.flag()]),
    ),
    "sort": (REAL, lambda xp, d: xp.sort(d.x, axis=d.axis)),
    "argsort": (REAL, lambda xp, d: xp.argsort(d.x, axis=d.axis, stable=True)),
    "take_along_axis": (
        DTYPES,
        lambda xp, d: xp.take_along_axis(d.x, d.indices(d.along(2 * d.shape[d.axis])), axis=d.axis),
    ),
    "tile": (DTYPES, lambda xp, d: xp.tile(d.x, (2, 1, d.integer(0, 3))[d.integer(0, 3) :])),
    "unstack": (DTYPES, lambda xp, d: xp.unstack(d.x, axis=d.axis)),
    "where": (DTYPES, lambda xp, d: xp.where(d.array(d.shape, "bool"), d.x, d.array([1]))),
    "write a mask": (DTYPES, lambda xp, d: with_masked(d)),
    **{name: (DTYPES, reduction(name)) for name in ["all", "any", "count_nonzero"]},
    **{name: (NUMERIC, reduction(name)) for name in ["sum", "prod"]},
    **{name: (FLOATING, reduction(name, correction=1)) for name in ["std", "var"]},
    **{name: (NUMERIC, scan(name)) for name in ["cumulative_sum", "cumulative_prod"]},
    **{
        name: (DTYPES, unique(name))
        for name in ["unique_all", "unique_counts", "unique_inverse", "unique_values"]
    },
}


def assert_agree(found, expected, case):
    if isinstance(expected, (tuple, list)):
        assert isinstance(found, tuple), case
        for pair in zip(found, expected, strict=True):
            assert_agree(*pair, case)
        return
    is_numpy = isinstance(expected, (np.ndarray, np.generic))
    found, expected = np.asarray(found), expected if is_numpy else np.from_dlpack(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), case
    if found.dtype.kind in "fc":
        bound = 16 * np.finfo(found.dtype).eps
        np.testing.assert_allclose(found, expected, bound, bound, err_msg=str(case))
    else:
        np.testing.assert_array_equal(found, expected, err_msg=str(case))


@pytest.mark.parametrize("name", CASES)
def test_functions_agree_with_both(name, device):
    dtypes, call = CASES[name]
    for seed in range(26):
        found = call(tp, Draw(tp, seed, dtypes, device=device))
        for xp in (np, strict):
            assert_agree(found, call(xp, Draw(xp, seed, dtypes)), (xp.__name__, seed))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_functions_take_every_dtype_that_the_standard_asks_for(name):
    arity = len(inspect.signature(getattr(strict, name)).parameters)
    accepted = 0
    for seed, dtypes in enumerate(itertools.product(DTYPES, repeat=arity)):
        # Away from poles, where complex results are open, and from negative counts.
        rng = np.random.default_rng(seed)
        values = [rng.uniform(2, 6, 5) - rng.random(5) * 1j for _ in dtypes]
        arrays = [
            (x if "complex" in dtype else x.real).astype(dtype)
            for x, dtype in zip(values, dtypes, strict=True)
        ]
        try:
            expected = getattr(strict, name)(*map(strict.asarray, arrays))
        except TypeError:
            continue
        accepted += 1
        assert_agree(getattr(tp, name)(*map(tp.asarray, arrays)), expected, dtypes)
    assert accepted > 0


def test_every_name_of_the_standard_is_there_with_its_keywords():
    own = ("strict", "Strict", "Device", "ArrayAPI")
    names = [name for name in strict.__all__ if not any(word in name for word in own)]
    assert len(names) > 150
    assert len(ELEMENTWISE) > 60
    for name in names:
        theirs, ours = getattr(strict, name), getattr(tp, name)
        if inspect.isfunction(theirs):
            parameters = inspect.signature(theirs).parameters.values()
            keywords = {p.name for p in parameters if p.kind is not p.POSITIONAL_ONLY}
            assert keywords <= set(inspect.signature(ours).parameters), name
    assert (tp.e, tp.pi, tp.inf, tp.newaxis) == (np.e, np.pi, np.inf, None)
    assert tp.ones(1).__array_namespace__(api_version=tp.__array_api_version__) is tp


def test_uneven_shards_give_what_each_part_would(rng):
    x = rng.integers(-2, 3, (5, 4)).astype(float)
    shards = tp.shard(x, device="parallel(cpu, cpu)")
    for call in [
        lambda xp, x: xp.nonzero(x.T),
        lambda xp, x: tuple(xp.unique_all(x)),
        lambda xp, x: xp.broadcast_arrays(x[:, :1], x[0]),
        lambda xp, x: (xp.roll(x, 3), xp.tile(x, (2, 1)), xp.repeat(x, 2), xp.diff(x, axis=0)),
        lambda xp, x: (x[xp.nonzero(x)], x[[-1, 0], [1, 2]], x.T[x.T > 0]),
        lambda xp, x: (xp.take_along_axis(x, xp.argsort(x, axis=0), axis=0),),
    ]:
        parts = zip(*map(tp.unpack, call(tp, shards)), strict=True)
        for found, part in zip(parts, np.array_split(x, 2), strict=True):
            assert_agree(found, call(np, part), part)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: tp.broadcast_shapes((2,), (3,)), ValueError, r"\(2,\) and \(3,\)"),
        (lambda x: tp.broadcast_shapes((2.5,)), TypeError, "integer"),
        (lambda x: tp.broadcast_shapes(2, (2,)), TypeError, "must be a tuple"),
        (lambda x: tp.fft.fftshift(x, axes=2), IndexError, r"axes \(2,\) are out of range"),
        (lambda x: tp.linalg.vector_norm(x, ord="fro"), TypeError, "ord must be a number"),
        (lambda x: tp.tensordot(x, x, axes=(0, 0, 0)), ValueError, "a number or a pair"),
        (lambda x: tp.jit(tp.repeat)(x[0], tp.asarray([1, 0, 2])), TypeError, "repeat: .* jit"),
        (lambda x: tp.cumulative_sum(x), ValueError, "an axis is needed"),
        (lambda x: tp.diff(x, n=-1), ValueError, "n must not be negative"),
        (lambda x: tp.diff(x, append=x.T), ValueError, r"cannot join shape \(3, 2\)"),
        (lambda x: tp.meshgrid(x[0], indexing="yx"), ValueError, "'xy' or 'ij'"),
        (lambda x: tp.nonzero(x[0, 0]), ValueError, "needs rank 1"),
        (lambda x: tp.repeat(x, -1), ValueError, "cannot repeat -1 times"),
        (lambda x: tp.repeat(x, 2**62), MemoryError, r"longer than 2\^63"),
        (lambda x: tp.repeat(x, [1, -1], axis=0), ValueError, "must not be negative"),
        (lambda x: tp.repeat(x, [1, 2]), ValueError, "do not fit"),
        (lambda x: tp.repeat(x, 1.5), TypeError, "must be integers"),
        (lambda x: tp.roll(x, (1, 2, 3), axis=(0, 1)), ValueError, "differ in length"),
        (lambda x: tp.searchsorted(x, 1), ValueError, "one dimension"),
        (lambda x: tp.searchsorted(x[0], 1, side="up"), ValueError, "left or right"),
        (lambda x: tp.searchsorted(x[0], 1, sorter=[0, 1, 3]), IndexError, "index 3"),
        (lambda x: tp.sort(x, axis=2), IndexError, "axis 2"),
        (lambda x: tp.take_along_axis(x, [[3], [0]]), IndexError, "index 3"),
        (lambda x: tp.take_along_axis(x, [0]), ValueError, "do not match"),
        (lambda x: tp.tile(x, (1,) * 65), ValueError, "64"),
    ],
)
def test_bad_arguments(call, kind, message):
    with pytest.raises(kind, match=message):
        call(tp.ones((2, 3)))


def test_clip_keeps_the_dtype_of_x(device):
    small = tp.asarray([0, 200], dtype=tp.uint8, device=device)
    assert tp.clip(small, -1, 300).tolist() == [0, 200]
    assert tp.clip(small, 5, 256).dtype == tp.uint8
    with pytest.raises(OverflowError, match="300 does not fit in uint8"):
        tp.clip(small, 300)
    single = tp.clip(tp.astype(small, tp.float32), tp.asarray(1.0), tp.asarray(2.0))
    assert (single.dtype, single.tolist()) == (tp.float32, [1, 2])


def test_options_are_read_as_people_type_them():
    assert tp.searchsorted([1, 2], 1, side=" Right").item() == 1
    assert tp.meshgrid([1], [1, 2], indexing="IJ ")[0].shape == (1, 2)
    assert tp.isdtype(tp.float16, " Real  floating")


@pytest.mark.parametrize("stop", [np.complex64(2j), np.array(2j), tp.asarray(2j)])
def test_linspace_keeps_the_imaginary_part_of_any_scalar(stop):
    assert tp.linspace(0, stop, 3).tolist() == [0, 1j, 2j]


def test_huge_counts_and_offsets_end_at_once():
    assert tp.eye(1, k=-(2**70)).tolist() == [[0]]
    assert tp.diff(tp.ones(3), n=2**62).shape == (0,)
