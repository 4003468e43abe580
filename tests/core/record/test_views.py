"""Views share their elements on every device, and a write reaches them all."""

import threading

import numpy as np
import pytest

import tensorplug as tp

pytestmark = pytest.mark.falls_back("* on minimal:*")


@pytest.fixture(
    params=[
        "cpu",
        "copyonly",
        "minimal",
        "parallel(cpu, cpu)",
        pytest.param("pjrt", marks=pytest.mark.peers),
    ]
)
def device(request, copyonly, minimal):
    return tp.device(request.param)


def chained(xp, x):
    x[0][1] = 5


def by_rows(xp, x):
    for row in x:
        row += 1


def transposed(xp, x):
    x.T[0, 1] = 1


def reshaped(xp, x):
    xp.reshape(x, (2, 2, 6))[1, :, 1::2] = xp.reshape(x[0] * -1, (2, 3))


def across_rows(xp, x):
    xp.reshape(xp.reshape(x, (-1,))[3:18], (5, 3))[::2, 1:].T[...] = x[3, :3]


def into_a_copy(xp, x):
    xp.reshape(x.T, (-1,))[:] = 0


def overlapping(xp, x):
    x[1:] = x[:-1]
    x[:, ::-1] += x


def by_arrays(xp, x):
    x[:, 1:4][[0, -1], [2, 0]] = xp.sum(x, axis=1)[:2]
    x[2][[1, 3]] += 7
    x[1:][x[1:] > 20] = -1


WRITES = [chained, by_rows, transposed, reshaped, across_rows, into_a_copy, overlapping, by_arrays]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_reaches_the_tensor_and_its_other_views(write, device, wrap):
    def run(xp, x):
        x = x * 1
        views = [x, x[1], x.T, xp.reshape(x, (-1,))[::-3]]
        total = sum(xp.sum(view) for view in views)  # Each is now made.
        write(xp, x)
        return [total, *views]

    array = np.arange(24, dtype=np.float32).reshape(4, 6)
    found = wrap(lambda x: run(tp, x))(tp.asarray(array, device=device, copy=True))
    assert [x.tolist() for x in found] == [x.tolist() for x in run(np, array)]


def test_what_a_variable_gave_has_views_of_its_own(device, wrap):
    variable = tp.Variable(tp.zeros((2, 3), dtype=tp.float32, device=device))

    def step():
        cache, untouched = variable.read(), variable.read()
        cache[1][2] = 4
        for row in cache:
            row += 1
        return cache, untouched

    cache, untouched = wrap(step)()
    assert cache.tolist() == [[1, 1, 1], [1, 1, 5]]
    assert untouched.tolist() == variable.read().tolist() == [[0, 0, 0]] * 2


def test_results_that_change_no_value_are_copies(device):
    x = tp.ones(3, dtype=tp.float32, device=device)
    copies = [+x, tp.stop_gradient(x), tp.asarray(x, copy=True), tp.jit(lambda x: x)(x)]
    copies += [tp.reshape(x, (3,), copy=True), tp.Variable(x).read()]
    x[0] = 2
    for i, copy in enumerate(copies):
        copy[1] = i
    assert x.tolist() == [2, 1, 1]
    assert [copy.tolist() for copy in copies] == [[1, i, 1] for i in range(len(copies))]


def test_a_broadcast_follows_its_source_until_it_is_written_to(device):
    x = tp.zeros(2, dtype=tp.float32, device=device)
    grid = tp.broadcast_to(x, (2, 2))
    x[0] = 1
    with pytest.raises(ValueError, match="view of a broadcast, and so read-only"):
        grid[0][1] = 5
    grid[[0], [1]] = 5
    grid[1][1] = 6
    x[0] = 2
    assert (x.tolist(), grid.tolist()) == ([2, 0], [[1, 5], [1, 6]])


def test_a_bad_index_changes_nothing(device):
    x = tp.ones((3, 2), dtype=tp.float32, device=device)
    for target in (x, x[:, 0], x.T):
        with pytest.raises(IndexError, match="out of range"):
            target[[0, 3]] = 5
    assert x.tolist() == [[1, 1]] * 3


@pytest.mark.threads
def test_threads_may_write_to_different_rows(device):
    x = tp.zeros((4, 2), dtype=tp.float32, device=device)

    def count(row):
        for _ in range(25):
            row += 1
            row[[0, 1]] += 1

    threads = [threading.Thread(target=count, args=(row,)) for row in x]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert x.tolist() == [[50, 50]] * 4


def test_a_long_chain_of_views_stays_one_step_from_its_tensor(minimal):
    x = tp.zeros(100_001, dtype=tp.float32, device=minimal)
    view = x
    for _ in range(100_000):
        view = view[1:]
    view[0] = 3
    assert x[-1].item() == 3


def test_a_traced_function_writes_to_no_argument(device):
    with pytest.raises(RuntimeError, match="cannot write to its argument"):
        tp.jit(chained)(None, tp.zeros((2, 2), device=device))


@pytest.mark.falls_back("* on pjrt:*")
def test_views_of_a_shape_that_depends_on_the_data(device, wrap):
    def f(x):
        positive = x[x > 0]
        tail = positive[1:]
        tail[0] = 9
        positive[2] = 8
        return positive, tail

    positive, tail = wrap(f)(tp.asarray([1.0, -1, 2, 3], dtype=tp.float32, device=device))
    assert (positive.tolist(), tail.tolist()) == ([1, 9, 8], [9, 8])


def parts_of(x):
    return [part.tolist() for part in tp.unpack(x)]


def by_columns(xp, x):
    for i in range(3):
        x[:, i][1:] *= i
    x.T[0][0] = -1
    xp.reshape(x, (-1,))[-1] = -2
    xp.flip(x, axis=0)[0][:2] += 100
    x[[1], [2]] = -3
    xp.reshape(x.T, (-1,))[:] = 0


def test_views_of_uneven_parts(wrap):
    def run(xp, x):
        x = x * 1
        views = [x, x[:, 1], x.T, x[1], x[:2].T]
        by_columns(xp, x)
        return views

    arrays = [np.arange(3.0 * rows).reshape(rows, 3) for rows in (2, 4)]
    found = wrap(lambda x: run(tp, x))(tp.pack(arrays, device="parallel(cpu, cpu)"))
    expected = zip(*(run(np, array) for array in arrays), strict=True)
    assert list(map(parts_of, found)) == [[a.tolist(), b.tolist()] for a, b in expected]


def test_a_write_of_differing_values_makes_every_view_differ():
    device = "parallel(cpu, cpu)"
    x = tp.zeros((2, 2), device=device)
    column, doubled = x[:, 0], tp.jit(lambda: x * 2)
    assert doubled().tolist() == [[0, 0], [0, 0]]
    x[0][0] = tp.pack([np.float64(1), np.float64(2)], device=device)
    assert not any(map(tp._core.is_replicated, [x, column, column + 1, doubled()]))
    assert parts_of(tp.all_reduce(column)) == [[3, 0]] * 2
    assert parts_of(doubled()) == [[[2, 0], [0, 0]], [[4, 0], [0, 0]]]


@pytest.mark.peers
def test_a_write_through_an_export_changes_that_tensor_alone():
    def others_of(x):
        variable = tp.Variable(x)
        variable.assign(x)
        assigned = tp.zeros_like(x)
        assigned[...] = x
        return [variable.read(), +x, tp.jit(lambda x: x)(x), tp.stop_gradient(x), assigned]

    x = tp.ones(2, dtype=tp.float32, device="pjrt")
    view, before = x[:1], others_of(x)
    assert view.tolist() == [1]
    array = np.asarray(x)
    after = others_of(x)
    array[0] = 9
    assert (x.tolist(), view.tolist()) == ([9, 1], [9])
    assert [other.tolist() for other in before + after] == [[1, 1]] * 10
    np.asarray(view)[0] = 8
    x[1] = 7
    assert array.tolist() == x.tolist() == [8, 7]
    assert [other.tolist() for other in before + after] == [[1, 1]] * 10


@pytest.mark.peers
def test_scipy_and_scikit_learn_agree_with_numpy(minimal, build, run_python):
    run_python(
        f"""
        import numpy as np, scipy.signal, sklearn, sklearn.mixture, tensorplug as tp
        device = tp.load_plugin("{build}/tests/examples/tensorplug_minimal.so")
        found = scipy.signal.oaconvolve(tp.ones(50, device=device), tp.ones(6, device=device))
        np.testing.assert_allclose(np.asarray(found[19:26]), 6)

        sklearn.set_config(array_api_dispatch=True)
        def covariances(x):
            options = dict(reg_covar=1, init_params="random", random_state=0)
            return np.asarray(sklearn.mixture.GaussianMixture(**options).fit(x).covariances_)
        x = np.random.default_rng(0).normal(size=(30, 2))
        np.testing.assert_allclose(covariances(tp.asarray(x, device=device)), covariances(x))
        """,
        SCIPY_ARRAY_API="1",
    )
