"""Stepping several environments at once: independent ones, or the copies of a vector environment."""

import abc
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from jaxtyping import Bool, Float

from reverie.core import Step
from reverie.envs.borrowing import GlobalRandomness
from reverie.envs.rendering.camera import clip_frame, try_to_render
from reverie.envs.spaces.env_spec import EnvironmentSpec, Timestep
from reverie.envs.spaces.results import environment_errors
from reverie.envs.stepping.recorder import Played, Recorder, TrialRecorder, Trials
from reverie.envs.stepping.simulator import Order, Outcome, Simulator
from reverie.envs.vector import Vector
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.stopwatch import Stopwatch

Seeds = list[list[int]]
"""For each environment, the seeds of its first resets."""


class EnvBatch(abc.ABC):
    """Environments that run their episodes side by side, one to a row. Each is idle until it is told to begin."""

    def __init__(self, rows: int, env_spec: EnvironmentSpec, width: int, stopwatch: Stopwatch) -> None:
        self.recorders = [Recorder(env_spec) for _ in range(rows)]
        self.holding: Bool[np.ndarray, " rows"] = np.zeros(rows, bool)
        """Rows in the middle of an action's repeat, which take no decision now."""
        self.phase = 0
        """Which set of rows decides now. An episode belongs to one set throughout."""
        self.last_row, self.last_infos = 0, list[dict[str, float]]()
        """Of the episode that was last handed over."""
        self._env_spec, self._stopwatch = env_spec, stopwatch
        self._width = width

    @property
    def running(self) -> list[Recorder]:
        return [recorder for recorder in self.recorders if recorder.timestep is not None]

    @property
    def deciding(self) -> list[int]:
        return list(self._waiting())

    @property
    def idle(self) -> list[int]:
        """The rows that can begin an episode."""
        return [row for row, recorder in enumerate(self.recorders) if recorder.timestep is None]

    def timesteps(self) -> Step:
        """Always `width` rows, so that acting is compiled once. Those that take no decision are blank."""
        waiting = self._waiting()
        steps = self._env_spec.steps_for(list(waiting.values())) if waiting else None
        if steps and len(waiting) == self._width:
            return steps
        batch = self._env_spec.spec.blank_step(self._width)
        batch.is_first[:] = batch.starts_belief[:] = True
        columns = batch.columns()
        for name, values in steps.columns().items() if steps else ():
            columns[name][list(waiting)] = values
        return batch

    @abc.abstractmethod
    def begin(self, rows: Sequence[int]) -> None: ...

    @abc.abstractmethod
    def advance(self, actions: Float[np.ndarray, "width action"]) -> Iterator[Episode]:
        """Each episode is handed over as it ends, so that an error in another environment cannot lose it."""

    def rest(self) -> None:  # noqa: B027
        """Bring real plants to a safe state, as the running episodes will not go on."""

    def cut(self) -> Iterator[Episode]:
        """End the episodes in flight where they are."""
        for row, recorder in enumerate(self.recorders):
            self.last_row = row
            yield from recorder.cut()

    def play_trials(self, trials: Trials) -> None:
        """Before anything begins. From then on, a row is busy for a whole trial."""
        self.recorders = [TrialRecorder(self._env_spec, trials) for _ in self.recorders]

    def _waiting(self) -> dict[int, Timestep]:
        timesteps = enumerate(recorder.timestep for recorder in self.recorders)
        return {row: each for row, each in timesteps if each and not self.holding[row]}

    def _orders_for(self, decisions: Float[np.ndarray, "width action"]) -> dict[int, Order]:
        waiting = self._waiting()
        previous = [each.action for each in waiting.values()]
        actions = self._env_spec.action_codec.execute_all(decisions[list(waiting)], previous) if waiting else []
        return {row: self.recorders[row].order_for(action) for row, action in zip(waiting, actions, strict=True)}

    def _hand_over(self, row: int, played: Sequence[Played]) -> Iterator[Episode]:
        for episode, infos in played:
            self.last_infos, self.last_row = infos, row
            yield episode


class IndependentBatch(EnvBatch):
    """Each environment can be stepped or reset without the others."""

    def __init__(
        self, simulators: list[Simulator], seeds: Seeds, env_spec: EnvironmentSpec, width: int, stopwatch: Stopwatch
    ) -> None:
        super().__init__(len(simulators), env_spec, width, stopwatch)
        self._simulators, self._seeds = simulators, [iter(each) for each in seeds]

    def begin(self, rows: Sequence[int]) -> None:
        list(self._carry_out({row: self.recorders[row].order_to_reset(next(self._seeds[row], None)) for row in rows}))

    def advance(self, actions: Float[np.ndarray, "width action"]) -> Iterator[Episode]:
        return self._carry_out(self._orders_for(actions))

    def rest(self) -> None:
        with self._stopwatch.timing("simulation"):
            for simulator in self._simulators:
                simulator.rest()

    def _carry_out(self, orders: Mapping[int, Order]) -> Iterator[Episode]:
        with self._stopwatch.timing("simulation"):
            for row, order in orders.items():
                self._simulators[row].send(order)
        errors = []
        for row, order in orders.items():
            try:
                outcome = self._receive(row)
            except ReverieError as error:
                errors.append(error)
                continue
            # A simulator that had to start its episode again answers an action with no step.
            played = self.recorders[row].take(order if outcome.steps else replace(order, action=None), outcome)
            try:
                if played:
                    self._simulators[row].rest()
            except ReverieError as error:
                errors.append(error)
            yield from self._hand_over(row, played)
        if errors:
            raise errors[0]

    def _receive(self, row: int) -> Outcome:
        started = time.monotonic()
        outcome = self._simulators[row].receive()
        waited, share = time.monotonic() - started, outcome.rendering_seconds / (outcome.seconds or 1)
        self._stopwatch.seconds["simulation"] += waited * (1 - share)
        if share:
            self._stopwatch.seconds["rendering"] += waited * share
        return outcome


class VectorBatch(EnvBatch):
    """The copies of a vector environment cannot wait for each other.

    One that starts an episode during the others' action repeat therefore decides at other times than they do, and one
    that has no episode to play is stepped with the rest action.
    """

    def __init__(self, vector: Vector, seed: int, env_spec: EnvironmentSpec, stopwatch: Stopwatch) -> None:
        check_can_be_recorded(vector, env_spec.from_pixels)
        super().__init__(vector.size, env_spec, vector.size, stopwatch)
        self._vector = vector
        self._unused_seed: int | None = seed
        self._randomness = GlobalRandomness()
        self._randomness.seed(seed)
        self._pending: dict[int, tuple[Order, Outcome]] = {}

    @property
    def idle(self) -> list[int]:
        if self._vector.resets_singly or not self.running:
            return super().idle
        return [row for row in super().idle if row in self._vector.starts]

    def begin(self, rows: Sequence[int]) -> None:
        if not rows:
            return
        vector = self._vector
        unready = [row for row in rows if row not in vector.starts]
        with self._stopwatch.timing("simulation"), self._randomness, environment_errors("reset"):
            if self._unused_seed is not None or (unready and not self.running):
                vector.reset(seed=self._unused_seed)
            elif unready:
                vector.reset_rows(unready)
        self._unused_seed = None
        self._pending |= {row: (self.recorders[row].order_to_reset(None), Outcome()) for row in rows}
        list(self._complete({row: vector.starts[row] for row in rows}))

    def advance(self, actions: Float[np.ndarray, "width action"]) -> Iterator[Episode]:
        for row, order in self._orders_for(actions).items():
            self._pending[row] = order, Outcome()
            self.holding[row] = True
        while self._pending:
            arrived = self._step()
            yield from self._complete(arrived)
            # A copy that has just reset must be offered an episode before it is stepped again.
            if arrived or self._vector.starts:
                return

    def _step(self) -> dict[int, Any]:
        """The observations of the rows whose order this step completes."""
        action_codec = self._env_spec.action_codec
        held = {row: order.action for row, (order, _) in self._pending.items() if order.action is not None}
        members = [action_codec.member(held.get(row, action_codec.rest)) for row in range(self._vector.size)]
        with self._stopwatch.timing("simulation"), self._randomness:
            results = self._vector.step_all(members)
        self.phase = (self.phase + 1) % self._env_spec.action_repeat
        for row, (order, outcome) in self._pending.items():
            outcome.add(results[row], order)
        return {row: results[row].observation for row, (order, done) in self._pending.items() if done.completes(order)}

    def _complete(self, observations: Mapping[int, Any]) -> Iterator[Episode]:
        from_pixels = self._env_spec.from_pixels
        if from_pixels and observations:
            with self._stopwatch.timing("rendering"), environment_errors("render"):
                frames = self._vector.frames()
            observations = {row: frames[row] for row in observations}
        for row in sorted(observations):
            order, outcome = self._pending.pop(row)
            self.holding[row] = False
            outcome.observation = self._env_spec.record(observations[row])
            if order.film:
                outcome.frame = clip_frame(observations[row] if from_pixels else try_to_render(self._vector))
            yield from self._hand_over(row, self.recorders[row].take(order, outcome))


def check_can_be_recorded(vector: Vector, from_pixels: bool) -> None:
    if from_pixels and vector.mode == AutoresetMode.SAME_STEP and vector.copies is None:
        raise ReverieError(
            "A vector environment that resets in the same step cannot render an episode's last frame. "
            "To learn from pixels, use another autoreset_mode."
        )
