"""The trace that tp.profile writes."""

import json

import pytest

import tensorplug as tp


def spans(path):
    events = json.loads(path.read_text())["traceEvents"]
    devices = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    return [(devices[event["pid"]], event) for event in events if event["ph"] == "X"]


def test_shows_ops_copies_and_fallbacks_by_device(copyonly, tmp_path):
    x = tp.ones(3).to_device("parallel(cpu, copyonly)")
    tp.sin(x)
    with tp.profile(tmp_path / "trace.json"):
        tp.exp(x)
    tp.cos(x)
    found = {(device, e["cat"], e["name"]): e for device, e in spans(tmp_path / "trace.json")}
    assert {name for _, _, name in found}.isdisjoint({"sin", "cos"})
    outer = found["parallel(cpu:0, copyonly:0):0", "op", "exp"]
    for inner in [
        ("cpu:0", "op", "exp"),
        ("copyonly:0", "fallback", "exp"),
        ("copyonly:0", "copy", "copy_from_device"),
        ("copyonly:0", "copy", "copy_to_device"),
    ]:
        assert outer["ts"] <= found[inner]["ts"] <= outer["ts"] + outer["dur"]


def test_shows_a_programs_steps_and_a_devices_own_work(chip, tmp_path):
    x = tp.ones(3, dtype=tp.float32)
    queued = x.to_device(chip)
    with tp.profile(tmp_path / "trace.json"):
        tp.jit(lambda x: tp.sin(x) * x)(x)
        queued + queued
    found = {(device, e["cat"], e["name"]): e for device, e in spans(tmp_path / "trace.json")}
    program, step = found["cpu:0", "op", "program"], found["cpu:0", "step", "step: sin, multiply"]
    assert program["ts"] <= step["ts"] <= program["ts"] + program["dur"]
    assert step["tid"] == program["tid"]
    assert found["chip:0", "device", "add"]["ts"] >= found["chip:0", "op", "add"]["ts"]


def test_one_profile_runs_at_a_time(tmp_path):
    with (
        tp.profile(tmp_path / "outer.json"),
        pytest.raises(RuntimeError, match="already running"),
        tp.profile(tmp_path / "inner.json"),
    ):
        pass
    assert spans(tmp_path / "outer.json") == []


def test_a_number_is_not_taken_for_a_file_descriptor():
    with pytest.raises(TypeError, match="PathLike"):
        tp.profile(1)
