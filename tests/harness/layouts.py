"""Splits tensors at random over the mesh of a sharded device."""

import re
from collections import Counter

import numpy as np

import tensorplug as tp

MESHES = ["parallel(cpu, cpu, cpu)", "parallel(parallel(cpu, cpu), parallel(cpu, cpu))"]


def split_at_random(values, device, rng):
    """Returns `values` on `device`: replicated, split evenly, or in pieces of any lengths."""
    x = tp.asarray(values, device=device)
    if device.kind != "sharded" or x.ndim == 0:
        return x
    mesh = inner = device.components[0]
    if rng.random() < 0.3 and mesh.kind != "mpi":
        axis = int(rng.integers(x.ndim))
        cuts = np.sort(rng.integers(0, x.shape[axis] + 1, len(mesh.components) - 1))
        whole, ends = x.to_device("cpu"), [0, *map(int, cuts), None]
        keys = [(slice(None),) * axis + (slice(*ends[i : i + 2]),) for i in range(len(cuts) + 1)]
        return tp.pack([whole[key] for key in keys], device=device, axis=axis)
    level = 0
    while inner.components:
        if rng.random() < 0.8:
            x = tp.shard(x, device=device, axis=int(rng.integers(x.ndim)), level=level)
        inner, level = inner.components[0], level + 1
    return x


def layout_of(x):
    """What printing says of the layout."""
    return re.search(r"((?:split on|a pending|replicated).*), shape=", repr(x))[1]


def collectives_in(profile):
    """Counts the calls of each collective in a profile's table."""
    counts = Counter()
    for name, calls in re.findall(r"^(all_\w+|reduce_scatter) +kernel +(\d+)", str(profile), re.M):
        counts[name] += int(calls)
    return counts
