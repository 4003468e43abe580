"""DLPack with each framework, while one side's stream is busy, so that a missing wait shows."""

import numpy as np
from numpy.testing import assert_array_equal

import tensorplug as tp
from peers import SIZE, PyTorch, installed_peers
from stage import CUDA, HOST, check, open_device

device, memory, number = open_device()
ones = tp.ones(SIZE, dtype=tp.float32, device=device)
square = tp.zeros((256 if memory == HOST else 6144,) * 2, dtype=tp.float32, device=device)


def keep_ours_busy():
    square @ square @ square @ square


def take(a):
    return tp.from_dlpack(a, device=device)


def holds(x, value):
    assert_array_equal(np.asarray(x.to_device("cpu")), value)


def shares_memory_both_ways(peer):
    # Immutable memory goes back as a copy, since JAX's form of DLPack cannot mark it read-only.
    if peer.writes:
        a = peer.full(3)
        assert peer.address(peer.xp.from_dlpack(take(a))) == peer.address(a)
    x = ones * 2
    first, second = peer.xp.from_dlpack(x), peer.xp.from_dlpack(x)
    assert peer.address(first) == peer.address(second)


def an_import_waits_for_its_producer(peer):
    peer.full(0)
    peer.keep_busy()
    holds(take(peer.full(3)) * 2, 6)
    peer.keep_busy()
    holds(take(peer.full(4)), 4)


def an_imported_temporary_outlives_its_reader(peer):
    keep_ours_busy()
    y = take(peer.full(3)) * 2
    reusers = [peer.full(9) for _ in range(4)]
    holds(y, 6)
    assert_array_equal(peer.values(reusers[0]), 9)


def an_export_waits_for_us(peer):
    ones * 0
    keep_ours_busy()
    assert_array_equal(peer.values(peer.xp.from_dlpack(ones * 5) * 2), 10)


def an_exported_temporary_outlives_its_reader(peer):
    x = ones * 5
    device.synchronize()
    peer.keep_busy()
    b = peer.xp.from_dlpack(x) * 2
    del x
    reusers = [ones * 9 for _ in range(4)]
    assert_array_equal(peer.values(b), 10)
    holds(reusers[0], 9)


def an_exported_variable_is_not_overwritten_early(peer):
    v = tp.Variable(ones * 4)
    step = tp.jit(lambda: v.assign_add(1))
    step()
    device.synchronize()
    peer.keep_busy()
    b = peer.xp.from_dlpack(v.read()) * 2
    step()
    step()
    assert_array_equal(peer.values(b), 10)
    holds(v.read(), 7)


def a_refilled_batch_gives_each_call_its_own_values(peer):
    a = peer.full(0)
    x, results = take(a), []
    for value in range(4):
        (keep_ours_busy if value % 2 else peer.keep_busy)()
        a[...] = value
        results.append(x * 2)
    for value, y in enumerate(results):
        holds(y, 2 * value)


def a_write_through_an_export_is_seen(peer):
    x = ones * 5
    a = peer.xp.from_dlpack(x)
    peer.keep_busy()
    a[...] = 7
    del a
    holds(x * 2, 14)


def views_are_imported(peer):
    values = np.arange(6 * 40, dtype=np.float32).reshape(6, 40)
    source = peer.array(values)
    for view in (lambda a: a.T, lambda a: a.reshape(-1)[1:], lambda a: a[1:, 3::2], lambda a: a[2]):
        source * 0
        peer.keep_busy()
        holds(take(view(source * 3)), view(values * 3))


def a_tensor_that_requires_a_gradient_is_imported(peer):
    holds(take(peer.full(3).requires_grad_()), 3)


def the_device_need_not_be_named(peer):
    assert tp.from_dlpack(peer.full(3)).__dlpack_device__() == (memory, number)


def checks_for(peer, on_default_stream):
    yield from (an_import_waits_for_its_producer, an_imported_temporary_outlives_its_reader)
    yield views_are_imported
    if isinstance(peer, PyTorch):
        yield a_tensor_that_requires_a_gradient_is_imported
    if memory not in (HOST, CUDA):  # Such a device only copies from the host.
        return
    yield from (shares_memory_both_ways, the_device_need_not_be_named, an_export_waits_for_us)
    yield an_exported_temporary_outlives_its_reader
    yield an_exported_variable_is_not_overwritten_early
    if peer.writes and on_default_stream:
        yield from (
            a_refilled_batch_gives_each_call_its_own_values,
            a_write_through_an_export_is_seen,
        )


def repeat(function, peer, stream):
    """The first round compiles and allocates, which takes long enough to hide a race."""
    with stream():
        for _ in range(3):
            function(peer)
            peer.values(peer.full(0))
            device.synchronize()


for kind in installed_peers(memory):
    peer = kind(memory, number)
    peer.values(peer.ones)
    for where, stream in peer.streams.items():
        for function in checks_for(peer, not where):
            name = f"{kind.__name__}{where}: {function.__name__.replace('_', ' ')}"
            check(name, repeat, function, peer, stream)
