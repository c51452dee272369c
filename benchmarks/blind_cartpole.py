"""CartPole without its velocities, which only an agent with a memory can balance for long."""

import gymnasium
from gymnasium.wrappers import TransformObservation


def make(render_mode: str | None = None) -> gymnasium.Env:
    env = gymnasium.make("CartPole-v1", render_mode=render_mode).unwrapped
    space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return TransformObservation(env, lambda state: state[::2], space)


gymnasium.register("BlindCartPole-v0", make, max_episode_steps=500)
