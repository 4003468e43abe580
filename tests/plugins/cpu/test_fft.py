"""Holds the fft extension against NumPy's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorplug as tp
from kernel_cases import COMPLEXES, FLOATS, call, on_every_cpu, sample

REALS = [*FLOATS, np.dtype(np.int16)]
OF_REALS = {"rfft", "ihfft", "rfftn"}
TO_REALS = {"irfft", "hfft", "irfftn"}


def host(x):
    return np.asarray(x.to_device("cpu"))


def compare(name, a, device, **keywords):
    found = host(getattr(tp.fft, name)(tp.asarray(a, device=device), **keywords))
    expected = getattr(np.fft, name)(
        a.astype(complex if a.dtype.kind == "c" else float), **keywords
    )
    double = a.dtype in (np.float64, np.complex128, np.int16)
    real = np.dtype(np.float64 if double else np.float32)
    assert found.dtype == (real if name in TO_REALS else np.result_type(real, np.complex64))
    assert found.shape == expected.shape
    bound = 16 * np.finfo(real).eps * abs(expected).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=bound, err_msg=str(keywords))


def dtypes_for(name):
    return REALS if name in OF_REALS else REALS + COMPLEXES


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_along_one_axis(name, rng, device):
    for dtype in dtypes_for(name):
        for shape, keywords in [
            ((8,), {}),
            ((3, 7), {"norm": "ortho"}),
            ((6, 5), {"axis": 0, "norm": "forward"}),
            ((2, 5, 3), {"n": 12, "axis": 1}),
            ((2, 9, 3), {"n": 5, "axis": -2}),
            ((4,), {"n": 1}),
            ((0, 4), {}),
        ]:
            compare(name, sample(rng, shape, dtype), device, **keywords)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_along_several_axes(name, rng, device):
    for dtype in dtypes_for(name):
        for keywords in [
            {},
            {"axes": (2, 0), "norm": "ortho"},
            {"s": (7, 2), "axes": (0, 1), "norm": "forward"},
            {"s": (3, -1), "axes": (-1, 1)},
        ]:
            compare(name, sample(rng, (4, 5, 6), dtype), device, **keywords)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
def test_long_primes_and_batches_split_among_threads(name, dtype, rng):
    for shape, axis in [((100003,), 0), ((1001, 67), 1), ((67, 1001), 0), ((5, 64, 333), 1)]:
        a = sample(rng, shape, dtype)
        compare(name, a, "cpu(threads=3)", axis=axis, n=shape[axis])


def test_no_points_and_no_axes():
    assert tp.fft.fft(tp.ones((2, 0)), n=3).tolist() == [[0] * 3] * 2
    assert tp.fft.irfft(tp.ones(0), n=2).tolist() == [0, 0]
    assert tp.fft.fft(tp.ones((0, 1)), n=2**40).shape == (0, 2**40)
    same = tp.fft.fftn(tp.asarray([1.0, 2.0]), axes=())
    assert (same.dtype, same.tolist()) == (tp.complex128, [1, 2])


def test_nan_spoils_only_its_own_signal():
    a = np.ones((9, 8), np.float32)
    a[4, 7] = np.nan
    spoiled = np.isnan(host(tp.fft.rfft(tp.asarray(a))))
    assert spoiled[4].all()
    assert spoiled.sum() == 5


def test_components_of_different_lengths(rng):
    a = rng.standard_normal((7, 4))
    x = tp.shard(tp.asarray(a), device="parallel(cpu, cpu)", axis=0)
    for name in ("fft", "rfft", "irfft"):
        for keywords in ({"axis": 0}, {"n": 6}):
            found = tp.unpack(getattr(tp.fft, name)(x, **keywords))
            for part, rows in zip(found, np.array_split(a, 2), strict=True):
                np.testing.assert_allclose(
                    part, getattr(np.fft, name)(rows, **keywords), atol=1e-14
                )


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies(name, device):
    for n in (1, 2, 7, 8):
        found = getattr(tp.fft, name)(n, d=0.3, device=device)
        assert found.device == device
        np.testing.assert_allclose(host(found), getattr(np.fft, name)(n, 0.3), strict=True)
    assert getattr(tp.fft, name)(3, dtype=tp.float32).dtype == tp.float32


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
def test_shifts(name, device):
    a = np.arange(30).reshape(2, 3, 5)
    for axes in (None, 1, (0, -1), [2]):
        found = getattr(tp.fft, name)(tp.asarray(a, device=device), axes=axes)
        np.testing.assert_array_equal(host(found), getattr(np.fft, name)(a, axes), strict=True)


def test_norm_as_people_type_it():
    x = tp.ones(3)
    assert tp.fft.fft(x, norm=" Forward")[0].item() == 1
    assert tp.fft.hfft(x, norm="FORWARD ")[0].item() == 1
    assert tp.fft.fft(x, norm=None)[0].item() == tp.fft.rfftn(x, norm=None)[0].item() == 3
    assert tp.fft.hfft(x, norm=None)[0].item() == 4


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (lambda x: tp.fft.fft(x, n=0), ValueError, "1 point or more, not 0"),
        (lambda x: tp.fft.fft(x[:0]), ValueError, "1 point or more, not 0"),
        (lambda x: tp.fft.irfft(x[:1]), ValueError, "1 point or more, not 0"),
        (lambda x: tp.fft.fftfreq(0), ValueError, "1 point or more, not 0"),
        (lambda x: tp.fft.fft(x[0]), ValueError, "needs rank 1 or more"),
        (lambda x: tp.fft.fft(x, axis=1), IndexError, "axis 1"),
        (lambda x: tp.fft.hfft(x, norm="none"), ValueError, "norm must be backward, ortho or"),
        (lambda x: tp.fft.fftn(x, s=(2, 2), axes=(0,)), ValueError, "2 lengths"),
        (lambda x: tp.fft.rfftn(x, axes=()), ValueError, "at least one axis"),
        (lambda x: tp.fft.rfft(tp.fft.fft(x)), TypeError, "takes floats, not complex128"),
        (lambda x: tp.fft.fftfreq(2, dtype=tp.int8), TypeError, "real floats, not int8"),
        (lambda x: tp.fft.fft(x, n=2**62), MemoryError, "more than 2.63 bytes"),
    ],
)
def test_refusals(function, error, cause):
    with pytest.raises(error, match=cause):
        function(tp.ones(4))


@on_every_cpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_a_signal_gives_the_same_bits_alone_and_among_others(cpu, name, dtype, rng):
    if name != "rfft":
        dtype = np.result_type(dtype, np.complex64)
    for n in (1, 2, 15, 64, 211):
        for shape, axis in [((3, 64), 1), ((37, 64), 1), ((64, 21), 0), ((5, 64, 7), 1)]:
            a = sample(rng, shape, dtype)
            compare(name, a, cpu, axis=axis, n=n)
            together = np.moveaxis(call(cpu, f"fft.{name}", a, axis=axis, n=n), axis, -1)
            last = (-1,) * (a.ndim - 1)
            alone = call(cpu, f"fft.{name}", np.moveaxis(a, axis, -1)[last], n=n)
            assert np.array_equal(together[last], alone), (n, shape)


@pytest.mark.threads
def test_a_plan_is_reused_only_for_the_same_transform(rng):
    a = rng.standard_normal((20, 12))

    def transform_in_turn(_):
        for rows, n, norm in [(1, 9, None), (1, 12, None), (1, 12, "ortho"), (20, 12, "ortho")]:
            for _ in range(2):
                compare("fft", a[:rows], "cpu", n=n, norm=norm)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(transform_in_turn, range(30)))
