"""How a learning rate changes over a run."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from reverie.core import Position
from reverie.nn.layers import filled
from reverie.nn.naming import stored
from reverie.settings import LearningSettings

_UPDATES_PER_CHECK, _CHECKS_KEPT = 100, 10


def scheduled(settings: LearningSettings, updates: Int[Array, ""], position: Position) -> Float[Array, ""] | float:
    """The share of its rate that an optimiser uses after so many updates: the warm-up's times the schedule's."""
    share = jnp.minimum((updates + 1) / settings.rate_warmup, 1) if settings.rate_warmup else 1.0
    if settings.rate_schedule == "constant":
        return share
    done = jnp.asarray(position.share)
    left = 1 - done if settings.rate_schedule == "linear" else 0.5 + 0.5 * jnp.cos(jnp.pi * done)
    return share * (settings.least_rate_share + (1 - settings.least_rate_share) * left)


class Plateau(eqx.Module):
    """Lowers a rate whenever the mean loss since the last check exceeds the mean of the checks before."""

    share: Float[Array, ""] = stored("share")
    total: Float[Array, ""] = stored("total")
    checks: Float[Array, " checks"] = stored("checks")
    """The newest first, and 0 where there was none yet."""

    @staticmethod
    def empty() -> "Plateau":
        return Plateau(filled((), 1.0), filled(()), filled((_CHECKS_KEPT,)))

    def after(self, loss: Float[Array, ""], updates: Int[Array, ""], settings: LearningSettings) -> "Plateau":
        """`updates` counts the one that had this loss."""
        total, is_due = self.total + loss, updates % _UPDATES_PER_CHECK == 0
        mean, earlier = total / _UPDATES_PER_CHECK, jnp.minimum(updates // _UPDATES_PER_CHECK - 1, _CHECKS_KEPT)
        is_worse = is_due & (earlier > 0) & (mean * earlier > self.checks.sum())
        lowered = jnp.maximum(self.share * settings.plateau_factor, settings.least_rate_share)
        checks = jnp.where(is_due, jnp.concatenate([mean[None], self.checks[:-1]]), self.checks)
        return Plateau(jnp.where(is_worse, lowered, self.share), jnp.where(is_due, 0, total), checks)
