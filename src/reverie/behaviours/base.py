"""What every behaviour is: a policy and a value on the world model's features, with a way to learn them."""

from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.core import Batch, Controls
from reverie.models.dynamics import Belief
from reverie.models.objective import Metrics
from reverie.models.world_model import Features, WorldModel
from reverie.nn.heads import Numbers
from reverie.nn.optimiser import Optimiser, OptimiserState
from reverie.ops.controls import Actions, by_kind, likeliest
from reverie.settings import BehaviourSettings

_ROWS_TO_SETTLE = 2
# Far out on the tanh the actor would get no gradient, so it is pushed back from there.
_SATURATION, _SATURATION_WEIGHT = 1.5, 0.01


class Lesson(NamedTuple):
    """A batch as the world model has just seen it."""

    model: WorldModel
    batch: Batch
    posteriors: Belief

    @property
    def start_weights(self) -> Float[Array, "time batch"]:
        """A window's first beliefs have not seen how things move, as in play only an episode's first do."""
        steps, mask = self.batch
        is_settled = (jnp.arange(len(mask)) >= min(_ROWS_TO_SETTLE, len(mask) - 2))[:, None] | steps.is_first[0]
        return (mask & ~steps.is_terminal) * jnp.where(is_settled, 1, 0.01)


class Behaviour(eqx.Module):
    controls: eqx.AbstractVar[Controls]

    @abstractmethod
    def drive(self, features: Features) -> tuple[Actions, Actions]:
        """Continuous values before their tanh and the logits of choices; and the size of the noise on each."""

    @abstractmethod
    def value(self, features: Features, last: Actions) -> Numbers:
        """What following the policy from here is worth, in the units of `worth_of`."""

    @abstractmethod
    def learned(
        self, optimiser: OptimiserState, lesson: Lesson, carry: Any, key: PRNGKeyArray, settings: BehaviourSettings
    ) -> tuple["Behaviour", OptimiserState, Metrics, Any]:
        """After one more update of the world model."""

    def first_carry(self, features: int, rows: int) -> Any:
        """What `learned` starts from, for batches of up to so many rows."""
        return None

    def loss_for_model(self, lesson: Lesson, settings: BehaviourSettings) -> Float[Array, ""]:
        """What the behaviour adds to the world model's loss, as a function of the posteriors."""
        return jnp.zeros(())

    def action(self, features: Features) -> Actions:
        return by_kind(self.controls, jnp.tanh, likeliest, self.drive(features)[0])

    def descended(
        self, gradients: "Behaviour", optimiser: OptimiserState, settings: BehaviourSettings
    ) -> tuple["Behaviour", OptimiserState, Float[Array, ""]]:
        return Optimiser(settings.behaviour_learning_rate, epsilon=1e-8, clip_norm=10.0).step(
            self, gradients, optimiser
        )


def worth_of(model: WorldModel, scaled_rewards: Numbers, goes_on: Numbers, discount: float) -> tuple[Numbers, Numbers]:
    """The reward and discount of each arrival, in units that keep values near 1 for any task.

    Subtracting the mean reward is exact as long as termination is charged that mean for ever after.
    """
    mean, one_up = model.statistics.reward.unscale(jnp.array([0.0, 1.0]))
    unit = jnp.hypot(one_up - mean, model.statistics.can_terminate * mean)
    centred = (one_up - mean) * scaled_rewards
    return ((1 - discount) * centred - discount * (1 - goes_on) * mean) / unit, discount * goes_on


def saturation(drives: Actions) -> Float[Array, ""]:
    return _SATURATION_WEIGHT * jnp.mean(jax.nn.relu(jnp.abs(drives) - _SATURATION) ** 2)
