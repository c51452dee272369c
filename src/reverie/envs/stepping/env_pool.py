"""The environments of one job, and where they are stepped: in this process, or in workers if they are slow."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from reverie.envs.adapter import Env
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.batch import EnvBatch, IndependentBatch, VectorBatch
from reverie.envs.stepping.simulator import Hardware, LocalSimulator, Order, Outcome, Simulator
from reverie.envs.stepping.worker_pool import WorkerPool
from reverie.envs.vector import Vector
from reverie.errors import ReverieError
from reverie.seeding import integer_for
from reverie.settings import EnvSettings
from reverie.stopwatch import Stopwatch

Simulators = list[Simulator] | Vector

# The first two resets are seeded, so that an environment can move to a worker at the second.
_SEEDED_RESETS = 2
# Below this, starting workers and exchanging messages with them cost about what they save.
SLOW_DECISION_SECONDS = 0.01
_ROUNDS_TO_TIME, _FEWEST_ROUNDS, _ENOUGH_SECONDS = 8, 2, 1.0
_PATIENCE_WITH_FORK, _PATIENCE_AFRESH = 10.0, 60.0


class EnvPool:
    """Environments to play in, and others for tests, so that episodes in flight are not disturbed."""

    def __init__(
        self,
        source: EnvSource,
        first: Env,
        env_spec: EnvironmentSpec,
        settings: EnvSettings,
        test_envs: int = 0,
        tell: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`first` is the one that was made to be measured. The source stays the caller's to close."""
        self.is_real = bool(settings.hardware)
        self.tests_share_envs = source.is_instance or self.is_real
        self._env_spec, self._pool = env_spec, WorkerPool(source, env_spec)
        self._handover: Handover | None = None
        if self.is_real:
            self._playing: Simulators = [Hardware(first, env_spec)]
            self._testing: Simulators = self._playing
            return
        is_movable = not (source.is_instance or isinstance(first, Vector))
        count = settings.envs if is_movable else 1
        use = {"image_size": settings.image_size if env_spec.from_pixels else None, "cheap": settings.cheap_rendering}
        purposes = [use | {"filmed": index == count} for index in range(count + min(test_envs, count))]
        if is_movable and settings.workers:
            source.close()
            try:
                simulators: list[Simulator] = list(self._pool.start(min(settings.workers, count), purposes))
            except BaseException:
                self._pool.close()
                raise
            self._playing, self._testing = simulators[:count], simulators[count:]
            return
        started = time.monotonic()
        envs = [first, *(source.make_for(**purpose) for purpose in purposes[1:])]  # type: ignore[arg-type]
        self._playing, self._testing = simulators_of(envs[:count], env_spec), simulators_of(envs[count:], env_spec)
        if settings.workers is None and (workers := min(count, cores())) > 1:
            local, seconds = [LocalSimulator(env, env_spec) for env in envs], time.monotonic() - started
            self._handover = Handover(local, purposes, count, self._pool, workers, seconds, source.close, tell)
            simulators = list(self._handover.simulators)
            self._playing, self._testing = simulators[:count], simulators[count:]

    def batch(self, seed: int, purpose: str, stopwatch: Stopwatch | None = None) -> EnvBatch:
        return self._batch_of(self._playing, seed, purpose, stopwatch or Stopwatch())

    def test_batch(self, seed: int, purpose: str, width: int = 0) -> EnvBatch:
        """Blank rows fill it up to `width`."""
        return self._batch_of(self._testing, seed, purpose, Stopwatch(), width)

    @property
    def test_envs(self) -> int:
        return self._testing.size if isinstance(self._testing, Vector) else len(self._testing)

    @property
    def is_being_timed(self) -> bool:
        return self._handover is not None and self._handover.is_timing

    def close(self) -> None:
        self._pool.close()
        if self.is_real and isinstance(self._playing, list):
            # A second Ctrl-C may have interrupted the ramp to the rest action.
            self._playing[0].rest()

    def _batch_of(
        self, simulators: Simulators, seed: int, purpose: str, stopwatch: Stopwatch, width: int = 0
    ) -> EnvBatch:
        if isinstance(simulators, Vector):
            return VectorBatch(simulators, integer_for(seed, purpose, 0), self._env_spec, stopwatch)
        count = len(simulators)
        seeds = [[integer_for(seed, purpose, row + at * count) for at in range(_SEEDED_RESETS)] for row in range(count)]
        return IndependentBatch(simulators, seeds, self._env_spec, max(width, count), stopwatch)


def simulators_of(envs: Sequence[Env], env_spec: EnvironmentSpec) -> Simulators:
    """For stepping in this process. A vector environment comes alone."""
    if envs and isinstance(envs[0], Vector):
        if envs[0].copies is None:
            return envs[0]
        envs = envs[0].copies
    return [LocalSimulator(env, env_spec) for env in envs]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Handover:
    """Moves slow environments to workers. They start in this process, where timing them costs no extra step.

    An environment moves only at a reset with a seed, so the episodes are the same wherever they are played.
    """

    def __init__(
        self,
        local: Sequence[Simulator],
        purposes: Sequence[Mapping[str, Any]],
        playing: int,
        pool: WorkerPool,
        workers: int,
        making_seconds: float,
        close_local: Callable[[], None],
        tell: Callable[[str], None],
    ) -> None:
        """The first `playing` of the environments collect, and the others are for tests."""
        self.simulators = [_Movable(self, each) for each in local]
        self.is_timing = True
        self.is_proven = False
        """Whether a worker has made a step. Until then, an environment can come back."""
        self._purposes, self._playing, self._pool, self._workers = purposes, playing, pool, workers
        self._close_local, self._tell = close_local, tell
        self._costs: list[float] = []
        self._seconds_spent = making_seconds

    def note(self, order: Order, outcome: Outcome) -> None:
        self._seconds_spent += outcome.seconds
        if order.action is not None:
            self._costs.append(outcome.seconds)
        rounds = len(self._costs) / self._playing
        if rounds >= _ROUNDS_TO_TIME or (rounds >= _FEWEST_ROUNDS and sum(self._costs) >= _ENOUGH_SECONDS):
            self.decide()

    def decide(self) -> None:
        self.is_timing = False
        # Warm-up and a busy processor only add time, so the lower quartile is the better estimate.
        cost = sorted(self._costs)[len(self._costs) // 4]
        if cost < SLOW_DECISION_SECONDS:
            return
        slow = f"A decision takes the environment {1000 * cost:.0f} ms"
        try:
            with self.deadline():
                remote = self._pool.start(self._workers, self._purposes)
        except ReverieError:
            self._pool.close()
            self._tell(f"{slow}, but it does not start in a worker, so it stays here. Set workers to see why.")
            return
        for movable, simulator in zip(self.simulators, remote, strict=True):
            movable.remote = simulator
        self._tell(f"{slow}, so from its next episodes on it runs in {self._workers} worker processes")

    @contextlib.contextmanager
    def deadline(self) -> Iterator[None]:
        """A library that relies on threads may hang after a fork."""
        patience = _PATIENCE_WITH_FORK if self._pool.forks else _PATIENCE_AFRESH
        timer = threading.Timer(patience + 4 * self._seconds_spent, self._pool.kill)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def give_up(self) -> None:
        if any(each.remote for each in self.simulators):
            self._tell("The environment does not step in a worker, so it stays here. Set workers to see why.")
        self._pool.kill()
        for each in self.simulators:
            each.remote = None

    def release_local_copies(self) -> None:
        """The test copies can go too, as each test starts with a seeded reset, at which they move."""
        if self.is_proven and all(each.has_moved for each in self.simulators[: self._playing]):
            self._close_local()


class _Movable(Simulator):
    def __init__(self, handover: Handover, local: Simulator) -> None:
        self.remote: Simulator | None = None
        self._handover, self._local, self._current = handover, local, local
        self._order = self._last_reset = Order()

    @property
    def has_moved(self) -> bool:
        return self._current is not self._local

    def send(self, order: Order) -> None:
        if order.action is None:
            if order.seed is not None and self._handover.is_timing and self._order.action is not None:
                self._handover.decide()
            if order.seed is not None and self.remote:
                self._current = self.remote
                self._handover.release_local_copies()
            self._last_reset = order
        self._order = order
        self._current.send(order)

    def receive(self) -> Outcome:
        if self.has_moved and not self._handover.is_proven:
            return self._receive_on_trial()
        outcome = self._current.receive()
        if self._handover.is_timing:
            self._handover.note(self._order, outcome)
        return outcome

    def _receive_on_trial(self) -> Outcome:
        """If the worker fails or hangs, the episode starts again in this process."""
        try:
            with self._handover.deadline():
                outcome = self._current.receive()
        except ReverieError:
            self._handover.give_up()
            self._current = self._local
            self._local.send(self._last_reset)
            return self._local.receive()
        if self._order.action is not None and self.remote:
            self._handover.is_proven = True
            self._handover.release_local_copies()
        return outcome
