"""Programs that the CPU compiles, against its own eager ops and NumPy."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import (
    FLOATS,
    HALVES,
    INSTRUCTION_SETS,
    NUMBERS,
    assert_same,
    quietly,
    random,
    sample,
    special_values,
    widened,
)

F32 = np.dtype(np.float32)
# Around a vector, a tile and a thread's share.
LENGTHS = [1, 7, 16, 513, 5000, 70_001]


@pytest.fixture(params=[f"simd={name}, threads={n}" for name in INSTRUCTION_SETS for n in (1, 3)])
def cpu(request):
    return tp.device(f"cpu({request.param})")


def on(cpu, *arrays):
    return [tp.asarray(array, device=cpu, copy=False) for array in arrays]


def both(function, *tensors):
    """Pairs of jitted and eager results. The program is one piece, and its second run counts."""
    jitted = tp.jit(function)
    assert jitted.ir(*tensors, stage="device").count("steps: ") == 1
    jitted(*tensors)
    results = [r if isinstance(r, tuple) else (r,) for r in (jitted(*tensors), function(*tensors))]
    return [(np.asarray(a), np.asarray(b)) for a, b in zip(*results, strict=True)]


def check_same(function, *tensors):
    for found, eager in both(function, *tensors):
        assert_same(found, eager, [(x.shape, x.dtype) for x in tensors])


def check_near(function, *tensors, tolerance=2e-5):
    """For sums, which may be taken in another order."""
    for found, eager in both(function, *tensors):
        assert (found.dtype, found.shape) == (eager.dtype, eager.shape)
        np.testing.assert_allclose(widened(found), widened(eager), tolerance, tolerance)


def figures(function, *tensors):
    text = tp.jit(function).ir(*tensors, stage="device")
    found = re.search(r"steps: (\d+), arena: (\d+) bytes, packed weights: (\d+)", text)
    return tuple(map(int, found.groups()))


def address(tensor):
    return np.from_dlpack(tensor).ctypes.data


def chain(x, y):
    shared = x * y + 3
    return tp.where(shared < x, shared * shared - y, tp.maximum(shared, x) * 7)


@quietly
def test_a_chain_rounds_and_wraps_after_every_op(cpu, rng):
    for dtype in NUMBERS:
        for length in LENGTHS if dtype in (F32, *HALVES) else [1031]:
            x, y = (random(rng, length, dtype) for _ in range(2))
            shared = x * y + dtype.type(3)
            expected = np.where(
                shared < x, shared * shared - y, np.maximum(shared, x) * dtype.type(7)
            )
            assert_same(tp.jit(chain)(*on(cpu, x, y)), expected, (dtype, length))
        special = special_values(dtype)
        check_same(chain, *on(cpu, special[:, None], special))


def test_a_chain_is_one_loop_with_no_temporaries():
    x = tp.ones((100, 1000), dtype=tp.float16)
    assert figures(chain, x, x) == (1, 0, 0)


def test_the_text_shows_loops_and_memory():
    w, b = tp.ones((8, 4), dtype=tp.float32), tp.ones(8, dtype=tp.float32)

    def layer(x):
        y = tp.nn.softmax(tp.nn.relu(x @ w.T + b))
        return y - tp.mean(y, axis=1, keepdims=True)

    expected = """\
steps: 3, arena: 128 bytes, packed weights: 128 bytes
blocks of 16 elements:
  v0: float32[2, 8] = matmul(arg0, packed arg1 as [4, 8] by [1, 4])
    + arg2 as [2, 8] by [0, 1] -> arena[0:64]
  v1: float32[2, 8] = nn.relu(v0) -> arena[0:64]
v2: float32[2, 8] = nn.softmax(v1) -> arena[64:128]
loop over 2 rows of 8:
  v3: float32[2, 1] = sum(v2)
  v4: float32[2, 1] = divide(v3, 8)
  v5: float32[2, 8] = subtract(v2, v4 as [2, 8] by [1, 0]) -> result0
"""
    text = tp.jit(layer).ir(tp.ones((2, 4), dtype=tp.float32), stage="device")
    assert " ".join(expected.split()) in " ".join(text.split())


def centered(x, shift=1.0):
    return x - tp.mean(x, axis=-1, keepdims=True) + shift


def test_products_share_an_input_that_is_computed_again(cpu, rng):
    def projections(x, w):
        return tuple(centered(x) @ part for part in (w, w.T, w[::-1]))

    x, w = random(rng, (37, 37), F32), random(rng, (37, 37), F32)
    y = x - x.mean(-1, keepdims=True) + 1
    for found, part in zip(tp.jit(projections)(*on(cpu, x, w)), (w, w.T, w[::-1]), strict=True):
        np.testing.assert_allclose(found, y @ part, atol=1e-4)
    assert tp.jit(projections).ir(*on(cpu, x, w), stage="device").count("sum(") == 1


def test_products_do_not_share_inputs_that_differ(cpu, rng):
    def unlike(x, w):
        inputs = centered(x), centered(x, 2.0), centered(x.T), centered(w), centered(x).T
        return tuple(y @ w for y in inputs)

    def overwritten(x, w):
        y = centered(x)
        first = y @ w
        y[3] = 5
        return first, centered(x) @ w, y @ w

    def changed_between(x, w):
        x = x * 2
        first = centered(x) @ w
        x[3] = 5
        return first, centered(x) @ w

    for function in unlike, overwritten, changed_between:
        arguments = on(cpu, random(rng, (37, 37), F32), random(rng, (37, 37), F32))
        check_near(function, *arguments, tolerance=1e-4)


def test_casts_change_the_size_of_elements(cpu, rng):
    def casts(x):
        wide = tp.astype(tp.astype(x * 50, tp.int8), tp.float64) / 3
        half = tp.astype(wide, tp.bfloat16)
        return tp.astype(half > 1, tp.int64) + 1, tp.astype(half, tp.complex128), half

    check_same(casts, *on(cpu, random(rng, 40_003, F32)))


def test_broadcasts_and_strided_constants(cpu, rng):
    shapes = [(), (1,), (37,), (29, 1), (1, 29, 37), (50, 1, 37), (50, 1, 1), (50, 29, 37)]
    for shape in shapes * 2:
        x, constant = on(cpu, sample(rng, (50, 29, 37), F32), sample(rng, shape, F32))
        check_same(lambda x, c=constant: (chain(x, c), chain(c * 2, x), c + 1), x)


VIEWS = [
    lambda x: x,
    lambda x: tp.permute_dims(x, (2, 0, 1)),
    lambda x: tp.reshape(x.mT, (6, -1)),
    lambda x: tp.reshape(x[:, :, ::2], (2, 3, 20, 3, 5)),
    lambda x: tp.flip(x)[1:, None, ::-3, 4],
    lambda x: tp.broadcast_to(x[2, :, :1], (3, 20, 9)),
    lambda x: x[:, 5:5],
    lambda x: x[5, 19, 29],
]


@pytest.mark.parametrize("view", VIEWS)
def test_views_of_arguments_and_of_temporaries(view, rng):
    def viewed(x):
        y = x + 1
        return view(x), view(y), view(y) * view(x), y, y

    check_same(viewed, *on("cpu", random(rng, (6, 20, 30), F32)))


def test_views_cost_nothing():
    x = tp.ones((6, 20, 30))
    assert figures(lambda x: tp.reshape(tp.exp(x[1:, ::2]), (5, -1)) + 1, x) == (1, 0, 0)


def normalised(x):
    centred = x - tp.mean(x, axis=-1, keepdims=True)
    spread = tp.sqrt(tp.mean(centred * centred, axis=-1, keepdims=True) + 1)
    return centred / spread, tp.max(centred, axis=-1), spread


@pytest.mark.parametrize("shape", [(3, 1), (700, 2), (9, 11, 10), (130, 385), (5, 16384)])
def test_row_reductions(cpu, rng, shape):
    x = random(rng, shape, F32)
    check_near(normalised, *on(cpu, x))
    check_near(normalised, *on(cpu, x.astype(np.float16)), tolerance=2e-3)
    centred = widened(x) - widened(x).mean(-1, keepdims=True)
    exact = centred / np.sqrt(centred.var(-1, keepdims=True) + 1)
    np.testing.assert_allclose(tp.jit(normalised)(*on(cpu, x))[0], exact, atol=1e-5)


def test_row_reductions_share_a_loop():
    def softmax(x):
        e = tp.exp(x - tp.max(x, axis=1, keepdims=True))
        return e / tp.sum(e, axis=1, keepdims=True)

    assert figures(softmax, tp.ones((64, 100))) == (1, 0, 0)


@pytest.mark.parametrize("shape", [(12, 12, 12), (4, 1, 2**15), (2, 3, 17389), (4, 0, 3)])
def test_reductions_over_any_axes(cpu, rng, shape):
    def sums(x):
        y = x * x
        totals = [tp.sum(y, axis=axis) for axis in (None, 0, 1, 2, (1, 2), (0, 2))]
        return (*totals, y - tp.sum(y, axis=2)[:, :1, None], tp.any(x > 9, axis=2))

    check_same(sums, *on(cpu, random(rng, shape, np.dtype(np.int32))))


def test_a_long_sum_needs_no_temporary_of_its_length(rng):
    x = random(rng, 2**20, F32)
    assert figures(lambda x: tp.mean(x * x), x)[1] <= 4096
    np.testing.assert_allclose(tp.jit(lambda x: tp.mean(x * x))(x), np.mean(widened(x) ** 2), 1e-6)


@pytest.mark.parametrize(
    ("left", "columns"),
    [
        ((1, 40), 50),
        ((40,), 50),
        ((33, 40), 1),
        ((16, 1100), 77),
        ((2, 5, 9), 16),
        ((301, 600), 270),
    ],
)
def test_matmul_with_packed_weights_and_an_epilogue(cpu, rng, left, columns):
    for dtype in [*FLOATS[::2], np.dtype(np.int32)]:
        shapes = [left, (left[-1], columns), (columns,), (*left[:-1], columns)]
        x, w, b, residual = on(cpu, *(sample(rng, shape, dtype) for shape in shapes))

        def layer(x, residual, w=w, b=b):
            before = x @ w + b
            product = x @ w
            return tp.nn.relu(before) + residual, before, product, product * 2

        check = check_near if len(left) == 1 or left[0] == 1 else check_same
        options = {"tolerance": 4e-3} if check is check_near else {}
        check(layer, x, residual, **options)
        check(layer, x, residual, w, **options)
        check(lambda x, w=w: (x * 2).mT.mT @ w if x.ndim > 1 else x @ w, x, **options)


@pytest.mark.parametrize(
    ("left", "columns"),
    [((2, 101, 400), 170), ((13, 50), 70), ((3, 2, 7), 5), ((700, 90), 3), ((2, 5000), 9)],
)
def test_a_product_adds_a_bias_and_a_residual(cpu, rng, left, columns):
    rows = left[:-1]
    for dtype in (F32, np.dtype(np.float64), np.dtype(np.int32)):
        # Small whole numbers have one sum, in any order.
        shapes = [left, (left[-1], columns), (columns,), (*rows, columns + 3)]
        arrays = [rng.integers(-9, 9, shape).astype(dtype) for shape in shapes]
        bias = np.frombuffer(bytearray(1) + arrays[2].tobytes(), dtype, offset=1)
        x, w, b, wide, misaligned = on(cpu, *arrays, bias)

        def layer(x, wide, w=w, b=b, misaligned=misaligned):
            residual = wide[..., 3:]
            shared = x @ w + b
            return (
                residual + ((x + 1) @ w + b) + residual,
                tp.reshape((x + 2) @ w, (-1,)) + tp.reshape(residual, (-1,)),
                abs(((x + 3) @ w + misaligned) + (x + 4) @ w),
                (x + 5) @ w + wide[..., :1],
                (x + 6) @ w + tp.stack([residual, residual]),
                shared + residual,
                shared,
            )

        check_same(layer, x, wide)
        check_same(layer, x, wide, w)


def test_batched_and_transposed_products(cpu, rng):
    w, a, b = on(cpu, *(random(rng, shape, F32) for shape in [(9, 20), (4, 20, 9), (4, 9, 31)]))
    check_same(lambda a, b: (tp.tanh(a @ b) + 1, a.mT @ w.T * 2, b.mT[::2] @ w[:, 1::2] - 1), a, b)
    found = tp.jit(lambda a: a @ w + 1)(a)
    np.testing.assert_allclose(found, np.asarray(a) @ np.asarray(w) + 1, atol=1e-5)


def test_other_ops_run_through_their_kernels(cpu, rng):
    def mixed(x, indices):
        taken = tp.take(x + 1, indices, axis=0)
        put = tp.op("put")(x, indices, taken * 2, axis=0)
        joined = tp.concat([put, *(x * i for i in range(20)), tp.zeros_like(x), x[:0]])
        attended = tp.nn.attention(x, joined, joined, causal=True)
        q, r = tp.op("linalg.qr")(x.mT @ x)
        ramp = tp.arange(6, dtype=tp.float32, device=cpu)
        return tp.nn.layer_norm(attended, None, ramp), tp.argmax(joined, axis=1), q @ r, r

    check_near(mixed, *on(cpu, random(rng, (9, 6), F32), np.array([4, -1, 0])))


def test_a_search_with_a_sorter_is_compiled_in_parts(rng):
    def search(x, wanted):
        return tp.searchsorted(x, wanted, sorter=tp.argsort(x))

    x, wanted = rng.random(9), rng.random(5)
    ((found, _),) = both(search, *on("cpu", x, wanted))
    np.testing.assert_array_equal(found, np.searchsorted(np.sort(x), wanted))


def test_updates_of_slices(rng):
    def updated(x, row):
        y = x + 1
        before = y * 2
        y[1] = row
        y[::-2, 1:4] = y[:3, :3]
        y[2:2] = 9
        y[4, ::-1] = row
        return y, before

    check_same(updated, *on("cpu", random(rng, (5, 7), F32), random(rng, 7, F32)))


def test_memory_is_reused():
    def layers(x):
        for _ in range(50):
            x = tp.nn.softmax(x) + x
        return x

    x = tp.ones((64, 64), dtype=tp.float32)
    assert figures(layers, x)[1] <= 2 * 64 * 64 * 4


def test_random_programs(cpu, rng):
    steps = [
        lambda a, b: a + b,
        lambda a, b: a * b - 3,
        lambda a, b: tp.where(a < b, a, b // 3),
        lambda a, b: a.T,
        lambda a, b: a @ b,
        lambda a, b: a - tp.max(b, axis=1, keepdims=True),
        lambda a, b: a + tp.sum(b, axis=1),
        lambda a, b: tp.min(a, axis=0) + b,
        lambda a, b: a ^ tp.sum(b),
        lambda a, b: tp.reshape(tp.reshape(a, (-1,))[::-1], a.shape) + b[0],
        lambda a, b: tp.astype(tp.astype(a, tp.int16) * 3, tp.int64),
    ]

    def run(choices, x, variables):
        values = [x, *(variable.read() for variable in variables)]
        for step, first, second in choices:
            recent = values[-6:]
            values.append(
                steps[step % len(steps)](recent[first % len(recent)], values[second % len(values)])
            )
        for variable, (_, choice, _) in zip(variables, choices, strict=False):
            variable.assign(values[choice % len(values)])
        return values[-1], values[len(values) // 2]

    for _ in range(25):
        side = rng.choice([3, 40])
        choices = rng.integers(0, 1000, (rng.choice([4, 12, 120]), 3)).tolist()
        x, *starts = on(cpu, *rng.integers(-9, 9, (4, side, side)))
        ours, theirs = ([tp.Variable(start) for start in starts] for _ in range(2))
        jitted = tp.jit(lambda x, choices=choices, ours=ours: run(choices, x, ours))
        for _ in range(3):
            found = [*jitted(x), *(variable.read() for variable in ours)]
            expected = [*run(choices, x, theirs), *(variable.read() for variable in theirs)]
            for a, b in zip(found, expected, strict=True):
                assert_same(a, b, choices)
            del found, a


HAZARDS = {
    "swap": lambda a, b: (b * 1, a * 1),
    "old values after new": lambda a, b: (a + b, a - b),
    "new value after old": lambda a, b: (a * 2, a * 2 + b + a),
    "transposed": lambda a, b: (a.T + b, b[::-1] - 1),
    "broadcast": lambda a, b: (a - a[0], b - b[:, :1]),
    "product": lambda a, b: (a @ b, b @ b - a),
    "rows": lambda a, b: (a - tp.max(a, axis=1, keepdims=True), b + tp.sum(b)),
    "slices": lambda a, b: (tp.op("update")(a, a[:-1], [1], [200], [1]), tp.op("update")(b, 5)),
}


@pytest.mark.parametrize("hazard", HAZARDS)
def test_variables_are_updated_in_place(cpu, rng, hazard):
    values = on(cpu, *rng.integers(-9, 9, (2, 190, 190), np.int32))
    variables = [tp.Variable(value) for value in values]

    def updated(a, b):
        return [tp.astype(value, tp.int32) for value in HAZARDS[hazard](a, b)]

    @tp.jit
    def step():
        for variable, value in zip(variables, updated(*(v.read() for v in variables)), strict=True):
            variable.assign(value)

    places = []
    for _ in range(3):
        step()
        values = updated(*values)
        places.append(sorted(address(variable.read()) for variable in variables))
        for variable, value in zip(variables, values, strict=True):
            assert_same(variable.read(), value)
    assert places[1] == places[2]


def test_an_optimiser_step_is_one_loop_in_place():
    w, m, v = (tp.Variable(tp.ones(5000)) for _ in range(3))

    def adam(g):
        m.assign(0.9 * m.read() + 0.1 * g)
        v.assign(0.99 * v.read() + 0.01 * g * g)
        w.assign(w.read() - 0.1 * m.read() / (tp.sqrt(v.read()) + 1e-8))

    assert figures(adam, tp.ones(5000)) == (1, 0, 0)


@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [
        (lambda x, i: tp.take(x, i), IndexError, "take at .*test_cpu_compile.py:.*index -9"),
        (lambda x, i: x**i, ValueError, "pow at .*test_cpu_compile.py:.*negative power"),
        (
            lambda x, i: tp.sum(tp.broadcast_to(x, (2**55, 4)) + i, axis=0),
            MemoryError,
            "add at .*test_cpu_compile.py:.*cannot allocate",
        ),
    ],
)
def test_a_failed_call_loses_nothing(fail, error, message):
    first, second = tp.Variable(tp.arange(4)), tp.Variable(tp.arange(4))

    @tp.jit
    def step(i):
        first.assign_add(1)
        second.assign_add(1)
        return fail(second.read(), i)

    for _ in range(2):
        with pytest.raises(error, match=message):
            step(tp.asarray([-9]))
    assert_same(first.read(), np.arange(4))
    assert_same(second.read(), np.arange(4))


@pytest.mark.threads
def test_concurrent_calls(rng):
    (w,) = on("cpu", random(rng, (200, 200), F32))

    def model(x):
        return normalised(tp.nn.softmax(tp.tanh(x @ w) @ w + x))[0]

    jitted = tp.jit(model)
    inputs = on("cpu", *random(rng, (4, 300, 200), F32))
    expected = [np.asarray(jitted(x)) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        for i, found in enumerate(pool.map(jitted, inputs * 10)):
            assert_same(found, expected[i % 4])


def test_a_long_program():
    def long(x):
        y = x
        for i in range(20_000):
            y = y * 3 + (x if i % 2 else i)
        return y

    x = np.arange(5)
    assert_same(tp.jit(long)(x), long(x))
