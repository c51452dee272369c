"""Stable-Baselines3's SAC on Pendulum from state."""

from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import torch
from baselines import Repeated, learn_and_save, play
from contract import PENDULUM, WEIGHTS, Episode, serve
from stable_baselines3 import SAC


def build(settings: dict[str, Any], seed: int) -> tuple[SAC, gymnasium.Env]:
    keywords = dict(settings)
    torch.set_num_threads(keywords.pop("threads", torch.get_num_threads()))
    env = Repeated(gymnasium.make(PENDULUM), keywords.pop("action_repeat", 1))
    return SAC("MlpPolicy", env, seed=seed, device="cpu", **keywords), env


def train(folder: Path, seed: int, settings: dict[str, Any]) -> None:
    model, _ = build(settings, seed)
    learn_and_save(model, folder, lambda path: torch.save(model.actor.state_dict(), path))


def load(folder: Path, settings: dict[str, Any]) -> Episode:
    model, env = build(settings, 0)
    model.actor.load_state_dict(torch.load(folder / WEIGHTS))
    return partial(play, model, env)


if __name__ == "__main__":
    serve(load, train)
