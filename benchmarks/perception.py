"""What the world model reads from frames, under other settings. It screens an idea in a minute or two for each task.

The model alone learns from recorded random play. A linear map from its features to the simulator's state is then
fitted, and the figure is the percentage of variance that it leaves on other episodes. The model never sees that state.
"""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import tyro
from measuring import Result, commit, read_results, save_result

from reverie.core import Batch, Controls, Input, Spec, Step
from reverie.envs import dm_control
from reverie.envs.frames import resized
from reverie.models.assembly import build_world_model
from reverie.models.forecasting import beliefs_along
from reverie.models.objective import learn_model
from reverie.nn.optimiser import OptimiserState
from reverie.presets import PRESETS
from reverie.settings.options import with_values

VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no coarse emphasis": {"coarse_emphasis": 0.0},
    "no colour balance": {"balance_colours": False},
    "twice the detail": {"frame_detail": 0.75},
    "random shifts": {"frame_shift": 1},
    "frame differences": {"differences": True},
    "latent consistency, with no decoder": {"observation_weight": 0.0},
    "adam": {"optimiser": "adam", "learning_rate": 2e-3},
}
REPEATS = {"cartpole-swingup": 8, "reacher-easy": 2, "walker-walk": 2, "ball_in_cup-catch": 2}
SIDE, EPISODES, HELD_OUT, ROWS, UPDATES = 32, 100, 20, 80, 900
_PROBED_WINDOWS, _ROWS_TO_SETTLE, _CHANCE_OF_A_NEW_ACTION = 500, 4, 0.25


class Recording(NamedTuple):
    """Each has the leading axes [episode, row]."""

    frames: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    positions: np.ndarray
    velocities: np.ndarray


def main(
    tasks: tuple[str, ...] = tuple(REPEATS),
    variants: tuple[str, ...] = tuple(VARIANTS),
    seed: int = 20,
    results: Path = Path(__file__).parent / "results/perception.json",
) -> None:
    """Each result is saved as it arrives and is not measured again. None depends on the machine's speed."""
    for task in tasks:
        recording = None
        for variant in variants:
            if (name := f"{task} seed {seed}, {variant}") not in read_results(results):
                recording = recording or record(task, seed)
                save_result(results, name, unexplained(recording, VARIANTS[variant], seed) | {"commit": commit()})
            print(name, read_results(results)[name], flush=True)


def record(task: str, seed: int) -> Recording:
    env, rng = dm_control.make(f"dm_control/{task}-v0", {}, SIDE, cheap=True), np.random.default_rng(seed)
    rows, shape = [], env.action_space.shape
    for _ in range(EPISODES):
        env.reset(seed=int(rng.integers(2**31)))
        action, reward, data = np.zeros(shape), 0.0, env.unwrapped.physics.data
        for _ in range(ROWS):
            frame = resized(env.render(), SIDE, SIDE)
            # A camera may follow the body, and the ground then seems to move.
            parts = data.geom_xpos[env.unwrapped.physics.model.geom_type != 0] - data.cam_xpos[0]
            rows.append((frame, action, reward, parts.ravel(), data.qvel.copy()))
            action = np.where(rng.random(shape) < _CHANCE_OF_A_NEW_ACTION, rng.uniform(-1, 1, shape), action)
            reward = sum(env.step(action)[1] for _ in range(REPEATS.get(task, 2)))
    return Recording(*(np.reshape(each, (EPISODES, ROWS, *np.shape(each[0]))) for each in zip(*rows, strict=True)))


def unexplained(recording: Recording, changes: dict[str, Any], seed: int) -> Result:
    preset, rng = PRESETS["fast"], np.random.default_rng(seed)
    values, pictures = preset.for_replay | changes, {"image": recording.frames}
    if values.pop("differences", False):
        changed = np.diff(recording.frames.astype(np.int16), axis=1, prepend=recording.frames[:, :1])
        pictures["change"] = (128 + changed // 2).astype(np.uint8)
    settings = with_values(preset.settings, values)
    inputs = tuple(Input(name, "image", (SIDE, SIDE, 3)) for name in pictures)
    spec = Spec(inputs, Controls(recording.actions.shape[-1]))

    def windows(first: int, end: int, count: int) -> tuple[Step, tuple[np.ndarray, np.ndarray]]:
        length = settings.learning.window
        where = rng.integers(first, end, count), rng.integers(ROWS - length + 1, size=count) + np.c_[:length]
        steps = spec.blank_step(length, count)
        steps.action[:], steps.reward[:] = recording.actions[where], recording.rewards[where]
        return steps._replace(observation={name: frames[where] for name, frames in pictures.items()}), where

    model = build_world_model(rng, spec, settings.model)
    optimiser = OptimiserState.for_weights(model.networks, whiten=settings.learning.optimiser == "shampoo")
    learn = jax.jit(partial(learn_model, loss=settings.loss, learning=settings.learning))
    for number in range(UPDATES):
        steps, _ = windows(HELD_OUT, EPISODES, settings.learning.batch_size)
        batch = Batch(steps, np.ones(steps.reward.shape, bool))
        model, optimiser, *_ = learn(model, optimiser, batch, jax.random.key(number))

    def probed(first: int, end: int) -> list[np.ndarray]:
        steps, where = windows(first, end, _PROBED_WINDOWS)
        features = model.dynamics.features(jax.jit(beliefs_along)(model, steps, jax.random.key(0)).likeliest)
        columns = np.dstack([features, np.ones(steps.reward.shape)]), *(each[where] for each in recording[-2:])
        return [np.vstack(each[_ROWS_TO_SETTLE:]) for each in columns]

    (known, *answers), (unknown, *truths) = probed(HELD_OUT, EPISODES), probed(0, HELD_OUT)
    ridge = np.linalg.solve(known.T @ known + np.eye(known.shape[1]), known.T)
    return {
        name: round(100 * np.mean((unknown @ (ridge @ answer) - truth) ** 2) / truth.var(axis=0).mean(), 1)
        for name, answer, truth in zip(Recording._fields[-2:], answers, truths, strict=True)
    }


if __name__ == "__main__":
    tyro.cli(main)
