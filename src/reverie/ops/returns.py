"""Returns along a trajectory of states 0 to T. Index t holds what arrives on the step from t to t + 1."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def reach_weights(discounts: Float[Array, "time *batch"]) -> Float[Array, "time *batch"]:
    """The weight of step t as seen from state 0: the product of the discounts before t."""
    return jnp.cumprod(jnp.concatenate([jnp.ones_like(discounts[:1]), discounts[:-1]]), axis=0)


def discounted_return(
    rewards: Float[Array, "time *batch"], discounts: Float[Array, "time *batch"], final_value: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """G_0, where G_t = r_t + d_t G_(t+1) and G_T is `final_value`."""
    weights = reach_weights(discounts)
    return jnp.sum(weights * rewards, axis=0) + weights[-1] * discounts[-1] * final_value


def lambda_returns(
    rewards: Float[Array, "time *batch"],
    discounts: Float[Array, "time *batch"],
    next_values: Float[Array, "time *batch"],
    mixing: float,
) -> Float[Array, "time *batch"]:
    """G_t = r_t + d_t ((1 - lambda) v_(t+1) + lambda G_(t+1)) for t in [0, T), with G_T = v_T.

    Sutton and Barto (2018), equation 12.18. `next_values` covers states 1 to T.
    """

    def back_up(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        immediate, carried = step
        total = immediate + carried * later
        return total, total

    steps = (rewards + discounts * (1 - mixing) * next_values, discounts * mixing)
    return jax.lax.scan(back_up, next_values[-1], steps, reverse=True)[1]


def returns_ahead(
    rewards: Float[Array, "time *batch"],
    discounts: Float[Array, "time *batch"],
    mask: Bool[Array, "time *batch"],
    most: int,
) -> tuple[Float[Array, "time *batch"], Float[Array, "time *batch"], Int[Array, "time *batch"]]:
    """From each t: the discounted reward of n steps, the discount on what follows them, and n itself.

    n is `most`, or less where the mask or the trajectory ends sooner. Sutton and Barto (2018), equation 7.1.
    """

    def ahead(values: Array) -> Array:
        padded = jnp.pad(values, [(0, most - 1), *[(0, 0)] * (values.ndim - 1)])
        return jnp.stack([padded[first : first + len(values)] for first in range(most)])

    rewards, is_valid = ahead(rewards), ahead(mask)
    is_taken = jnp.stack([is_valid[: step + 1].all(axis=0) for step in range(most)])
    later = jnp.where(is_taken, ahead(discounts), 1)
    reward = jnp.sum(reach_weights(later) * jnp.where(is_taken, rewards, 0), axis=0)
    return reward, later.prod(axis=0), is_taken.sum(axis=0)


def generalised_advantages(
    rewards: Float[Array, "time *batch"],
    discounts: Float[Array, "time *batch"],
    values: Float[Array, "time+1 *batch"],
    is_step: Bool[Array, "time *batch"],
    mixing: float,
) -> Float[Array, "time *batch"]:
    """A_t = r_t + d_t v_(t+1) - v_t + lambda d_t A_(t+1), and 0 where no step leads from t to t + 1, as at a reset.

    Schulman et al. (2016), equation 16. An episode that is cut off keeps its last discount, and so its last value.
    """

    def back_up(later: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        error, discount, is_step = step
        advantage = jnp.where(is_step, error + mixing * discount * later, 0)
        return advantage, advantage

    errors = rewards + discounts * values[1:] - values[:-1]
    return jax.lax.scan(back_up, jnp.zeros_like(errors[0]), (errors, discounts, is_step), reverse=True)[1]
