"""Replay that favours changes of reward must not make a lucky reward seem likelier than it is."""

import contextlib

import jax
import numpy as np
import pytest
from helpers import SMALL, VECTOR_SPEC

from reverie.agents import AGENTS
from reverie.core import Position
from reverie.models.forecasting import beliefs_along
from reverie.replay.loaders import loader_for
from reverie.runtime import compiled
from reverie.seeding import key_for
from reverie.settings import Settings
from reverie.settings.options import with_values

CHANCE = 0.02
SETTINGS = SMALL | {"cell": "direct", "policy_from": "replay", "eventful_share": 0.6}
SETTINGS |= {"batch_size": 64, "discount": 0.1, "lessons": 1, "lesson_size": 256, "rate_halves_after": 50}


def lottery(rng):
    """Whatever is done, a step pays 1 by chance."""
    steps = VECTOR_SPEC.blank_step(501)
    steps.action[1:] = rng.uniform(-1, 1, (500, 2))
    steps.reward[1:] = rng.permutation(500) < 500 * CHANCE
    steps.is_first[0] = True
    return steps


@pytest.mark.learns
def test_the_reward_and_the_value_are_those_of_the_true_chance(tmp_path):
    agent, rng = AGENTS["guided"](VECTOR_SPEC, with_values(Settings(), SETTINGS)), np.random.default_rng(0)
    state = agent.init(rng)
    carry, seen = agent.first_update_carry(state), []
    with contextlib.closing(loader_for(agent.needs, agent.settings.data, tmp_path)) as loader:
        for _ in range(10):
            loader.add(lottery(rng), None)
        for count in range(200):
            batch = loader.sample(rng)
            seen.append(batch.steps.reward.mean())
            state, _, carry = compiled.update(agent, state, batch, key_for(0, "", count), carry, Position())

    @jax.jit
    def estimates(state, steps):
        """The value of an action is a mean of future rewards, in the units of the reward head."""
        model = state.model
        features = model.dynamics.features(beliefs_along(model, steps, jax.random.key(0)))[2:]
        value = state.actor_critic._values(features, steps.reward[2:], steps.action[2:]).mean(axis=0)
        return model.reward(features).mean(), model.statistics.reward.unscale(value).mean()

    np.testing.assert_allclose(estimates(state, batch.steps), CHANCE, atol=0.015)
    assert np.mean(seen) > 3 * CHANCE
