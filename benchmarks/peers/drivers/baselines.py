"""What the drivers of Stable-Baselines3 and of SBX, its JAX version, share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
from contract import Saver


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


def play(model: Any, env: gymnasium.Env, seed: int) -> float:
    (state, _), total, ended = env.reset(seed=seed), 0.0, False
    while not ended:
        state, reward, terminated, truncated, _ = env.step(model.predict(state, deterministic=True)[0])
        total, ended = total + float(reward), terminated or truncated
    return total


def learn_and_save(model: Any, folder: Path, write: Callable[[Path], object]) -> None:
    saver = Saver(folder)

    def after_step(*_: object) -> bool:
        saver.offer(write)
        return True

    model.learn(10**9, callback=after_step)
