"""Few-shot learners: tell new classes of pictures apart from a few examples of each.

The names in `__all__` are public. Every submodule is internal.
"""

import importlib
from typing import Any

__all__ = ["load", "read_classes", "train"]

# Imported at first use, so that `reverie fewshot --help` waits for neither NumPy nor JAX.
_HOMES = {
    "load": "reverie.fewshot.model",
    "read_classes": "reverie.fewshot.classes",
    "train": "reverie.fewshot.training",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'reverie.fewshot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
