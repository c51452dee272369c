"""A planner of your own: gradient ascent on the estimated return, from the best of some random plans.

Run it with `python examples/own_planner.py`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

import reverie
from reverie.extend import Planner, check_planner


class GradientPlanner(Planner):
    def search(self, score: Callable, start: jax.Array, proposals: jax.Array, key: jax.Array) -> jax.Array:
        """A plan is [horizon, action], and candidates are [horizon, count, action]."""
        horizon, actions = start.shape
        sampled = start[:, None] + 0.5 * jax.random.normal(key, (horizon, self.settings.candidates, actions))
        candidates = jnp.concatenate([start[:, None], proposals, jnp.clip(sampled, -1, 1)], axis=1)
        plan = candidates[:, jnp.argmax(score(candidates))]

        def climb(_: int, plan: jax.Array) -> jax.Array:
            gradient = jax.grad(lambda each: score(each[:, None])[0])(plan)
            direction = gradient / (jnp.abs(gradient).max() + 1e-20)
            # A line search, which includes staying put, so that no step makes the plan worse.
            tried = jnp.clip(plan[:, None] + jnp.array([0.0, 0.05, 0.15, 0.4])[:, None] * direction[:, None], -1, 1)
            return tried[:, jnp.argmax(score(tried))]

        return jax.lax.fori_loop(0, self.settings.iterations, climb, plan)


if __name__ == "__main__":
    check_planner(GradientPlanner)
    agent = reverie.train("Pendulum-v1", planner=GradientPlanner, steps=8000, out="runs/own-planner")

    # Any planner can also be tried on a model that is already trained.
    env = reverie.make_env("runs/own-planner")
    for name, planner in [("gradient", GradientPlanner), ("cem", "cem")]:
        policy, (observation, _), total, is_over = agent.policy(planner=planner), env.reset(seed=1), 0.0, False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            total, is_over = total + reward, terminated or truncated
        print(f"Return with the {name} planner: {total:.0f}")
