"""Subscripts against NumPy's, on seeded random keys."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorplug as tp

PAIR = "parallel(cpu, cpu)"


def random_item(rng, dims, arrays):
    """Returns an item of a key for the first of `dims`, and how many it uses."""
    dim = dims[0]
    kind = rng.integers(6 if arrays else 3)
    if kind == 0:
        return int(rng.integers(-dim - 1, dim + 1)), 1
    if kind <= 2:
        start, stop = (rng.choice([None, *range(-6, 7)]) for _ in range(2))
        return slice(start, stop, rng.choice([None, 1, 2, -1, -3])), 1
    if kind <= 4:
        shape = [(), (1,), (2,), (2,), (3, 1)][rng.integers(5)]
        return rng.integers(-dim, max(dim, 1), shape, dtype=np.int32), 1
    width = rng.integers(min(len(dims), 2) + 1)
    return np.asarray(rng.random(dims[:width]) < 0.6), width


def random_case(rng, arrays):
    shape = tuple(rng.choice(5, rng.integers(5), p=[0.04, 0.16, 0.3, 0.3, 0.2]).tolist())
    key, dims = [], shape
    while dims and rng.random() < 0.85:
        if rng.random() < 0.15:
            key.append(None)
        if rng.random() < 0.15 and not any(item is Ellipsis for item in key):
            key.append(Ellipsis)
            dims = dims[rng.integers(len(dims)) :]
        item, width = random_item(rng, dims, arrays)
        key.append(item)
        dims = dims[width:]
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape), tuple(key)


def as_tensors(key, device):
    return tuple(tp.asarray(i, device=device) if isinstance(i, np.ndarray) else i for i in key)


@pytest.mark.parametrize("arrays", [False, True])
def test_random_keys(arrays, device, rng):
    checked = 0
    for _ in range(600):
        a, key = random_case(rng, arrays)
        x = tp.asarray(a, device=device, copy=True)
        ours = as_tensors(key, device) if rng.random() < 0.5 else key
        try:
            expected = np.asarray(a[key])
        except IndexError:
            with pytest.raises(IndexError):
                x[ours]
            continue
        case = f"shape {a.shape}, key {key}"
        try:
            found = x[ours]
        except IndexError:
            # NumPy does not check the bounds of arrays when the result is empty.
            assert (arrays, expected.size) == (True, 0), case
            continue
        assert_array_equal(np.asarray(found), expected, strict=True, err_msg=case)

        # Where an index repeats, the order of writes is open, so equal ones must agree.
        value = np.asarray(-expected - 1)
        if np.unique(expected).size == expected.size:
            value = rng.integers(-99, 0, expected.shape[rng.integers(expected.ndim + 1) :])
        a[key] = value
        x[ours] = value
        assert_array_equal(np.asarray(x), a, strict=True, err_msg=case)
        checked += 1
    assert checked > 300


@pytest.mark.parametrize(
    "key",
    [
        *(np.int8(1), True, False, [], [1, 0], [[True] * 3] * 2, range(2), (0, (1, 2))),
        *(np.s_[0, :, [1, 2]], np.s_[:, [0], ..., [1]], np.s_[: 2**70], np.array([1], np.uint64)),
    ],
    ids=repr,
)
def test_particular_keys(key):
    a = np.arange(24).reshape(2, 3, 4)
    assert_array_equal(tp.asarray(a)[key], a[key], strict=True)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (2, "index 2 .*axis 0"),
        ((0, -4), "index -4 .*axis 1"),
        (2**70, "cannot fit"),
        ((0, 0, 0), "3 indices are too many"),
        (([0], 0, 0), "3 indices are too many"),
        ((..., ...), "more than one Ellipsis"),
        (1.0, "integers or booleans, got float64"),
        ("a", "cannot index with this str"),
        ([0, 2], "index 2"),
        (([0], [3]), "index 3 .*axis 1"),
        ([True], r"mask of shape \(1,\) does not match"),
        (([0, 1], [0, 1, 2]), "do not broadcast"),
    ],
    ids=repr,
)
def test_bad_keys(key, message, device):
    x = tp.zeros((2, 3), device=device)
    with pytest.raises(IndexError, match=message):
        x[key].tolist()
    with pytest.raises(IndexError, match=message):
        x[key] = 1
    assert x.tolist() == [[0] * 3] * 2


def test_bad_writes():
    x = tp.zeros((2, 3), dtype=tp.int8)
    with pytest.raises(ValueError, match=r"shape \(3,\) to shape \(2,\)"):
        x[:, 0] = [1, 2, 3]
    for key in (0, [0]):
        with pytest.raises(OverflowError, match="300"):
            x[key] = 300
    with pytest.raises(TypeError, match="cannot delete"):
        del x[0]
    assert x.tolist() == [[0] * 3] * 2


def test_leading_ones_of_a_value_are_dropped():
    x = tp.zeros(3)
    x[:2] = tp.ones((1, 1, 2))
    x[[2]] = tp.full((1, 1), 5.0)
    assert x.tolist() == [1, 1, 5]


def test_slices_are_views_and_arrays_copy():
    a = np.arange(6).reshape(2, 3)
    x = tp.asarray(a)
    assert np.shares_memory(x[None, ::-1, 1], a)
    assert not np.shares_memory(x[[0, 1]], a)
    x[x > 3] = 0
    assert a.tolist() == [[0, 1, 2], [3, 0, 0]]


def test_subscripts_apply_to_each_component():
    parts = [np.arange(6).reshape(3, 2), np.arange(10, 14).reshape(2, 2)]
    x = tp.pack(parts, device=PAIR)
    for select in (
        lambda t: t[-1],
        lambda t: t[1:, ::-1],
        lambda t: t[[1, 0]],
        lambda t: t[t % 2 == 1],
        lambda t: t[t[:, 0] > 1],
    ):
        assert [p.tolist() for p in tp.unpack(select(x))] == [select(p).tolist() for p in parts]
    x[-1] = 0
    x[x == 1] = 7
    assert [p.tolist() for p in tp.unpack(x)] == [[[0, 7], [2, 3], [0, 0]], [[10, 11], [0, 0]]]
    with pytest.raises(IndexError, match="component 1"):
        x[2] = 1
    with pytest.raises(IndexError, match="mask"):
        x[[True, False]]
