"""Trees: arrays, numbers and None, nested in dicts, lists, tuples, named tuples and dataclasses."""

from collections.abc import Callable
from typing import Any

from rawkern._core import tree as _tree

__all__ = ["leaves", "map"]


def leaves(tree: object) -> list[Any]:
    """The arrays and numbers of a tree, in order. None is no leaf, and any other object is one.

    >>> rk.tree.leaves({"w": 1, "rest": [2, None, (3,)]})
    [1, 2, 3]
    """
    found: list[Any] = []
    _tree.flatten(tree, found)
    return [leaf for leaf in found if leaf is not None]


def map(fn: Callable[..., Any], *trees: object) -> Any:
    """A tree like the first of `trees`, with `fn` of the leaves that stand at the same place in each.

    A None in the first tree stays None. Trees that do not match raise ValueError before any call of `fn`.

    >>> rk.tree.map(lambda w, step: w - step, {"a": 5, "b": [7, None]}, {"b": [2, None], "a": 1})
    {'a': 4, 'b': [5, None]}
    """
    if not trees:
        raise TypeError("rk.tree.map takes a function and at least one tree")
    first: list[Any] = []
    structure = _tree.flatten(trees[0], first)
    others = [list(_tree.flatten_like(structure, it, f"tree {at}")) for at, it in enumerate(trees[1:], 2)]
    mapped = [None if each[0] is None else fn(*each) for each in zip(first, *others, strict=True)]
    return _tree.unflatten(structure, iter(mapped))
