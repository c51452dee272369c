"""The parts of an agent that users name, to freeze them or to take them from another run."""

import re
from collections.abc import Collection
from typing import Any

import jax

from reverie.nn.naming import stored_names

# An observation's name may hold anything, so its layers are known by how a stored name ends.
_ENCODER = re.compile(r"/encoder/(layers/)?\d+/\w+$|/own_encoder/|/encoder/(word_vectors|gru/\w+/\w+)$")
_PARTS = {
    "contrast": "encoder",
    "can_terminate": "continuation",
    "curiosity": "probes",
    "task": "reward",
    "actor": "policy",
    "log_temperature": "policy",
    "log_std": "policy",
    "memory": "encoder",
    "texts": "encoder",
    "critic": "value",
    "critics": "value",
}


def part_of(name: str) -> str | None:
    """For a stored name. Statistics go with the part that depends on them, and an optimiser's moments with none."""
    _, kind, first, *_ = [*name.split("/"), "", ""]
    if kind not in ("weights", "statistics"):
        return None
    if first == "observations":
        return "encoder" if kind == "statistics" or _ENCODER.search(name) else "decoder"
    return _PARTS.get(first, first)


def with_parts_of(source: Any, tree: Any, parts: Collection[str], prefix: str) -> Any:
    """The tree, with these parts from the source. Its stored names follow the prefix."""
    if not parts:
        return tree
    return jax.tree.map(
        lambda name, theirs, ours: theirs if part_of(f"{prefix}/{name}") in parts else ours,
        stored_names(tree),
        source,
        tree,
    )
