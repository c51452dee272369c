"""An agent's learned state, with the replay that feeds it and the count of updates that it is owed."""

import math
from collections import defaultdict
from typing import Any

import jax

from reverie.agents import Agent
from reverie.core import Step
from reverie.data.loaders import Loader, Reread
from reverie.errors import ReverieError
from reverie.nn.naming import with_arrays
from reverie.runs.checkpoints import Checkpoint
from reverie.seeding import generator_for, key_for
from reverie.stopwatch import Stopwatch
from reverie.training import compiled
from reverie.training.averaging import Arrays, Average, to_learn_from


class Learner:
    def __init__(self, agent: Agent, seed: int, loader: Loader, checkpoint: Checkpoint | None) -> None:
        self.agent = agent
        self.state = agent.init(generator_for(seed, "weights"))
        if checkpoint:
            self.state = with_arrays(self.state, to_learn_from(checkpoint.arrays))
        self.updates = checkpoint.updates if checkpoint else 0
        self.updates_owed = checkpoint.updates_owed if checkpoint else 0.0
        self.knows_the_task = False
        self.is_sound = True
        """False while the state is half updated or has diverged, when it must not be saved."""
        self.loader = loader
        self._average = Average(
            agent.settings.learning.averaged_share,
            checkpoint.arrays if self.updates and checkpoint else {},
            self.updates,
        )
        self._carry = compiled.first_update_carry(agent, self.state)
        self._shapes: set[tuple[int, ...]] = set()
        self._seed = seed
        self._unlogged: defaultdict[str, list[float]] = defaultdict(list)

    @property
    def is_warm(self) -> bool:
        return len(self.loader) >= self.agent.needs.warmup_episodes

    @property
    def can_act(self) -> bool:
        """Whether its own actions are worth more than random ones."""
        return self.is_warm or self.knows_the_task

    @property
    def is_due(self) -> bool:
        return self.is_warm and self.updates_owed >= 1

    @property
    def arrays(self) -> Arrays:
        """What a checkpoint stores."""
        return self._average.to_store(self.state)

    @property
    def stored_state(self) -> Any:
        """What a checkpoint gives back, and so what is tested."""
        return with_arrays(self.state, self.arrays)

    def remember(self, steps: Step, reread: Reread) -> float:
        """Add an episode to replay, and say how many updates it earns."""
        self.loader.add(steps, reread)
        return self.agent.needs.updates_earned(len(self.loader), len(steps.reward) - 1)

    def update(self, stopwatch: Stopwatch) -> None:
        with stopwatch.timing("replay"):
            batch = self.loader.sample(generator_for(self._seed, "replay", self.updates))
        self.is_sound = False
        with stopwatch.timing("learning" if batch.mask.shape in self._shapes else "compiling"):
            key = key_for(self._seed, "update", self.updates)
            self.state, metrics, carry = compiled.update(self.agent, self.state, batch, key, self._carry)
            values = {name: float(value) for name, value in jax.device_get(metrics).items()}
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise ReverieError(
                f"Update {self.updates + 1} gave NaN or infinity in {', '.join(broken)}. Nothing was saved over "
                "the last checkpoint. Resume with a lower learning_rate."
            )
        self.is_sound = True
        self._shapes.add(batch.mask.shape)
        self._carry = self._carry and carry
        self.updates += 1
        self._average.follow(self.state, self.updates)
        self.updates_owed = max(self.updates_owed - 1, 0.0)
        for name, value in values.items():
            self._unlogged[name].append(value)

    def take_metrics(self) -> dict[str, float]:
        """Means over the updates since the last call."""
        means = {name: sum(values) / len(values) for name, values in self._unlogged.items()}
        self._unlogged.clear()
        return means
