"""Return ranking: a planner needs the order of returns, and not their level."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.models.objectives.windows import Counts, in_other_view
from reverie.ops.transforms import masked_mean

_MOST_STEPS = 12


def ranking_loss(
    predicted: Float[Array, "time batch"], rewards: Float[Array, "time batch"], counts: Counts, views: int
) -> Float[Array, ""]:
    """The mean of max(0, (R_i - R_j) - (P_i - P_j)) over pairs of windows whose true sums have R_i > R_j.

    P_j comes from the other view. Only windows that last for the whole sum take part.
    """
    predicted, rewards, counts = predicted[:_MOST_STEPS], rewards[:_MOST_STEPS], counts[:_MOST_STEPS][-1]
    true_gaps = jnp.subtract.outer(rewards.sum(axis=0), rewards.sum(axis=0))
    gaps = jnp.subtract.outer(predicted.sum(axis=0), in_other_view(predicted, views).sum(axis=0))
    return masked_mean(jax.nn.relu(true_gaps - gaps), jnp.outer(counts, counts) * (true_gaps > 0))
