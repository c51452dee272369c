"""Stepping several environments at once."""

import abc
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from reverie.core import Episode, Step
from reverie.envs.spaces.env_spec import Arrival, EnvironmentSpec
from reverie.envs.stepping.recorder import Played, Recorder, TrialRecorder, Trials
from reverie.envs.stepping.simulator import Order, Outcome, Simulator
from reverie.errors import ReverieError
from reverie.stopwatch import Stopwatch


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
        return [recorder for recorder in self.recorders if recorder.arrival is not None]

    @property
    def deciding(self) -> list[int]:
        return list(self._waiting())

    @property
    def idle(self) -> list[int]:
        """The rows that can begin an episode."""
        return [row for row, recorder in enumerate(self.recorders) if recorder.arrival is None]

    def arrivals(self) -> Step:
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
        """Whatever is in flight will not go on."""

    def cut(self) -> Iterator[Episode]:
        """End the episodes in flight where they are."""
        for row, recorder in enumerate(self.recorders):
            self.last_row = row
            yield from recorder.cut()

    def play_trials(self, trials: Trials) -> None:
        """Before anything begins. From then on, a row is busy for a whole trial."""
        self.recorders = [TrialRecorder(self._env_spec, trials) for _ in self.recorders]

    def _waiting(self) -> dict[int, Arrival]:
        return {row: each.arrival for row, each in enumerate(self.recorders) if each.arrival and not self.holding[row]}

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
        self,
        simulators: Sequence[Simulator],
        seeds: Sequence[Sequence[int]],
        env_spec: EnvironmentSpec,
        width: int,
        stopwatch: Stopwatch,
    ) -> None:
        """`seeds` are those of each environment's first resets."""
        super().__init__(len(simulators), env_spec, width, stopwatch)
        self._simulators, self._seeds = simulators, [iter(each) for each in seeds]

    def begin(self, rows: Sequence[int]) -> None:
        list(self._round({row: self.recorders[row].order_to_reset(next(self._seeds[row], None)) for row in rows}))

    def advance(self, actions: Float[np.ndarray, "width action"]) -> Iterator[Episode]:
        return self._round(self._orders_for(actions))

    def rest(self) -> None:
        with self._stopwatch.timing("simulation"):
            for simulator in self._simulators:
                simulator.rest()

    def _round(self, orders: Mapping[int, Order]) -> Iterator[Episode]:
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
