"""The ops of real models against PyTorch: values and gradients, on seeded random calls.

Each call runs on the CPU's kernels, and on a device that runs the op's decomposition.
"""

import math

import numpy as np
import pytest

import tensorplug as tp
import xla_cpu
from model_op_cases import CASES

pytestmark = pytest.mark.peers

TOLERANCES = {tp.float64: 1e-11, tp.float32: 2e-5, tp.float16: 3e-3, tp.bfloat16: 2.4e-2}


def host(x):
    return np.array(tp.astype(x.to_device("cpu"), tp.float64))


def assert_close(found, expected, dtype, what):
    expected = expected.detach().numpy()
    assert found.shape == expected.shape, what
    scale = np.max(abs(expected), where=np.isfinite(expected), initial=1)
    np.testing.assert_allclose(host(found), expected, 0, TOLERANCES[dtype] * scale, err_msg=what)


def check(name, seed, device, wrap):
    import torch

    rng = np.random.default_rng([seed, *name.encode()])
    case = CASES[name](rng, torch)
    dtype = list(TOLERANCES)[seed % len(TOLERANCES)]
    what = f"{name}, seed {seed}, {dtype}: {[x.shape for x in case.inputs]} {case.attrs}"
    rounded = [tp.astype(tp.asarray(x), dtype) for x in case.inputs]
    sources = [torch.tensor(host(x), requires_grad=True) for x in rounded]
    expected = case.theirs(*sources)
    seeds = tp.astype(tp.asarray(rng.standard_normal(tuple(expected.shape))), dtype)

    def run(seeds, *inputs):
        with tp.GradientTape() as tape:
            tape.watch(inputs)
            result = case.ours(*inputs)
        return result, tape.gradient(result, inputs, seeds=tp.astype(seeds, result.dtype))

    result, gradients = wrap(run)(*(x.to_device(device) for x in [seeds, *rounded]))
    assert_close(result, expected, dtype, what)
    wanted = torch.autograd.grad(
        expected, sources, torch.tensor(host(seeds)), materialize_grads=True
    )
    for i, (found, gradient) in enumerate(zip(gradients, wanted, strict=True)):
        assert found.dtype == dtype, what
        assert_close(found, gradient, dtype, f"gradient {i} of {what}")
    return math.prod(result.shape)


@pytest.mark.parametrize("count", [60, pytest.param(2000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", CASES)
def test_on_the_cpu(name, count, wrap):
    assert max(check(name, seed, "cpu", wrap) for seed in range(count)) > 50


@pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", CASES)
def test_decomposed(name, count, older):
    with tp.fallback(False):
        assert sum(check(name, seed, older, lambda f: f) for seed in range(count)) > 0


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", CASES)
def test_on_xla(name, count):
    assert sum(check(name, seed, xla_cpu.spec(), tp.jit) for seed in range(count)) > 0
