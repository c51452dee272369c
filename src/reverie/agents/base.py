"""What every agent does. An agent is pure functions over its learned state and its carry."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.core import Batch, DataNeeds, Diagnostics, Spec, Step
from reverie.settings import Settings

Actions = Float[Array, "envs action"]
Metrics = dict[str, Float[Array, ""]]


@dataclass(frozen=True)
class Agent(ABC):
    """Learned state is a tree of arrays with stored names. The carry has one row for each environment."""

    spec: Spec
    settings: Settings

    @property
    def needs(self) -> DataNeeds:
        learning = self.settings.learning
        return DataNeeds(
            learning.batch_size,
            learning.window,
            learning.warmup_episodes,
            learning.warmup_hold,
            learning.updates_per_episode,
            learning.updates_per_decision,
        )

    @abstractmethod
    def init(self, rng: np.random.Generator) -> Any:
        """Fresh learned state."""

    @abstractmethod
    def update(self, state: Any, batch: Batch, key: PRNGKeyArray) -> tuple[Any, Metrics]: ...

    @abstractmethod
    def initial(self, state: Any, envs: int) -> Any:
        """The carry before any step."""

    @abstractmethod
    def act(
        self, state: Any, carry: Any, step: Step, key: PRNGKeyArray, explore: Float[Array, ""]
    ) -> tuple[Any, Actions]:
        """The next carry and actions in [-1, 1]. `explore` is 1 while collecting and 0 in tests."""

    @abstractmethod
    def diagnostics(self, state: Any, batch: Batch, context: int, key: PRNGKeyArray) -> Diagnostics: ...


def with_exploration(actions: Actions, key: PRNGKeyArray, std: Float[Array, ""]) -> Actions:
    return jnp.clip(actions + std * jax.random.normal(key, actions.shape), -1, 1)


def repeated(tree: Any, copies: int) -> Any:
    """The tree with a new leading axis."""
    return jax.tree.map(lambda each: jnp.broadcast_to(each, (copies, *each.shape)), tree)
