"""The step of examples/train.py, and the cost of a long tape."""

import runpy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from harness import Case

import tensorplug as tp

THREADS = ("all",)
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "train.py"))
RATE, MOMENTUM = EXAMPLE["RATE"], EXAMPLE["MOMENTUM"]

Step = Callable[[], float]


def pytorch_step(start: dict[str, Any], images: Any, labels: Any) -> Step:
    w = {name: torch.tensor(array, requires_grad=True) for name, array in start.items()}
    optimizer = torch.optim.SGD(w.values(), lr=RATE, momentum=MOMENTUM)
    x, y = torch.from_numpy(images), torch.from_numpy(labels)

    def step() -> float:
        optimizer.zero_grad()
        scores = torch.addmm(w["b2"], torch.addmm(w["b1"], x, w["w1"]).relu(), w["w2"])
        loss = torch.nn.functional.cross_entropy(scores, y)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def jax_step(start: dict[str, Any], images: Any, labels: Any) -> Step:
    def loss_of(w: Any, x: Any, y: Any) -> Any:
        scores = jax.nn.relu(x @ w["w1"] + w["b1"]) @ w["w2"] + w["b2"]
        return -jnp.take_along_axis(jax.nn.log_softmax(scores), y[:, None], axis=1).mean()

    @partial(jax.jit, donate_argnums=0)
    def descend(state: Any, x: Any, y: Any) -> Any:
        weights, velocities = state
        loss, gradients = jax.value_and_grad(loss_of)(weights, x, y)
        velocities = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocities, gradients)
        return (jax.tree.map(lambda w, v: w - RATE * v, weights, velocities), velocities), loss

    state = jax.tree.map(jnp.array, start), jax.tree.map(jnp.zeros_like, start)
    batch = jnp.asarray(images), jnp.asarray(labels)

    def step() -> float:
        nonlocal state
        state, loss = descend(state, *batch)
        return float(loss)

    return step


def chain(x: Any, length: int) -> Any:
    for _ in range(length):
        x = x * 1.00001
    return x


def cases() -> Iterator[Case]:
    images, labels = (array[: EXAMPLE["BATCH"]] for array in EXAMPLE["load_data"]()[0])
    batch = tp.asarray(images, device="cpu"), tp.asarray(labels, device="cpu")
    for peer, make, target in ("PyTorch eager", pytorch_step, 0.5), ("jax.jit", jax_step, 1.0):
        trainer = EXAMPLE["Trainer"](tp.device("cpu"))
        theirs = make({name: np.array(w) for name, w in trainer.read().items()}, images, labels)

        def ours(step: Any = trainer.step) -> float:
            return float(step(*batch))

        losses = np.array([(ours(), theirs()) for _ in range(20)])
        np.testing.assert_allclose(losses[:, 0], losses[:, 1], atol=1e-4)
        yield Case(f"training step on digits, against {peer}", target, ours, {peer: theirs})

    gradient = partial(tp.grad(chain), tp.asarray(1.0, device="cpu"))
    yield Case(
        "gradient of 100,000 ops, as a test of linearity",
        1.5,
        partial(gradient, 100_000),
        {"10 tapes of 10,000": lambda: [gradient(10_000) for _ in range(10)]},
    )
