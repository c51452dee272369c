"""Reverie learns a model of a system from pixels or sensor readings, and controls it by planning.

The names in `__all__` are the public surface. Every submodule is internal.
"""

from typing import TYPE_CHECKING, Any

from reverie.api import fit, load, make_env, read_episodes, train
from reverie.errors import ReverieError

if TYPE_CHECKING:
    from reverie.core import Episode

__version__ = "0.1.0"
__all__ = ["Episode", "ReverieError", "fit", "load", "make_env", "read_episodes", "train"]


def __getattr__(name: str) -> Any:
    # Episode needs NumPy, which `reverie --help` should not wait for.
    if name == "Episode":
        from reverie.core import Episode

        return Episode
    raise AttributeError(f"module 'reverie' has no attribute {name!r}")
