"""asarray, astype and the way back to lists and NumPy."""

import array
import ctypes
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorplug as tp

NATIVE = [
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
]


@pytest.mark.parametrize(
    "value",
    [
        *(True, 3, 2.5, 1j, [], [[], []], range(3), [True, 2], [1, 2.5], [[1], (2j,)]),
        *(np.float32(2), np.True_, [np.int8(1), np.int16(2)], [np.ones(2), [1, 2]]),
    ],
    ids=repr,
)
def test_values_convert_as_in_numpy(value, device):
    x = tp.asarray(value, device=device)
    assert x.device is device
    assert_array_equal(np.asarray(x), np.asarray(value), strict=True)
    assert x.tolist() == np.asarray(value).tolist()


@pytest.mark.parametrize("name", [*NATIVE, "bfloat16", "float8_e4m3fn"])
def test_every_dtype_round_trips(name):
    expected = np.array([[0, 1], [3, 96]], getattr(ml_dtypes, name, name))
    for source in ([[0, 1], [3.0, 96]], expected):
        x = tp.asarray(source, dtype=getattr(tp, name))
        assert repr(x.tolist()) == repr(expected.tolist())
        assert_array_equal(np.asarray(x), expected, strict=True)


@pytest.mark.parametrize("name", [name for name in NATIVE if "int" in name])
def test_integer_limits(name):
    limits, dtype = np.iinfo(name), getattr(tp, name)
    assert tp.asarray([limits.min, limits.max], dtype=dtype).tolist() == [limits.min, limits.max]
    for beyond in (limits.min - 1, limits.max + 1):
        with pytest.raises(OverflowError, match=f"out of range for {name}"):
            tp.asarray([beyond], dtype=dtype)


@pytest.mark.parametrize("value", [[1, [2]], [[1], 2], [[1], [2, 3]], [[], [1]], [[], [[]]]])
def test_ragged_lists(value):
    with pytest.raises(ValueError, match="ragged"):
        tp.asarray(value)


def test_a_list_that_holds_itself():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="nest more than 64"):
        tp.asarray(loop)


@pytest.mark.parametrize("depth", [50, 64])
def test_lists_that_stand_for_more_numbers_than_memory_holds(depth):
    nest = 0
    for _ in range(depth):
        nest = [nest, nest]
    with pytest.raises(MemoryError):
        tp.asarray(nest)


@pytest.mark.parametrize(
    "value", [None, "12", {1}, [None], np.array(["a"]), np.datetime64(1, "s"), np.longdouble(1)]
)
def test_what_is_no_number(value):
    with pytest.raises(TypeError, match="asarray"):
        tp.asarray(value)


def test_complex_numbers_do_not_become_real():
    with pytest.raises(TypeError, match="complex numbers do not convert to float32"):
        tp.asarray([1j], dtype=tp.float32)


def test_copy_argument(copyonly):
    a = np.arange(3.0)
    x = tp.asarray(a)
    assert np.shares_memory(x, a)
    assert tp.asarray(x) is tp.asarray(x, dtype=tp.float64, copy=False) is x
    assert not np.shares_memory(tp.asarray(a, copy=True), a)
    assert not np.shares_memory(tp.asarray(x, copy=True), a)
    for source, change in [([1], {}), (a, {"dtype": tp.int8}), (a, {"device": copyonly})]:
        with pytest.raises(ValueError, match="copy"):
            tp.asarray(source, copy=False, **change)
        with pytest.raises(TypeError, match="copy must be True, False or None, not 0"):
            tp.asarray(source, copy=0)


def test_arrays_that_dlpack_cannot_describe_are_copied():
    swapped = np.array([1, 2], ">i4")
    field = np.array([(1, 7), (2, 8)], "i4, i1")["f0"]
    for source in (swapped, field):
        assert tp.asarray(source).tolist() == [1, 2]
        with pytest.raises(ValueError, match="needs a copy"):
            tp.asarray(source, copy=False)


def test_buffers_are_shared():
    source = array.array("h", [1, 2, 3])
    x = tp.asarray(source)
    x[0] = 9
    assert (x.dtype, source[0]) == (tp.int16, 9)
    assert tp.asarray(memoryview(source)[::-2]).tolist() == [3, 9]
    with pytest.raises(BufferError):
        source.append(4)
    del x
    source.append(4)
    assert tp.asarray((ctypes.c_double * 2 * 1)((1, 2))).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="read-only"):
        tp.asarray(b"ab")[0] = 1


def test_astype(device):
    x = tp.asarray([1.5, -2.5])
    cast = tp.astype(x, tp.int8, device=device)
    assert (cast.tolist(), cast.dtype, cast.device) == ([1, -2], tp.int8, device)
    assert tp.astype(x, tp.float64, copy=False) is x
    assert not np.shares_memory(tp.astype(x, tp.float64), x)


def test_result_type_of_dtypes_matches_numpy():
    for a in NATIVE:
        for b in NATIVE:
            assert tp.result_type(getattr(tp, a), getattr(tp, b)).name == np.result_type(a, b).name


def test_the_default_device_takes_host_data(run_python):
    script = """
        import numpy as np, tensorplug as tp
        for x in (tp.asarray([1]), tp.asarray(np.ones(1)), tp.zeros(1), tp.add(1, 2)):
            assert x.device is tp.device() is tp.device("parallel(cpu, cpu)")
        print(tp.from_dlpack(np.ones(1)).device)
    """
    assert run_python(script, TENSORPLUG_DEVICE="parallel(cpu, cpu)") == "cpu:0\n"


@pytest.mark.parametrize("dtype", [tp.float32, tp.bfloat16])
def test_a_write_through_numpy_reaches_the_tensor(dtype, device):
    x = tp.zeros((2, 2), dtype=dtype, device=device)
    column, doubled = x[:, 1], tp.jit(lambda: x + x)
    for copied in np.array(x), np.asarray(x, dtype=np.float64):
        copied[0] = 7
    assert doubled().tolist() == [[0, 0], [0, 0]]
    np.asarray(x)[1] = 1
    assert (column.tolist(), doubled().tolist()) == ([0, 1], [[0, 0], [2, 2]])
    array = np.asarray(column)
    for value in (2, 3):
        array[0] = value
        assert (x.tolist(), doubled()[0, 1].item()) == ([[0, value], [1, 1]], 2 * value)
    array[1] = 4
    x += 1
    assert (x.tolist(), array.tolist()) == ([[1, 4], [2, 5]], [4, 5])
    assert not np.asarray(tp.broadcast_to(x, (2, 2, 2))).flags.writeable


@pytest.mark.parametrize(
    "spec", ["cpu", "copyonly", "parallel(cpu, cpu)", pytest.param("pjrt", marks=pytest.mark.peers)]
)
def test_arrays_that_overlap_undo_no_write(spec, copyonly):
    x = tp.zeros((3, 3), device=spec)
    whole, again, row, column = map(np.asarray, (x, x, x[0], x[:, 2]))
    whole[1, 0], again[1, 1], row[0], column[2] = 1, 2, 3, 4
    x[0, 2] = 5
    whole[2, 0] = 6
    expected = [[3, 0, 5], [1, 2, 0], [6, 0, 4]]
    assert x.tolist() == whole.tolist() == again.tolist() == expected
    assert (row.tolist(), column.tolist()) == ([3, 0, 5], [5, 0, 4])


@pytest.mark.threads
def test_threads_all_see_what_numpy_wrote(device):
    x = tp.zeros(100_000, device=device)
    with ThreadPoolExecutor(2) as pool:
        for value in range(1, 20):
            np.asarray(x)[:] = value
            assert list(pool.map(lambda i: x[i].item(), [0, -1])) == [value] * 2


def test_a_tape_keeps_the_value_that_numpy_overwrites(device):
    x, scale = tp.ones(2, device=device), tp.ones(2, device=device)
    np.asarray(x)[0] = 3
    with tp.GradientTape() as tape:
        tape.watch(x)
        y = x * x * scale
        array = np.asarray(scale)
        array[...] = 2
        y = y + x * scale
    array[...] = 5
    assert tape.gradient(y, x).tolist() == [8, 4]


def test_numpys_copy_holds_no_tensor_and_no_tensor_holds_it(copyonly):
    cpu = tp.device("cpu")
    x = tp.zeros(10_000, device=copyonly)
    before = cpu.memory()["in_use"]
    assert np.asarray(x).sum() == 0
    assert cpu.memory()["in_use"] == before
