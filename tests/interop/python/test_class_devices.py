"""Devices that are written as Python classes."""

import gc
import itertools
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp
from paths import ROOT
from verify_reports import shell

SIM = ROOT / "tests" / "fixtures" / "sim.py"
NUMBERS = itertools.count()


class Copies:
    def copy_to_device(self, array):
        return array

    def copy_from_device(self, payload):
        return payload


def kind_of(cls):
    kind = f"made{next(NUMBERS)}"
    tp.plugin(kind)(cls)
    return kind


def with_kernels(**kernels):
    class Made(Copies):
        def find_kernel(self, op, operands, result):
            return kernels.get(op)

    return kind_of(Made)


def test_kernels_compute_on_payloads(sim, rng, wrap):
    a = rng.standard_normal((3, 4)).astype(np.float32)
    found = wrap(lambda x: tp.sum(x @ tp.reshape(x, (4, 3)) + 1, axis=0))(tp.asarray(a, device=sim))
    assert found.device is sim
    np.testing.assert_allclose(found, (a @ a.reshape(4, 3) + 1).sum(0), atol=1e-5)


def test_the_class_describes_its_devices(sim):
    assert set(sim.dtypes) == {tp.float32, tp.int32, tp.bool}
    assert [str(x) for x in tp.devices() if x.kind == "sim"] == ["sim:0", "sim:1"]
    with pytest.raises(ValueError, match="has 2 devices"):
        tp.device("sim:2")
    with pytest.raises(ValueError, match="unknown option lanes; sim takes fault"):
        tp.device("sim(lanes=2)")


def test_a_payload_is_any_object_and_is_deallocated_once():
    memory = {}

    class Pool:
        dtypes = (tp.bfloat16,)
        options = ("base",)
        num_devices = 2

        def __init__(self, ordinal, base="0"):
            self.addresses = itertools.count(int(base) + ordinal)

        def copy_to_device(self, array):
            memory[address := next(self.addresses)] = array.tobytes()
            return address

        def copy_from_device(self, address):
            return memory[address]

        def deallocate(self, address):
            del memory[address]

        def summarize(self, address):
            return f"at {address}"

        def memory(self):
            return {"in_use": sum(map(len, memory.values()))}

    values = np.array([[1.5, -2]], ml_dtypes.bfloat16)
    x = tp.asarray(values, device=f"{kind_of(Pool)}(base=4096):1")
    assert "at 4097" in repr(x)
    assert x.tolist() == [[1.5, -2]]
    assert x.device.memory() == {"in_use": 4, "cached": None, "limit": None}
    del x
    gc.collect()
    assert memory == {}


def test_results_may_be_several_or_depend_on_the_data():
    def top_k(x, *, k, axis, mode):
        order = np.argsort(-x, axis, kind="stable")[:k]
        return x[order], order

    device = with_kernels(top_k=top_k, flatnonzero=np.flatnonzero)
    x = tp.asarray([3.0, 0, 5], device=device)
    assert [each.tolist() for each in tp.top_k(x, 2)] == [[5, 3], [2, 0]]
    assert tp.nonzero(tp.asarray([True, False, True], device=device))[0].tolist() == [0, 2]


@pytest.mark.falls_back("exp on made*")
def test_a_kernel_may_decline():
    x = tp.asarray([0.0], device=with_kernels(exp=lambda x: NotImplemented))
    assert tp.exp(x).tolist() == [1]
    assert tp.fallback_counts()["exp", str(x.device)] == 1


@pytest.mark.falls_back("update on made*", "slice on made*")
def test_ranges_count_elements():
    seen = []

    class Ranged(Copies):
        def read_range(self, payload, start, count):
            seen.append(("read", start, count))
            return payload.reshape(-1)[start : start + count]

        def write_range(self, payload, start, array):
            seen.append(("write", start, array.tolist()))
            payload.reshape(-1)[start : start + array.size] = array

    x = tp.asarray(np.arange(100_000.0), device=kind_of(Ranged))
    x[7] = -1
    assert x[6:8].tolist() == [6, -1]
    assert ("write", 7, [-1]) in seen
    assert ("read", 6, 2) in seen


def test_an_exception_is_the_cause_of_the_error(sim):
    x = tp.asarray([1.0], device="sim(fault=raises)")
    with pytest.raises(
        RuntimeError, match=r"add on .*: KeyError: 'lane' \(at sim.py:\d+\)"
    ) as caught:
        x + x
    assert isinstance(caught.value.__cause__, KeyError)
    with pytest.raises(IndexError):
        tp.take(x, tp.asarray([1], device=x.device))
    assert (x * 2).tolist() == [2]


def test_an_interruption_stays_one():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tp.exp(tp.asarray([0.0], device=with_kernels(exp=interrupted)))


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (lambda x: None, "returned None"),
        (lambda x: x[:1], r"returned float64\[1\] for a result of float64\[2\]"),
        (lambda x: x.astype(np.float32), r"returned float32\[2\]"),
        (lambda x: "text", "returned a str"),
        (3, "not a function"),
    ],
)
def test_a_bad_result_is_blamed_on_the_class(kernel, fault):
    x = tp.asarray([0.0, 1.0], device=with_kernels(exp=kernel))
    with pytest.raises(RuntimeError, match=f"the class Made is at fault: .*exp.*{fault}"):
        tp.exp(x).tolist()


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"copy_from_device": None}, "lacks the method copy_from_device"),
        ({"compile": print}, "lacks the method supports"),
        ({"pack": print}, "only a native plugin"),
        ({"flags": "strided"}, "'strided' is not one of"),
        ({"num_devices": 0}, "must be a positive int"),
    ],
)
def test_a_bad_class_is_refused(members, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        kind_of(type("Bad", (Copies,), members))


def test_a_kind_has_one_plugin():
    with pytest.raises(RuntimeError, match="kind cpu is already provided"):
        tp.plugin("cpu")(Copies)


@pytest.mark.threads
def test_methods_run_one_at_a_time():
    running = threading.Lock()

    def add(a, b):
        assert running.acquire(blocking=False)
        time.sleep(0.0005)
        running.release()
        return a + b

    kind = with_kernels(add=add)

    def count(device):
        x = tp.asarray([0.0], device=device)
        for _ in range(20):
            x = x + 1
        return x.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, [kind, f"parallel({kind}, cpu)"] * 2)) == [[20]] * 4


def test_a_file_is_found_by_its_kind(tmp_path, run_python):
    shutil.copy(SIM, tmp_path / "tensorplug_sim.py")
    script = "import tensorplug as tp; print((tp.asarray([1], device='sim:1') + 1).tolist())"
    assert run_python(script, TENSORPLUG_PATH=str(tmp_path)) == "[2]\n"
    assert shell(f"TENSORPLUG_PATH={tmp_path} tensorplug check sim --only 'copy.*'").returncode == 0
    assert "only Python programs" in shell(f"TENSORPLUG_PATH={tmp_path} tensorplug devices").stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [("x = 1", "no class in it has @tensorplug.plugin"), ("import nonesuch", "No module named")],
)
def test_a_bad_file_names_its_cause(text, cause, tmp_path):
    (tmp_path / "bad.py").write_text(text)
    with pytest.raises((ValueError, RuntimeError), match=cause):
        tp.load_plugin(tmp_path / "bad.py")
    result = shell(f"tensorplug check {tmp_path}/bad.py")
    assert result.returncode == 1
    assert cause in result.stdout


def test_the_kit_passes_a_right_class():
    result = shell(f"tensorplug check {SIM}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "sim:0 conforms" in result.stdout


@pytest.mark.parametrize(
    ("fault", "shown"),
    [("overwrites", "rule 5.4"), ("raises", "KeyError: 'lane' (at sim.py:"), ("wide", "float64")],
)
def test_the_kit_fails_a_wrong_class(fault, shown):
    result = shell(f"tensorplug check {SIM} 'sim(fault={fault})' --only op.add/float32")
    assert result.returncode == 1
    assert shown in result.stdout
