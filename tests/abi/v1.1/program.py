"""A program of 1.1 in Python, which calls what that release added to the package."""

import numpy as np
from numpy.testing import assert_allclose as expect

import tensorplug as tp

a = np.arange(8, dtype=np.float32).reshape(2, 4)
x = tp.asarray(a, device="verify(cpu)")
expect(x.reshape(4, -1).astype("float64").sum(axis=0), a.reshape(4, -1).sum(axis=0))
expect(tp.pad(x, 1), np.pad(a, 1))
expect(tp.einsum("ij,kj->ik", x, x), a @ a.T)
expect(tp.split(x, 2, axis=1)[1], a[:, 2:])
expect(tp.top_k(x, 1)[0], [[3], [7]])
expect(tp.bitcast(x, tp.int32), a.view(np.int32))
expect(tp.exp(tp.nn.log_softmax(x)), tp.nn.softmax(x), rtol=1e-5)
expect(tp.nn.silu(x), x * tp.nn.sigmoid(x), rtol=1e-5)

image = x.reshape(1, 1, 8)
expect(tp.nn.conv(image, tp.ones((1, 1, 2), dtype=x.dtype, device=x.device), stride=4), [[[1, 9]]])
expect(tp.nn.max_pool(image, 4), [[[3, 7]]])
expect(tp.nn.avg_pool(image, 4), [[[1.5, 5.5]]])

row = x[0]
row[1] = -1
assert x[0, 1].item() == -1

split = tp.shard(a, device="sharded(parallel(cpu, cpu))", axis=1, level=0)
assert split.shape == (2, 4)
assert split.device.mesh == tp.device("parallel(cpu, cpu)")
expect(tp.mean(split), a.mean())
expect(tp.pack(tp.unpack(split), device=split.device, axis=1), a)
expect(tp.jit(tp.grad(lambda y: tp.sum(y * y)))(split), 2 * a)
print("all is as in 1.1")
