"""A program of 1.0 in Python, which calls each part of the package as the manual then did."""

import json
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose as expect

import tensorplug as tp

a = np.array([[1, 2], [3, 4]], np.float32)
x = tp.from_dlpack(a, device="cpu", copy=False)
assert np.shares_memory(np.from_dlpack(x), a)
assert x.device in tp.devices()
assert x.device.memory()["in_use"] >= 0
expect(tp.op("add")(x, 1), a + 1)
expect(tp.linalg.inv(x), np.linalg.inv(a), rtol=1e-5)
expect(tp.fft.fft(tp.astype(x, tp.complex64)), np.fft.fft(a))
expect(tp.sum(tp.nn.softmax(x, axis=-1), axis=1), [1, 1], rtol=1e-6)

pair = tp.device("parallel(cpu, cpu)")
rows = tp.shard(x, device=pair, axis=0)
expect(tp.unshard(rows, axis=0), a)
expect(tp.unpack(tp.all_gather(rows, axis=0))[1], a)
expect(tp.all_reduce(tp.pack([a, a], device=pair), op="sum").to_device("cpu"), 2 * a)
assert [int(part) for part in tp.unpack(tp.component_index(pair))] == [0, 1]

total = tp.Variable(x)
seen = []


@tp.jit
def step(y):
    total.assign_add(y)
    tp.host_call(lambda value: seen.append(value.tolist()), total.read())


step(x)
assert seen == [(2 * a).tolist()]
assert "add" in step.ir(tp.TensorSpec((2, 2), tp.float32, device="cpu"), stage="traced")


def squares(y):
    return tp.sum(y * y)


expect(tp.grad(squares)(x), 2 * a)
expect(tp.value_and_grad(squares)(x)[0], 30)
expect(tp.jvp(squares, (x,), (x,))[1], 60)
tp.check_gradients(squares, (x,))
with tp.GradientTape(persistent=True) as tape:
    tape.watch(x)
    loss = squares(x)
expect(tape.gradient(loss, [x])[0], 2 * a)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "trace.json")
    with tp.fallback(False), tp.profile(path):
        tp.exp(x)
    assert "exp" in json.dumps(json.loads(path.read_text()))
assert tp.fallback_counts() == {}
print("all is as in 1.0")
