"""The package as a whole: names, signatures, stubs, devices and the scope of fallbacks."""

import inspect
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tensorplug as tp


def test_import_and_a_first_op_load_no_other_module(run_python):
    script = """
        import sys
        before = set(sys.modules)
        import tensorplug as tp
        assert (tp.asarray([1.0]) + 1)[0].item() == 2
        loaded = {name.split(".")[0] for name in set(sys.modules) - before}
        print(loaded - {"__future__", *sys.builtin_module_names})
    """
    assert run_python(script) == "{'tensorplug'}\n"


def test_every_name_loads_without_numpy(run_python):
    """The build reads them all for the stubs, and pip builds without NumPy."""
    script = """
        import sys
        sys.modules["numpy"] = None
        from tensorplug import *
        print(plugin.__name__)
    """
    assert run_python(script) == "plugin\n"


@pytest.mark.parametrize("module", [tp, tp.nn])
def test_public_names_are_listed_and_documented(module):
    listed = sorted(name for name in module.__all__ if not name.startswith("__"))
    assert listed == [name for name in dir(module) if not name.startswith("_")]
    assert all(getattr(module, name).__doc__ for name in module.__all__ if name != "newaxis")


def test_building_blocks_are_reached_only_by_name():
    assert not {"assign", "put", "select", "slice", "softmax"} & set(tp.__all__)
    assert not {"complex", "scatter_add", "sum_like"} & set(tp.__all__)
    assert tp.op("select")(tp.asarray([4, 5]), 0, -1).item() == 5
    assert tp.op("nn.softmax") is tp.nn.softmax


def test_op_functions_have_signatures():
    def plain(function):
        parameters = inspect.signature(function).parameters.values()
        return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))

    assert plain(tp.sum) == "(x, /, *, axis=None, dtype=None, keepdims=False)"
    assert plain(tp.zeros) == "(shape, *, dtype=None, device=None)"
    assert plain(tp.from_dlpack) == "(x, /, *, device=None, copy=None)"
    assert tp.nn.relu.__name__ == "relu"


def test_shapes_are_any_sequence_of_integers():
    for shape in ([2, 3], range(2, 4), (np.int8(2), tp.asarray(3)), np.array([2, 3])):
        assert tp.zeros(shape).shape == (2, 3)
    assert tp.zeros(np.int64(2)).shape == tp.zeros(tp.asarray([2])).shape == (2,)


def test_ops_and_dtypes_pickle_by_name():
    for value in (tp.add, tp.nn.gelu, tp.bfloat16, tp.matmul, tp.nn.attention):
        assert pickle.loads(pickle.dumps(value)) is value


def test_creation_from_a_tensor_takes_a_device(device):
    x = tp.full_like(tp.asarray([1, 2]), 7, device=device)
    assert (x.tolist(), x.device) == ([7, 7], device)
    assert tp.zeros_like(x).device is device


def test_the_stubs_accept_right_code_and_refuse_wrong_code(build, tmp_path):
    (tmp_path / "user.py").write_text(
        "import tensorplug as tp\n"
        "x = tp.nn.softmax(tp.ones((2, 3), dtype=tp.float32, device='cpu') * 2, axis=-1)\n"
        "y: tp.Tensor = tp.sum(tp.reshape(x, x.shape)[0, ::2], axis=0, keepdims=True)\n"
        "tp.sum(x, 0)\n"
        "tp.zeros(3, dtype=32)\n"
        "y = x.reshape(2, -1).astype('float32').sum(0).std(ddof=1) + tp.ones(1, dtype=float)\n"
        "x.sum(dim=0)\n"
    )
    output = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "user.py"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": "", "MYPYPATH": str(build / "interop" / "python")},
        capture_output=True,
        text=True,
    ).stdout
    errors = [line.split(": ")[0] for line in output.splitlines() if ": error:" in line]
    assert errors == ["user.py:4", "user.py:5", "user.py:7"], output


def test_devices():
    cpu, pair = tp.device("cpu"), tp.device("Parallel( cpu, cpu:0 )")
    assert cpu is tp.device() is tp.device("cpu:0") is tp.device(cpu)
    assert (str(cpu), repr(cpu), cpu.kind) == ("cpu:0", "tensorplug.device('cpu:0')", "cpu")
    assert pair.components == (cpu, cpu)
    assert tp.device(str(pair)) is pair
    assert cpu in tp.devices()
    assert tp.float32 in cpu.dtypes


def test_memory_figures(copyonly):
    cpu = tp.device("cpu")
    before = cpu.memory()["in_use"]
    x = tp.ones(1 << 20, dtype=tp.uint8)
    cpu.synchronize()
    assert cpu.memory()["in_use"] - before >= x.size
    assert copyonly.memory() == {"in_use": None, "cached": None, "limit": None}


def test_fallback_is_counted_and_scopes_nest(copyonly):
    x = tp.asarray([4.0], device=copyonly)
    before = tp.fallback_counts().get(("sqrt", "copyonly:0"), 0)
    with tp.fallback(False):
        with tp.fallback(True):
            assert tp.sqrt(x).tolist() == [2]
        with pytest.raises(RuntimeError, match=r"sqrt.*copyonly:0"):
            tp.sqrt(x)
    tp.sqrt(x)
    assert tp.fallback_counts()["sqrt", "copyonly:0"] == before + 2


def test_fallback_warns_once_at_the_caller(build, run_python):
    script = """
        import warnings, tensorplug as tp
        x = tp.asarray([1.0], device="parallel(cpu, copyonly)")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tp.exp(tp.exp(x))
        (warning,) = caught
        print(warning.filename, warning.category.__name__, warning.message)
    """
    output = run_python(script, TENSORPLUG_PATH=str(build / "tests" / "fixtures"))
    assert output.startswith("<string> RuntimeWarning ")
    assert "exp" in output
    assert "copyonly:0" in output
