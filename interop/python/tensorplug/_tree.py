"""Takes nested lists, tuples, namedtuples and dicts apart, and puts them together again.

Anything else is a leaf, None included. Dicts keep their order.
"""

from __future__ import annotations

from tensorplug._core import nesting_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, TypeAlias

    # Hashable. None for a leaf, and otherwise the container's type, its keys with their
    # types if it is a dict, and the structure of each item.
    Structure: TypeAlias = (
        "tuple[Any, tuple[tuple[type, Any], ...] | None, tuple[Structure, ...]] | None"
    )

MAX_DEPTH = 64
_SEQUENCE, _MAPPING = 1, 2  # What nesting_of gives for a container.


def flatten(tree: object, caller: str) -> tuple[list[Any], Structure]:
    """Returns the leaves, in order, and the structure. `caller` starts any error's message."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, MAX_DEPTH, caller)


def unflatten(structure: Structure, leaves: list[Any]) -> Any:
    """Undoes `flatten`."""
    return _build(structure, iter(leaves))


def leaves_like(structure: Structure, tree: Any, caller: str) -> list[Any]:
    """Returns what `tree` has where `structure` has leaves, even if that is a container.

    Lists and tuples stand for each other, and dicts may be in any order.
    """
    if structure is None:
        return [tree]
    _, keys, children = structure
    if keys is None:
        if not isinstance(tree, (list, tuple)) or len(tree) != len(children):
            raise ValueError(f"{caller}: expected {len(children)} items, got {_describe(tree)}")
        items = tree
    else:
        names = [key for _, key in keys]
        if not isinstance(tree, dict) or tree.keys() != set(names):
            raise ValueError(f"{caller}: expected a dict with keys {names}, got {_describe(tree)}")
        items = [tree[name] for name in names]
    return [
        leaf
        for child, item in zip(children, items, strict=True)
        for leaf in leaves_like(child, item, caller)
    ]


def count_leaves(structure: Structure) -> int:
    """Returns how many leaves a tree of that structure has."""
    return 1 if structure is None else sum(map(count_leaves, structure[2]))


class Frame:
    """A tree with its leaves of some kinds, usually tensors, taken out."""

    __slots__ = ("places", "rest", "structure")

    def __init__(self, structure: Structure, places: list[int], rest: list[Any]) -> None:
        self.structure = structure
        self.places = places  # Among the leaves.
        self.rest = rest  # The leaves, with None in those places.

    def fill(self, values: list[Any]) -> Any:
        """Returns the tree with the first of `values` in the places."""
        leaves = self.rest.copy()
        for place, value in zip(self.places, values, strict=False):
            leaves[place] = value
        return unflatten(self.structure, leaves)


def take_out(
    kinds: type | tuple[type, ...], leaves: list[Any], structure: Structure
) -> tuple[list[Any], Frame]:
    """Parts what `flatten` gave into the leaves of `kinds` and all else."""
    taken, places, rest = [], [], leaves.copy()
    for place, leaf in enumerate(leaves):
        if isinstance(leaf, kinds):
            taken.append(leaf)
            places.append(place)
            rest[place] = None
    return taken, Frame(structure, places, rest)


def _flatten(tree: Any, leaves: list[Any], room: int, caller: str) -> Structure:
    nesting = nesting_of(tree)
    if nesting == _SEQUENCE:
        keys, items = None, tree
    elif nesting == _MAPPING:
        keys, items = tuple([(type(key), key) for key in tree]), tree.values()
    else:
        leaves.append(tree)
        return None
    if room == 0:
        raise ValueError(
            f"{caller}: containers nest more than {MAX_DEPTH} deep, or one contains itself"
        )
    return type(tree), keys, tuple([_flatten(item, leaves, room - 1, caller) for item in items])


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_build(child, leaves) for child in children]
    if keys is not None:
        return kind(zip([key for _, key in keys], items, strict=True))
    return kind(items) if kind is tuple or kind is list else kind._make(items)


def _describe(tree: object) -> str:
    if isinstance(tree, dict):
        return f"one with keys {list(tree)}"
    if isinstance(tree, (list, tuple)):
        return f"a {type(tree).__name__} of {len(tree)}"
    return type(tree).__name__
