"""Stable names for learned state, so that renaming an attribute cannot break a stored run."""

from collections.abc import Mapping
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Shaped

from reverie.errors import ReverieError

Tree = TypeVar("Tree")


def stored(name: str) -> Any:
    """A module's field, with the name that it has in checkpoints. Once released, that name never changes."""
    return eqx.field(metadata={"stored_as": name})


def static() -> Any:
    """A module's field that holds no array. It follows from the settings, so it is not stored."""
    return eqx.field(static=True)


def named_arrays(tree: Any) -> dict[str, Shaped[np.ndarray, "..."]]:
    """A copy of every array in the tree, by its stored name."""
    return {_name(tree, path): np.array(leaf) for path, leaf in jax.tree.leaves_with_path(jax.device_get(tree))}


def stored_names(tree: Any) -> Any:
    """The tree, with each array's stored name in its place."""
    return jax.tree.map_with_path(lambda path, _: _name(tree, path), tree)


def with_arrays(template: Tree, arrays: Mapping[str, Shaped[np.ndarray, "..."]]) -> Tree:
    """The template's structure and layout, filled with the named arrays."""

    def fill(path: tuple[Any, ...], leaf: Any) -> jax.Array:
        name = _name(template, path)
        if name not in arrays or arrays[name].shape != leaf.shape:
            raise ReverieError(
                f"The checkpoint has no array {name!r} of shape {leaf.shape}, so it does not belong to "
                "these settings. Restore the run's own settings.json and checkpoints."
            )
        return jax.device_put(np.array(arrays[name], leaf.dtype), leaf.sharding if leaf.committed else None)

    return jax.tree.map_with_path(fill, template)


def _name(node: Any, path: tuple[Any, ...]) -> str:
    parts = []
    for key in path:
        if isinstance(key, jax.tree_util.GetAttrKey):
            # The user's own modules are stored by their attributes' names.
            field = getattr(node, "__dataclass_fields__", {}).get(key.name)
            parts.append(field.metadata.get("stored_as", key.name) if field else key.name)
            node = getattr(node, key.name)
        else:
            index = key.idx if isinstance(key, jax.tree_util.SequenceKey) else key.key
            parts.append(str(index))
            node = node[index]
    return "/".join(parts)
