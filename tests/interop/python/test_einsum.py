"""`tp.einsum` against NumPy."""

import re

import numpy as np
import pytest

import tensorplug as tp


def random_call(rng):
    """Subscripts with repeated labels, ellipses, broadcast and empty axes, and their arrays."""
    letters = list("abZd")
    sizes = dict(
        zip(letters, rng.choice([0, 1, 2, 3, 4], 4, p=[0.04, 0.12] + [0.28] * 3), strict=True)
    )
    dtype = rng.choice(["float64", "int8", "bool", "complex128", "mixed"])
    parts, arrays = [], []
    for _ in range(rng.integers(1, 5)):
        labels = list(rng.choice(letters, rng.integers(0, 4)))
        own = {label: 1 if rng.random() < 0.1 else size for label, size in sizes.items()}
        shape = [own[label] for label in labels]
        if rng.random() < 0.3:
            place = rng.integers(len(labels) + 1)
            labels.insert(place, "...")
            shape[place:place] = [rng.choice([n, 1]) for n in (2, 3)][rng.integers(3) :]
        values = rng.integers(-3, 4, shape) * (1 + 2j if dtype == "complex128" else 1)
        parts.append("".join(labels))
        arrays.append(np.asarray(values, rng.choice(["f4", "i2"]) if dtype == "mixed" else dtype))
    subscripts = ", ".join(parts)
    if rng.random() < 0.7:
        kept = [label for label in letters if label in subscripts and rng.random() < 0.5]
        subscripts += "->" + "".join(rng.permutation([*kept, "..."]))
    return subscripts, arrays


def test_random_subscripts(device, rng):
    for _ in range(400):
        subscripts, arrays = random_call(rng)
        expected = np.einsum(subscripts, *arrays)
        result = tp.einsum(subscripts, *(tp.asarray(array, device=device) for array in arrays))
        np.testing.assert_array_equal(np.asarray(result), expected, subscripts, strict=True)


def test_lists_of_labels_and_keywords(rng):
    a, b = rng.integers(9, size=(5, 2, 3)), rng.integers(9, size=(3, 4))
    for call in (a, [..., 30, 1], b, [1, 2]), (a, [0, 1, 2], b, [2, 3], [3, 0]):
        assert tp.einsum(*call).tolist() == np.einsum(*call).tolist()
    small = tp.full(3, 100, dtype=tp.int8)
    assert tp.einsum("i,i", small, small, dtype="int32", optimize=True).item() == 30000


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk,k->i", [(900, 2), (2, 900), (900,)]),
        ("id,jd,je->ie", [(900, 2), (900, 2), (900, 2)]),
        ("i,j,ik,jk->", [(900,), (900,), (900, 2), (900, 2)]),
        ("i,j->i", [(900,), (900,)]),
    ],
)
def test_nothing_between_the_products_is_large(subscripts, shapes):
    program = tp.jit(tp.einsum).ir(subscripts, *(tp.TensorSpec(s, "float32") for s in shapes))
    assert "900" in program
    assert not re.search(r"900, ?900|810000", program)


def test_halves_do_not_overflow_between_the_steps():
    large, small = tp.full(1024, 256, dtype="float16"), tp.full(1, 2.0**-14, dtype="float16")
    assert tp.einsum("i,j->", large, small).item() == 16
    result = tp.einsum("i,i,j->", large, large, small)
    assert (result.dtype, result.item()) == (tp.float16, 4096)


def test_a_dtype_that_would_drop_fractions_is_refused():
    with pytest.raises(TypeError, match="einsum: a product of float64 does not fit"):
        tp.einsum("i,i", tp.ones(2), tp.ones(2), dtype="int32")


def test_gradients_and_jit(rng):
    a, b = rng.normal(size=(2, 3, 3)), rng.normal(size=(3, 4))
    tp.check_gradients(tp.jit(lambda a, b: tp.einsum("bii,ik,jk->bj", a, b, b)), (a, b))


def test_uneven_shards(rng):
    a, b = rng.normal(size=(5, 2, 3)), rng.normal(size=(3, 4))
    x = tp.shard(tp.asarray(a), device="parallel(cpu, cpu)", axis=0)
    result = tp.unshard(tp.einsum("bij,jk->bik", x, b), axis=0)
    np.testing.assert_allclose(np.asarray(result), a @ b)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("ij",), "at least one tensor"),
        (("ij,jk", (2, 3)), "names 2 tensors, not 1"),
        (("i", (2, 3)), r"'i' does not fit a tensor of shape \(2, 3\)"),
        (("...ijk", (2, 3)), "does not fit"),
        (("i1", (2, 3)), "must be letters"),
        (("i..j", (2, 3)), "must be letters"),
        (("ij->i->j", (2, 3)), "must be letters"),
        (("ii", (2, 3)), "'i' of shape .* differ"),
        (("ij,jk", (2, 3), (2, 3)), "'j' have lengths 3 and 2"),
        (("...,...", (2,), (3,)), "have lengths 2 and 3"),
        (("ij->ii", (2, 3)), "'i' twice"),
        (("ij->k", (2, 3)), "'k' but no input has"),
        (("i...->i", (2, 3)), "needs a '...' too"),
        (((2,), [52]), "labels from 0 to 51"),
        (((2,), "i"), "labels from 0 to 51"),
    ],
)
def test_bad_subscripts(call, message):
    with pytest.raises(ValueError, match=f"einsum: .*{message}"):
        tp.einsum(*(tp.ones(each) if isinstance(each, tuple) else each for each in call))
