"""An agent's learned state, and its updates on batches from replay."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np
from jaxtyping import Shaped

from reverie.agents import Agent
from reverie.core import PRIORITIES, Batch, Position
from reverie.distributed.process_group import ProcessGroup
from reverie.envs.stepping.env_pool import cores
from reverie.errors import ReverieError
from reverie.jax_settings import jax_defaults
from reverie.nn.naming import named_arrays, with_arrays
from reverie.replay.loaders import Loader
from reverie.runs.checkpoints import Checkpoint
from reverie.runtime import compiled
from reverie.runtime.averaging import Arrays, Average, to_learn_from
from reverie.runtime.code_cache import keep_compiled_code
from reverie.runtime.sharding import Sharding
from reverie.seeding import generator_for, key_for
from reverie.stopwatch import Stopwatch

_BLOCK_BYTES = 64 * 2**20
# A queued update cannot be cancelled, so a stop has to wait for it.
_LONGEST_QUEUED_SECONDS = 0.5
_LONGEST_GROUP_BLOCK_SECONDS = 10.0


class UpdateBlock:
    """A block of updates on a copy of the state. It has its own thread, as JAX runs each thread's work in order."""

    def __init__(self, sharding: Sharding, state: Any, carry: Any, thread: ThreadPoolExecutor, queued: int) -> None:
        """The first `queued` updates do not wait for their own end before the next is handed to XLA."""
        self.state, self.carry = sharding.copy_for_updates(state, carry)
        self.shapes: set[tuple[int, ...]] = set()
        self.seconds = 0.0
        self._sharding, self._thread, self._queued, self._started = sharding, thread, queued, time.monotonic()
        self._jobs: list[Future[None]] = []
        self._metrics: list[dict[str, jax.Array]] = []

    def add(self, batch: Batch, key: compiled.RawKey, position: Position) -> None:
        self.shapes.add(batch.mask.shape)
        self._jobs.append(self._thread.submit(self._update, batch, key, position))

    def wait(self, should_continue: Callable[[], bool]) -> None:
        while wait(self._jobs, timeout=0.1).not_done:
            if not should_continue():
                # Cancel from the last one back, so that no update runs without the one before it.
                self._jobs = [job for job in reversed(self._jobs) if not job.cancel()]
        for job in self._jobs:
            job.result()

    @property
    def numbers(self) -> list[dict[str, float]]:
        """Each update's scalar metrics."""
        return [{name: float(value) for name, value in row.items() if not value.ndim} for row in self._metrics]

    @property
    def arrays(self) -> list[dict[str, Shaped[np.ndarray, "..."]]]:
        """Each update's other metrics."""
        return [{name: np.asarray(value) for name, value in row.items() if value.ndim} for row in self._metrics]

    def _update(self, batch: Batch, key: compiled.RawKey, position: Position) -> None:
        agent, batch = self._sharding.learning, self._sharding.batch(batch)
        key, position = self._sharding.shared((key, position))
        self.state, metrics, self.carry = compiled.update(agent, self.state, batch, key, self.carry, position)
        # On a GPU, each would otherwise be a separate wait when the block ends.
        self._metrics.append(jax.copy_to_host_async(metrics))
        # With the next one already queued, XLA does not idle while this thread waits for the interpreter.
        jax.block_until_ready(self._metrics[-2:-1] if len(self._metrics) <= self._queued else metrics)
        self.seconds = time.monotonic() - self._started


class Learner:
    """Updates run in a thread between `start` and `finish`. The state and the counts change only in `finish`."""

    @jax_defaults()
    def __init__(
        self, agent: Agent, seed: int, loader: Loader, checkpoint: Checkpoint | None, process_group: ProcessGroup
    ) -> None:
        keep_compiled_code()
        self.process_group, self._sharding = process_group, Sharding(agent)
        self.agent, self.needs = self._sharding.acting, agent.needs
        self.state = self._sharding.own(agent.init(generator_for(seed, "weights")))
        if checkpoint:
            self.state = with_arrays(self.state, to_learn_from(checkpoint.arrays, agent.settings.learning.freeze))
        self.updates = checkpoint.updates if checkpoint else 0
        self.knows_the_task = False
        """Pretrained weights can act from the start."""
        self.has_diverged = False
        self.seconds_per_update = 0.0
        self.loader = loader
        self.histograms: Arrays = {}
        """The arrays among the last update's metrics."""
        learned = checkpoint.arrays if checkpoint and self.updates else {}
        self._average = Average(agent.settings.learning.averaged_share, learned, self.updates)
        self._carry = self._sharding.shared(agent.first_update_carry(self.state))
        self._shapes: set[tuple[int, ...]] = set()
        self._seed = seed
        row_bytes = sum(column.nbytes for column in agent.spec.blank_step(1).columns().values())
        self._batch_bytes = row_bytes * agent.needs.window * agent.needs.batch_size
        self._unlogged: defaultdict[str, list[float]] = defaultdict(list)
        self._thread = ThreadPoolExecutor(1)
        self._block: UpdateBlock | None = None
        self._rewrites: list[Callable[[Arrays], Arrays]] = []

    @property
    def is_warm(self) -> bool:
        return len(self.loader) >= self.needs.warmup_episodes

    @property
    def can_act(self) -> bool:
        """Whether its own actions are worth more than random ones."""
        return self.is_warm or self.knows_the_task

    @property
    def arrays(self) -> Arrays:
        """What a checkpoint stores."""
        return self._average.to_store(self.state)

    @property
    def stored_state(self) -> Any:
        """The state as it would be loaded from a checkpoint. Tests use this one."""
        return with_arrays(self.state, self.arrays)

    def rewrite(self, change: Callable[[Arrays], Arrays]) -> None:
        """Change named arrays in the state and in its average, and in what any block under way will give."""
        self.state = with_arrays(self.state, change(named_arrays(self.state)))
        self._average.rewrite(change)
        self._rewrites += [change] if self._block else []

    def start(self, most: int, stopwatch: Stopwatch, position: Callable[[int], Position]) -> int:
        """Returns how many updates began. Batches are drawn here, so they do not depend on when episodes arrive."""
        count = max(1, min(most, _BLOCK_BYTES // self._batch_bytes))
        numbers = range(self.updates, self.updates + count)
        positions = [position(number)._replace(updates=np.int32(number)) for number in numbers]
        if self.process_group.size > 1:
            with stopwatch.timing("waiting"):
                positions = self._agree_on(positions)
        is_quick = 0 < self.seconds_per_update < _LONGEST_QUEUED_SECONDS
        queued = len(positions) - 1 if is_quick else 0
        self._block = UpdateBlock(self._sharding, self.state, self._carry, self._thread, queued)
        with stopwatch.timing("replay"):
            for number, at in enumerate(positions, self.updates):
                batch = self.loader.sample(generator_for(self._seed, "replay", number))
                self._block.add(batch, key_for(self._seed, "update", number), at)
        return len(positions)

    def _agree_on(self, positions: list[Position]) -> list[Position]:
        """Rank 0's clock counts. Several processes cannot drop updates at a stop, so slow ones go a few at a time."""
        own = np.array([self.seconds_per_update, *(at.share for at in positions)], np.float32)
        seconds, *shares = self.process_group.all_gather(own)[0]
        most = max(1, int(_LONGEST_GROUP_BLOCK_SECONDS / seconds)) if seconds else 1
        return [at._replace(share=share) for at, share in zip(positions[:most], shares, strict=False)]

    @property
    def can_act_meanwhile(self) -> bool:
        """Two programs on several devices could each wait for a device that the other holds."""
        # On a single core, acting interrupts an update, and so holds up every other process in it.
        delays_the_process_group = self.process_group.size > 1 and cores() == 1 and jax.default_backend() == "cpu"
        return self.agent.settings.mesh.devices_per_process == 1 and not delays_the_process_group

    def wait(self, stopwatch: Stopwatch, should_continue: Callable[[], bool]) -> None:
        """Once `should_continue` returns False, the updates that have not begun are dropped."""
        assert self._block
        with stopwatch.timing("learning" if self._block.shapes <= self._shapes else "compiling"):
            self._block.wait(lambda: should_continue() or self.process_group.size > 1)

    def finish(self, stopwatch: Stopwatch, should_continue: Callable[[], bool]) -> int:
        """Take over the block's weights. Returns how many updates it made."""
        self.wait(stopwatch, should_continue)
        assert self._block
        done, self._block = self._block, None
        rows, arrays = done.numbers, done.arrays
        for number, row in enumerate(rows, self.updates + 1):
            if broken := [name for name, value in row.items() if not math.isfinite(value)]:
                self.has_diverged = True
                raise ReverieError(
                    f"Update {number} gave NaN or infinity in {', '.join(broken)}. Nothing was saved over "
                    "the last checkpoint. Resume with a lower learning_rate."
                )
            for name, value in row.items():
                self._unlogged[name].append(value)
        self.loader.update_priorities([each[PRIORITIES] for each in arrays if PRIORITIES in each])
        if arrays:
            self.histograms = {name: each for name, each in arrays[-1].items() if name != PRIORITIES}
        self._shapes |= done.shapes
        self.state, self._carry = self._sharding.gather_after_updates(done.state), done.carry
        while self._rewrites:
            self.rewrite(self._rewrites.pop(0))
        self.updates += len(rows)
        self.seconds_per_update = done.seconds / len(rows) if rows else self.seconds_per_update
        self._average.update(self.state, self.updates)
        return len(rows)

    def take_metrics(self) -> dict[str, float]:
        """Means over the updates since the last call."""
        means = {name: sum(values) / len(values) for name, values in self._unlogged.items()}
        self._unlogged.clear()
        return means

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self.loader.close()
