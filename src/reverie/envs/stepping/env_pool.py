"""The environments of one job, and where they are stepped: in this process, or in workers."""

import os
import time
from collections.abc import Callable, Sequence

from reverie.envs.adapter import Env
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.batch import EnvBatch, IndependentBatch
from reverie.envs.stepping.handover import Handover
from reverie.envs.stepping.hardware import Hardware
from reverie.envs.stepping.simulator import LocalSimulator, Simulator
from reverie.envs.stepping.vector_batch import VectorBatch
from reverie.envs.stepping.worker_pool import WorkerPool
from reverie.envs.vector import Vector
from reverie.seeding import integer_for
from reverie.settings import EnvSettings
from reverie.stopwatch import Stopwatch

# The second is where an environment may move to a worker.
_SEEDED_RESETS = 2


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
        self._playing: list[Simulator] | Vector
        self._testing: list[Simulator] | Vector
        if self.is_real:
            self._playing = self._testing = [Hardware(first, env_spec)]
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
        return batch_of(self._playing, self._env_spec, self._width, seed, purpose, stopwatch)

    def test_batch(self, seed: int, purpose: str) -> EnvBatch:
        return batch_of(self._testing, self._env_spec, self._width, seed, purpose)

    @property
    def is_being_timed(self) -> bool:
        return self._handover is not None and self._handover.is_timing

    def close(self) -> None:
        self._pool.close()
        if self.is_real and isinstance(self._playing, list):
            # A second Ctrl-C may have broken off the way to rest.
            self._playing[0].rest()

    @property
    def _width(self) -> int:
        return self._playing.size if isinstance(self._playing, Vector) else len(self._playing)


def simulators_of(envs: Sequence[Env], env_spec: EnvironmentSpec) -> list[Simulator] | Vector:
    """For stepping in this process. A vector environment comes alone."""
    if envs and isinstance(envs[0], Vector):
        if envs[0].copies is None:
            return envs[0]
        envs = envs[0].copies
    return [LocalSimulator(env, env_spec) for env in envs]


def batch_of(
    simulators: list[Simulator] | Vector,
    env_spec: EnvironmentSpec,
    width: int,
    seed: int,
    purpose: str,
    stopwatch: Stopwatch | None = None,
) -> EnvBatch:
    stopwatch = stopwatch or Stopwatch()
    if isinstance(simulators, Vector):
        return VectorBatch(simulators, integer_for(seed, purpose, 0), env_spec, stopwatch)
    count = len(simulators)
    seeds = [[integer_for(seed, purpose, row + at * count) for at in range(_SEEDED_RESETS)] for row in range(count)]
    return IndependentBatch(simulators, seeds, env_spec, width, stopwatch)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
