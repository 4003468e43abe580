"""The sharded device: layouts, pieces, and the collectives that programs need."""

import pickle
import re
from collections import Counter

import numpy as np
import pytest

import tensorplug as tp
from kit_cases import SHORT_AND_WHOLE, run_kit
from layouts import collectives_in, layout_of
from profile_trace import names_of, spans_in

THREE = "sharded(parallel(cpu, cpu, cpu))"
GRID = "sharded(parallel(parallel(cpu, cpu), parallel(cpu, cpu)))"


def shapes(x):
    return [piece.shape for piece in tp.unpack(x)]


def on_host(x):
    return np.asarray(x.to_device("cpu"))


@pytest.mark.parametrize("cases", SHORT_AND_WHOLE)
def test_conforms(cases):
    """The kit splits its inputs at random."""
    run_kit(THREE, "--only", cases)


@pytest.mark.parametrize("rows", [0, 1, 2, 7])
def test_it_shows_whole_tensors(rows, rng):
    array = rng.standard_normal((rows, 4))
    x = tp.shard(array, device=THREE)
    assert x.shape == (rows, 4)
    np.testing.assert_allclose(on_host(tp.sum(x, axis=0)), array.sum(axis=0))
    for piece, expected in zip(tp.unpack(x), np.array_split(array, 3), strict=True):
        np.testing.assert_array_equal(piece, expected)
    np.testing.assert_array_equal(on_host(pickle.loads(pickle.dumps(x))), array)


def test_printing_shows_the_layout():
    x = tp.shard(tp.ones((5, 4)), device=THREE)
    assert repr(x).startswith("Tensor([[1., 1., 1., 1.],")
    assert layout_of(x) == "split on axis 0 into 2 + 2 + 1"
    assert layout_of(x.T) == "split on axis 1 into 2 + 2 + 1"
    assert layout_of(x.T.reshape(-1)) == "split on axis 0 into 2 + 2 + 1 of every 5"
    assert layout_of(x.T @ x) == "a pending sum"
    assert layout_of(x.sum()) == layout_of(tp.ones(3).to_device(THREE)) == "replicated"


def test_each_level_splits_for_itself():
    x = tp.shard(tp.ones((5, 4)), device=GRID, axis=0, level=0)
    assert layout_of(x) == "split on axis 0 on level 0 into 3 + 2"
    x = tp.shard(x, device=GRID, axis=1, level=-1)
    assert [shapes(part) for part in tp.unpack(x)] == [[(3, 2)] * 2, [(2, 2)] * 2]
    assert layout_of(tp.shard(x, device=GRID, level=1)) == "split on axis 0 into 2 + 1 + 1 + 1"
    assert tp.shard(tp.ones(2), device="cpu", level=1).tolist() == [1, 1]


def test_a_tensor_is_built_from_its_pieces():
    pieces = [np.full((2, n), n) for n in (3, 0, 1)]
    x = tp.pack(pieces, device=THREE, axis=-1)
    np.testing.assert_array_equal(on_host(x), np.concatenate(pieces, axis=1))
    assert shapes(x * 2) == [(2, 3), (2, 0), (2, 1)]
    tp.unpack(x)[0][...] = 9
    assert x.max().item() == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tp.device("sharded(cpu)"), ValueError, "no components to split tensors over"),
        (lambda: tp.device("sharded(parallel(parallel(cpu, cpu), cpu))"), ValueError, "a grid"),
        (lambda: tp.shard(tp.ones(4), device=THREE, axis=1), IndexError, "axis 1"),
        (lambda: tp.shard(tp.ones(4), device=THREE, level=1), IndexError, "level 1"),
        (lambda: tp.shard([1], device="parallel(cpu)", level=0), ValueError, "only sharded"),
        (
            lambda: tp.pack([np.ones((1, n)) for n in (1, 2, 2)], device=THREE),
            ValueError,
            r"only along axis 0, but have the shapes \[1, 1\] and \[1, 2\]",
        ),
        (
            lambda: tp.take(tp.shard(tp.ones(5), device=THREE), tp.asarray([5], device=THREE)),
            IndexError,
            "index 5 is out of range for axis 0 of length 5",
        ),
        (
            lambda: tp.grad(lambda x: tp.unpack(x)[0].sum())(tp.shard(tp.ones(3), device=THREE)),
            RuntimeError,
            "a gradient cannot pass",
        ),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_random_tensors_do_not_depend_on_the_layout(wrap):
    def noisy(x):
        return x + tp.random.uniform(x.shape, 7, device=x.device)

    expected = noisy(tp.zeros((5, 4)))
    for axis in (0, 1):
        found = wrap(noisy)(tp.shard(tp.zeros((5, 4)), device=THREE, axis=axis))
        np.testing.assert_array_equal(on_host(found), expected)


def test_a_sum_of_halves_is_rounded_once():
    x = tp.shard(tp.asarray([6e4, 6e4, -6e4, -6e4, 1, 0.5], dtype="float16"), device=THREE)
    assert x.sum().item() == (x @ tp.ones_like(x)).item() == 1.5


def test_special_values_survive_empty_pieces():
    x = tp.shard(tp.asarray([-0.0, -np.inf]), device=THREE)
    taken = on_host(tp.take(x, tp.asarray([0, 1], device=THREE)))
    assert taken.tobytes() == np.array([-0.0, -np.inf]).tobytes()
    assert (x[1:].max().item(), (x[1:].sum() * np.inf).item()) == (-np.inf, -np.inf)
    assert tp.shard(tp.asarray([-128], dtype="int8"), device=THREE).max().item() == -128


def test_a_write_keeps_the_splits():
    x = tp.shard(tp.zeros((5, 4)), device=THREE)
    x[...] = tp.ones((5, 4), device=THREE)
    x += tp.shard(tp.ones((5, 4)), device=THREE, axis=1)
    x[::-2] = 0
    x[tp.asarray([1], device=THREE)] = 7
    assert on_host(x)[:, 0].tolist() == [0, 7, 0, 2, 0]
    assert shapes(x) == [(2, 4), (2, 4), (1, 4)]


def test_a_variable_keeps_its_splits():
    v = tp.Variable(tp.shard(tp.zeros(5), device=THREE))
    v.assign(np.arange(5.0))
    assert [piece.tolist() for piece in tp.unpack(v.read())] == [[0, 1], [2, 3], [4]]
    assert tp.unshard(v.read()).device == tp.device("cpu")


def test_all_views_of_a_pending_sum_share_one_all_reduce(rng):
    array = rng.standard_normal((5, 4))
    x = tp.shard(array, device=THREE)
    total, expected = x.T @ (x + 1), array.T @ (array + 1)
    with tp.profile() as profile:
        for view in (lambda y: y.T, lambda y: y.reshape(2, 8).T, lambda y: y[::-1], lambda y: y):
            np.testing.assert_allclose(on_host(view(total) * 2), view(expected) * 2)
    assert collectives_in(profile) == {"all_reduce": 1}


def test_a_long_chain_of_views_of_a_pending_sum():
    x = tp.shard(tp.ones((5, 4)), device=THREE)
    total = x.T @ x
    for _ in range(70_000):
        total = tp.reshape(total, (4, 4), copy=True)
    assert total.tolist() == [[5] * 4] * 4


def test_shared_key_heads_that_split_unevenly(rng):
    arrays = [rng.standard_normal((2, heads, 4, 2)) for heads in (6, 3)]
    gradient = tp.jit(tp.grad(lambda q, k: tp.sin(tp.nn.attention(q, k, k)).sum()))
    by_head = (tp.shard(array, device=GRID, axis=1, level=0) for array in arrays)
    found = gradient(*(tp.shard(x, device=GRID, level=1) for x in by_head))
    np.testing.assert_allclose(on_host(found), gradient(*map(tp.asarray, arrays)), atol=1e-12)


def network(weights, x):
    hidden = tp.nn.gelu(tp.nn.layer_norm(x @ weights[0] + weights[1]))
    return hidden @ weights[2]


@pytest.mark.parametrize("batch", [2, 6, 7])
def test_data_parallel_training_sums_only_the_loss_and_gradients(batch, rng, wrap):
    arrays = [rng.standard_normal(shape) for shape in [(4, 8), (8,), (8, 3)]]
    data = rng.standard_normal((batch, 4)), rng.integers(3, size=(batch, 1))

    def loss(weights, x, y):
        return -tp.take_along_axis(tp.nn.log_softmax(network(weights, x)), y).mean()

    def train(device):
        variables = [tp.Variable(tp.asarray(array, device=device)) for array in arrays]

        @wrap
        def step(x, y):
            value, gradients = tp.value_and_grad(loss)([v.read() for v in variables], x, y)
            for variable, gradient in zip(variables, gradients, strict=True):
                variable.assign_add(-0.1 * gradient)
            return value

        x, y = (tp.shard(array, device=device) for array in data)
        losses = [step(x, y).item() for _ in range(4)]
        with tp.profile() as profile:
            step(x, y)
        return losses, profile

    losses, profile = train(THREE)
    np.testing.assert_allclose(losses, train("cpu")[0], rtol=1e-12)
    assert collectives_in(profile) == {"all_reduce": 4}
    assert "compile" not in str(profile)


def block(w, x, heads):
    def by_head(y):
        return y.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)

    y = tp.nn.rms_norm(x)
    y = tp.nn.attention(*(by_head(y @ w[name]) for name in "qkv"), causal=True)
    x = x + y.swapaxes(1, 2).reshape(x.shape) @ w["out"]
    return x + tp.nn.gelu(tp.nn.rms_norm(x) @ w["up"]) @ w["down"]


AXES = {"q": 1, "k": 1, "v": 1, "out": 0, "up": 1, "down": 0}


def block_weights(rng):
    sizes = {"up": (24, 50), "down": (50, 24)}
    return {name: rng.standard_normal(sizes.get(name, (24, 24))) / 5 for name in AXES}


def test_a_tensor_parallel_block_needs_two_all_reduces(rng, wrap):
    arrays, x = block_weights(rng), rng.standard_normal((2, 5, 24))
    w = {name: tp.shard(arrays[name], device=THREE, axis=AXES[name]) for name in AXES}
    plain = {name: tp.asarray(array) for name, array in arrays.items()}
    forward = wrap(lambda w, x: block(w, x, 6))
    backward = wrap(tp.grad(lambda w, x: tp.sin(block(w, x, 6)).sum(), argnums=(0, 1)))
    with tp.profile() as profile:
        found = forward(w, tp.asarray(x, device=THREE))
    assert collectives_in(profile) == {"all_reduce": 2}
    np.testing.assert_allclose(on_host(found), forward(plain, tp.asarray(x)), atol=1e-12)
    with tp.profile() as profile:
        found = backward(w, tp.asarray(x, device=THREE))[0]
    assert collectives_in(profile) == {"all_reduce": 4}
    for name, expected in backward(plain, tp.asarray(x))[0].items():
        assert shapes(found[name]) == shapes(w[name])
        np.testing.assert_allclose(on_host(found[name]), expected, atol=1e-12)


def test_heads_that_the_cuts_cross_move_no_whole_weight(rng):
    arrays, x = block_weights(rng), rng.standard_normal((2, 5, 24))
    w = {name: tp.shard(arrays[name], device=THREE, axis=AXES[name]) for name in AXES}
    forward = tp.jit(lambda w, x: block(w, x, 4))
    args = w, tp.asarray(x, device=THREE)
    moved = re.findall(r"^all_\w+ of float64(\[.*?\])", forward.ir(*args, stage="device"), re.M)
    assert set(moved) == {"[2, 5, 24]"}
    expected = forward({name: tp.asarray(a) for name, a in arrays.items()}, tp.asarray(x))
    np.testing.assert_allclose(on_host(forward(*args)), expected, atol=1e-12)


def test_data_and_tensor_parallel_at_once(rng):
    arrays, x = block_weights(rng), rng.standard_normal((3, 5, 24))
    w = {name: tp.shard(arrays[name], device=GRID, axis=AXES[name], level=1) for name in AXES}
    gradients = tp.jit(tp.grad(lambda w, x: tp.sin(block(w, x, 6)).sum()))
    args = w, tp.shard(x, device=GRID, level=0)
    found = re.findall(r"^(all_\w+ on level \d)", gradients.ir(*args, stage="device"), re.M)
    assert Counter(found) == {"all_reduce on level 0": 6, "all_reduce on level 1": 3}
    expected = gradients({name: tp.asarray(a) for name, a in arrays.items()}, tp.asarray(x))
    for name, gradient in gradients(*args).items():
        np.testing.assert_allclose(on_host(gradient), expected[name], atol=1e-12)


def test_the_ir_names_the_op_behind_each_collective_without_running():
    total = tp.Variable(tp.zeros((4, 4), device=THREE))
    step = tp.jit(lambda x: total.assign_add(x.T @ tp.sort(x, axis=0)))
    text = step.ir(tp.shard(tp.ones((5, 4)), device=THREE), stage="device")
    assert re.search(r"all_gather of float64\[5, 4\], for sort at .*test_sharded.py:\d+", text)
    assert re.search(r"all_reduce of float64\[4, 4\], for matmul at .*test_sharded.py:\d+", text)
    assert total.read().sum().item() == 0


def test_a_gather_for_want_of_a_rule_is_in_the_profile(wrap, tmp_path):
    x, sort = tp.shard(tp.ones((5, 4)), device=THREE), wrap(tp.sort)
    with tp.profile(tmp_path / "trace.json") as profile:
        sort(x, axis=1)
        sort(x, axis=0)
        sort(x, axis=0)
    assert "gather for sort" in str(profile)
    assert names_of(spans_in(tmp_path / "trace.json")).count("step: gather for sort") == 2


def test_one_function_serves_every_layout():
    double = tp.jit(lambda x: x * 2)
    for axis in (0, 1, 0):
        x = tp.shard(tp.ones((5, 4)), device=THREE, axis=axis)
        assert shapes(double(x)) == shapes(x)


def test_a_chip_with_only_the_primitives(chip, rng, wrap):
    device = f"sharded(parallel({chip}, {chip}, {chip}))"
    table, ids = rng.standard_normal((7, 4), np.float32), rng.integers(7, size=5)
    loss = tp.value_and_grad(lambda t, i: tp.nn.softmax(tp.take(t, i, axis=0) @ t.T).max())
    expected = loss(tp.asarray(table), tp.asarray(ids))
    found = wrap(loss)(tp.shard(table, device=device), tp.shard(ids, device=device))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(on_host(ours), theirs, atol=1e-5)
