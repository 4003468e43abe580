"""Copies and collectives over the chips of the named device's kind."""

import numpy as np
from numpy.testing import assert_allclose

import tensorplug as tp
from stage import check, open_device, report

MOST_CHIPS = 8


def open_chips():
    name = str(open_device()[0]).rpartition(":")[0]
    for ordinal in range(MOST_CHIPS):
        try:
            yield tp.device(f"{name}:{ordinal}")
        except ValueError:
            return


def copies():
    values = np.arange(1 << 20, dtype=np.float32)
    x = tp.asarray(values, device=chips[0])
    for chip in [*chips[1:], chips[0]]:
        x = x.to_device(chip) + 1
    assert_allclose(np.asarray(x), values + len(chips))


def all_reduce(op, dtype):
    real, imaginary = np.random.default_rng(0).integers(-2, 3, (2, len(chips), 1000))
    parts = (real + 1j * imaginary if dtype == "complex64" else real).astype(dtype)
    total = tp.all_reduce(tp.pack(list(parts), device=together), op=op)
    for part in tp.unpack(total):
        assert_allclose(np.asarray(part), getattr(np, op)(parts, axis=0))


def gather():
    values = np.arange(101, dtype=np.float32)
    for part in tp.unpack(tp.all_gather(tp.shard(values, device=together))):
        assert_allclose(np.asarray(part), values)


def even_parts(name, dtype):
    """Parts of one shape, split evenly, go to the chips' own collectives."""
    count = len(chips)
    parts = np.random.default_rng(0).integers(0, 5, (count, 3, 5 * count)).astype(dtype)
    attributes, wanted = {
        "all_gather": ({"axis": 1}, [np.concatenate(parts, 1)] * count),
        "reduce_scatter": ({"axis": 1}, np.split(parts.sum(0), count, 1)),
        "all_to_all": ({"split_axis": 1}, np.split(np.concatenate(parts), count, 1)),
        "broadcast_from": ({"root": 1}, [parts[1]] * count),
    }[name]
    found = getattr(tp, name)(tp.pack(list(parts), device=together), **attributes)
    for part, array in zip(tp.unpack(found), wanted, strict=True):
        assert_allclose(np.asarray(part), array)


chips = list(open_chips())
if len(chips) < 2:
    report("not run", "collectives", "there is one chip")
else:
    together = tp.device(f"parallel({', '.join(map(str, chips))})")
    check(f"copies around {len(chips)} chips", copies)
    check("all_gather of uneven parts", gather)
    for name in ("all_gather", "reduce_scatter", "all_to_all", "broadcast_from"):
        for dtype in ("float32", "int16"):
            check(f"{name} of {dtype}", even_parts, name, dtype)
    for dtype, ops in {"float32": "sum max", "int16": "min", "complex64": "sum prod"}.items():
        for op in ops.split():
            check(f"all_reduce, the {op} of {dtype}", all_reduce, op, dtype)
