"""Einstein summation, as a series of matrix products."""

from __future__ import annotations

from collections import Counter
from itertools import combinations
from math import prod
from operator import index
from string import ascii_letters

from tensorplug import _core
from tensorplug._core import Tensor
from tensorplug._dtypes import BOOL, to_dtype
from tensorplug._operands import as_tensors, check_kind, widen_half
from tensorplug._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterable, Sequence
    from typing import Any

    from tensorplug._core import DTypeLike

    # A tensor, and a label for each axis. An axis of "..." is named by its place from the end.
    Term = tuple[Tensor, list[str]]

_LETTERS = sorted(ascii_letters)


def einsum(*operands: Any, dtype: DTypeLike | None = None, optimize: object = None) -> Tensor:
    """Multiplies tensors and sums over the axes whose labels the result lacks, as NumPy does.

    It takes subscripts such as "bij,jk->bik" and then the tensors, or each tensor followed by a
    list of integer labels. Tensors are always multiplied in pairs, in an order that keeps what
    is between them small, so `optimize` changes nothing.
    """
    subscripts, arrays = _subscripts_and_arrays(operands)
    tensors = as_tensors(arrays)
    inputs, output = _parse(subscripts, tensors)
    promoted = _core.result_type(tuple(tensors))
    common = promoted if dtype is None else to_dtype("einsum", dtype)
    check_kind("einsum", promoted, common)
    tensors = [x if x.dtype is common else ops.astype(x, common) for x in tensors]
    terms = [_diagonals(term) for term in zip(tensors, inputs, strict=True)]
    sizes = _sizes(terms)
    terms = [_without_broadcast_axes(term, sizes) for term in terms]
    uses = Counter([*output, *(label for _, labels in terms for label in labels)])
    shared = {label for label, count in uses.items() if count > 1}
    if len(terms) + (len(shared) < len(uses)) > 2:
        # There are several steps, and halves could overflow between them.
        terms = [(widen_half(x), labels) for x, labels in terms]
    terms = [_summed(term, shared) for term in terms]
    while len(terms) > 1:
        first, second = _best_pair(terms, uses, sizes)
        right, left = terms.pop(second), terms.pop(first)
        terms.append(_product(left, right, _kept(left[1], right[1], uses)))
        uses.subtract(left[1] + right[1])
        uses.update(terms[-1][1])
    result = _arranged(terms[0], output)
    return result if result.dtype is common else ops.astype(result, common)


def _subscripts_and_arrays(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if len(operands) < 2:
        raise ValueError("einsum: needs subscripts and at least one tensor")
    if isinstance(operands[0], str):
        return operands[0], operands[1:]

    def spelled(labels: Any) -> str:
        try:
            if all(label is ... or 0 <= index(label) < len(_LETTERS) for label in labels):
                return "".join("..." if label is ... else _LETTERS[label] for label in labels)
        except TypeError:
            pass
        raise ValueError(f"einsum: expected a list of labels from 0 to 51, got {labels!r}")

    inputs = ",".join(map(spelled, operands[1::2]))
    if len(operands) % 2 == 0:
        return inputs, operands[::2]
    return f"{inputs}->{spelled(operands[-1])}", operands[:-1:2]


def _parse(subscripts: str, tensors: list[Tensor]) -> tuple[list[list[str]], list[str]]:
    """Returns the labels of each tensor, and of the result."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    parts = given.split(",")
    for part in *parts, wanted:
        if not all(letter in ascii_letters for letter in part.replace("...", "", 1)):
            raise ValueError(f"einsum: {part!r} must be letters, with at most one '...'")
    if len(parts) != len(tensors):
        raise ValueError(f"einsum: {subscripts!r} names {len(parts)} tensors, not {len(tensors)}")
    inputs, widest = [], 0
    for part, x in zip(parts, tensors, strict=True):
        unnamed = x.ndim - len(part.replace("...", ""))
        if unnamed < 0 or (unnamed > 0 and "..." not in part):
            raise ValueError(f"einsum: {part!r} does not fit a tensor of shape {x.shape}")
        inputs.append(_labels(part, unnamed))
        widest = max(widest, unnamed)
    if not arrow:
        wanted = "..." + "".join(letter for letter in _LETTERS if given.count(letter) == 1)
    if widest > 0 and "..." not in wanted:
        raise ValueError(f"einsum: the result of {subscripts!r} needs a '...' too")
    for letter in wanted.replace("...", ""):
        if wanted.count(letter) > 1 or letter not in given:
            problem = "twice" if letter in given else "but no input has"
            raise ValueError(f"einsum: the result of {subscripts!r} has {letter!r} {problem}")
    return inputs, _labels(wanted, widest)


def _labels(part: str, unnamed: int) -> list[str]:
    before, _, after = part.partition("...")
    return [*before, *(f"...[{place}]" for place in range(-unnamed, 0)), *after]


def _diagonals(term: Term) -> Term:
    """Leaves one axis for each label."""
    x, labels = term
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            pair = first, labels.index(label, first + 1)
            if x.shape[pair[0]] != x.shape[pair[1]]:
                raise ValueError(f"einsum: the axes {label!r} of shape {x.shape} differ in length")
            x = ops.linalg_diagonal(ops.moveaxis(x, pair, (-2, -1)))
            labels = [other for axis, other in enumerate(labels) if axis not in pair] + [label]
    return x, labels


def _sizes(terms: list[Term]) -> dict[str, int | None]:
    sizes: dict[str, int | None] = {}
    for x, labels in terms:
        for label, length in zip(labels, x.shape, strict=True):
            known = sizes.setdefault(label, length)
            if known == 1:
                sizes[label] = length
            elif known is not None and length not in (1, known, None):
                raise ValueError(f"einsum: the axes {label!r} have lengths {known} and {length}")
    return sizes


def _without_broadcast_axes(term: Term, sizes: dict[str, int | None]) -> Term:
    x, labels = term
    axes = [axis for axis, length in enumerate(x.shape) if length == 1 != sizes[labels[axis]]]
    if not axes:
        return term
    return ops.squeeze(x, axes), [label for axis, label in enumerate(labels) if axis not in axes]


def _summed(term: Term, kept: Container[str]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    if not axes:
        return term
    x = ops.any(x, axis=axes) if x.dtype is BOOL else ops.sum(x, axis=axes, dtype=x.dtype)
    return x, [label for label in labels if label in kept]


def _kept(left: list[str], right: list[str], uses: Counter[str]) -> set[str]:
    """The labels of a pair that another term or the result has too."""
    return {label for label in left + right if uses[label] > (label in left) + (label in right)}


def _best_pair(
    terms: list[Term], uses: Counter[str], sizes: dict[str, int | None]
) -> tuple[int, int]:
    """Of the pairs that share a label, the one that frees most memory, and then costs least."""

    def size(labels: Iterable[str]) -> int:
        return prod(sizes[label] or 2 for label in labels)

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        left, right = terms[pair[0]][1], terms[pair[1]][1]
        growth = size(_kept(left, right, uses)) - size(left) - size(right)
        return set(left).isdisjoint(right), growth, size({*left, *right})

    return (0, 1) if len(terms) == 2 else min(combinations(range(len(terms)), 2), key=cost)


def _product(left: Term, right: Term, kept: set[str]) -> Term:
    batch = [label for label in left[1] if label in right[1] and label in kept]
    inner = [label for label in left[1] if label not in kept]
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]
    a, b = _arranged(left, batch + rows + inner), _arranged(right, batch + inner + columns)
    start, labels = len(batch), batch + rows + columns
    if not inner:
        a = ops.expand_dims(a, range(a.ndim, len(labels)))
        return a * ops.expand_dims(b, range(start, start + len(rows))), labels
    shape = (*a.shape[: start + len(rows)], *b.shape[start + len(inner) :])
    product = ops.matmul(_as_matrices(a, start, len(rows)), _as_matrices(b, start, len(inner)))
    return _reshaped(product, shape), labels


def _as_matrices(x: Tensor, start: int, count: int) -> Tensor:
    """Merges `count` axes from `start` on into rows, and the later ones into columns."""
    groups = x.shape[start : start + count], x.shape[start + count :]
    return _reshaped(x, (*x.shape[:start], *(None if None in g else prod(g) for g in groups)))


def _reshaped(x: Tensor, shape: tuple[int | None, ...]) -> Tensor:
    if x.shape != shape and shape.count(None) > 1:
        raise ValueError(
            f"einsum: in a step of shape {shape}, more than one length differs between the "
            "components or depends on the data"
        )
    return x if x.shape == shape else ops.reshape(x, [-1 if n is None else n for n in shape])


def _arranged(term: Term, order: list[str]) -> Tensor:
    x, labels = term
    return x if labels == order else ops.permute_dims(x, [labels.index(label) for label in order])
