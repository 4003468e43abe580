"""Two small PyTorch models, and their training.

As a script, it times PyTorch's own GPU device, on which a process with `tensorplug.torch` cannot
train. Each line of its input asks for one more sample.
"""

import copy
import sys

import torch
from harness import ROUND_SECONDS, sampler
from torch import nn

torch.backends.cudnn.allow_tf32 = False  # Our float32 products are in full precision.


def encoder(width, batch):
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0, "gelu", batch_first=True)
    return layer, torch.randn(batch, width, width)


def convolutions(width, batch):
    layers = [nn.Conv2d(3, width, 5, 2), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    layers += [nn.Conv2d(width, width, 3), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers), torch.randn(batch, 3, 32, 32)


def training(model, x, where, compiled=False):
    """Returns a function that takes a step, and gives the output from before it."""
    model, x = copy.deepcopy(model).to(where), x.to(where)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    forward = torch.compile(model, backend="tensorplug") if compiled else model

    def step():
        optimizer.zero_grad()
        y = forward(x)
        (y - 1).square().mean().backward()
        optimizer.step()
        return y.detach().cpu()

    return step


if __name__ == "__main__":
    where, name, *sizes = sys.argv[1:]
    sample = sampler(training(*globals()[name](*map(int, sizes)), where), {}, ROUND_SECONDS)
    for _ in sys.stdin:
        print(sample(), flush=True)
