"""The trace that tp.profile writes."""

import pytest

import tensorplug as tp
from profile_trace import names_of, spans_in, traced


def test_shows_ops_copies_and_fallbacks_by_device(copyonly):
    x = tp.ones(3).to_device("parallel(cpu, copyonly)")
    tp.sin(x)
    with traced() as spans:
        tp.exp(x)
    tp.cos(x)
    found = {(span.device, span.category, span.name): span for span in spans}
    assert {"sin", "cos"}.isdisjoint(names_of(spans))
    outer = found["parallel(cpu:0, copyonly:0):0", "op", "exp"]
    for inner in [
        ("cpu:0", "op", "exp"),
        ("copyonly:0", "fallback", "exp"),
        ("copyonly:0", "copy", "copy_from_device"),
        ("copyonly:0", "copy", "copy_to_device"),
    ]:
        assert outer.start <= found[inner].start <= outer.end


def test_shows_a_programs_steps_and_a_devices_own_work(chip):
    x = tp.ones(3, dtype=tp.float32)
    queued = x.to_device(chip)
    with traced() as spans:
        tp.jit(lambda x: tp.sin(x) * x)(x)
        queued + queued
    found = {(span.device, span.category, span.name): span for span in spans}
    program, step = found["cpu:0", "op", "program"], found["cpu:0", "step", "step: sin, multiply"]
    assert program.start <= step.start <= program.end
    assert step.thread == program.thread
    assert found["chip:0", "device", "add"].start >= found["chip:0", "op", "add"].start


def test_one_profile_runs_at_a_time(tmp_path):
    with (
        tp.profile(tmp_path / "outer.json"),
        pytest.raises(RuntimeError, match="already running"),
        tp.profile(tmp_path / "inner.json"),
    ):
        pass
    assert spans_in(tmp_path / "outer.json") == []


def test_a_number_is_not_taken_for_a_file_descriptor():
    with pytest.raises(TypeError, match="PathLike"):
        tp.profile(1)


def test_a_path_that_cannot_be_written_is_refused_before_the_block_runs(tmp_path):
    with pytest.raises(FileNotFoundError), tp.profile(tmp_path / "missing" / "trace.json"):
        pytest.fail("the block ran")
    with traced() as spans:
        tp.tanh(tp.ones(3))
    assert "tanh" in names_of(spans)
