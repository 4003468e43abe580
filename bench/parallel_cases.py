"""The parallel device on two components, beside JAX's and TensorFlow's ways to do the same.

It sets the peers' device counts, and so must be the first to use them in its process.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import limits
import numpy as np
import tensorflow as tf
from harness import Case, Work, measure
from tensorflow.python.distribute.parallel_device.parallel_device import ParallelDevice

import tensorplug as tp

THREADS = ("all",)
PAIR = "parallel(cpu, cpu)"

jax.config.update("jax_num_cpu_devices", 2)
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


def jax_peers(parts: Any, function: Callable[[Any], Any], expected: Any) -> dict[str, Work]:
    mesh = jax.make_mesh((2,), ("i",))
    by_row = jax.sharding.PartitionSpec("i")
    ways = {
        "jax.pmap": (jax.pmap(function, axis_name="i"), jax.pmap(lambda x: x)(parts)),
        "shard_map": (
            jax.jit(jax.shard_map(function, mesh=mesh, in_specs=by_row, out_specs=by_row)),
            jax.device_put(parts, jax.sharding.NamedSharding(mesh, by_row)),
        ),
    }

    def run(mapped: Callable[[Any], Any], x: Any) -> Any:
        return mapped(x).block_until_ready()

    for mapped, x in ways.values():
        np.testing.assert_array_equal(np.asarray(run(mapped, x))[1], expected)
    return {name: partial(run, *way) for name, way in ways.items()}


def tensorflow_peer(parts: Any, function: Callable[[Any], Any], expected: Any) -> Work:
    device = ParallelDevice([each.name for each in tf.config.list_logical_devices("CPU")])
    x = device.pack([tf.constant(part) for part in parts])

    def run() -> Any:
        with device:
            return function(x)

    np.testing.assert_array_equal(device.unpack(run())[1], expected)
    return run


def peer_cases() -> Iterator[Case]:
    def add(x: Any) -> Any:
        return x + x

    def tensorflow_all_reduce(x: Any, key: int) -> Any:
        options = {"merge_op": "Add", "final_op": "Id", "subdiv_offsets": [0]}
        return tf.raw_ops.CollectiveReduce(
            input=x, group_size=2, group_key=key, instance_key=key, **options
        )

    for name, target, size, statement in [
        ("4-element x + x", 1 / 30, 4, "x + x"),
        ("4-element all-reduce", 1 / 30, 4, "all_reduce(x)"),
        ("16 MiB all-reduce", 0.8, 4 << 20, "all_reduce(x)"),
    ]:
        parts = np.random.default_rng(0).standard_normal((2, size), np.float32)
        names = {"x": tp.pack(list(parts), device=PAIR), "all_reduce": tp.all_reduce}
        reduces = statement != "x + x"
        expected = parts[0 if reduces else 1] + parts[1]
        np.testing.assert_array_equal(tp.unpack(eval(statement, names))[1], expected)
        peers = jax_peers(parts, partial(jax.lax.psum, axis_name="i") if reduces else add, expected)
        peers["TensorFlow"] = tensorflow_peer(
            parts, partial(tensorflow_all_reduce, key=size) if reduces else add, expected
        )
        yield Case(f"{name} on 2 components", target, statement, peers, names)


def scaling_case() -> Case:
    """The loop is sized to take as long on one thread as the product does."""
    matrix = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    one = tp.asarray(matrix, device="cpu(threads=1)", copy=True)
    two = tp.pack([matrix, matrix], device="parallel(cpu(threads=1), cpu(threads=1))")
    flops = 2 * 512**3
    alone = measure(Case("", 1, lambda: one @ one, {"": limits.multiply_adds(flops, cores=1)}))
    peers = {"FMA loop": limits.multiply_adds(2 * flops * alone.ratio, cores=2)}
    return Case("512 x 512 matmul on each of 2", 1 / 0.9, lambda: two @ two, peers)


def growth_cases() -> Iterator[Case]:
    def ones(count: int) -> tp.Tensor:
        return tp.pack([np.ones(4)] * count, device=f"parallel({', '.join(['cpu'] * count)})")

    names = {"x": ones(64), "y": ones(4), "all_reduce": tp.all_reduce}
    for name, form in (("x + x", "{0} + {0}"), ("all-reduce", "all_reduce({0})")):
        peers = {"16 times on 4": "; ".join([form.format("y")] * 16)}
        yield Case(f"4-element {name} on 64 components", 1.0, form.format("x"), peers, names)


def cases() -> Iterator[Case]:
    yield from peer_cases()
    yield scaling_case()
    yield from growth_cases()
