"""Takes nested lists, tuples, namedtuples, dicts and dataclasses apart, and joins them again.

Anything else is a leaf: None too, and a dataclass that holds no tensor. Dicts keep their order.
A dataclass is made again from its attributes, without a call of `__init__`.
"""

from __future__ import annotations

from tensorplug._core import Variable, attributes_of, nesting_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterator
    from typing import Any, TypeAlias

    # Hashable. None for a leaf, and otherwise the container's type, its keys with their
    # types if it is a dict or a dataclass, and the structure of each item.
    Structure: TypeAlias = (
        "tuple[Any, tuple[tuple[type, Any], ...] | None, tuple[Structure, ...]] | None"
    )

MAX_DEPTH = 64
_SEQUENCE, _MAPPING, _DATACLASS = 1, 2, 3  # What nesting_of gives for a container.


def flatten(tree: object, caller: str) -> tuple[list[Any], Structure]:
    """Returns the leaves, in order, and the structure. `caller` starts any error's message."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, MAX_DEPTH, caller, False)


def flatten_sources(tree: object, caller: str) -> tuple[list[Any], list[Any], Structure]:
    """As `flatten`, for what is to be differentiated. It takes every dataclass apart.

    The second list is the first with None for each setting: a leaf that stands beside tensors
    in a dataclass, and is no tensor, array or variable itself.
    """
    leaves: list[Any] = []
    structure = _flatten(tree, leaves, MAX_DEPTH, caller, True)
    sources = leaves.copy()
    for span in _dataclass_spans(structure, 0):
        arrays = [leaf if _is_array(leaf) else None for leaf in leaves[span]]
        if any(array is not None for array in arrays):
            sources[span] = arrays
    return leaves, sources, structure


def unflatten(structure: Structure, leaves: list[Any]) -> Any:
    """Undoes `flatten`."""
    return _build(structure, iter(leaves))


def leaves_like(structure: Structure, tree: Any, caller: str) -> list[Any]:
    """Returns what `tree` has where `structure` has leaves, even if that is a container.

    Lists and tuples stand for each other, and dicts may be in any order.
    """
    if structure is None:
        return [tree]
    kind, keys, children = structure
    if keys is None:
        if not isinstance(tree, (list, tuple)) or len(tree) != len(children):
            raise ValueError(f"{caller}: expected {len(children)} items, got {_describe(tree)}")
        items = tree
    elif not issubclass(kind, dict):
        if not isinstance(tree, kind):
            raise ValueError(f"{caller}: expected a {kind.__name__}, got {_describe(tree)}")
        items = [getattr(tree, name) for _, name in keys]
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


class Template:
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
) -> tuple[list[Any], Template]:
    """Splits the result of `flatten` into the leaves of `kinds` and a template of the rest."""
    taken, places, rest = [], [], leaves.copy()
    for place, leaf in enumerate(leaves):
        if isinstance(leaf, kinds):
            taken.append(leaf)
            places.append(place)
            rest[place] = None
    return taken, Template(structure, places, rest)


def _flatten(
    tree: Any, leaves: list[Any], room: int, caller: str, every_dataclass: bool
) -> Structure:
    kind = type(tree)
    nesting = nesting_of(tree)
    if (every_dataclass or nesting == _DATACLASS) and (fields := attributes_of(tree)) is not None:
        tree, nesting = fields, _MAPPING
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
    children = [_flatten(item, leaves, room - 1, caller, every_dataclass) for item in items]
    return kind, keys, tuple(children)


def _dataclass_spans(structure: Structure, start: int) -> Generator[slice, None, int]:
    """Yields where the leaves of each outermost dataclass are. Returns where all leaves end."""
    if structure is None:
        return start + 1
    kind, keys, children = structure
    if keys is not None and not issubclass(kind, dict):
        end = start + count_leaves(structure)
        yield slice(start, end)
        return end
    for child in children:
        start = start + 1 if child is None else (yield from _dataclass_spans(child, start))
    return start


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, Variable) or hasattr(type(leaf), "__dlpack__")


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_build(child, leaves) for child in children]
    if keys is None:
        return kind(items) if kind is tuple or kind is list else kind._make(items)
    pairs = zip([key for _, key in keys], items, strict=True)
    if issubclass(kind, dict):
        return kind(pairs)
    instance = object.__new__(kind)
    for name, item in pairs:
        object.__setattr__(instance, name, item)
    return instance


def _describe(tree: object) -> str:
    if isinstance(tree, dict):
        return f"one with keys {list(tree)}"
    if isinstance(tree, (list, tuple)):
        return f"a {type(tree).__name__} of {len(tree)}"
    return type(tree).__name__
