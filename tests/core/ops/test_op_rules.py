"""What the op table's rules and decompositions do at their edges."""

import numpy as np
import pytest

import tensorplug as tp
import xla_cpu

VAST = 2**40


def empty(*shape, dtype=tp.float32):
    return tp.empty(shape, dtype=dtype)


EMPTY_RESULTS = {
    "eye": (lambda: tp.eye(0, VAST), (0, VAST)),
    "tril": (lambda: tp.tril(empty(VAST, 0)), (VAST, 0)),
    "triu": (lambda: tp.triu(empty(0, 2**25, 2**25)), (0, 2**25, 2**25)),
    "sort": (lambda: tp.sort(empty(VAST, 0)), (VAST, 0)),
    "take_along_axis": (
        lambda: tp.take_along_axis(empty(0, VAST), empty(0, 1, dtype=tp.int64)),
        (0, 1),
    ),
    "tile": (lambda: tp.tile(tp.ones((2, 2)), (0, VAST)), (0, 2 * VAST)),
    "diff": (lambda: tp.diff(empty(0, VAST), n=VAST // 2), (0, VAST // 2)),
    "softmax": (lambda: tp.nn.softmax(empty(VAST, 0)), (VAST, 0)),
    "layer_norm": (lambda: tp.nn.layer_norm(empty(VAST, 0)), (VAST, 0)),
    "attention": (lambda: tp.nn.attention(*[empty(2**25, 0)] * 3), (2**25, 0)),
    "inv": (lambda: tp.linalg.inv(empty(0, 2**25, 2**25)), (0, 2**25, 2**25)),
}


@pytest.mark.parametrize("name", EMPTY_RESULTS)
def test_an_empty_result_takes_no_memory_however_long_its_other_axes(name):
    call, shape = EMPTY_RESULTS[name]
    assert call().shape == shape
    assert tp.jit(call)().shape == shape


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_take_along_axis_names_the_axis_of_a_bad_index(axis, device):
    x = tp.ones((2, 3, 4), device=device)
    indices = tp.full((1, 1, 1), 9, device=device)
    with pytest.raises(IndexError, match=f"take_along_axis.*9.*axis {axis} of length {axis + 2}"):
        tp.take_along_axis(x, indices, axis=axis)


VIEWS = {
    "select": lambda xp, x: x[:, -2],
    "select_all": lambda xp, x: x[1, 2, 0, ...],
    "matrix_transpose": lambda xp, x: xp.matrix_transpose(x),
    "moveaxis": lambda xp, x: xp.moveaxis(x, 0, -1),
    "flip": lambda xp, x: xp.flip(x, axis=(0, 2)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_write_through_a_view_lands_where_numpy_puts_it(name, wrap):
    def written(xp, x):
        x = x * 1
        view = VIEWS[name](xp, x[::-1])
        view[...] = xp.reshape(xp.arange(view.size, dtype=x.dtype), view.shape)
        return x

    a = -np.arange(27.0).reshape(3, 3, 3)
    result = wrap(lambda x: written(tp, x))(tp.asarray(a))
    np.testing.assert_array_equal(np.from_dlpack(result), written(np, a))


@pytest.mark.parametrize("name", VIEWS)
def test_a_program_keeps_a_view_that_keeps_the_shape(name, device):
    a = np.arange(27.0).reshape(3, 3, 3)
    result = tp.jit(lambda x: VIEWS[name](tp, x))(tp.asarray(a, device=device))
    np.testing.assert_array_equal(np.from_dlpack(result.to_device("cpu")), VIEWS[name](np, a))


def test_an_input_that_gives_only_a_known_shape_leaves_the_result_replicated():
    pair = tp.device("parallel(cpu, cpu)")
    like = tp.shard(tp.arange(8), device=pair, axis=0)
    x = tp.ones((2, 2), dtype=tp.float32, device=pair)
    result = tp.op("reshape_like")(x, like).to_device("cpu")
    assert (result.dtype, result.shape) == (tp.float32, (4,))


@pytest.mark.peers
@pytest.mark.parametrize("approximate", [False, True])
def test_the_decomposition_of_gelu_at_the_extremes(approximate, wrap):
    x = np.float32([-np.inf, -1e20, 1e20, np.inf, np.nan])
    found = wrap(lambda x: tp.nn.gelu(x, approximate))(tp.asarray(x, device=xla_cpu.spec()))
    np.testing.assert_array_equal(found.tolist(), np.maximum(x, 0))
