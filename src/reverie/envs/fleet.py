"""The environments of one job, and where they are stepped: in this process, or in workers."""

import os
import threading
import time
from collections.abc import Callable, Sequence

import numpy as np

from reverie.envs.adapter import Env
from reverie.envs.batch import EnvBatch, IndependentBatch
from reverie.envs.interface import Interface
from reverie.envs.pool import WorkerPool
from reverie.envs.simulator import LocalSimulator, Order, Outcome, Simulator
from reverie.envs.source import EnvSource
from reverie.envs.vector import Vector
from reverie.envs.vector_batch import VectorBatch
from reverie.errors import ReverieError
from reverie.seeding import integer_for
from reverie.settings import EnvSettings
from reverie.stopwatch import Stopwatch

# Below this, starting workers and exchanging messages with them cost about what they save.
SLOW_DECISION_SECONDS = 0.01
_DECISIONS_TO_TIME, _FEWEST_DECISIONS, _ENOUGH_SECONDS = 8, 2, 1.0
_PATIENCE_WITH_FORK, _PATIENCE_AFRESH = 10.0, 60.0

_Log = list[tuple[Order, Outcome]]


class Fleet:
    """Environments to play in, and others for tests, so that episodes in flight are not disturbed.

    With `workers` left open, play starts in this process, so that timing it costs no extra step. If it proves slow,
    workers repeat it from the seed, and take over if they get the same outcomes.
    """

    def __init__(
        self,
        source: EnvSource,
        first: Env,
        interface: Interface,
        settings: EnvSettings,
        test_envs: int = 0,
        tell: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`first` is the one that was made to be measured. The source stays the caller's to close."""
        self._source, self._interface, self._tell = source, interface, tell
        self._pool = WorkerPool(source, interface)
        self._timed: list[_Logged] = []
        is_movable = not (source.is_instance or isinstance(first, Vector))
        self._count = settings.envs if is_movable else 1
        test_envs = min(test_envs, self._count)
        use = {"image_size": settings.image_size if interface.from_pixels else None, "cheap": settings.cheap_rendering}
        self._purposes = [use | {"filmed": index == self._count} for index in range(self._count + test_envs)]
        self.tests_share_envs = source.is_instance
        self._playing: list[Simulator] | Vector
        self._testing: list[Simulator] | Vector
        if is_movable and settings.workers:
            source.close()
            simulators = self._start_workers(min(settings.workers, self._count))
            self._playing, self._testing = simulators[: self._count], simulators[self._count :]
            return
        started = time.monotonic()
        envs = [first, *(source.make_for(**purpose) for purpose in self._purposes[1:])]  # type: ignore[arg-type]
        self._making_seconds = time.monotonic() - started
        self._playing = simulators_of(envs[: self._count], interface)
        self._testing = simulators_of(envs[self._count :], interface)
        if isinstance(self._playing, list) and settings.workers is None and min(self._count, cores()) > 1:
            self._timed = [_Logged(simulator) for simulator in self._playing]
            self._playing[:] = self._timed

    def batch(self, seed: int, purpose: str, stopwatch: Stopwatch | None = None) -> EnvBatch:
        return batch_of(self._playing, self._interface, self._width, seed, purpose, stopwatch, self._review)

    def test_batch(self, seed: int, purpose: str) -> EnvBatch:
        return batch_of(self._testing, self._interface, self._width, seed, purpose)

    @property
    def is_being_timed(self) -> bool:
        return bool(self._timed)

    def close(self) -> None:
        self._pool.close()

    @property
    def _width(self) -> int:
        return self._playing.size if isinstance(self._playing, Vector) else len(self._playing)

    def _start_workers(self, workers: int) -> list[Simulator]:
        try:
            return list(self._pool.start(workers, self._purposes))
        except BaseException:
            self._pool.close()
            raise

    def _review(self) -> None:
        if not self._timed:
            return
        costs = _decision_seconds([entry for each in self._timed for entry in each.log])
        rounds = len(costs) / self._count
        if rounds < _FEWEST_DECISIONS or (rounds < _DECISIONS_TO_TIME and sum(costs) < _ENOUGH_SECONDS):
            return
        assert isinstance(self._playing, list)
        timed, self._timed = self._timed, []
        self._playing[:] = [each.simulator for each in timed]
        if (cost := _usual(costs)) < SLOW_DECISION_SECONDS:
            return
        workers, slow = min(self._count, cores()), f"A decision takes the environment {1000 * cost:.0f} ms"
        if (repeated := self._repeated_in_workers(workers, timed)) is None:
            self._pool.close()
            self._tell(f"{slow}, but workers did not repeat its steps, so it stays here. Set workers to insist.")
            return
        simulators, log = repeated
        # Here it may only have been waiting for the interpreter, which the compiler and the updates hold too.
        if _usual(_decision_seconds(log)) < SLOW_DECISION_SECONDS:
            self._pool.close()
            return
        self._playing[:], self._testing = simulators[: self._count], simulators[self._count :]
        self._source.close()
        self._tell(f"{slow}, so it now runs in {workers} worker processes")

    def _repeated_in_workers(self, workers: int, timed: Sequence["_Logged"]) -> tuple[list[Simulator], _Log] | None:
        """None if they fail, differ or hang, as a library that relies on threads may after a fork."""
        spent = self._making_seconds + sum(outcome.seconds for each in timed for _, outcome in each.log)
        patience = _PATIENCE_WITH_FORK if self._pool.forks else _PATIENCE_AFRESH
        deadline = threading.Timer(patience + 4 * spent, self._pool.kill)
        deadline.start()
        try:
            simulators = self._start_workers(workers)
            past = [(remote, *entry) for remote, each in zip(simulators, timed, strict=False) for entry in each.log]
            for remote, order, _ in past:
                remote.send(order)
            log = [(order, remote.receive()) for remote, order, _ in past]
            agree = all(_agree(there, here) for (_, there), (*_, here) in zip(log, past, strict=True))
            return (simulators, log) if agree else None
        except ReverieError:
            return None
        finally:
            deadline.cancel()


def simulators_of(envs: Sequence[Env], interface: Interface) -> list[Simulator] | Vector:
    """For stepping in this process. A vector environment comes alone."""
    if envs and isinstance(envs[0], Vector):
        if envs[0].copies is None:
            return envs[0]
        envs = envs[0].copies
    return [LocalSimulator(env, interface) for env in envs]


def batch_of(
    simulators: list[Simulator] | Vector,
    interface: Interface,
    width: int,
    seed: int,
    purpose: str,
    stopwatch: Stopwatch | None = None,
    between_rounds: Callable[[], None] = lambda: None,
) -> EnvBatch:
    stopwatch = stopwatch or Stopwatch()
    if isinstance(simulators, Vector):
        return VectorBatch(simulators, integer_for(seed, purpose, 0), interface, stopwatch)
    seeds = [integer_for(seed, purpose, index) for index in range(len(simulators))]
    return IndependentBatch(simulators, seeds, interface, width, stopwatch, between_rounds)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Logged:
    """A simulator that remembers what it was told, and what came of it."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        self.log: _Log = []
        self._order = Order()

    def send(self, order: Order) -> None:
        self._order = order
        self.simulator.send(order)

    def receive(self) -> Outcome:
        self.log.append((self._order, self.simulator.receive()))
        return self.log[-1][1]


def _decision_seconds(log: _Log) -> list[float]:
    return [outcome.seconds for order, outcome in log if order.action is not None]


def _usual(seconds: list[float]) -> float:
    """First frames and a busy processor only add time, so the quicker ones are nearer the truth."""
    return sorted(seconds)[len(seconds) // 4]


def _agree(first: Outcome, second: Outcome) -> bool:
    same_ending = all(
        vars(first)[name] == vars(second)[name] for name in ("reward", "steps", "terminated", "truncated")
    )
    return same_ending and all(
        np.array_equal(rows, second.observation[name]) for name, rows in first.observation.items()
    )
