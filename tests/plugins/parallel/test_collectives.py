"""The collectives, held against NumPy. test_mpi.py runs the same checks on every rank."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tensorplug as tp
from profile_trace import names_of, traced

REDUCTIONS = ["sum", "prod", "min", "max", "mean"]
DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
SQUARE = "parallel(parallel(cpu, cpu), parallel(cpu, cpu(threads=1)))"
RAGGED = "parallel(parallel(cpu, cpu, cpu), cpu, parallel(cpu, cpu))"
# Each device, with the levels that it allows.
MESHES = {
    "cpu": [None, 3],
    "parallel(cpu)": [None],
    "parallel(cpu, cpu)": [None, 0],
    "parallel(cpu, copyonly, cpu(threads=1))": [None],
    "parallel(copyonly, cpu, cpu, cpu, cpu, timeout=60)": [None],
    SQUARE: [None, 0, 1],
    RAGGED: [None, 1],
}


def paths_below(device):
    """For each leaf, which of how many components it is on each level."""
    count = len(device.components)
    return [
        ((index, count), *rest)
        for index, component in enumerate(device.components)
        for rest in paths_below(component)
    ] or [()]


def leaves(x):
    if x.device.components:
        return [leaf for part in tp.unpack(x) for leaf in leaves(part)]
    if x.dtype == tp.bfloat16:
        return [leaves(tp.astype(x.to_device("cpu"), tp.float32))[0].astype(ml_dtypes.bfloat16)]
    return [np.from_dlpack(x.to_device("cpu"))]


def pack(arrays, device):
    """Takes one array for each leaf from an iterator."""
    if device.components:
        return tp.pack([pack(arrays, part) for part in device.components], device=device)
    array = next(arrays)
    if array.dtype == ml_dtypes.bfloat16:
        return tp.astype(tp.asarray(array.astype(np.float32)), tp.bfloat16).to_device(device)
    return tp.asarray(array).to_device(device)


def share(array, path, axis):
    for index, count in path:
        array = np.array_split(array, count, axis)[index]
    return array


def reduce(parts, op):
    stack = np.stack(parts)
    if op == "mean" and stack.dtype.kind in "biu":
        return stack.mean(axis=0)
    wide = stack.astype(np.float32) if stack.dtype.name.endswith("float16") else stack
    options = {"dtype": wide.dtype} if op in ("sum", "prod") else {}
    return np.asarray(getattr(np, op)(wide, axis=0, **options)).astype(stack.dtype)


class Model:
    """A level of a mesh. Lists of arrays have an entry for each leaf of every rank."""

    def __init__(self, spec, level=None, rank=0, ranks=1):
        self.device, self.level = tp.device(spec), level
        here = paths_below(self.device)
        self.paths = here
        if ranks > 1:
            self.paths = [((index, ranks), *path[1:]) for index in range(ranks) for path in here]
        self.local = slice(rank * len(here), (rank + 1) * len(here))
        self.rng = np.random.default_rng(0)

    def group(self, leaf):
        """The leaves that meet this one, each with its path on the levels acted on."""
        if self.level is None:
            return dict(enumerate(self.paths))
        own, level = self.paths[leaf], self.level
        return {
            other: path[level : level + 1]
            for other, path in enumerate(self.paths)
            if (path[:level], path[level + 1 :]) == (own[:level], own[level + 1 :])
        }

    def arrays(self, shape, dtype="float64"):
        """A None in `shape` stands for lengths that differ, one of which is 0."""
        made = []
        for leaf in range(len(self.paths)):
            dims = [(2 * leaf + 3) % 5 if dim is None else dim for dim in shape]
            numbers = self.rng.integers(-3, 4, dims)
            if "complex" in dtype:
                numbers = numbers + 1j * self.rng.integers(-3, 4, dims)
            made.append(np.asarray(numbers * 50 if "int" in dtype else numbers).astype(dtype))
        return made

    def pack(self, arrays):
        return pack(iter(arrays[self.local]), self.device)

    def expect(self, found, wanted):
        wanted = [np.asarray(array) for array in wanted]
        for leaf, array in zip(leaves(found), wanted[self.local], strict=True):
            assert (leaf.shape, leaf.dtype) == (array.shape, array.dtype)
            if array.dtype.kind in "fc":
                np.testing.assert_allclose(leaf, array, rtol=2e-7)
            else:
                np.testing.assert_array_equal(leaf, array)
        # What the tensor claims of all its parts must hold for all.
        for axis, dim in enumerate(found.shape):
            assert dim is None or all(array.shape[axis] == dim for array in wanted)
        try:
            value = found.to_device("cpu")
        except RuntimeError:
            return
        for array in wanted:
            np.testing.assert_allclose(leaves(value)[0].astype(complex), array, rtol=2e-7)

    def check(self, name, arrays, reference, wrap, **attributes):
        """`reference` takes the parts of a group and the path of one member."""
        function = wrap(lambda x: getattr(tp, name)(x, level=self.level, **attributes))
        groups = [self.group(leaf) for leaf in range(len(arrays))]
        self.expect(
            function(self.pack(arrays)),
            [reference([arrays[i] for i in group], group[own]) for own, group in enumerate(groups)],
        )


def eagerly(function):
    return function


def check_reductions(model, dtype="float64", wrap=eagerly):
    for op, shape in itertools.product(REDUCTIONS, [(), (0, 2), (2, 7)]):
        if "complex" in dtype and op in ("min", "max"):
            continue
        arrays = model.arrays(shape, dtype)
        model.check("all_reduce", arrays, lambda parts, _, op=op: reduce(parts, op), wrap, op=op)
        if shape:
            scattered = lambda parts, path, op=op: share(reduce(parts, op), path, -1)  # noqa: E731
            model.check("reduce_scatter", arrays, scattered, wrap, axis=-1, op=op)


def check_moves(model, dtype="float64", wrap=eagerly):
    for shape in [(6, 12), (3, None), (0, None), (3, 0)]:
        arrays = model.arrays(shape, dtype)
        model.check("all_gather", arrays, lambda parts, _: np.concatenate(parts, 1), wrap, axis=1)
        model.check("broadcast_from", arrays, lambda parts, _: parts[0], wrap)
        model.check("broadcast_from", arrays, lambda parts, _: parts[-1], wrap, root=-1)
        for split in (0, 1):

            def dealt(parts, path, split=split):
                return np.concatenate([share(part, path, split) for part in parts], 1)

            model.check("all_to_all", arrays, dealt, wrap, split_axis=split, concat_axis=-1)
    index = wrap(lambda: tp.component_index(model.device, level=model.level))()
    model.expect(index, [list(model.group(leaf)).index(leaf) for leaf in range(len(model.paths))])


def check_special_values(model):
    for op, place in itertools.product(["min", "max"], range(len(model.paths))):
        arrays = model.arrays((40,), "float32")
        arrays[place][::3] = np.nan
        model.check("all_reduce", arrays, lambda parts, _, op=op: reduce(parts, op), eagerly, op=op)
    # One by one in float16, the ones would be lost.
    arrays = [np.float16([1 if leaf else 2048]) for leaf in range(len(model.paths))]
    for name in ("all_reduce", "reduce_scatter"):

        def total(parts, path, name=name):
            return share(reduce(parts, "sum"), path if name == "reduce_scatter" else (), 0)

        model.check(name, arrays, total, eagerly)


LINEAR = [
    ("all_reduce", (2, 3), {}),
    ("all_reduce", (2, 3), {"op": "mean"}),
    ("reduce_scatter", (2, 7), {"axis": 1}),
    ("reduce_scatter", (2, 7), {"axis": 1, "op": "mean"}),
    ("all_gather", (2, None), {"axis": 1}),
    ("broadcast_from", (2, None), {"root": -1}),
    ("all_to_all", (7, None), {"split_axis": 0, "concat_axis": 1}),
    ("all_to_all", (2, None), {"split_axis": 1, "concat_axis": 1}),
]


def check_transposes(model):
    """<A x, g> = <x, A' g> over all leaves, and transposing A' gives A again."""

    def inner(a, b):
        return tp.all_reduce(tp.sum(a * b))

    for name, shape, attributes in LINEAR:

        def apply(x, name=name, attributes=attributes):
            return getattr(tp, name)(x, level=model.level, **attributes)

        x, other = model.pack(model.arrays(shape)), model.pack(model.arrays(shape))
        g = tp.sin(apply(other) + tp.component_index(model.device))

        def transposed(g, x=x, apply=apply):
            return tp.grad(lambda x: inner(apply(x), g))(x)

        assert inner(x, transposed(g)).item() == pytest.approx(inner(apply(x), g).item()), name
        again = tp.grad(lambda g, x=x, transposed=transposed: inner(transposed(g), x))(g)
        for found, wanted in zip(leaves(again), leaves(apply(x)), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-12, err_msg=name)


@pytest.fixture(
    params=[(spec, level) for spec, levels in MESHES.items() for level in levels], ids=str
)
def model(request, copyonly):
    return Model(*request.param)


def test_every_mesh(model, wrap):
    check_reductions(model, wrap=wrap)
    check_moves(model, wrap=wrap)
    check_special_values(model)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    check_reductions(Model("parallel(cpu, cpu, cpu)"), dtype)
    check_moves(Model("parallel(cpu, cpu, cpu)"), dtype)


def test_transposes(model):
    check_transposes(model)


@pytest.mark.parametrize("scatter", [False, True])
@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("prod", [[15, 0, 0, 14], [10, 28, 0, 14], [6, 0, 0, 49]]),
        ("max", [[0, 0, 0, 0.5], [0, 0, 1, 0.5], [1, 1, 0, 0]]),
        ("min", [[1, 0, 0.5, 0], [0, 1, 0, 0], [0, 0, 0.5, 1]]),
    ],
)
def test_derivatives_at_zeros_and_ties(op, expected, scatter):
    model = Model("parallel(cpu, cpu, cpu)")
    x = model.pack(list(np.array([[2.0, 4, 0, 7], [3, 0, 1, 7], [5, 7, 0, 2]])))
    collective = tp.reduce_scatter if scatter else tp.all_reduce
    gradient = tp.grad(lambda x: tp.sum(collective(x, op=op)))(x)
    model.expect(gradient, np.array(expected, float))


def test_large_parts_give_the_same_bits_in_order(rng):
    parts = list(rng.standard_normal((5, 300, 301), np.float32))
    model = Model("parallel(cpu, cpu, cpu, cpu, cpu)")
    x = model.pack(parts)
    total = parts[0] + parts[1] + parts[2] + parts[3] + parts[4]
    for _ in range(3):
        for found in (tp.all_reduce(x), tp.all_gather(tp.reduce_scatter(x))):
            assert all(leaf.tobytes() == total.tobytes() for leaf in leaves(found))
    model.expect(x, parts)
    model.check(
        "all_to_all", parts, lambda p, at: np.concatenate([share(a, at, 0) for a in p]), eagerly
    )


DISTINCT = "parallel(cpu(threads=1), cpu(threads=2), cpu(threads=3))"


@pytest.mark.parametrize("name", ["all_reduce", "reduce_scatter"])
@pytest.mark.parametrize(("rows", "adders"), [(331, 3), (3, 1)], ids=["large", "small"])
def test_every_component_adds_a_share_of_large_parts(name, rows, adders, rng):
    parts = list(rng.standard_normal((3, rows, 301), np.float32))
    model = Model(DISTINCT)
    x = model.pack(parts)
    with traced() as spans:
        found = getattr(tp, name)(x)
    total = parts[0] + parts[1] + parts[2]
    wanted = [total] * 3 if name == "all_reduce" else np.array_split(total, 3)
    assert [leaf.tobytes() for leaf in leaves(found)] == [array.tobytes() for array in wanted]
    model.expect(x, parts)
    assert len({span.device for span in spans if span.name == "add"}) == adders


@pytest.mark.parametrize(
    ("spec", "dtype"),
    [
        (DISTINCT, "float16"),
        (DISTINCT, "int8"),
        (DISTINCT, "bool"),
        (SQUARE, "float64"),
        ("parallel(cpu, copyonly, cpu(threads=1))", "float32"),
    ],
)
def test_large_reductions(spec, dtype, copyonly):
    model = Model(spec)
    arrays = model.arrays((2, 70001), dtype)
    for op in REDUCTIONS:
        model.check("all_reduce", arrays, lambda parts, _, op=op: reduce(parts, op), eagerly, op=op)
        scattered = lambda parts, path, op=op: share(reduce(parts, op), path, 0)  # noqa: E731
        model.check("reduce_scatter", arrays, scattered, eagerly, op=op)


def test_a_reduction_is_not_spread_to_a_component_that_would_fall_back(copyonly):
    x = tp.ones(1 << 17).to_device("parallel(cpu, copyonly)")
    with tp.fallback(False):
        total = tp.all_reduce(x)
    assert all((leaf == 2).all() for leaf in leaves(total))


@pytest.mark.parametrize("split", [0, 1])
def test_all_to_all_of_small_parts_joins_them_only_once(split):
    count = 32
    model = Model(f"parallel({', '.join(['cpu'] * count)})")
    parts = model.arrays((count + 3, count + 5))
    x = model.pack(parts)
    with traced() as spans:
        found = tp.all_to_all(x, split_axis=split, concat_axis=1)
    model.expect(
        found,
        [np.concatenate([share(part, path, split) for part in parts], 1) for path in model.paths],
    )
    assert names_of(spans).count("concat") == 1


def test_levels_add_up_to_a_replicated_tensor():
    x = tp.component_index(SQUARE)
    assert tp.all_reduce(tp.all_reduce(x, level=-1), level=0).item() == 6
    assert tp.unpack(tp.all_reduce(x, level=1))[1].item() == 5
    with pytest.raises(RuntimeError, match="not replicated"):
        tp.all_reduce(x, level=1).item()
    # Equal parts, but groups of different sizes.
    with pytest.raises(RuntimeError, match="not replicated"):
        tp.all_reduce(tp.ones((), device=RAGGED), level=1).item()


def uneven():
    return tp.shard(np.ones((3, 2)), device="parallel(cpu, cpu)")


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: tp.all_reduce(uneven()), ValueError, r"axis 0: part 0 is \(2, 2\) and part 1"),
        (lambda: tp.reduce_scatter(uneven()), ValueError, "differ in shape, on axis 0"),
        (lambda: tp.all_gather(uneven(), axis=1), ValueError, "differ in shape, on axis 0"),
        (lambda: tp.all_to_all(uneven(), 0, 1), ValueError, "differ in shape, on axis 0"),
        (lambda: tp.all_gather(uneven(), axis=2), IndexError, "axis 2 is out of range"),
        (lambda: tp.broadcast_from(uneven(), 2), IndexError, "root 2 is out of range for 2"),
        (lambda: tp.all_gather(uneven(), level=1), IndexError, "level 1 .* depth 1"),
        (lambda: tp.all_reduce(uneven(), op="xor"), ValueError, "not `xor`"),
        (lambda: tp.all_reduce(tp.asarray(1j), op=" Max"), TypeError, "complex .* no max"),
        (lambda: tp.component_index(RAGGED, level=0), ValueError, "not laid out alike"),
        (lambda: tp.broadcast_from(tp.ones(1, device=RAGGED), 2, level=1), IndexError, "root 2"),
        (
            lambda: tp.op("reduce_scatter_like")(tp.all_gather(uneven())[1:], uneven(), 0),
            ValueError,
            "does not have the length 3",
        ),
        (
            lambda: tp.op("all_to_all_like")(
                tp.ones(2, device=RAGGED), tp.ones(3, device=RAGGED), 0, 0
            ),
            ValueError,
            r"axis 0 of shape \(2,\) does not have the length 6",
        ),
    ],
)
def test_errors_name_the_cause(action, error, message):
    with pytest.raises(error, match=message):
        action()
