"""Fuzzes the loader's own walk through a file, against the protocol buffer library."""

import random

import numpy as np
import onnx
import pytest

from tensorplug.onnx import _loading

pytestmark = pytest.mark.peers


def garbled(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        new = rng.choice([rng.randbytes(1), bytes([data[at] ^ 1]), b"\xff" * 9, b""])
        data[at : at + rng.choice([0, 1, 1, 1])] = new
    return bytes(data)


def test_a_garbled_file_is_refused_or_read_as_the_library_reads_it(parse, monkeypatch):
    monkeypatch.setattr(_loading, "_LARGE", 32)  # So that these weights are read apart.
    weights = {"w": np.ones((2, 4), np.float32), "bias": np.arange(4.0)}
    data = parse("m () => (float[] y) {y = Add(w, bias)}", **weights).SerializeToString()
    assert _loading.load(data).arrays.keys() == weights.keys()
    refusals = []
    for seed in range(5000):
        damaged = garbled(data, random.Random(seed))
        try:
            model, arrays, _ = _loading.load(damaged)
        except ValueError as error:
            refusals.append(str(error))
            continue
        for tensor in model.graph.initializer:
            if tensor.name in arrays:
                tensor.raw_data = arrays[tensor.name].tobytes()
        assert model == onnx.ModelProto.FromString(damaged), seed
    assert 0 < len(refusals) < 5000
    assert [text for text in refusals if "ONNX model" not in text] == []
