"""Names, Python's types, and NumPy's dtypes and scalar types stand for dtypes."""

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp

SPELLINGS = {
    tp.float32: ["float32", "f4", "single", np.float32, np.dtype("<f4")],
    tp.float64: [float, "float", np.float64, np.dtype(float)],
    tp.int64: [int, np.int64, np.longlong, np.intp, "int"],
    tp.uint8: ["uint8", "B", np.uint8],
    tp.bool: [bool, "bool", np.bool_, np.dtype("?")],
    tp.complex128: [complex, np.complex128],
    tp.bfloat16: ["bfloat16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)],
}
NO_DTYPES = ["float33", "", "f4,,", "U3", str, object, np.floating, np.dtype(">f4"), 4, 1.0, [int]]


@pytest.mark.parametrize("dtype", SPELLINGS, ids=str)
def test_every_dtype_parameter_takes_them(dtype):
    x = tp.ones((2, 2), dtype=tp.int16)
    for given in SPELLINGS[dtype]:
        made = [
            *(tp.zeros(1, dtype=given), tp.ones_like(x, dtype=given), tp.eye(1, dtype=given)),
            *(tp.asarray(value, dtype=given) for value in (x, [1], np.ones(1), [x, x])),
            *(tp.astype(x, given), x.astype(given), tp.TensorSpec(1, given)),
            tp.Variable(1, dtype=given),
        ]
        if dtype is not tp.bool:
            made += [tp.sum(x, dtype=given), tp.linalg.trace(x, dtype=given)]
            made += [tp.linspace(0, 1, 2, dtype=given)]
        assert all(each.dtype is dtype for each in made), given
        assert tp.result_type(given) is dtype
        assert tp.can_cast(tp.ones(1, dtype=dtype), given)
        assert tp.isdtype(given, dtype)


def test_the_same_dtype_by_another_name_needs_no_copy():
    x = tp.ones(1, dtype=tp.float32)
    assert tp.asarray(x, dtype="float32", copy=False) is x
    assert tp.astype(x, np.float32, copy=False) is x


def test_limits_and_frequencies():
    assert tp.finfo(np.float32).eps == np.finfo(np.float32).eps
    assert tp.iinfo("int8").max == 127
    assert tp.fft.fftfreq(2, dtype="float32").dtype is tp.float32


def test_a_dtype_equals_what_stands_for_it():
    for dtype in SPELLINGS:
        for other, spellings in SPELLINGS.items():
            for given in other, *spellings:
                assert (dtype == given, given == dtype) == (dtype is other,) * 2, given
                assert (dtype != given, given != dtype) == (dtype is not other,) * 2, given
        assert all(dtype != given for given in [*NO_DTYPES, None])


def test_a_dtype_hashes_as_its_name():
    assert {"float32": 1}[tp.float32] == {tp.float32: 1}["float32"]
    assert len({*SPELLINGS, *map(str, SPELLINGS)}) == len(SPELLINGS)


@pytest.mark.parametrize("given", [*NO_DTYPES, np.longdouble], ids=repr)
def test_what_is_no_dtype_is_refused(given):
    with pytest.raises(TypeError, match="zeros: expected a dtype"):
        tp.zeros(1, dtype=given)
    with pytest.raises(TypeError, match="asarray: expected a dtype"):
        tp.asarray(tp.ones(1), dtype=given)


def test_names_need_no_numpy(run_python):
    script = """
        import sys, tensorplug as tp
        x = tp.ones(1, dtype="float32").astype(float)
        print(x.dtype == "float64", x.dtype == int, "numpy" in sys.modules)
    """
    assert run_python(script) == "True False False\n"
