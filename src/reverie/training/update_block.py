"""A block of updates, which runs beside whatever the caller does next."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np
from jaxtyping import Shaped

from reverie.core import Batch, Position
from reverie.runtime import compiled
from reverie.runtime.sharding import Sharding


class UpdateBlock:
    """It works on a copy of the state, and from a thread, as JAX runs each thread's work in order."""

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

    def wait(self, carry_on: Callable[[], bool]) -> None:
        while wait(self._jobs, timeout=0.1).not_done:
            if not carry_on():
                # From the last, so that no update runs without the one before it.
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
        self._metrics.append(metrics)
        # With the next one already queued, XLA does not idle while this thread waits for the interpreter.
        jax.block_until_ready(self._metrics[-2:-1] if len(self._metrics) <= self._queued else metrics)
        self.seconds = time.monotonic() - self._started
