"""Several cells that keep their own beliefs, and run as one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.models.dynamics.base import Action, Actions, Belief, Cell, Embedding, Embeddings, Filtered, Noise, Noises
from reverie.nn.layers import Linear
from reverie.nn.naming import stored
from reverie.nn.stacked import Stacked


@final
class Ensemble(Cell):
    """The members' beliefs, and their noise, lie side by side on the last axis. Its features are the lead's."""

    cells: Stacked = stored("members")

    @staticmethod
    def of(cells: Sequence[Cell]) -> "Ensemble":
        latent, memory = len(cells) * cells[0].latent_size, len(cells) * cells[0].memory_size
        return Ensemble(cells=Stacked.of(cells), latent_size=latent, memory_size=memory)

    @property
    def members(self) -> int:
        return self.cells.count

    @property
    def lead(self) -> Cell:
        return self.cells.first

    @property
    def feature_size(self) -> int:
        return self.cells.copies.feature_size

    @property
    def history(self) -> tuple[int, ...]:
        return self.cells.copies.history

    @property
    def cache_shape(self) -> tuple[int, int] | None:
        shape = self.cells.copies.cache_shape
        return shape and (shape[0], self.members * shape[1])

    def each(self, function: Callable[..., Any], *own: Any) -> Any:
        return self.cells.each(function, *own)

    def apart(self, joined: Any) -> Any:
        def split(values: Array) -> Array:
            return jnp.moveaxis(
                values.reshape(*values.shape[:-1], self.members, values.shape[-1] // self.members), -2, 0
            )

        return jax.tree.map(split, joined)

    def joined(self, apart: Any) -> Any:
        def join(values: Array) -> Array:
            return jnp.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], len(values) * values.shape[-1])

        return jax.tree.map(join, apart)

    def features(self, belief: Belief) -> Float[Array, "*batch features"]:
        return self.lead.features(self.of_lead(belief))

    def has_history(self, belief: Belief) -> Bool[Array, "*batch"]:
        return self.lead.has_history(self.of_lead(belief))

    def innovations(self, embeddings: Embeddings) -> Float[Array, "time-1 batch innovation"]:
        return self.lead.innovations(embeddings)

    def with_statistics(self, embeddings: Embeddings, mask: Bool[Array, "time batch"]) -> Cell:
        return replace(self, cells=Stacked(self.each(lambda cell: cell.with_statistics(embeddings, mask))))

    def action_layers(self) -> tuple[int, tuple[Linear, ...]]:
        return self.cells.copies.action_layers()

    def for_actions(self, scale: Float[Array, " action"], offset: Float[Array, " action"]) -> Cell:
        return replace(self, cells=Stacked(self.each(lambda cell: cell.for_actions(scale, offset))))

    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        return self._together(lambda cell, belief, noise: cell.predict(belief, action, noise), belief, noise)

    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        return self._together(lambda cell, prior, noise: cell.correct(prior, embedding, noise), prior, noise)

    def filter(self, embeddings: Embeddings, actions: Actions, noise: Noises, start: Belief | None = None) -> Filtered:
        return self._together(lambda cell, *own: cell.filter(embeddings, actions, *own), noise, start)

    def imagine(self, start: Belief, actions: Actions, noise: Noises) -> Belief:
        return self._together(lambda cell, start, noise: cell.imagine(start, actions, noise), start, noise)

    def loss(self, prior: Belief, posterior: Belief, free_nats: float, pull: float) -> Float[Array, "*batch"]:
        return self.each(lambda cell, *own: cell.loss(*own, free_nats, pull), *self.apart((prior, posterior))).mean(0)

    def _together(self, function: Callable[..., Any], *joined: Any) -> Any:
        return self.joined(self.each(function, *self.apart(joined)))
