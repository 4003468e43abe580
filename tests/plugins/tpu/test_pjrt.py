"""The pjrt kind on OpenXLA's real CPU library."""

import re

import numpy as np
import pytest

import tensorplug as tp
from embedding import embed, pytorch_embeddings
from xla_cpu import library, spec

pytestmark = pytest.mark.peers


@pytest.fixture
def xla():
    with tp.fallback(False):
        yield tp.device(spec())


def aligned(values):
    """A NumPy array at an address that XLA can use."""
    return np.from_dlpack(tp.asarray(np.asarray(values), copy=True))


def address(array):
    return np.from_dlpack(array).ctypes.data


def test_repr_shows_values_platform_and_chip():
    assert "[1, 2] on cpu chip 3 (cpu)" in repr(tp.asarray([1, 2], device=spec(3)))


def test_options_reach_the_client():
    options = ', options="cpu_device_count=6"'
    assert np.asarray(tp.arange(3, device=spec(5, options))).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="has 6 devices"):
        tp.device(spec(6, options))


def test_copies_between_chips_and_clients(xla, rng):
    a = rng.normal(size=(5, 7))
    x = tp.asarray(a, device=xla).mT
    for target in (spec(1), spec(1, ", precision=high"), spec(0, ', options="cpu_device_count=6"')):
        x = x.to_device(target)
        np.testing.assert_array_equal(np.asarray(-x), -a.T)


@pytest.mark.parametrize("index", [5, -6, 2**32, -(2**63)])
def test_an_index_out_of_range_poisons_what_follows(xla, index):
    x, i = tp.arange(5.0, device=xla), tp.asarray([0, index], device=xla)
    for bad in (tp.take(x, i), tp.op("put")(x, i, 1.0)):
        later = (tp.sum(bad) + 1).to_device(spec(1))
        for read in (np.asarray, np.from_dlpack):
            with pytest.raises((IndexError, BufferError), match=f"index {index} is out of range"):
                read(later)
    assert float(tp.sum(x)) == 10


def test_an_index_is_checked_even_if_the_result_is_empty(xla):
    with pytest.raises(IndexError, match="index 3 is out of range"):
        np.asarray(tp.take(tp.ones((3, 0), device=xla), tp.asarray([3], device=xla), axis=0))


def test_a_late_error_names_the_first_faulty_line(xla):
    def lookups(x, i, j):
        first = tp.take(x, i)
        return first + tp.take(x, j) ** first

    line = lookups.__code__.co_firstlineno
    x = tp.asarray([-1, 2, 3], device=xla)
    for i, j, error, message in [
        (7, 8, IndexError, rf"take at .*test_pjrt.py:{line + 1}: index 7 is out of range"),
        (1, 8, IndexError, rf"take at .*test_pjrt.py:{line + 2}: index 8 is out of range"),
        (0, 1, ValueError, "pow at .*cannot be raised to a negative power"),
    ]:
        y = tp.jit(lookups)(x, tp.asarray(i, device=xla), tp.asarray(j, device=xla))
        with pytest.raises(error, match=message):
            int(y)


def test_synchronize_raises_the_first_late_error_once():
    # A client of its own has no failures of other tests.
    device = tp.device(spec(0, ', options="cpu_device_count=1"'))
    x = tp.arange(3, device=device)
    for index in (0, 7, 8, 1):
        tp.take(x, tp.asarray([index], device=device))
    with pytest.raises(IndexError, match="index 7 is out of range"):
        device.synchronize()
    device.synchronize()
    assert int(tp.sum(x)) == 3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("log", "base"), [(tp.log2, 2), (tp.log10, 10)])
def test_the_logarithm_of_a_power_of_the_base_is_exact(xla, log, base, dtype):
    exponents = range(-10, 23)
    x = np.array([base**k for k in exponents] + [0, np.inf, -1], dtype)
    found = np.asarray(log(tp.asarray(x, device=xla)))
    np.testing.assert_array_equal(found, [*exponents, -np.inf, np.inf, np.nan])


def test_tpu_refuses_the_cpu_library(tmp_path, run_python):
    (tmp_path / "chip").mkdir()
    (tmp_path / "chip" / "vendor").write_text("0x1ae0\n")
    (tmp_path / "chip" / "device").write_text("0x0063\n")
    script = """
        import pytest, tensorplug as tp
        with pytest.raises(RuntimeError, match="is for the platform cpu, not tpu"):
            tp.device("tpu")
    """
    run_python(script, TENSORPLUG_TEST_PCI_BUS=str(tmp_path), TPU_LIBRARY_PATH=str(library()))


def test_the_last_write_wins(xla, rng):
    indices, values = rng.integers(-50, 50, 5000), rng.normal(size=(5000, 3))
    wanted = np.zeros((50, 3))
    for index, value in zip(indices, values, strict=True):
        wanted[index] = value
    found = tp.zeros((50, 3), device=xla)
    found[tp.asarray(indices, device=xla)] = tp.asarray(values, device=xla)
    np.testing.assert_array_equal(np.asarray(found), wanted)


def test_users_text_stays_a_comment_and_out_of_the_code(xla):
    name = '{0}"\n%9 = "bad.op"() : () -> ()\r.py'
    f = tp.jit(eval(compile("lambda x, i: tp.take(x, i)", name, "eval")))
    x, i = tp.arange(3, device=xla), tp.asarray([3], device=xla)
    lines = f.ir(x, i, stage="device").splitlines()
    shown = [line for line in lines if "bad.op" in line]
    assert shown
    assert all(line.lstrip().startswith("// take at") for line in shown)
    with pytest.raises(IndexError, match=re.escape('{0}"')):
        np.asarray(f(x, i))


def test_a_step_is_one_executable_that_reuses_its_variables(xla):
    w = tp.Variable(tp.ones(1000, device=xla))
    step = tp.jit(lambda x: w.assign(w.read() * 0.5 + tp.nn.relu(x)))
    x = tp.ones(1000, device=xla)
    text = step.ir(x, stage="device")
    assert text.count("func.func") == text.count("tf.aliasing_output") == 1
    assert re.search(r"// memory: \d+ bytes = 16008 arguments \+ 0 results", text)
    step(x)
    place = address(w.read())
    step(x)
    assert address(w.read()) == place
    held = np.from_dlpack(w.read())
    step(x)
    assert (held[0], float(w.read()[0])) == (1.75, 1.875)


def test_dlpack_shares_both_ways_and_never_writes_to_an_import(xla):
    a = aligned(np.arange(64.0))
    x = tp.from_dlpack(a, device=xla, copy=False)
    assert address(x) == a.ctypes.data
    v = tp.Variable(x)
    del x
    tp.jit(lambda: v.assign_add(1.0))()
    np.testing.assert_array_equal(np.asarray(v.read()), a + 1)
    assert a[0] == 0
    np.testing.assert_array_equal(np.asarray(tp.from_dlpack(a[1:], device=xla)), a[1:])
    with pytest.raises(BufferError):
        tp.from_dlpack(a[1:], device=xla, copy=False)


def test_a_refilled_batch_gives_each_call_its_own_values(xla):
    batch = aligned(np.zeros((300, 300)))
    x, results = tp.from_dlpack(batch, device=xla, copy=False), []
    slow = tp.jit(lambda x: x @ x @ x + x)
    for value in range(8):
        batch[:] = value
        results.append(slow(x))
    assert [float(y[-1, -1]) for y in results] == [90000 * v**3 + v for v in range(8)]


def test_with_no_library_it_is_the_installed_one(run_python):
    script = "import tensorplug as tp; print(repr(-tp.ones(1, device='pjrt(precision=high):2')))"
    assert "[-1.] on cpu chip 2" in run_python(script, TENSORPLUG_PJRT_LIBRARY="")


def test_the_jitted_model_matches_pytorch_without_fallback(tmp_path):
    found, _ = embed(tmp_path, "--device", spec(), "--no-fallback")
    np.testing.assert_allclose(found, pytorch_embeddings(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("jax_first", [True, False])
def test_beside_jax(jax_first, run_python):
    steps = ["import jax; jax.numpy.ones(3).sum()", f"tp.ones(3, device={spec()!r})"]
    output = run_python(f"""
        import numpy as np, tensorplug as tp
        {"; ".join(steps if jax_first else reversed(steps))}
        x = tp.from_dlpack(jax.numpy.arange(64.0), device={spec()!r}, copy=False)
        print(jax.dlpack.from_dlpack(x * 2).sum())
    """)
    assert output == "4032.0\n"
