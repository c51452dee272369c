"""Stable-Baselines3's PPO on HalfCheetah. It prints its seconds of training, and its returns in fresh episodes."""

import argparse
import json
import time

_STARTED = time.monotonic()
ENV = "HalfCheetah-v5"


def main(setup: str, steps: int, seed: int, episodes: int) -> None:
    import gymnasium
    import torch
    from baselines import play
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    # More threads slow networks as small as these.
    torch.set_num_threads(1)
    envs = make_vec_env(ENV, seed=seed)
    envs = VecNormalize(envs) if setup == "normalised" else envs
    model = PPO("MlpPolicy", envs, seed=seed, device="cpu").learn(steps)
    seconds, env = time.monotonic() - _STARTED, gymnasium.make(ENV)
    if isinstance(envs, VecNormalize):
        env = gymnasium.wrappers.TransformObservation(env, envs.normalize_obs, env.observation_space)
    returns = [play(model, env, 1_000_000 + episode) for episode in range(episodes)]
    print(json.dumps({"seconds": seconds, "returns": returns}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("setup", choices=["defaults", "normalised"])
    for name in ("steps", "seed", "episodes"):
        parser.add_argument(name, type=int)
    main(**vars(parser.parse_args()))
