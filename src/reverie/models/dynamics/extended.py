"""What cells share that wrap another, and keep numbers of their own beside its memory."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reverie.models.dynamics.base import Belief, Cell, Embeddings
from reverie.nn.layers import Linear
from reverie.nn.naming import static, stored


class Extended(Cell):
    """The last `size` numbers of each embedding and of the belief's memory are its own, and the rest are `cell`'s."""

    cell: Cell = stored("cell")
    size: int = static()

    @property
    def cache_shape(self) -> tuple[int, int] | None:
        return self.cell.cache_shape

    def innovations(self, embeddings: Embeddings) -> Float[Array, "time-1 batch innovation"]:
        return self.cell.innovations(embeddings[..., : -self.size])

    def has_history(self, belief: Belief) -> Bool[Array, "*batch"]:
        return self.cell.has_history(self._inner(belief))

    def action_layers(self) -> tuple[int, tuple[Linear, ...]]:
        return self.cell.action_layers()

    def loss(self, prior: Belief, posterior: Belief, free_nats: float, pull: float) -> Float[Array, "*batch"]:
        return self.cell.loss(self._inner(prior), self._inner(posterior), free_nats, pull)

    def _inner(self, belief: Belief) -> Belief:
        return belief._replace(memory=belief.memory[..., : -self.size])


def outer(belief: Belief, own: Float[Array, "*batch size"]) -> Belief:
    return belief._replace(memory=jnp.concatenate([belief.memory, own], axis=-1))
