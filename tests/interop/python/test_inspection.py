"""What the namespace says about its dtypes and devices."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp

INFO = tp.__array_namespace_info__()
NAMES = list(np.__array_namespace_info__().dtypes())
KINDS = ["bool", "signed integer", "unsigned integer", "integral", "numeric"]
KINDS += ["real floating", "complex floating", ("bool", "real floating")]


@pytest.mark.parametrize("name", ["float16", "bfloat16", *NAMES[-4:]])
def test_finfo(name):
    ours, theirs = tp.finfo(getattr(tp, name)), ml_dtypes.finfo(np.dtype(name))
    assert (ours.bits, ours.dtype.name) == (theirs.bits, theirs.dtype.name)
    for field in ["eps", "max", "min", "smallest_normal"]:
        assert getattr(ours, field) == float(getattr(theirs, field))


@pytest.mark.parametrize("name", NAMES[1:-4])
def test_iinfo(name):
    ours, theirs = tp.iinfo(tp.ones(1, dtype=getattr(tp, name))), np.iinfo(name)
    assert (ours.bits, ours.min, ours.max) == (theirs.bits, theirs.min, theirs.max)


def test_limits_print_and_refuse_the_other_kind():
    assert repr(tp.iinfo(tp.int8)) == "iinfo(dtype=int8, bits=8, min=-128, max=127)"
    with pytest.raises(ValueError, match="int8 is not a floating"):
        tp.finfo(tp.int8)
    with pytest.raises(ValueError, match="bool is not an integer"):
        tp.iinfo(tp.bool)
    with pytest.raises(TypeError, match="expected a dtype"):
        tp.finfo("real")


def test_kinds():
    for kind in KINDS:
        expected = [name for name in NAMES if np.isdtype(np.dtype(name), kind)]
        assert [name for name in NAMES if tp.isdtype(getattr(tp, name), kind)] == expected
        assert list(INFO.dtypes(kind=kind)) == expected
    assert tp.isdtype(tp.int8, (tp.bool, tp.int8))
    assert not tp.isdtype(tp.int8, tp.int16)
    with pytest.raises(ValueError, match="'float' is none of the kinds"):
        tp.isdtype(tp.float32, "float")


def test_can_cast():
    for a, b in itertools.product(NAMES, repeat=2):
        assert tp.can_cast(getattr(tp, a), getattr(tp, b)) == np.can_cast(a, b), (a, b)
    assert not tp.can_cast(tp.float8_e5m2, tp.float32)


def test_defaults_are_what_functions_give(device):
    made = {"real floating": 1.0, "complex floating": 1j, "integral": 1}
    expected = {kind: tp.asarray(value, device=device).dtype for kind, value in made.items()}
    expected["indexing"] = tp.argmax(tp.ones(1, device=device)).dtype
    assert INFO.default_dtypes(device=device) == expected


def test_the_default_device_is_listed(run_python):
    script = """
        import tensorplug as tp
        info = tp.__array_namespace_info__()
        print(info.default_device().kind, info.devices()[0] is info.default_device())
    """
    assert run_python(script, TENSORPLUG_DEVICE="parallel(cpu, cpu)") == "parallel True\n"


def test_the_most_dimensions():
    most = INFO.capabilities()["max dimensions"]
    assert tp.ones((1,) * most).ndim == most
    with pytest.raises(ValueError, match=str(most)):
        tp.ones((1,) * (most + 1))


@pytest.mark.parametrize("name", ["fft", "linalg", "nn", "random"])
def test_a_submodule_shows_only_its_own_names(name):
    module = getattr(tp, name)
    assert [name for name in dir(module) if not name.startswith("_")] == sorted(module.__all__)
