import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SMALL, VECTOR_SPEC, random_batch

from reverie.actor_critic.rules import ReplayRules
from reverie.agents import AGENTS
from reverie.agents.exploration import Exploration
from reverie.runtime import compiled
from reverie.settings import Settings
from reverie.settings.options import with_values


def test_noise_keeps_its_size_and_is_smoother_in_bolder_episodes():
    first, _ = Exploration.initial(4000, 2).after(jnp.ones(4000, bool), jax.random.key(0), 0.9)
    second, noises = first.after(jnp.zeros(4000, bool), jax.random.key(1), 0.9)
    np.testing.assert_array_equal(first.noise_scale, second.noise_scale)
    is_bold, products = np.array(first.noise_scale > 0.5), np.mean(first.noise * noises[0], axis=1)
    found = [np.std(noises[0]), products[is_bold].mean(), products[~is_bold].mean()]
    np.testing.assert_allclose(found, [1, 0.9 * 0.75, 0.9 * 0.25], atol=0.06)


def guided(**changes):
    agent = AGENTS["guided"](VECTOR_SPEC, with_values(Settings(), SMALL | {"policy_from": "replay"} | changes))
    return agent, agent.init(np.random.default_rng(0))


@pytest.mark.parametrize("size", [0.3, 0.1, 0.0])
def test_a_policy_that_learns_its_noise_explores_with_that_alone_in_proportion_to_the_setting(size):
    agent, state = guided(planner="policy", exploration_noise=size)
    step = VECTOR_SPEC.blank_step(4000)._replace(is_first=np.ones(4000, bool))
    state = eqx.tree_at(lambda each: each.actor_critic.actor.output.weight, state, replace_fn=jnp.zeros_like)
    own = state.actor_critic.distribution(jnp.zeros(state.model.dynamics.feature_size))[1]
    actions = compiled.Actor(agent, 0, "test", explore=True).act(state, step)
    np.testing.assert_allclose(np.arctanh(actions).std(axis=0), own * size / 0.3, rtol=0.05)


def test_the_dearer_it_is_to_leave_the_policy_the_nearer_plans_stay_to_it():
    step = jax.tree.map(lambda each: each[0], random_batch(VECTOR_SPEC, [1] * 32).steps)

    def actions(**changes):
        agent, state = guided(elites=1, **changes)
        return compiled.Actor(agent, 0, "test", explore=False).act(state, step)

    alone = actions(planner="policy")
    assert np.abs(actions(departure_cost=0.0) - alone).mean() > 0.1
    np.testing.assert_allclose(actions(departure_cost=1e4), alone, atol=1e-5)


def test_critics_of_real_steps_alone_have_half_of_the_say_in_a_plans_score(monkeypatch):
    def searched(trusts_rollouts):
        monkeypatch.setattr("reverie.agents.guided.rules_for", lambda *_: ReplayRules(trusts_rollouts=trusts_rollouts))
        agent, state = guided(departure_cost=0.0, iterations=1)
        belief = jax.tree.map(lambda each: each[0] + 0.5, state.model.dynamics.initial(1))
        warm = jnp.zeros((agent.settings.planner.horizon, VECTOR_SPEC.action_size))
        _, _, tried, scores = jax.jit(agent.decide)(state, belief, warm, warm[0], None, jax.random.key(0))
        features = jnp.tile(state.model.dynamics.features(belief), (len(scores), 1))
        return scores, state.actor_critic.action_value(state.model, features, tried[0])

    (planned, first_steps), (mixed, _) = searched(True), searched(False)
    assert np.abs(planned - first_steps).max() > 1e-4
    np.testing.assert_allclose(mixed, (planned + first_steps) / 2, atol=1e-6)
