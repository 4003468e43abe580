"""Fuzzes the subscripts of einsum, against NumPy."""

import random

import numpy as np

import tensorplug as tp

PIECES = [*"iijjkkZ,,. ->1\0é", "...", "...", "->", "->"]


def test_any_text_is_refused_or_means_what_it_does_to_numpy():
    refusals = []
    for seed in range(20000):
        rng = random.Random(seed)
        text = "".join(rng.choices(PIECES, k=rng.randrange(8)))
        ranks = [rng.randrange(4) for _ in range(text.count(",") + 1)]
        arrays = [np.arange(2**rank).reshape([2] * rank) for rank in ranks]
        try:
            found = tp.einsum(text, *map(tp.asarray, arrays))
        except ValueError as error:
            refusals.append(str(error))
            continue
        # NumPy allows no space inside "..." or "->".
        assert found.tolist() == np.einsum(text.replace(" ", ""), *arrays).tolist(), text
    assert 0 < len(refusals) < 19500
    assert [text for text in refusals if not text.startswith("einsum: ")] == []
