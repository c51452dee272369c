"""Reverie learns a model of a system from pixels or sensor readings, and controls it by planning.

The names in `__all__` are the public surface. Every submodule but `extend` and `fewshot` is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from reverie.api import fit, load, make_env, read_episodes, train
from reverie.errors import ReverieError

if TYPE_CHECKING:
    from reverie import extend, fewshot
    from reverie.episode import Episode
    from reverie.metrics import ClassificationMetrics, RegressionMetrics, TextMetrics
    from reverie.uncertainty.layer import sample_last_layer

__version__ = "0.1.0"
__all__ = [
    "ClassificationMetrics",
    "Episode",
    "RegressionMetrics",
    "ReverieError",
    "TextMetrics",
    "extend",
    "fewshot",
    "fit",
    "load",
    "make_env",
    "read_episodes",
    "sample_last_layer",
    "train",
]

# These need NumPy, which `reverie --help` should not wait for.
_HOMES = {
    "ClassificationMetrics": "reverie.metrics",
    "Episode": "reverie.episode",
    "RegressionMetrics": "reverie.metrics",
    "TextMetrics": "reverie.metrics",
    "sample_last_layer": "reverie.uncertainty.layer",
}


def __getattr__(name: str) -> Any:
    if name in ("extend", "fewshot"):
        return importlib.import_module(f"reverie.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'reverie' has no attribute {name!r}")
