"""A dynamics cell of your own: an RSSM whose memory is a residual network in place of a GRU.

Run it with `python examples/own_cell.py`. Then `reverie eval runs/own-cell --allow-code` scores it, from any folder
in which Python can import this file.
"""

import jax
import jax.numpy as jnp
import numpy as np

import reverie
from reverie.extend import MLP, Belief, Cell, Linear, ModelSettings, check_cell


class ResidualCell(Cell):
    """The memory moves by a learned residual, with no gates. Each sample of the latent feeds back into it."""

    residual: MLP
    prior: Linear
    posterior: MLP

    def __init__(
        self, rng: np.random.Generator, settings: ModelSettings, action: int, embedding: int, activation: str
    ) -> None:
        latent, memory, hidden = settings.latent_size, settings.memory_size, settings.hidden_size
        self.residual = MLP(rng, [memory + latent + action, hidden, memory], activation)
        self.prior = Linear(rng, memory, 2 * latent)
        self.posterior = MLP(rng, [memory + embedding, hidden, 2 * latent], activation)
        self.latent_size, self.memory_size = latent, memory

    def predict(self, belief: Belief, action: jax.Array, noise: jax.Array) -> Belief:
        inputs = jnp.concatenate([belief.memory, belief.sample, action], axis=-1)
        memory = jnp.tanh(belief.memory + self.residual(inputs))
        return Belief.drawn(self.prior(memory), noise, memory)

    def correct(self, prior: Belief, embedding: jax.Array, noise: jax.Array) -> Belief:
        outputs = self.posterior(jnp.concatenate([prior.memory, embedding], axis=-1))
        return Belief.drawn(outputs, noise, prior.memory)


if __name__ == "__main__":
    check_cell(ResidualCell)
    agent = reverie.train("Pendulum-v1", recipe="latent", cell=ResidualCell, steps=8000, out="runs/own-cell")
    print(agent)
