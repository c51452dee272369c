"""Random play in dm_control, and a world model that learns from it alone. It screens an idea in a minute or two."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.common.agents import settings_of
from reverie.core import Batch, Controls, Input, Position, Spec, Step
from reverie.envs import dm_control
from reverie.envs.spaces.frames import resize
from reverie.models.assembly import build_world_model
from reverie.models.learning import first_optimiser, learn_model
from reverie.models.objectives.batches import ModelCarry
from reverie.models.world_model import WorldModel
from reverie.settings import Settings

REPEATS = {"cartpole-swingup": 8, "reacher-easy": 2, "walker-walk": 2, "ball_in_cup-catch": 2}
SIDE, EPISODES, HELD_OUT, ROWS, UPDATES = 32, 100, 20, 80, 900
_CHANCE_OF_A_NEW_ACTION = 0.25


class Recording(NamedTuple):
    """Each has the leading axes [episode, row]."""

    frames: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    positions: np.ndarray
    velocities: np.ndarray


@lru_cache(maxsize=1)
def record(task: str, seed: int) -> Recording:
    env, rng = dm_control.make(f"dm_control/{task}-v0", {}, SIDE, cheap=True), np.random.default_rng(seed)
    rows, shape = [], env.action_space.shape
    for _ in range(EPISODES):
        env.reset(seed=int(rng.integers(2**31)))
        action, reward, data = np.zeros(shape), 0.0, env.unwrapped.physics.data
        for _ in range(ROWS):
            frame = resize(env.render(), SIDE, SIDE)
            # A camera may follow the body, and the ground then seems to move.
            parts = data.geom_xpos[env.unwrapped.physics.model.geom_type != 0] - data.cam_xpos[0]
            rows.append((frame, action, reward, parts.ravel(), data.qvel.copy()))
            action = np.where(rng.random(shape) < _CHANCE_OF_A_NEW_ACTION, rng.uniform(-1, 1, shape), action)
            reward = sum(env.step(action)[1] for _ in range(REPEATS.get(task, 2)))
    return Recording(*(np.reshape(each, (EPISODES, ROWS, *np.shape(each[0]))) for each in zip(*rows, strict=True)))


@dataclass
class Study:
    """The model of the recipe `latent`, with changes. The first episodes are held out."""

    recording: Recording
    pictures: dict[str, np.ndarray]
    changes: dict[str, Any]
    rng: np.random.Generator

    @property
    def settings(self) -> Settings:
        return settings_of("fast", "latent", **self.changes)

    @property
    def spec(self) -> Spec:
        inputs = tuple(Input(name, "image", (SIDE, SIDE, 3)) for name in self.pictures)
        return Spec(inputs, Controls(self.recording.actions.shape[-1]))

    def windows(self, count: int, *, held_out: bool) -> tuple[Step, tuple[np.ndarray, np.ndarray]]:
        """With the episode and the row of each cell."""
        length, episodes = self.settings.learning.window, (0, HELD_OUT) if held_out else (HELD_OUT, EPISODES)
        where = self.rng.integers(*episodes, count), self.rng.integers(ROWS - length + 1, size=count) + np.c_[:length]
        steps = self.spec.blank_step(length, count)
        steps.action[:], steps.reward[:] = self.recording.actions[where], self.recording.rewards[where]
        return steps._replace(observation={name: frames[where] for name, frames in self.pictures.items()}), where

    def learned(self) -> WorldModel:
        settings, learn = self.settings, jax.jit(learn_model, static_argnums=6)
        model = build_world_model(self.rng, self.spec, settings)
        carry = model, first_optimiser(model, settings.learning), ModelCarry.first(model, settings)
        for number in range(UPDATES):
            steps, _ = self.windows(settings.learning.batch_size // settings.loss.views, held_out=False)
            batch = Batch(steps, np.ones(steps.reward.shape, bool))
            carry = learn(*carry, batch, jax.random.key(number), Position(), settings)[:3]
        return carry[0]
