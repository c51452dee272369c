"""Agents with a model keep to the real mask when they act, and to the predicted one in plans and imagination."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SMALL, random_batch

from reverie.actor_critic.rollouts import roll_out
from reverie.actor_critic.soft import SoftActorCritic
from reverie.agents import AGENTS
from reverie.core import Controls, Input, Position, Spec
from reverie.runtime import compiled
from reverie.seeding import key_for
from reverie.settings import Settings
from reverie.settings.options import with_values

SPEC = Spec((Input("action_mask", "vector", (5,)),), Controls(1, (3, 2)), masks_moves=True)
NOW, LATER = np.float32([1, 1, 0, 0, 1]), np.float32([0, 1, 1, 1, 0])
SLOW = pytest.mark.slow


def agent_for(name, **changes):
    spec = replace(SPEC, tasks=2) if name == "meld" else SPEC
    settings = with_values(Settings(agent=name), SMALL | {"latent_size": 2, "exploration_noise": 1.0} | changes)
    agent = AGENTS[name](spec, settings)
    return agent, agent.init(np.random.default_rng(0))


def step_with(agent, masks):
    step = agent.spec.blank_step(len(masks))
    return agent.spec.with_turns(step._replace(observation={"action_mask": masks}))


def predicting(state, mask):
    """The state, with a model that decodes this mask from any belief."""

    def output(state):
        layer = state.model.networks.autoencoders["action_mask"].decoder.output
        return layer.weight, layer.bias

    return eqx.tree_at(output, state, (0 * output(state)[0], jnp.asarray(mask)))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("guided", {"planner": "policy"}),
        ("meld", {"planner": "policy"}),
        pytest.param("guided", {"members": 2}, marks=SLOW),
        pytest.param("planet", {}, marks=SLOW),
        pytest.param("on_policy", {}, marks=SLOW),
    ],
)
def test_exploration_keeps_to_the_mask(name, changes):
    (agent, state), rng = agent_for(name, **changes), np.random.default_rng(0)
    actor = compiled.Actor(agent, 0, "test", explore=True)
    for count in range(20):
        masks = rng.integers(2, size=(8, 5)).astype(np.float32)
        masks[np.arange(8), rng.integers(3, size=8)] = masks[np.arange(8), rng.integers(3, 5, size=8)] = 1
        actions = actor.act(state, step_with(agent, masks)._replace(is_first=np.full(8, count == 0)))
        np.testing.assert_array_equal(np.sum(actions[:, 1:] * masks, axis=1), 2)
        assert np.all(np.abs(actions[:, 0]) <= 1)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("guided", {}),
        ("planet", {}),
        pytest.param("guided", {"plan_around_policy": False, "members": 2, "planner": "cem"}, marks=SLOW),
        pytest.param("meld", {}, marks=SLOW),
    ],
)
def test_plans_keep_to_the_real_mask_and_then_to_the_predicted_one(name, changes):
    agent, state = agent_for(name, **changes)
    belief = jax.tree.map(lambda each: each[0], state.model.dynamics.initial(1))
    legal, blank = step_with(agent, NOW[None]).legal_moves[0], jnp.zeros((3, SPEC.action_size))
    decision = jax.jit(agent.decide)(predicting(state, LATER), belief, blank, blank[0], legal, jax.random.key(0))
    tried = np.asarray(decision.candidates)[..., 1:].any(axis=1)
    np.testing.assert_array_equal(tried, [NOW, LATER, LATER])


def test_imagination_takes_the_likeliest_option_where_none_seems_legal():
    _, state = agent_for("guided")
    model = predicting(state, [0.1, 0.3, 0.2, 0.9, 0.8]).model
    noise, last = np.random.default_rng(0).normal(size=(2, 50, 6)), jnp.zeros((50, 6))
    given = model, state.actor_critic, model.dynamics.initial(50), last, last == 0, noise, jnp.zeros((2, 50, 2))
    tried = np.asarray(jax.jit(roll_out)(*given).actions)[..., 1:].any(axis=1)
    np.testing.assert_array_equal(tried, [[1, 1, 1, 1, 1], [0, 1, 0, 1, 1]])


def test_sac_wants_no_entropy_from_a_forced_move():
    actor_critic = SoftActorCritic(np.random.default_rng(0), 2, 2, 4, Controls(0, (3,)))
    wanted = actor_critic.wanted_entropy(jnp.array([[0, 1, 0], [1, 0, 1], [1, 1, 1]], bool))
    np.testing.assert_allclose(wanted / actor_critic.wanted_entropy(None), np.log([1, 2, 3]) / np.log(3), atol=1e-6)


@SLOW
@pytest.mark.parametrize("name", ["guided", "meld"])
def test_a_policy_learns_nothing_about_an_option_that_is_never_legal(name):
    agent, state = agent_for(name, **({"pretrain_updates": 0} if name == "meld" else {}))
    state, batch = predicting(state, 100 * NOW - 50), random_batch(agent.spec, [4, 2, 4, 3])
    batch.steps.observation["action_mask"][:] = NOW
    batch = batch._replace(steps=agent.spec.with_turns(batch.steps))
    before, carry = np.array(state.actor_critic.actor.output.bias), agent.first_update_carry(state)
    for count in range(3):
        state, metrics, carry = compiled.update(agent, state, batch, key_for(0, "", count), carry, Position())
    assert all(np.isfinite(value).all() for value in metrics.values())
    np.testing.assert_array_equal((state.actor_critic.actor.output.bias != before)[1:4], NOW[:3])
