"""Plays a Reverie run's latest checkpoint. Training goes through the user's command, and needs no driver."""

from pathlib import Path

from contract import Episode, serve

import reverie


def load(folder: Path, observe: str) -> Episode:
    policy, env = reverie.load(folder).policy(), reverie.make_env(folder)

    def episode(seed: int) -> float:
        policy.reset()
        (state, _), reward, total, ended = env.reset(seed=seed), 0.0, 0.0, False
        while not ended:
            action = policy.act(env.render() if observe == "pixels" else state, reward)
            state, reward, terminated, truncated, _ = env.step(action)
            total, ended = total + float(reward), terminated or truncated
        return total

    return episode


if __name__ == "__main__":
    serve(load)
