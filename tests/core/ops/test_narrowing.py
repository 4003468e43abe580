"""A device that lacks the dtypes of 64 bits computes in those of 32."""

import pickle

import numpy as np
import pytest

import tensorplug as tp

ALL = "chip(kernels=all)"
NO_INDICES = "chip(kernels=all, indices=int64)"
UNSIGNED = 'chip(kernels=all, dtypes="float32 int32 uint32 bool")'
X = np.array([[3, -1, 4], [1, 5, -9]], np.float32)


# Its components would give indices of two dtypes.
MIXED = pytest.param("parallel(cpu, chip)", marks=pytest.mark.falls_back("* on parallel(cpu*"))


@pytest.fixture(params=["chip", ALL, f"parallel({ALL}, {ALL}:1)", MIXED])
def narrow(request, chip):
    return tp.device(request.param)


def written(xp, x):
    x = x + 0
    x[xp.asarray([1, 0], device=x.device), xp.asarray([2, 0], device=x.device)] = 7
    return x


PROGRAMS = {
    "argmax": lambda xp, x: xp.argmax(x, axis=1),
    "argsort": lambda xp, x: xp.argsort(x, axis=1),
    "arange": lambda xp, x: xp.arange(4, device=x.device),
    "sum of bools": lambda xp, x: xp.sum(x > 0),
    "sum of int32": lambda xp, x: xp.cumulative_sum(xp.astype(x, xp.int32), axis=0),
    "count": lambda xp, x: xp.count_nonzero(x > 3),
    "int32 times float32": lambda xp, x: xp.astype(x, xp.int32) * x,
    "int32 below float32": lambda xp, x: xp.astype(x, xp.int32) < x / 2,
    "bool plus a number": lambda xp, x: (x > 0) + 2,
    "take": lambda xp, x: xp.take(x, xp.asarray([2, -3], device=x.device), axis=1),
    "searchsorted": lambda xp, x: xp.searchsorted(xp.sort(x[0]), x[1]),
    "index arrays": lambda xp, x: x[np.array([1, 0]), np.array([2, 1])],
    "a write": written,
    "a cast": lambda xp, x: xp.astype(x, xp.int64),
    "a cast to float64": lambda xp, x: xp.astype(x, xp.float64),
    "zeros": lambda xp, x: xp.zeros_like(x, dtype=xp.int64),
    "mean of integers": lambda xp, x: xp.mean(xp.astype(x, xp.int32), axis=0),
}


def narrowed(array):
    array = np.asarray(array)
    return array.astype(
        {"int64": np.int32, "float64": np.float32}.get(array.dtype.name, array.dtype)
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_indices_default_integers_and_promotion_narrow(name, narrow, wrap):
    expected = narrowed(PROGRAMS[name](np, X))
    found = wrap(lambda x: PROGRAMS[name](tp, x))(tp.asarray(X, device=narrow))
    assert found.device == narrow
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


def test_a_mask_selects(chip):
    x = tp.asarray(X, device=chip)
    assert x[x > 1].tolist() == [3, 4, 5]
    assert [(axis.dtype, axis.tolist()) for axis in tp.nonzero(x < 0)] == [
        (tp.int32, [0, 1]),
        (tp.int32, [1, 2]),
    ]
    assert tp.top_k(x, 2)[1].tolist() == [[2, 0], [1, 0]]
    assert tp.__array_namespace_info__().default_dtypes(device=chip)["indexing"] is tp.int32


@pytest.mark.falls_back("* on chip(indices=int64*")
def test_only_a_device_that_asks_gets_int32_indices(chip):
    x = tp.asarray(X, device=NO_INDICES)
    rows = tp.asarray([1], device=NO_INDICES)
    assert tp.take(x, rows, axis=0).tolist() == [[1, 5, -9]]
    assert tp.argsort(x[0]).tolist() == [1, 0, 2]
    with tp.fallback(False), pytest.raises(RuntimeError, match=r"take.*INT32_INDICES"):
        tp.take(x, rows, axis=0)
    with tp.fallback(False), pytest.raises(RuntimeError, match=r"INT32_INDICES"):
        tp.sort(tp.asarray(X, device="chip(indices=int64)"))


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.array([-(2**31), 2**31 - 1]), tp.int32),
        (np.array([2**31 - 1], np.uint64), tp.int32),
        (np.array([[0.1, np.inf, np.nan, 1e-300]]).T[::2], tp.float32),
        (np.zeros((0, 2), np.int64), tp.int32),
    ],
)
def test_an_upload_narrows(array, dtype, narrow):
    on_cpu = tp.asarray(array, device="cpu")
    for found in (
        tp.asarray(array, device=narrow),
        tp.asarray(array.tolist(), dtype=on_cpu.dtype, device=narrow).reshape(array.shape),
        tp.jit(lambda x: x.to_device(narrow))(on_cpu),
        tp.unshard(tp.shard(on_cpu, device=narrow)),
    ):
        assert found.dtype is dtype
        np.testing.assert_array_equal(np.asarray(found), array.astype(dtype.name))
    assert pickle.loads(pickle.dumps(tp.asarray(array, device=narrow))).dtype is dtype


TOO_LARGE = {
    "an array": lambda on: tp.asarray(np.array([1, 2**31]), device=on),
    "a negative one": lambda on: tp.asarray(np.array([-(2**31) - 1]), device=on),
    "an unsigned one": lambda on: tp.asarray(np.array([2**64 - 1], np.uint64), device=on),
    "a float": lambda on: tp.asarray(np.array([1e39]), device=on),
    "a list": lambda on: tp.asarray([2**32], dtype=tp.int64, device=on),
    "a shard": lambda on: tp.shard(np.array([0, 2**32]), device=on),
    "a scalar": lambda on: tp.arange(3, device=on) + 2**31,
    "a filling": lambda on: tp.full(2, 2**40, device=on),
    "a list of floats": lambda on: tp.asarray([1e300], device=on),
    "a float filling": lambda on: tp.full(2, -1e300, device=on),
    "a float factor": lambda on: tp.arange(3, device=on) * 1e39,
    "a float range": lambda on: tp.arange(0, 2e39, 1e39, device=on),
    "a float linspace": lambda on: tp.linspace(0, 1e39, 3, device=on),
    "a range": lambda on: tp.arange(2**31 - 2, 2**31 + 1, device=on),
    "a cast": lambda on: tp.astype(tp.asarray([1.0, 2.0**31], device=on), tp.int64),
    "a range of floats": lambda on: tp.arange(0, 5e9, 2e9, dtype=tp.int64, device=on),
    "a linspace": lambda on: tp.linspace(0, -(2**40), 3, dtype=tp.int64, device=on),
    "a sum's cast": lambda on: tp.sum(tp.asarray([3e9], device=on), dtype=tp.int64),
    "a scan's cast": lambda on: tp.cumulative_sum(tp.asarray([3e9], device=on), dtype=tp.int64),
    "an index": lambda on: tp.take(tp.ones(3, device=on), tp.asarray(2**32 + 1, device="cpu")),
    "a term": lambda on: tp.arange(3, device=on) + tp.asarray(2**32, device="cpu"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_what_does_not_fit_is_an_error(name, narrow, wrap):
    with pytest.raises(
        (OverflowError, IndexError), match=r"not fit in (int|float)32|index 4294967297"
    ):
        wrap(lambda: TOO_LARGE[name](narrow))()


@pytest.mark.parametrize("ends", [(20000001, 20000005), (-3, 2**31 - 1)])
def test_a_linspace_of_integers_is_exact(ends, narrow, wrap):
    found = wrap(lambda: tp.linspace(*ends, 7, dtype=tp.int64, device=narrow))()
    assert np.asarray(found).tolist() == np.linspace(*ends, 7, dtype=np.int64).tolist()


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_an_index_array_may_have_a_dtype_that_the_device_lacks(dtype, chip):
    rows = np.array([1, 0, 1], dtype)
    assert tp.asarray(X, device=chip)[rows].tolist() == X[rows].tolist()


def test_floats_that_just_fit_become_integers(narrow, wrap):
    def integers():
        return [
            tp.linspace(0, 2**31, 2, endpoint=False, dtype=tp.int64, device=narrow),
            tp.arange(-(2.0**31), 2.0**31, 2.0**31, dtype=tp.int64, device=narrow),
            tp.cumulative_sum(tp.asarray([1.5, 2.0**30], device=narrow), dtype=tp.int64),
            tp.ones_like(tp.asarray([3e9], device=narrow), dtype=tp.int64),
        ]

    found = [np.asarray(x).tolist() for x in wrap(integers)()]
    assert found == [[0, 2**30], [-(2**31), 0], [1, 2**30 + 1], [1]]


def test_a_cast_that_fails_loses_no_variable(chip):
    total = tp.Variable(tp.zeros(2, device=chip))

    @tp.jit
    def step(x):
        total.assign_add(1)
        return tp.astype(x, tp.int64)

    assert step(tp.asarray([-(2.0**31), 1.5], device=chip)).tolist() == [-(2**31), 1]
    with pytest.raises(OverflowError, match=r"3e\+09|3000000000"):
        step(tp.asarray([3e9, 1.0], device=chip))
    assert total.read().tolist() == [1, 1]


def test_a_cast_of_infinity_may_be_masked_out(chip):
    steps = tp.log(tp.asarray([0.0, 8.0], device=chip))
    assert tp.where(steps > 0, tp.astype(steps, tp.int64), 0).tolist() == [0, 2]


@pytest.mark.falls_back("less on chip*")
def test_arithmetic_wraps_and_comparisons_are_exact(chip):
    x = tp.asarray([2**31 - 1, 1], device=ALL)
    assert ((x + 1).tolist(), tp.sum(x).item()) == ([-(2**31), 2], -(2**31))
    assert (x < 2**40).tolist() == [True, True]


def test_uint32_beside_int32_keeps_its_value_or_is_refused(chip):
    signed = tp.asarray([-1], device=UNSIGNED)
    small, large = (tp.asarray([n], dtype=tp.uint32, device=UNSIGNED) for n in (5, 2**31))
    assert (tp.maximum(signed, small).tolist(), (signed < small).tolist()) == ([5], [True])
    assert tp.sum(large).dtype is tp.uint32
    with pytest.raises(OverflowError, match="2147483648 does not fit"):
        tp.maximum(signed, large)


def test_bytes_and_shared_memory_are_not_narrowed(chip):
    with pytest.raises(TypeError, match="does not hold int64"):
        tp.bitcast(tp.arange(2, device=chip), tp.int64)
    with pytest.raises((TypeError, ValueError, BufferError), match=r"int64|copy"):
        tp.asarray(np.arange(2), device=chip, copy=False)


def test_a_gradient_comes_back_in_64_bits(chip):
    gradient = tp.grad(lambda x: tp.sum(x.to_device(chip) * 3))(tp.ones(2, device="cpu"))
    assert (gradient.dtype, gradient.tolist()) == (tp.float64, [3, 3])


SEEDS = [0, -1, 1234567, 2**31, 2**62 + 12345, -(2**63)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "spec", ["chip", ALL, NO_INDICES, "chip(dtypes='float32 int32 int64 bool')"]
)
@pytest.mark.falls_back("select on chip(indices=int64*")
def test_random_tensors_keep_their_bits(seed, spec, chip, wrap):
    def draw(seed, on):
        return [
            tp.random.uniform((5, 7), seed=seed, dtype=tp.float32, device=on),
            tp.random.integers((40,), seed, -3, 1000, device=on),
            tp.random.integers((40,), seed, -(2**31), 2**31, device=on),
            tp.random.integers((40,), seed, -(2**31), 2**31 - 5, device=on),
            tp.random.normal((300,), seed=seed, dtype=tp.float32, device=on),
        ]

    *exact, normal = draw(seed, "cpu")
    for given in (seed, tp.asarray(seed, device="cpu")):
        *found, found_normal = wrap(lambda seed: draw(seed, spec))(given)
        assert [x.tolist() for x in found] == [x.tolist() for x in exact]
        np.testing.assert_allclose(found_normal, normal, atol=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_seed_may_come_in_halves(seed, chip):
    expected = tp.random.uniform(9, seed=seed, dtype=tp.float32).tolist()
    for on in ("cpu", chip):
        halves = tp.asarray(np.array([seed]).view(np.int32), device=on)
        assert tp.random.uniform(9, seed=halves, dtype=tp.float32).tolist() == expected
