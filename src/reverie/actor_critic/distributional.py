"""Distributional Q-learning (C51; Bellemare et al., 2017), on atoms that may follow the size of the values.

With several choices, each has its own distributions, and all learn from the mean of their best (Tavakoli et al., 2018).
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from reverie.core import Controls, Spec
from reverie.nn.layers import MLP, filled, perceptron
from reverie.nn.naming import static, stored
from reverie.nn.text import Readers
from reverie.ops.controls import Legal, best_legal
from reverie.settings import Settings

Observations = Float[Array, "rows observations"]
Options = Float[Array, "rows options"]
Masses = Float[Array, "rows atoms"]

# Before any reward is seen, values are this close to 0. So nothing that is learned depends on the reward's scale.
_NARROWEST = 1e-12
_MARGIN, _LEAST_MARGIN, _LEAST_SHARE_USED = 0.2, 0.02, 0.4


class Span(eqx.Module):
    low: Float[Array, ""] = stored("low")
    high: Float[Array, ""] = stored("high")

    @staticmethod
    def around_zero(reach: float = 0.0) -> "Span":
        return Span(filled((), -reach or -_NARROWEST), filled((), reach or _NARROWEST))

    @property
    def width(self) -> Float[Array, ""]:
        return self.high - self.low

    def including(self, values: Float[Array, " values"]) -> "Span":
        return Span(jnp.minimum(self.low, values.min()), jnp.maximum(self.high, values.max()))

    def fitted_to(self, used: "Span", may_shrink: Bool[Array, ""]) -> "Span":
        """A change moves every value, which then has to be learned again. So there is none until it is needed."""
        room = jnp.minimum(used.low - self.low, self.high - used.high)
        is_unfit = (room < _LEAST_MARGIN * self.width) | (may_shrink & (used.width < _LEAST_SHARE_USED * self.width))
        fitted = Span(used.low - _MARGIN * used.width, used.high + _MARGIN * used.width)
        span: Span = jax.tree.map(lambda new, old: jnp.where(is_unfit, new, old), fitted, self)
        return span


class ReturnDistribution(NamedTuple):
    """What follows each of some transitions."""

    values: Float[Array, "rows atoms"]
    masses: Masses

    @property
    def means(self) -> Float[Array, " rows"]:
        return jnp.sum(self.values * self.masses, axis=-1)


class Critic(eqx.Module):
    network: MLP = stored("critic")
    readers: Readers = stored("texts")
    controls: Controls = static()
    atoms: int = static()

    def __init__(self, rng: np.random.Generator, observations: int, spec: Spec, settings: Settings) -> None:
        self.controls, self.atoms = spec.controls, settings.rainbow.atoms
        self.readers, width = Readers(rng, spec.texts, settings.text), settings.model.hidden_size
        sizes = [self.readers.size_after(observations), width, width, spec.action_size * self.atoms]
        self.network = perceptron(rng, sizes, 0.1)

    def logits(self, observations: Observations) -> Float[Array, "rows options atoms"]:
        return self.network(self.readers(observations)).reshape(len(observations), -1, self.atoms)

    def best(self, observations: Observations, legal: Legal) -> tuple[Options, Masses]:
        """The legal options of the highest mean, and the distribution of their return."""
        masses = jax.nn.softmax(self.logits(observations))
        best = best_legal(self.controls, masses @ np.linspace(-1, 1, self.atoms, dtype=np.float32), legal)
        return best, jnp.sum(masses * best[..., None], axis=1) / len(self.controls.choices)

    def losses(self, observations: Observations, action: Options, wanted: Masses) -> Float[Array, " rows"]:
        """The cross-entropy, as a mean over the choices."""
        logits = self.logits(observations) * action[..., None]
        logs = [jax.nn.log_softmax(logits[:, group].sum(axis=1)) for group in self.controls.groups]
        return -jnp.sum(wanted * sum(logs), axis=-1) / len(logs)


def project_onto_atoms(
    values: Float[Array, "*batch moved"], masses: Float[Array, "*batch moved"], atoms: Float[Array, " atoms"]
) -> Float[Array, "*batch atoms"]:
    """Each mass goes to the atoms with the weights max(0, 1 - |value - atom| / spacing), or to the nearer end."""
    last = len(atoms) - 1
    places = jnp.clip((values - atoms[0]) / (atoms[-1] - atoms[0]) * last, 0, last)
    weights = jnp.maximum(0, 1 - jnp.abs(places[..., None] - jnp.arange(len(atoms))))
    return jnp.sum(masses[..., None] * weights, axis=-2)
