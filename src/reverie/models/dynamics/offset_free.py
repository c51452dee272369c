"""Any cell whose state shows the observations, with a lasting error of its forecasts allowed for."""

from typing import final

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.models.dynamics.base import Action, Belief, Cell, Embedding, Noise
from reverie.models.dynamics.disturbed import Disturbed
from reverie.nn.naming import static, stored


@final
class OffsetFree(Cell):
    """It averages the errors one step ahead, and forecasts as if each coming observation showed that error again.

    In a steady state its forecast is then exactly what is observed, whatever load acts and however wrong the model
    is. So a planner that reaches its goal in the model reaches it in the plant (Pannocchia and Rawlings, 2003).
    The average and a count of steps end the belief's memory.
    """

    cell: Cell = stored("cell")
    rate: float = static()
    starting_rows: int = static()
    """Errors before these are due to the unknown start."""

    def __init__(self, cell: Cell, rate: float, starting_rows: int) -> None:
        self.cell, self.rate, self.starting_rows = cell, rate, starting_rows
        self.latent_size, self.memory_size = cell.latent_size, cell.memory_size + cell.latent_size + 1

    @property
    def feature_size(self) -> int:
        return self.cell.feature_size

    def features(self, belief: Belief) -> Float[Array, "*batch features"]:
        return self.cell.features(self._unpack(belief)[0])

    def has_history(self, belief: Belief) -> Bool[Array, "*batch"]:
        return self.cell.has_history(self._unpack(belief)[0])

    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        inner, offset, rows = self._unpack(belief)
        prior = self.cell.predict(inner, action, noise)
        return _joined(self.cell.correct(prior, prior.sample + offset, noise), offset, rows)

    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        inner, offset, rows = self._unpack(prior)
        offset += jnp.where(rows >= self.starting_rows, self.rate * (embedding - prior.sample), 0)
        return _joined(self.cell.correct(inner, embedding, noise), offset, jnp.minimum(rows + 1, self.starting_rows))

    def _unpack(self, belief: Belief) -> tuple[Belief, Array, Array]:
        memory, offset, rows = jnp.split(belief.memory, [self.cell.memory_size, self.memory_size - 1], axis=-1)
        return belief._replace(memory=memory), offset, rows


def offset_places(cell: Cell) -> slice:
    """Where a belief's memory holds the offset, if it has one."""
    cell = cell.cell if isinstance(cell, Disturbed) else cell
    return slice(cell.cell.memory_size, cell.memory_size - 1) if isinstance(cell, OffsetFree) else slice(0)


def _joined(belief: Belief, *more: Array) -> Belief:
    return belief._replace(memory=jnp.concatenate([belief.memory, *more], axis=-1))
