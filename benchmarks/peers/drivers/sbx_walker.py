"""SBX on dm_control's walker-walk from state."""

from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import sbx
from baselines import Repeated, learn_and_save, play
from contract import WALKER, WEIGHTS, Episode, serve
from flax.serialization import from_bytes, to_bytes
from stable_baselines3.common.vec_env import DummyVecEnv


def build(settings: dict[str, Any], seed: int) -> tuple[Any, gymnasium.Env]:
    keywords = dict(settings)
    algorithm, repeat, envs = (keywords.pop(name) for name in ("algorithm", "action_repeat", "envs"))

    def make() -> gymnasium.Env:
        return Repeated(gymnasium.wrappers.FlattenObservation(gymnasium.make(f"shimmy:{WALKER}")), repeat)

    return getattr(sbx, algorithm)("MlpPolicy", DummyVecEnv([make] * envs), seed=seed, **keywords), make()


def train(folder: Path, seed: int, settings: dict[str, Any]) -> None:
    model, _ = build(settings, seed)
    learn_and_save(model, folder, lambda path: path.write_bytes(to_bytes(model.policy.actor_state)))


def load(folder: Path, settings: dict[str, Any]) -> Episode:
    model, env = build(settings, 0)
    model.policy.actor_state = from_bytes(model.policy.actor_state, (folder / WEIGHTS).read_bytes())
    return partial(play, model, env)


if __name__ == "__main__":
    serve(load, train)
