"""The collectives as XLA programs, on OpenXLA's real CPU library."""

import threading

import numpy as np
import pytest

import tensorplug as tp
from xla_cpu import spec

pytestmark = pytest.mark.peers

THREE_CHIPS = f"parallel({', '.join(map(spec, (2, 0, 1)))})"


def expect(found, wanted):
    for part, array in zip(tp.unpack(found), wanted, strict=True):
        np.testing.assert_array_equal(np.asarray(part), array, strict=True)


def all_reduce(device, parts, op):
    packed = tp.pack([tp.asarray(part) for part in parts], device=device)
    return [np.asarray(part) for part in tp.unpack(tp.all_reduce(packed, op=op))]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool"])
@pytest.mark.parametrize("op", ["sum", "prod", "min", "max", "mean"])
def test_all_reduce_over_four_chips(op, dtype, rng):
    parts = rng.integers(0, 5, (4, 3, 7)).astype(dtype)
    if parts.dtype.kind == "f":
        parts[range(4), 0, range(4)] = np.nan
    wanted = getattr(np, op)(parts, axis=0)
    for found in all_reduce(f"parallel({', '.join(map(spec, (2, 0, 3, 1)))})", parts, op):
        np.testing.assert_array_equal(found, wanted.astype(found.dtype))


def test_all_reduce_multiplies_complex_numbers():
    parts = np.array([[1j, 2], [1j, 1 - 1j], [3, 1j]])
    for found in all_reduce(f"parallel({', '.join(map(spec, range(3)))})", parts, "prod"):
        np.testing.assert_array_equal(found, [-3, 2 + 2j])


def test_all_reduce_passes_a_late_error_on():
    device = tp.device(f"parallel({spec(0)}, {spec(1)})")
    x = tp.arange(1, device=device)
    with pytest.raises(IndexError, match="index 1 is out of range"):
        int(tp.all_reduce(tp.take(x, tp.component_index(device))))
    assert int(tp.all_reduce(x[0] + 1)) == 2


def test_all_reduce_over_what_xla_cannot_join(rng):
    parts = rng.normal(size=(2, 100))
    for other in ("cpu", spec(), spec(0, ", precision=high")):
        for found in all_reduce(f"parallel({other}, {spec()})", parts, "sum"):
            np.testing.assert_array_equal(found, parts.sum(0))


def test_collectives_from_several_threads_do_not_cross():
    found = {}

    def work(order):
        device = f"parallel({', '.join(map(spec, order))})"
        parts = np.full((4, 1000), order[0] + 1.0)
        found[order[0]] = {all_reduce(device, parts, "sum")[2][-1] for _ in range(30)}

    orders = [(0, 1, 2, 3), (3, 2, 1, 0), (1, 3, 0, 2)]
    threads = [threading.Thread(target=work, args=(order,)) for order in orders]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {0: {4}, 3: {16}, 1: {8}}


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool", "complex64"])
@pytest.mark.parametrize("columns", [6, 7], ids=["even", "uneven"])
def test_the_collectives_that_move_data(columns, dtype, rng):
    parts = rng.integers(0, 100, (3, 3, columns)).astype(dtype) * rng.choice([False, True], columns)
    x = tp.pack(list(parts), device=THREE_CHIPS)
    for axis in (0, -1):
        joined = np.concatenate(parts, axis)
        expect(tp.all_gather(x, axis=axis), [joined] * 3)
        pieces = zip(*(np.array_split(part, 3, 1) for part in parts), strict=True)
        dealt = [np.concatenate(each, axis) for each in pieces]
        expect(tp.all_to_all(x, split_axis=1, concat_axis=axis), dealt)
    expect(tp.broadcast_from(x, root=-1), [parts[2]] * 3)
    expect(tp.broadcast_from(x[1, 1], root=1), [parts[1, 1, 1, ...]] * 3)


@pytest.mark.parametrize(
    ("dtype", "ops"),
    [
        ("float32", "sum prod min max mean"),
        ("float16", "sum max"),
        ("int8", "prod min"),
        ("bool", "sum prod"),
        ("complex64", "sum prod"),
    ],
)
def test_reduce_scatter(dtype, ops, rng):
    parts = (3 * rng.integers(-3, 4, (3, 2, 6))).astype(dtype)
    if parts.dtype.kind == "f":
        parts[range(3), 0, range(3)] = np.nan
    if parts.dtype.kind == "c":
        parts += 1j
    x = tp.pack(list(parts), device=THREE_CHIPS)
    for op in ops.split():
        total = getattr(np, op)(parts, axis=0).astype(dtype)
        expect(tp.reduce_scatter(x, axis=1, op=op), np.split(total, 3, 1))


def test_uneven_and_empty_parts(rng):
    parts = [rng.normal(size=(rows, 3)) for rows in (2, 0, 1)]
    x = tp.pack(parts, device=THREE_CHIPS)
    joined = np.concatenate(parts)
    expect(tp.all_gather(x), [joined] * 3)
    expect(tp.all_to_all(x, split_axis=1), np.split(joined, 3, 1))
    expect(tp.broadcast_from(x, root=1), [parts[1]] * 3)
    empty = tp.pack([parts[1]] * 3, device=THREE_CHIPS)
    expect(tp.all_reduce(empty), [parts[1]] * 3)
    expect(tp.reduce_scatter(empty, axis=1), [np.empty((0, 1))] * 3)


@pytest.mark.parametrize(
    "device", [THREE_CHIPS, f"parallel({spec(0)}, cpu, {spec(1)})"], ids=["chips", "mixed"]
)
def test_large_reductions_give_every_chip_the_same_bits(device, rng):
    parts = rng.standard_normal((3, 331, 301), np.float32)
    x = tp.pack(list(parts), device=device)
    totals = [np.asarray(part) for part in tp.unpack(tp.all_reduce(x))]
    assert len({total.tobytes() for total in totals}) == 1
    np.testing.assert_allclose(totals[0], parts.sum(0), atol=1e-5)
    # XLA is not offered an uneven split, so the parts are added in order.
    expect(tp.reduce_scatter(x), np.array_split(parts[0] + parts[1] + parts[2], 3))


def test_a_broadcast_keeps_every_bit():
    parts = np.array([[1, 2, 3, 4], [-0.0, np.nan, 1e-45, -np.inf], [5, 6, 7, 8]], np.float32)
    for part in tp.unpack(tp.broadcast_from(tp.pack(list(parts), device=THREE_CHIPS), root=1)):
        assert np.asarray(part).tobytes() == parts[1].tobytes()


@pytest.mark.parametrize(
    ("expression", "result", "xla_ops"),
    [
        ("tp.jit(lambda x: tp.all_reduce(x + 1) * 2)(x)", [12, 16] * 2, "all_reduce"),
        ("tp.all_gather(x)", [1, 2, 3, 4] * 2, "all_gather"),
        ("tp.reduce_scatter(x)", [4, 6], "reduce_scatter"),
        ("tp.all_to_all(x)", [1, 3, 2, 4], "all_to_all"),
        ("tp.broadcast_from(x, root=1)", [3, 4] * 2, "all_gather all_to_all"),
        (
            "tp.grad(lambda x: tp.sum(tp.all_gather(x) ** 2))(x)",
            [2, 4, 6, 8],
            "all_gather reduce_scatter",
        ),
    ],
)
def test_xla_does_the_collective(expression, result, xla_ops, tmp_path, run_python):
    script = f"""
        import tensorplug as tp
        x = tp.pack([[1.0, 2.0], [3.0, 4.0]], device='parallel({spec(0)}, {spec(1)})')
        print([int(value) for value in tp.unshard({expression}).tolist()])
    """
    assert run_python(script, TENSORPLUG_PJRT_CACHE=str(tmp_path)) == f"{result}\n"
    programs = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    names = ["all_gather", "all_reduce", "all_to_all", "reduce_scatter"]
    assert [name for name in names if f'"stablehlo.{name}"'.encode() in programs] == xla_ops.split()
    if "jit" in expression:  # A collective also runs as loaded from the disk.
        assert run_python(script, TENSORPLUG_PJRT_CACHE=str(tmp_path)) == f"{result}\n"
