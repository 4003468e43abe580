"""Random programs give the same results and variables eagerly and jitted."""

from functools import partial

import numpy as np
import pytest

import tensorplug as tp
from compiler_device import UNCOMPILED_OPS_FALL_BACK
from random_programs import Program, inputs

pytestmark = UNCOMPILED_OPS_FALL_BACK

SEEDS = range(60)


def contents(x):
    return x.shape, x.dtype, x.device, x.tolist()


def observe(seed, devices, wrap):
    """All that three calls with different arguments leave to be seen."""
    captured = inputs((seed + 1000, 0), devices, 2)
    variables = [tp.Variable(x) for x in inputs((seed + 2000, 0), devices, 2)]

    @wrap
    def function(*args):
        return Program(seed, devices, [*captured, *args], variables).run(5 + seed % 30)

    seen = []
    for call in range(3):
        args = inputs((seed, call), devices, 3)
        seen += [*function(*args), *args, *(v.read() for v in variables)]
    # Only now, so that a later call's write to an earlier result shows.
    return [contents(x) for x in seen + captured]


@pytest.mark.parametrize(
    "specs",
    [
        ["cpu"],
        ["parallel(cpu, cpu)"],
        ["copyonly"],
        ["compiler"],
        ["parallel(compiler, cpu)"],
        ["cpu", "cpu(threads=1)", "copyonly", "compiler:0", "compiler:1"],
    ],
    ids=" ".join,
)
def test_jitted_equals_eager(specs, copyonly, compiler):
    devices = [tp.device(spec) for spec in specs]
    for seed in SEEDS:
        run = partial(observe, seed, devices)
        assert run(tp.jit) == run(lambda function: function), f"seed {seed}"


def test_inexact_ops_agree_with_numpy(device, rng):
    def model(xp, x, w):
        hidden = xp.tanh(x @ w + 0.5)
        weights = xp.exp(hidden - xp.max(hidden, axis=-1, keepdims=True))
        return weights / xp.sum(weights, axis=-1, keepdims=True), xp.mean(xp.sqrt(xp.abs(hidden)))

    arrays = [rng.normal(size=shape).astype(np.float32) for shape in [(33, 17), (17, 129)]]
    found = tp.jit(model)(tp, *(tp.asarray(array, device=device) for array in arrays))
    for ours, expected in zip(found, model(np, *arrays), strict=True):
        np.testing.assert_allclose(ours.tolist(), expected, rtol=1e-4)
