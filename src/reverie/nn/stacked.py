"""Copies of a module with weights of their own, which run as one."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from reverie.nn.naming import stored


class Stacked(eqx.Module):
    copies: Any = stored("copies")
    """One module, whose arrays all have a further leading axis."""

    @staticmethod
    def of(modules: Sequence[Any]) -> "Stacked":
        return Stacked(jax.tree.map(lambda *arrays: jax.device_put(np.stack(arrays)), *modules))

    @property
    def count(self) -> int:
        return len(jax.tree.leaves(self.copies)[0])

    @property
    def first(self) -> Any:
        return jax.tree.map(lambda each: each[0], self.copies)

    def each(self, function: Callable[..., Any], *own: Any) -> Any:
        """The function of each copy and of its row in the other arguments."""
        return jax.vmap(function)(self.copies, *own)
