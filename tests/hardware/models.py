"""A language model from random weights: its results and its times, beside those of the peers.

The float32 products of all three are in full precision.
"""

from dataclasses import replace
from functools import cache, partial

import decoder
import numpy as np
from harness import race

import tensorplug as tp
from stage import CUDA, HOST, check_while_there_is_time, is_installed, open_device, report

device, memory, number = open_device()
if memory == HOST:
    SIZES, TEXTS = decoder.Sizes(2, 64, 128, 4, 2, 512), (2, 16)
else:
    SIZES, TEXTS = decoder.Sizes(4, 1024, 2816, 16, 4, 8192), (16, 512)
WEIGHTS = decoder.random_weights(SIZES)
del WEIGHTS["result"]
IDS = np.random.default_rng(0).integers(0, SIZES.vocabulary, TEXTS)
# The most that a result may differ from PyTorch's, as a share of its norm.
TOLERANCES = {"float32": 1e-4, "bfloat16": 5e-2}
# The most of a peer's time that a jitted call should take on a GPU.
TARGETS = {"jax.jit": 1.05, "jax.jit with cuDNN": 1.05, "PyTorch eager": 1}
FIXED, WATCHED = ("cos", "sin"), "0.q"


def loss(framework, weights, ids):
    x = decoder.encode(framework, SIZES, weights, ids)
    return framework.xp.sum(x[..., 0] * x[..., 1])


# Each of these returns a function that runs the model and waits, and one that reads its result.


def ours(dtype, trains):
    w = {k: tp.asarray(v, dtype=getattr(tp, dtype), device=device) for k, v in WEIGHTS.items()}
    ids, fixed = tp.asarray(IDS, device=device), {name: w.pop(name) for name in FIXED}
    if trains:
        model = tp.jit(tp.grad(lambda w, ids: loss(decoder.TENSORPLUG, w | fixed, ids)))
    else:
        model = tp.jit(lambda w, ids: decoder.encode(decoder.TENSORPLUG, SIZES, w | fixed, ids))

    def run():
        y = model(w, ids)
        device.synchronize()
        return y[WATCHED] if trains else y

    return run, lambda y: np.asarray(tp.astype(y, tp.float32))


def pytorch(dtype, trains):
    import torch

    place, framework = f"cuda:{number}" if memory == CUDA else "cpu", decoder.pytorch()
    w = {k: torch.tensor(v, dtype=getattr(torch, dtype), device=place) for k, v in WEIGHTS.items()}
    ids = torch.tensor(IDS, device=place)
    trained = {k: v.requires_grad_(trains) for k, v in w.items() if k not in FIXED}

    def run():
        if trains:
            gradients = torch.autograd.grad(loss(framework, w, ids), list(trained.values()))
            y = dict(zip(trained, gradients, strict=True))[WATCHED]
        else:
            y = decoder.encode(framework, SIZES, w, ids)
        if memory == CUDA:
            torch.cuda.synchronize(place)
        return y

    return run, lambda y: y.float().cpu().numpy()


def jax_jit(dtype, trains, attention="xla"):
    import jax

    place, framework = jax.devices()[number], decoder.jax(attention)
    if dtype == "float32":
        precision = partial(jax.default_matmul_precision, "highest")
    else:
        precision = partial(jax.default_matmul_precision, "default")
    w = {k: jax.device_put(v, place).astype(dtype) for k, v in WEIGHTS.items()}
    ids, fixed = jax.device_put(IDS, place), {name: w.pop(name) for name in FIXED}
    if trains:
        model = jax.jit(jax.grad(lambda w, fixed, ids: loss(framework, w | fixed, ids)))
    else:
        model = jax.jit(lambda w, fixed, ids: decoder.encode(framework, SIZES, w | fixed, ids))
    # As for us. With Triton, a float32 model takes a minute to compile, and is no faster.
    options = {"xla_gpu_enable_triton_gemm": False} if memory == CUDA else {}
    with precision():
        compiled = model.lower(w, fixed, ids).compile(options)

    def run():
        y = compiled(w, fixed, ids)
        return (y[WATCHED] if trains else y).block_until_ready()

    return run, lambda y: np.asarray(y, np.float32)


@cache
def peers():
    """PyTorch is the reference, if only on the CPU. JAX cannot share a TPU with us."""
    found = {"PyTorch eager": pytorch} if is_installed("torch") else {}
    if memory not in (HOST, CUDA):
        report("not run", "jax.jit", "it cannot use this device in the same process")
    elif is_installed("jax"):
        found["jax.jit"] = jax_jit
    return found


def compare(name, dtype, trains):
    with tp.fallback(False):
        run, read = ours(dtype, trains)
        found = read(run())
    assert np.isfinite(found).all()
    runs, errors = {}, []
    makers = dict(peers())
    if "jax.jit" in makers and memory == CUDA and dtype != "float32":
        makers["jax.jit with cuDNN"] = partial(jax_jit, attention="cudnn")
    for peer, make in makers.items():
        runs[peer], read = make(dtype, trains)
        wanted = read(runs[peer]())
        error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
        assert error < TOLERANCES[dtype], f"it differs from {peer} by {error:.2g}"
        errors.append(f"{error:.1g} from {peer}")
    teams = [{peer: work} for peer, work in ({"ours": run} | runs).items()]
    (_, seconds), *others = race(teams, {}, rounds=9 if memory == CUDA else 1)
    texts = [f"{seconds * 1e3:.3g} ms"]
    for peer, theirs in others:
        missed = ", which misses the target" * (memory == CUDA and seconds > TARGETS[peer] * theirs)
        texts.append(f"{seconds / theirs:.2f} of {peer} ({theirs * 1e3:.3g} ms){missed}")
    report("note", f"time for {name}", "; ".join(texts))
    return ", ".join(errors)


def decode():
    with tp.fallback(False):
        eager, jitted = decoder.decoding_gauges(replace(SIZES, layers=2), device, tokens=8)
        (_, slow), (_, fast) = race([{"eager": eager}, {"jitted": jitted}], {}, rounds=5)
    return f"{slow * 1e3:.3g} ms for a token eagerly, and {fast * 1e3:.3g} ms jitted"


report("note", "model", f"{SIZES}, on {TEXTS[0]} texts of {TEXTS[1]} tokens")
if memory == CUDA:
    q = tp.TensorSpec((1, 2, 128, 64), tp.bfloat16, device=device)
    is_fused = "cudnn" in tp.jit(tp.nn.attention).ir(q, q, q, stage="device")
    report("note", "attention", "cuDNN's" if is_fused else "cuDNN refuses it, so it is products")
work = {}
for trains, what in enumerate(["the forward pass", "the gradient"]):
    for dtype in TOLERANCES:
        name = f"{what} in {dtype}"
        work[name] = partial(compare, name, dtype, bool(trains))
work["decoding with a growing cache"] = decode
check_while_there_is_time(work)
