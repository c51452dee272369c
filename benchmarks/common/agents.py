"""Agents on random frames, with no environment, for timing their compiled calls."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from reverie.agents import AGENTS, Agent
from reverie.core import Batch, Controls, Input, Position, Spec
from reverie.presets import PRESETS
from reverie.runtime import compiled
from reverie.seeding import key_for
from reverie.settings import Settings
from reverie.settings.options import with_values

# As many as walker and cheetah have, the most among PlaNet's six tasks.
ACTIONS = 6


def settings_of(preset: str, recipe: str | None = None, **changes: Any) -> Settings:
    of_recipe = PRESETS[preset].recipes[recipe] if recipe else {}
    return with_values(PRESETS[preset].settings, of_recipe | changes)


def agent_on_frames(settings: Settings, actions: int = ACTIONS) -> Agent:
    side = settings.env.image_size
    return AGENTS[settings.agent](Spec((Input("image", "image", (side, side, 3)),), Controls(actions)), settings)


def parameter_count(agent: Agent) -> int:
    """Of the world model."""
    model = agent.world_model(agent.init(np.random.default_rng(0)))
    return sum(weights.size for weights in jax.tree.leaves(model.networks))


def updater(agent: Agent, updates: int = 1) -> Callable[[], None]:
    """A call that makes so many updates, and waits for them."""
    rng, shape = np.random.default_rng(0), (agent.needs.window, agent.needs.batch_size)
    state, batch = agent.init(rng), Batch(agent.spec.blank_step(*shape), np.ones(shape, bool))
    frames, carry = batch.steps.observation["image"], agent.first_update_carry(state)
    frames[:], batch.steps.reward[:] = rng.integers(256, size=frames.shape, dtype=np.uint8), rng.normal(size=shape)

    def update() -> None:
        nonlocal state, carry
        for number in range(updates):
            state, _, carry = compiled.update(agent, state, batch, key_for(0, "update", number), carry, Position())
        jax.block_until_ready(state)

    return update


def decider(agent: Agent) -> Callable[[], object]:
    """A call that makes one decision for one environment."""
    rng = np.random.default_rng(0)
    state, step = agent.init(rng), agent.spec.blank_step(1)
    step.observation["image"][:] = rng.integers(256, size=step.observation["image"].shape, dtype=np.uint8)
    actor = compiled.Actor(agent, 0, "decision", explore=False)
    return lambda: actor.act(state, step)
