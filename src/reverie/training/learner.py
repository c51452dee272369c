"""An agent's learned state, with the replay that feeds it and the count of updates that it is owed."""

import math
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from reverie.agents import Agent
from reverie.core import PRIORITIES, Position, Step
from reverie.distributed.process_group import ProcessGroup
from reverie.envs.stepping.env_pool import cores
from reverie.errors import ReverieError
from reverie.jax_settings import jax_defaults
from reverie.nn.naming import with_arrays
from reverie.replay.loaders import Loader, Reread
from reverie.runs.checkpoints import Checkpoint
from reverie.runtime.averaging import Arrays, Average, to_learn_from
from reverie.runtime.code_cache import keep_compiled_code
from reverie.runtime.sharding import Sharding
from reverie.seeding import generator_for, key_for
from reverie.stopwatch import Stopwatch
from reverie.training.update_block import UpdateBlock

_ROUND_BYTES = 64 * 2**20
# A queued update cannot be cancelled, so a stop has to wait for it.
_LONGEST_QUEUED_SECONDS = 0.5
_LONGEST_TEAM_ROUND_SECONDS = 10.0


class Learner:
    """Updates run in a thread between `start` and `finish`. Until then, nothing that others can see has changed."""

    @jax_defaults()
    def __init__(
        self, agent: Agent, seed: int, loader: Loader, checkpoint: Checkpoint | None, process_group: ProcessGroup
    ) -> None:
        keep_compiled_code()
        self.process_group, self._sharding = process_group, Sharding(agent)
        self.agent = self._sharding.acting
        self.state = self._sharding.own(agent.init(generator_for(seed, "weights")))
        if checkpoint:
            self.state = with_arrays(self.state, to_learn_from(checkpoint.arrays, agent.settings.learning.freeze))
        self.updates = checkpoint.updates if checkpoint else 0
        self.updates_owed = checkpoint.updates_owed if checkpoint and not agent.needs.unroll else 0.0
        self.rows = 0
        """Decisions in replay."""
        self.knows_the_task = False
        self.is_sound = True
        """False once an update has diverged, when the last checkpoint is safer than the state."""
        self.seconds_per_update = 0.0
        self.loader = loader
        self.histograms: Arrays = {}
        """The values for them, from the last update."""
        learned = checkpoint.arrays if checkpoint and self.updates else {}
        self._average = Average(agent.settings.learning.averaged_share, learned, self.updates)
        self._carry = self._sharding.shared(agent.first_update_carry(self.state))
        self._shapes: set[tuple[int, ...]] = set()
        self._seed = seed
        row_bytes = sum(column.nbytes for column in agent.spec.blank_step(1).columns().values())
        self._batch_bytes = row_bytes * agent.needs.window * agent.needs.batch_size
        self._unlogged: defaultdict[str, list[float]] = defaultdict(list)
        self._thread = ThreadPoolExecutor(1)
        self._round: UpdateBlock | None = None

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
        before, self.rows = self.rows, self.rows + len(steps.reward) - 1
        needs, count = self.agent.needs, len(self.loader)
        return needs.updates_earned(count, before, self.rows) + needs.pretrain_updates * (
            count == needs.warmup_episodes
        )

    def start(self, most: int, stopwatch: Stopwatch, position: Callable[[int], Position]) -> int:
        """Say how many updates began. Their batches are drawn here, so they do not depend on when episodes arrive."""
        count = max(1, min(most, _ROUND_BYTES // self._batch_bytes))
        places = [
            position(number)._replace(updates=np.int32(number)) for number in range(self.updates, self.updates + count)
        ]
        if self.process_group.size > 1:
            with stopwatch.timing("waiting"):
                places = self._agreed(places)
        is_quick = 0 < self.seconds_per_update < _LONGEST_QUEUED_SECONDS
        self._round = UpdateBlock(self._sharding, self.state, self._carry, self._thread, (len(places) - 1) * is_quick)
        with stopwatch.timing("replay"):
            for number, place in enumerate(places, self.updates):
                batch = self.loader.sample(generator_for(self._seed, "replay", number))
                self._round.add(batch, key_for(self._seed, "update", number), place)
        return len(places)

    def _agreed(self, places: list[Position]) -> list[Position]:
        """The leader's clock counts. A team cannot drop updates when it is stopped, so slow ones go a few at a time."""
        told = np.array([self.seconds_per_update, *(place.share for place in places)], np.float32)
        seconds, *shares = self.process_group.all_gather(told)[0]
        most = max(1, int(_LONGEST_TEAM_ROUND_SECONDS / seconds)) if seconds else 1
        return [place._replace(share=share) for place, share in zip(places[:most], shares, strict=False)]

    @property
    def can_act_meanwhile(self) -> bool:
        """Two programs on several devices could each wait for a device that the other holds."""
        # On a single core, acting interrupts an update, and so holds up every other process in it.
        delays_the_process_group = self.process_group.size > 1 and cores() == 1 and jax.default_backend() == "cpu"
        return self.agent.settings.mesh.devices_per_process == 1 and not delays_the_process_group

    def wait(self, stopwatch: Stopwatch, carry_on: Callable[[], bool]) -> None:
        """Once `carry_on` says no, the updates that have not begun are dropped."""
        assert self._round
        with stopwatch.timing("learning" if self._round.shapes <= self._shapes else "compiling"):
            self._round.wait(lambda: carry_on() or self.process_group.size > 1)

    def finish(self, stopwatch: Stopwatch, carry_on: Callable[[], bool]) -> None:
        self.wait(stopwatch, carry_on)
        assert self._round
        done, rows, self._round = self._round, self._round.numbers, None
        for number, row in enumerate(rows, self.updates + 1):
            if broken := [name for name, value in row.items() if not math.isfinite(value)]:
                self.is_sound = False
                raise ReverieError(
                    f"Update {number} gave NaN or infinity in {', '.join(broken)}. Nothing was saved over "
                    "the last checkpoint. Resume with a lower learning_rate."
                )
            for name, value in row.items():
                self._unlogged[name].append(value)
        self.loader.take_back([each[PRIORITIES] for each in done.arrays if PRIORITIES in each])
        for arrays in done.arrays[-1:]:
            self.histograms = {name: each for name, each in arrays.items() if name != PRIORITIES}
        self._shapes |= done.shapes
        self.state, self._carry, self.updates = (
            self._sharding.gather_after_updates(done.state),
            done.carry,
            self.updates + len(rows),
        )
        self.updates_owed = max(self.updates_owed - len(rows), 0.0)
        self.seconds_per_update = done.seconds / len(rows) if rows else self.seconds_per_update
        self._average.update(self.state, self.updates)

    def take_metrics(self) -> dict[str, float]:
        """Means over the updates since the last call."""
        means = {name: sum(values) / len(values) for name, values in self._unlogged.items()}
        self._unlogged.clear()
        return means

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self.loader.close()
