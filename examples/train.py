"""Trains a classifier of scikit-learn's handwritten digits, on any tensorplug device.

    python train.py --device "parallel(cpu, cpu)" --checkpoint digits.safetensors
    mpirun -n 2 python train.py --device "mpi(cpu)"

Needs numpy, safetensors, scikit-learn and tqdm.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from sklearn.datasets import load_digits
from tqdm import tqdm

import tensorplug as tp

PIXELS, HIDDEN, CLASSES = 64, 128, 10
BATCH = 64
RATE, MOMENTUM = 0.1, 0.9
SAVE_EVERY = 500

Array = NDArray[Any]


def load_data() -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Images and labels to train on, and the fifth of them that is held out."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    held_out, kept = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 5])
    return (images[kept], labels[kept]), (images[held_out], labels[held_out])


def logits(weights: Mapping[str, tp.Tensor], images: tp.Tensor) -> tp.Tensor:
    return tp.nn.relu(images @ weights["w1"] + weights["b1"]) @ weights["w2"] + weights["b2"]


def local_loss(weights: Mapping[str, tp.Tensor], images: tp.Tensor, labels: tp.Tensor) -> tp.Tensor:
    """What a component's rows add to the mean cross-entropy of the batch."""
    scores = logits(weights, images)
    scores = scores - tp.stop_gradient(tp.max(scores, axis=1, keepdims=True))
    correct = labels[:, None] == tp.arange(CLASSES, device=labels.device)
    losses = tp.log(tp.sum(tp.exp(scores), axis=1)) - tp.sum(tp.where(correct, scores, 0), axis=1)
    return tp.sum(losses) / BATCH


class Trainer:
    """Gradient descent with momentum. Each component has all the weights and part of a batch."""

    def __init__(self, device: tp.Device) -> None:
        self.device = device
        self.steps = 0
        self.weights: dict[str, tp.Variable] = {}
        for layer, shape in enumerate([(PIXELS, HIDDEN), (HIDDEN, CLASSES)], 1):
            noise = tp.random.normal(shape, seed=layer, dtype=tp.float32, device=device)
            self.weights[f"w{layer}"] = tp.Variable(noise * shape[0] ** -0.5)
            self.weights[f"b{layer}"] = tp.Variable(tp.zeros_like(noise[0]))
        self.velocities = {
            name: tp.Variable(tp.zeros_like(weight.read())) for name, weight in self.weights.items()
        }
        self.step = tp.jit(self.descend)

    def read(self) -> dict[str, tp.Tensor]:
        return {name: weight.read() for name, weight in self.weights.items()}

    def descend(self, images: tp.Tensor, labels: tp.Tensor) -> tp.Tensor:
        loss, gradients = tp.value_and_grad(local_loss)(self.read(), images, labels)
        for name, gradient in gradients.items():
            velocity = MOMENTUM * self.velocities[name].read() + tp.all_reduce(gradient)
            self.velocities[name].assign(velocity)
            self.weights[name].assign_add(-RATE * velocity)
        return tp.all_reduce(loss)

    def train_once(self, images: Array, labels: Array) -> float:
        # A batch depends only on the step, so a resumed run goes as an unbroken one.
        rows = np.random.default_rng(self.steps).choice(len(labels), BATCH, replace=False)
        loss = self.step(*(tp.shard(array[rows], device=self.device) for array in (images, labels)))
        self.steps += 1
        return float(loss)

    def accuracy(self, images: Array, labels: Array) -> float:
        scores = tp.unshard(logits(self.read(), tp.shard(images, device=self.device)))
        return float(np.mean(on_host(scores).argmax(axis=1) == labels))

    def variables(self) -> dict[str, tp.Variable]:
        return self.weights | {f"{name}.velocity": v for name, v in self.velocities.items()}

    def state(self) -> dict[str, Array]:
        arrays = {name: on_host(variable.read()) for name, variable in self.variables().items()}
        return arrays | {"steps": np.array(self.steps)}

    def save(self, path: Path) -> None:
        # An interruption must leave the last checkpoint whole.
        partial = path.with_name(path.name + ".partial")
        partial.write_bytes(save(self.state()))
        partial.replace(path)

    def resume(self, path: Path) -> None:
        try:
            arrays = load_file(path)
        except SafetensorError as error:
            raise ValueError(f"{path} is not a safetensors file: {error}") from error
        for name, expected in self.state().items():
            if name not in arrays or arrays[name].shape != expected.shape:
                raise ValueError(f"{path} lacks {name} of shape {expected.shape}")
        self.steps = int(arrays["steps"])
        for name, variable in self.variables().items():
            variable.assign(tp.asarray(arrays[name], device=self.device))


def on_host(tensor: tp.Tensor) -> Array:
    return np.ascontiguousarray(tensor.to_device("cpu"))


def is_first_process(device: tp.Device) -> bool:
    index = tp.component_index(device)
    while index.device.components:
        index = tp.unpack(index)[0]
    return int(index) == 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", help="a spec; by default TENSORPLUG_DEVICE, or cpu")
    parser.add_argument("--plugin", action="append", default=[], help="a plugin file to load")
    parser.add_argument("--steps", type=int, default=2000, help="in all, with those resumed")
    parser.add_argument("--checkpoint", type=Path, help="a file to resume from and to save to")
    parser.add_argument("--losses", action="store_true", help="print the loss of every step")
    arguments = parser.parse_args()
    if arguments.steps < 0:
        parser.error("--steps must not be negative")
    if arguments.checkpoint and not arguments.checkpoint.absolute().parent.is_dir():
        parser.error(f"{arguments.checkpoint.parent} is not a folder")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    for plugin in arguments.plugin:
        tp.load_plugin(plugin)
    device = tp.device(arguments.device)
    first = is_first_process(device)
    training, held_out = load_data()
    trainer = Trainer(device)
    if arguments.checkpoint and arguments.checkpoint.exists():
        trainer.resume(arguments.checkpoint)

    total = max(arguments.steps, trainer.steps)
    with tqdm(initial=trainer.steps, total=total, unit="step", disable=not first) as progress:
        while trainer.steps < total:
            loss = trainer.train_once(*training)
            progress.set_postfix_str(f"loss {loss:.4f}", refresh=False)
            progress.update()
            if first and arguments.losses:
                progress.write(f"step {trainer.steps}: loss {loss:.7f}")
            due = trainer.steps % SAVE_EVERY == 0 or trainer.steps == total
            if first and due and arguments.checkpoint:
                trainer.save(arguments.checkpoint)
    accuracy = trainer.accuracy(*held_out)
    if first:
        print(f"held-out accuracy after {trainer.steps} steps on {device}: {accuracy:.2%}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"train.py: {error}")
