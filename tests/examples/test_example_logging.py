"""examples/logging, beyond what the conformance kit checks."""

import numpy as np
import pytest

import tensorplug as tp


@pytest.fixture(scope="module", autouse=True)
def _load(build):
    tp.load_plugin(build / "tests" / "examples" / "tensorplug_logging.so")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "ops.log"


def test_logs_ops_and_copies_in_order(log):
    x = tp.from_dlpack(np.ones((2, 3), np.float32), device=f'logging(cpu, file="{log}")')
    assert float(tp.sum(x)) == 6
    assert log.read_text().splitlines() == [
        "cpu:0: copy_from_peer float32[2, 3] from cpu:0",
        "cpu:0: sum(float32[2, 3]) -> float32[]",
        "cpu:0: copy_from_device float32[]",
    ]


def test_logs_to_stderr_by_default(capfd):
    tp.zeros(4, dtype=tp.int8, device="logging(cpu)")
    assert capfd.readouterr().err == "cpu:0: zeros() -> int8[4]\n"


def test_wraps_any_device(device, log):
    x = tp.asarray([0, 3, 0, 4], device=f'logging({device}, file="{log}")')
    assert x[x * x > 0].tolist() == [3, 4]
    assert f"{device}: flatnonzero(bool[4]) -> int64[?]" in log.read_text()


def test_a_write_reaches_views_but_not_the_source(log):
    source = np.zeros(4)
    x = tp.from_dlpack(source, device=f'logging(cpu, file="{log}")')
    view = tp.reshape(x, (2, 2))
    source[0] = x[1] = 1
    assert x.tolist() == [0, 1, 0, 0]
    assert view.tolist() == [[0, 1], [0, 0]]
    assert source.tolist() == [1, 0, 0, 0]


def test_forwards_a_program_whole(device, log):
    x = tp.asarray([1.0, 2.0], device=f'logging({device}, file="{log}")')
    assert tp.jit(lambda x: x * x + 1)(x).tolist() == [2, 5]
    assert f"{device}: program[multiply add](float64[2]) -> float64[2]" in log.read_text()


def test_a_variable_lives_on_the_wrapper(log):
    device = tp.device(f'logging(cpu, file="{log}")')
    variable = tp.Variable(1.0, device=device)
    variable.assign(111)
    assert (variable.read().item(), variable.read().device) == (111, device)
    tp.jit(lambda: variable.assign_add(1))()
    assert variable.read().item() == 112


def test_file_that_cannot_be_opened(tmp_path):
    with pytest.raises(ValueError, match=r"cannot open .*No such file"):
        tp.device(f'logging(cpu, file="{tmp_path}/missing/ops.log")')
