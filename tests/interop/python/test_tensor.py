"""The Tensor type: attributes, operators and conversions to Python values."""

import operator
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorplug as tp

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and", "or", "xor", "lshift", "rshift"]
COMPARISONS = ["lt", "le", "eq", "ne", "gt", "ge"]


def operands(name):
    dtype = np.int32 if name in BITWISE else np.float32
    return np.array([[7, 2], [3, 5]], dtype), np.array([[2, 2], [4, 1]], dtype)


def test_attributes(device):
    x = tp.zeros((2, 3, 4), dtype=tp.int16, device=device)
    assert (x.shape, x.ndim, x.size, x.dtype, x.device) == ((2, 3, 4), 3, 24, tp.int16, device)
    assert len(x) == 2
    assert x.__array_namespace__() is tp


def test_a_dimension_that_differs_is_none():
    x = tp.pack([np.ones((2, 3)), np.ones((1, 3))], device="parallel(cpu, cpu)")
    assert (x.shape, x.ndim, x.size) == ((None, 3), 2, None)
    for use, kind in (len, TypeError), (iter, TypeError), (tp.Tensor.tolist, RuntimeError):
        with pytest.raises(kind, match="unpack"):
            use(x)


def test_transposes(device):
    a = np.arange(24).reshape(2, 3, 4)
    x = tp.asarray(a, device=device)
    assert_array_equal(x.mT, a.mT, strict=True)
    assert_array_equal(x[0].T, a[0].T, strict=True)
    with pytest.raises(ValueError, match=r"two dimensions, got shape \(2, 3, 4\)"):
        _ = x.T


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE, *COMPARISONS, "matmul"])
def test_binary_operators(name, device):
    apply = getattr(operator, f"__{name}__")
    a, b = operands(name)
    x, y = tp.asarray(a, device=device), tp.asarray(b, device=device)
    cases = [((x, y), (a, b)), ((x, b), (a, b)), ((a, y), (a, b))]
    if name != "matmul":
        cases += [((x, 3), (a, 3)), ((3, y), (3, b)), ((a[0, 0], y), (a[0, 0], b))]
    for ours, theirs in cases:
        result = apply(*ours)
        assert isinstance(result, tp.Tensor)
        assert result.device is device
        assert_allclose(np.asarray(result), apply(*theirs), rtol=1e-6, strict=True)


@pytest.mark.parametrize("apply", [operator.neg, operator.pos, operator.abs, operator.invert])
def test_unary_operators(apply):
    a = np.array([-3, 0, 5], np.int8)
    assert_array_equal(apply(tp.asarray(a)), apply(a), strict=True)


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE, "matmul"])
def test_in_place_operators_keep_the_object(name, device):
    apply = getattr(operator, f"__i{name}__")
    a, b = operands(name)
    x = tp.asarray(a, device=device, copy=True)
    assert apply(x, tp.asarray(b, device=device)) is x
    assert_allclose(np.asarray(x), apply(a, b), rtol=1e-6, strict=True)


def test_in_place_writes_reach_views_and_the_producer():
    a = np.zeros(4, np.float32)
    x = tp.asarray(a)
    view = x[1:3]
    view += tp.asarray([1.0, 2.0])
    assert view.dtype is tp.float32
    assert x.tolist() == a.tolist() == [0, 1, 2, 0]


def test_in_place_refuses_another_shape_or_kind():
    x = tp.asarray([1, 2])
    with pytest.raises(ValueError, match=r"add in place: a result of shape \(3, 2\)"):
        x += tp.ones((3, 2), dtype=tp.int64)
    with pytest.raises(TypeError, match="divide in place: a result of float64"):
        x /= 2
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float32", "complex64"])
@pytest.mark.parametrize("number", [True, 2, 2.5, 2j])
def test_python_numbers_promote_as_in_numpy(dtype, number):
    a = np.ones(2, dtype)
    x = tp.asarray(a)
    expected = a * number
    assert tp.result_type(x, number).name == expected.dtype.name
    assert_array_equal(x * number, expected, strict=True)


def test_integers_beyond_int64():
    assert (tp.asarray([1], dtype=tp.uint64) + (2**64 - 2)).tolist() == [2**64 - 1]
    assert (tp.asarray([1.0]) * 2**100).tolist() == [2.0**100]
    with pytest.raises(OverflowError, match="add: a Python int does not fit"):
        tp.asarray([1]) + 2**100


def test_a_range_is_an_operand_as_a_list_is():
    x = tp.ones(3, dtype=tp.int8)
    x[1:] = range(5, 7)
    assert (x * range(3)).tolist() == [0, 5, 12]


def test_one_call_may_follow_another_with_other_keywords():
    x = tp.ones((2, 3))
    for _ in range(2):
        assert tp.sum(x, axis=0, keepdims=True).shape == (1, 3)
        assert tp.sum(x, keepdims=False, axis=1).shape == (2,)
        assert tp.sum(x, **{"AXIS".lower(): 0}).shape == (3,)
        with pytest.raises(TypeError, match="missing the argument 'x'"):
            tp.sum(axis=0)
        assert tp.sum(x).shape == ()


def test_other_types_get_their_turn():
    class Other:
        def __radd__(self, left):
            return "reflected"

    x = tp.asarray([1])
    assert x + Other() == "reflected"
    assert (x == "one") is False
    assert (x == [1]).tolist() == [True]
    with pytest.raises(TypeError, match="unsupported operand"):
        x - "one"
    with pytest.raises(TypeError, match="unsupported operand"):
        pow(x, 2, 3)


def test_numpy_computes_its_other_ufuncs_and_writes_only_its_own_arrays(device):
    x = tp.asarray([1.0, 4.0], device=device)
    assert_array_equal(np.sqrt(x), np.array([1.0, 2.0]), strict=True)
    assert np.sum(x) == 5
    a = alias = np.ones(2)
    a += x
    assert a is alias
    assert a.tolist() == [2, 5]
    with pytest.raises(TypeError, match="NumPy cannot write to a tensor"):
        np.sqrt(a, out=x)


def test_conversions_to_numbers(device):
    x = tp.asarray(2.5, device=device)
    assert (bool(x), int(x), float(x), complex(x), x.item()) == (True, 2, 2.5, 2.5, 2.5)
    assert f"{x:.2f}" == "2.50"
    assert "abc"[tp.asarray(1, device=device)] == "b"
    assert complex(tp.asarray(1 + 2j, device=device)) == 1 + 2j


def test_conversions_that_would_lose_values_are_errors():
    for convert in (bool, int, float, complex, tp.Tensor.item):
        with pytest.raises(ValueError, match=r"exactly one element, got shape \(2,\)"):
            convert(tp.ones(2))
    with pytest.raises(TypeError, match="complex"):
        float(tp.asarray(1j))
    for value in (1.0, True, [1]):
        with pytest.raises(TypeError, match="only a 0-d integer tensor"):
            operator.index(tp.asarray(value))


def test_iteration(device):
    assert [row.item() for row in reversed(tp.arange(3, device=device))] == [2, 1, 0]
    x = tp.asarray([[1, 2], [3, 4]], device=device)
    assert [row.tolist() for row in x] == [[1, 2], [3, 4]]
    assert list(x[:0]) == []
    assert (3 in x, 5 in x, "3" in x) == (True, False, False)
    with pytest.raises(TypeError, match="0-d"):
        iter(x[0, 0])


def test_to_device(device):
    x = tp.asarray([1, 2])
    moved = x.to_device(str(device))
    assert moved.device is device
    assert moved.to_device(device) is moved
    assert moved.to_device("cpu").tolist() == [1, 2]


def test_tensors_take_weak_references_but_have_no_hash_or_constructor():
    x = tp.ones(1)
    reference = weakref.ref(x)
    assert reference() is x
    with pytest.raises(TypeError, match="unhashable"):
        hash(x)
    with pytest.raises(TypeError, match="cannot create"):
        tp.Tensor()
    del x
    assert reference() is None
