"""One episode in the environment's own terms, as it is played, logged or stored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from reverie.errors import ReverieError
from reverie.text import as_texts

# Rows whose durations differ by less than this share are of one rate.
RATE_TOLERANCE = 0.05


@dataclass(frozen=True, kw_only=True, eq=False)
class Episode:
    """T decisions and the T + 1 observations around them. Action t is taken at observation t."""

    observations: dict[str, Shaped[np.ndarray, "decisions+1 ..."]]
    actions: Shaped[np.ndarray, "decisions ..."]
    """In the environment's own units."""
    rewards: Float[np.ndarray, " decisions"] | None = None
    terminated: bool = False
    """The task ended. False where the recording was only cut off."""
    disturbances: dict[str, Shaped[np.ndarray, "decisions+1 ..."]] = field(default_factory=dict)
    """Measured inputs that nobody chooses. Like an action, row t's acts from observation t to the next."""
    dt: float | None = None
    """Seconds per environment step. A row lasts `dt * action_repeat`."""
    action_repeat: int | None = 1
    """None where a log does not say."""
    steps: int = 0
    """Environment steps executed; the last row may hold fewer than `action_repeat`. 0 means that none does."""
    starts_trial: bool = True
    """False where the episode goes on with the previous episode's task and belief."""
    task: int | None = None
    """Its index among the run's training tasks, followed by the test tasks."""
    dense_rewards: Float[np.ndarray, " decisions"] | None = None
    """Where the rewards are sparse, those to learn from."""
    players: Int[np.ndarray, " decisions+1"] | None = None
    legal_moves: Bool[np.ndarray, "decisions+1 moves"] | None = None
    is_partial: bool = False
    """The run stopped or restarted it before its end, so its return says little."""
    action_names: tuple[str, ...] = ()
    """One for each value of an action, where the log has names."""
    lacks_last_observation: bool = False
    """None was logged after the last action. The last row repeats the one before, and is not learned from."""
    has_unit_actions: bool = False
    """The actions are not in the environment's units: -1 and 1 stand for its bounds."""
    has_discrete_actions: bool = False
    """The actions are discrete, even if some of the whole numbers between them never occur."""
    action_space: Any = None
    observation_spaces: Mapping[str, Any] = field(default_factory=dict)
    """With `action_space`, the Gymnasium spaces that the log declares."""
    picture_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For pictures that were logged as something else than bytes, their black and white there."""

    def __post_init__(self) -> None:
        if not isinstance(self.observations, Mapping) or not self.observations:
            raise ReverieError('Observations must be a dict of arrays, such as {"state": array}.')
        observations = {name: _as_rows(rows) for name, rows in self.observations.items()}
        object.__setattr__(self, "observations", observations)
        object.__setattr__(self, "actions", np.atleast_1d(self.actions))
        object.__setattr__(self, "terminated", bool(self.terminated))
        object.__setattr__(self, "steps", self.steps or len(self) * (self.action_repeat or 1))
        if not isinstance(self.disturbances, Mapping) or self.disturbances.keys() & observations.keys():
            raise ReverieError("Disturbances must be a dict of arrays, under names that no observation has.")
        disturbances = {name: np.atleast_1d(rows) for name, rows in self.disturbances.items()}
        object.__setattr__(self, "disturbances", disturbances)
        for name, rows in (observations | disturbances).items():
            if len(rows) != len(self) + 1:
                raise ReverieError(
                    f"{'Observation' if name in observations else 'Disturbance'} {name!r} has {len(rows)} rows for "
                    f"{len(self)} actions. Give {len(self) + 1}: one before each action and one after the last."
                )
        object.__setattr__(self, "action_names", tuple(self.action_names))
        if self.action_names and len(set(self.action_names)) != (size := math.prod(self.actions.shape[1:])):
            raise ReverieError(f"action_names is {list(self.action_names)}. Give {size} different names, or none.")
        for name in ("rewards", "dense_rewards"):
            if (rewards := getattr(self, name)) is not None:
                object.__setattr__(self, name, np.asarray(rewards))
                if np.shape(rewards) != (len(self),):
                    raise ReverieError(
                        f"Rewards have shape {np.shape(rewards)} for {len(self)} actions. Give one number for each."
                    )

    def __len__(self) -> int:
        return len(self.actions)

    def part(self, start: int, stop: int) -> "Episode":
        """These decisions, with the observations around them."""
        return replace(
            self,
            observations={name: rows[start : stop + 1] for name, rows in self.observations.items()},
            disturbances={name: rows[start : stop + 1] for name, rows in self.disturbances.items()},
            actions=self.actions[start:stop],
            rewards=None if self.rewards is None else self.rewards[start:stop],
            dense_rewards=None if self.dense_rewards is None else self.dense_rewards[start:stop],
            terminated=self.terminated and stop == len(self),
            lacks_last_observation=self.lacks_last_observation and stop == len(self),
            steps=0,
            players=None,
            legal_moves=None,
        )

    @property
    def total_reward(self) -> float:
        return 0.0 if self.rewards is None else float(self.rewards.sum(dtype=np.float64))


def _as_rows(given: Any) -> Shaped[np.ndarray, "rows ..."]:
    rows = np.atleast_1d(given)
    texts = as_texts(rows)
    return rows if texts is None else texts
