"""Recording episodes from a vector environment.

Its copies cannot wait for each other. One that starts an episode in the middle of the others' action repeat therefore
decides at other times than they do, and one that has no episode to play is stepped with the rest action.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from jaxtyping import Float

from reverie.core import Episode
from reverie.envs.errors import environment_errors
from reverie.envs.global_randomness import GlobalRandomness
from reverie.envs.rendering.camera import clip_frame, try_to_render
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.batch import EnvBatch
from reverie.envs.stepping.simulator import Order, Outcome
from reverie.envs.vector import Vector
from reverie.errors import ReverieError
from reverie.stopwatch import Stopwatch


class VectorBatch(EnvBatch):
    def __init__(self, vector: Vector, seed: int, env_spec: EnvironmentSpec, stopwatch: Stopwatch) -> None:
        check_can_be_recorded(vector, env_spec.from_pixels)
        super().__init__(vector.size, env_spec, vector.size, stopwatch)
        self._vector = vector
        self._unused_seed: int | None = seed
        self._randomness = GlobalRandomness()
        self._randomness.seed(seed)
        self._in_hand: dict[int, tuple[Order, Outcome]] = {}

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
        self._in_hand |= {row: (self.recorders[row].order_to_reset(None), Outcome()) for row in rows}
        list(self._complete({row: vector.starts[row] for row in rows}))

    def advance(self, actions: Float[np.ndarray, "width action"]) -> Iterator[Episode]:
        for row, order in self._orders_for(actions).items():
            self._in_hand[row] = order, Outcome()
            self.holding[row] = True
        while self._in_hand:
            arrived = self._step()
            yield from self._complete(arrived)
            # A copy that has just reset must be offered an episode before it is stepped again.
            if arrived or self._vector.starts:
                return

    def _step(self) -> dict[int, Any]:
        """The observations of the rows whose order this step completes."""
        action_codec = self._env_spec.action_codec
        held = {row: order.action for row, (order, _) in self._in_hand.items() if order.action is not None}
        members = [action_codec.member(held.get(row, action_codec.rest)) for row in range(self._vector.size)]
        with self._stopwatch.timing("simulation"), self._randomness:
            results = self._vector.step_all(members)
        self.phase = (self.phase + 1) % self._env_spec.action_repeat
        for row, (order, outcome) in self._in_hand.items():
            outcome.add(results[row], order)
        return {row: results[row].observation for row, (order, done) in self._in_hand.items() if done.completes(order)}

    def _complete(self, observations: Mapping[int, Any]) -> Iterator[Episode]:
        from_pixels = self._env_spec.from_pixels
        if from_pixels and observations:
            with self._stopwatch.timing("rendering"), environment_errors("render"):
                frames = self._vector.frames()
            observations = {row: frames[row] for row in observations}
        for row in sorted(observations):
            order, outcome = self._in_hand.pop(row)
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
