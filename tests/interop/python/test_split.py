"""`tp.split` against NumPy."""

import numpy as np
import pytest

import tensorplug as tp


@pytest.mark.parametrize(
    ("cuts", "axis"),
    [(2, 0), (3, -1), (1, 1), (np.int8(2), 1), ([], 0), ([1, 3], 1), ((5, 2, -1, 9), 1)],
)
def test_split(cuts, axis, device):
    array = np.arange(24).reshape(4, 6)
    expected = [part.tolist() for part in np.split(array, cuts, axis)]
    for given in cuts, np.asarray(cuts, int), tp.asarray(cuts, dtype=int):
        parts = tp.split(tp.asarray(array, device=device), given, axis)
        assert [part.tolist() for part in parts] == expected


def test_split_gives_views_and_refuses_bad_cuts():
    x = tp.zeros(4)
    tp.split(x, 2)[1][0] = 7
    assert x.tolist() == [0, 0, 7, 0]
    for count in 3, 0, -2:
        with pytest.raises(ValueError, match=f"split: cannot cut a length of 4 into {count}"):
            tp.split(x, count)
    for cuts in 2.0, [0.5], "2", None:
        with pytest.raises(TypeError, match="split: expected a count or a list"):
            tp.split(x, cuts)
    with pytest.raises(IndexError, match="split: axis 1"):
        tp.split(x, 2, axis=1)
