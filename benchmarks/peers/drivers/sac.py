"""Stable-Baselines3's SAC on Pendulum from state."""

from pathlib import Path
from typing import Any

import gymnasium
import torch
from contract import ENV, WEIGHTS, Episode, Saver, serve
from stable_baselines3 import SAC


class Repeated(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, repeat: int) -> None:
        super().__init__(env)
        self._repeat = repeat

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self._repeat):
            state, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return state, total, terminated, truncated, info


def build(settings: dict[str, Any], seed: int) -> tuple[SAC, gymnasium.Env]:
    keywords = dict(settings)
    torch.set_num_threads(keywords.pop("threads", torch.get_num_threads()))
    env = Repeated(gymnasium.make(ENV), keywords.pop("action_repeat", 1))
    return SAC("MlpPolicy", env, seed=seed, device="cpu", **keywords), env


def train(folder: Path, seed: int, settings: dict[str, Any]) -> None:
    (model, _), saver = build(settings, seed), Saver(folder)

    def after_step(*_: object) -> bool:
        saver.offer(lambda path: torch.save(model.actor.state_dict(), path))
        return True

    model.learn(10**9, callback=after_step)


def load(folder: Path, settings: dict[str, Any]) -> Episode:
    model, env = build(settings, 0)
    model.actor.load_state_dict(torch.load(folder / WEIGHTS))

    def episode(seed: int) -> float:
        (state, _), total, ended = env.reset(seed=seed), 0.0, False
        while not ended:
            state, reward, terminated, truncated, _ = env.step(model.predict(state, deterministic=True)[0])
            total, ended = total + float(reward), terminated or truncated
        return total

    return episode


if __name__ == "__main__":
    serve(load, train)
