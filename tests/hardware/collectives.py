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


chips = list(open_chips())
if len(chips) < 2:
    report("not run", "collectives", "there is one chip")
else:
    together = tp.device(f"parallel({', '.join(map(str, chips))})")
    check(f"copies around {len(chips)} chips", copies)
    check("all_gather of uneven parts", gather)
    for dtype, ops in {"float32": "sum max", "int16": "min", "complex64": "sum prod"}.items():
        for op in ops.split():
            check(f"all_reduce, the {op} of {dtype}", all_reduce, op, dtype)
