"""Compiling an agent's functions in threads, while the run goes on with what does not need them."""

import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from reverie.agents import Agent
from reverie.runtime import compiled


class BackgroundCompiler:
    """Compiles the update and the collecting policy side by side. The test policy comes last, to save memory."""

    def __init__(self) -> None:
        self.seconds = 0.0
        """Spent on the functions that are ready."""
        self.seconds_per_plan = 0.0
        """What a decision takes in a test, where tests plan and collecting does not."""
        self._pool, self._is_closed = ThreadPoolExecutor(2), False

    def start(self, agent: Agent, state: Any, window: int | None, test_envs: int) -> None:
        self._started, envs = time.monotonic(), agent.settings.env.envs
        self.collecting = self._pool.submit(self._time, compiled.compile_acting, agent.collecting, state, envs)
        self.update = self._pool.submit(self._time, compiled.compile_update, agent, state, window)
        self.testing = self.collecting
        if agent.settings.run.test_every and agent.collecting != agent:
            self.testing = self._pool.submit(self._prepare_tests, agent, state, test_envs)

    def close(self) -> None:
        """XLA cannot be interrupted, so a function that has begun ends on its own."""
        self._is_closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _time(self, job: Callable[..., None], *arguments: Any) -> None:
        job(*arguments)
        self.seconds = time.monotonic() - self._started

    def _prepare_tests(self, agent: Agent, state: Any, envs: int) -> None:
        self.update.result()
        if self._is_closed:
            return
        self._time(compiled.compile_acting, agent, state, envs)
        if agent.settings.mesh.devices_per_process > 1:
            return
        actor, step = compiled.Actor(agent, 0, "", explore=False), agent.spec.blank_step(envs)
        self.seconds_per_plan = min(timeit.repeat(lambda: actor.act(state, step), number=1, repeat=3))
