"""Two losses of your own: a function, and a class with weights that learn beside the model's.

Run it with `python examples/own_loss.py`.
"""

import jax
import jax.numpy as jnp
import numpy as np

import reverie
from reverie.extend import MLP, Loss, LossInputs, WorldModel, check_loss


def smoothness(model: WorldModel, batch: LossInputs) -> jax.Array:
    """The features should change little from one step to the next. The result is [time - 1, batch]."""
    return jnp.mean((batch.features[1:] - batch.features[:-1]) ** 2, axis=-1)


class InverseDynamics(Loss):
    """Two features in a row should show the action that was taken between them."""

    network: MLP

    def __init__(self, rng: np.random.Generator, features: int, embedding: int, action: int) -> None:
        self.network = MLP(rng, [2 * features, 64, action], "silu")

    def __call__(self, model: WorldModel, batch: LossInputs) -> jax.Array:
        guess = self.network(jnp.concatenate([batch.features[:-1], batch.features[1:]], axis=-1))
        return jnp.mean((guess - batch.actions[1:]) ** 2, axis=-1)


def show(row: dict[str, float]) -> None:
    if "loss/smooth" in row:
        print(f"update {row['updates']:>5}: smooth {row['loss/smooth']:.4f}, inverse {row['loss/inverse']:.4f}")


if __name__ == "__main__":
    check_loss(smoothness)
    check_loss(InverseDynamics)
    losses = {"smooth": (smoothness, 0.1), "inverse": (InverseDynamics, 1.0)}
    reverie.train("Pendulum-v1", recipe="latent", losses=losses, steps=8000, out="runs/own-loss", callback=show)
