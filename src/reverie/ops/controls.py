"""Mathematics of an agent's action vector: continuous values in [-1, 1], then a one-hot group for each choice."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from reverie.core import Controls

Actions = Float[Array, "*batch action"]
Legal = Bool[Array, "*#batch action"] | None
"""Which options may be chosen, or None where the problem has no mask."""

# Minus infinity would give NaN in an entropy.
_ILLEGAL = -1e30


def by_kind(
    controls: Controls, continuous: Callable[..., Array], choice: Callable[..., Array], *arrays: Array
) -> Shaped[Array, "..."]:
    """Apply one function to the arrays' continuous values and another to each of their choices; join the results."""
    parts = [(continuous, slice(controls.continuous))] if controls.continuous else []
    parts += [(choice, group) for group in controls.groups]
    return jnp.concatenate([apply(*(each[..., part] for each in arrays)) for apply, part in parts], axis=-1)


def likeliest(preferences: Float[Array, "*batch options"]) -> Float[Array, "*batch options"]:
    options = jnp.arange(preferences.shape[-1])
    return (jnp.argmax(preferences, axis=-1, keepdims=True) == options).astype(preferences.dtype)


def sample_one_hot(
    logits: Float[Array, "*#batch options"], noise: Float[Array, "*batch options"]
) -> Float[Array, "*batch options"]:
    """A one-hot sample, from standard normal noise. Zero noise gives the likeliest."""
    return likeliest(with_gumbel_noise(logits, noise))


def with_gumbel_noise(
    logits: Float[Array, "*#batch options"], noise: Float[Array, "*batch options"]
) -> Float[Array, "*batch options"]:
    """The standard normal noise is turned into Gumbel noise, so the highest result is a sample of the softmax."""
    return logits - jnp.log(-jnp.log(jnp.clip(jax.scipy.special.ndtr(noise), 1e-7, 1 - 1e-7)))


def last_action(controls: Controls, action: Actions, is_first: Bool[Array, "*batch"]) -> Actions:
    """The action that the next may differ from. An episode starts from the rest action."""
    if controls.rest is None:
        return action
    return jnp.where(is_first[..., None], jnp.pad(jnp.array(controls.rest), (0, sum(controls.choices))), action)


def within_reach(controls: Controls, wanted: Actions, last: Actions) -> Actions:
    """The nearest action to the wanted one within the rate limit. Gradients pass as if there were none."""
    if controls.max_change is None and not controls.switches:
        return wanted
    taken = wanted
    if controls.max_change is not None:
        reach = jnp.pad(jnp.array(controls.max_change), (0, sum(controls.choices)), constant_values=2.0)
        taken = jnp.clip(wanted, last - reach, last + reach)
    if controls.switches:
        is_switch = np.isin(np.arange(controls.size), controls.switches)
        taken = jnp.where(is_switch, jnp.where(wanted > 0, 1.0, -1.0), taken)
    return jax.lax.stop_gradient(taken) + (wanted - jax.lax.stop_gradient(wanted))


def feasible(
    controls: Controls, wanted: Float[Array, "time *batch action"], last: Float[Array, " action"]
) -> Float[Array, "time *batch action"]:
    """Sequences of actions after the rate limit."""
    if controls.max_change is None:
        return within_reach(controls, wanted, wanted)

    def follow(last: Array, target: Array) -> tuple[Array, Array]:
        action = within_reach(controls, target, last)
        return action, action

    return jax.lax.scan(follow, jnp.broadcast_to(last, wanted.shape[1:]), wanted)[1]


def only_legal(controls: Controls, scores: Actions, legal: Legal) -> Actions:
    """Illegal options get a score that is never the highest, and no probability. A choice with no legal one is left."""
    if legal is None:
        return scores
    allowed = by_kind(controls, lambda each: each, lambda each: each | ~each.any(axis=-1, keepdims=True), legal)
    return jnp.where(allowed, scores, _ILLEGAL)


def best_legal(controls: Controls, preferences: Actions, legal: Legal) -> Actions:
    """The continuous values as they are, and for each choice the legal option that is preferred most."""
    return by_kind(controls, lambda values: values, likeliest, only_legal(controls, preferences, legal))
