import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SMALL, VECTOR_SPEC, random_batch

from reverie.agents import AGENTS
from reverie.agents.exploration import Exploration
from reverie.runtime import compiled
from reverie.settings import ActorCriticSettings, Settings
from reverie.settings.options import with_values


def test_noise_keeps_its_size_and_is_smoother_in_bolder_episodes():
    settings, step = ActorCriticSettings(exploration_smoothing=0.9), VECTOR_SPEC.blank_step(4000)
    opening = step._replace(is_first=np.ones(4000, bool))
    first, _ = Exploration.initial(4000, 2).after(opening, jnp.zeros(()), jax.random.key(0), settings)
    second, noises = first.after(step._replace(is_first=~opening.is_first), jnp.zeros(()), jax.random.key(1), settings)
    np.testing.assert_array_equal(first.noise_scale, second.noise_scale)
    is_bold, products = np.array(first.noise_scale > 0.5), np.mean(first.noise * noises[0], axis=1)
    found = [np.std(noises[0]), products[is_bold].mean(), products[~is_bold].mean()]
    np.testing.assert_allclose(found, [1, 0.9 * 0.75, 0.9 * 0.25], atol=0.06)


@pytest.mark.parametrize(
    ("rewards", "usual", "search_after", "searches"),
    [
        ([0, 0, 0, 0, 0, 0, 0], 0.0, 2, [2, 3, 6]),
        ([0, 0, 0, 1, 1, 1, 1], 0.2, 2, [2]),
        ([0, -1, -1, -1, -1, -1, -1], -0.9, 2, [3, 4]),
        ([0, 0, 0, 0, 0, 0, 0], -0.9, 2, []),  # at the goal
        ([0, 1, 1, 1, 1, 1, 1], 1.0, 2, []),  # alive
        ([0, -3, -4, -5, -6, -7, -8], -1.0, 2, []),
        ([0, 0, 0, 0, 0, 0, 0], 0.0, 0, []),
    ],
)
def test_a_search_takes_turns_with_the_policy_only_while_the_reward_stays_poor(rewards, usual, search_after, searches):
    settings, exploration, found = ActorCriticSettings(search_after=search_after), Exploration.initial(1, 2), []
    wanted = jnp.ones((1, 2))
    for time, reward in enumerate(rewards):
        step = VECTOR_SPEC.blank_step(1)._replace(reward=np.float32([reward]), is_first=np.array([time == 0]))
        exploration, _ = exploration.after(step, jnp.array(usual), jax.random.key(time), settings)
        exploration = exploration._replace(noise_scale=jnp.ones(1))
        found += [time] * bool(np.any(exploration.searched(wanted, jnp.array(0.5), settings) != wanted))
        np.testing.assert_array_equal(exploration.searched(wanted, jnp.array(0.0), settings), wanted)
    assert found == searches


def guided(**changes):
    agent = AGENTS["guided"](VECTOR_SPEC, with_values(Settings(), SMALL | {"policy_from": "replay"} | changes))
    return agent, agent.init(np.random.default_rng(0))


def test_only_collecting_searches_within_three_times_its_noise_and_a_quarter_of_its_episodes_never_do():
    agent, state = guided(planner="policy", search_after=2, exploration_noise=0.01)
    state = eqx.tree_at(lambda each: each.actor_critic.actor.output.bias, state, jnp.ones(2))
    step = VECTOR_SPEC.blank_step(2000)

    def actions(explore):
        actor = compiled.Actor(agent, 0, "test", explore=explore)
        return np.array([actor.act(state, step._replace(is_first=np.full(2000, time == 0))) for time in range(3)])

    assert actions(False).min() > 0.5
    collected = actions(True)
    searches = collected.max(axis=-1) < 0.5
    np.testing.assert_allclose(searches.mean(axis=1), [0, 0, 0.75], atol=0.04)
    assert 0.03 < collected[searches].std() < 0.05


@pytest.mark.parametrize("size", [0.3, 0.1, 0.0])
def test_a_policy_that_learns_its_noise_explores_with_that_alone_in_proportion_to_the_setting(size):
    agent, state = guided(planner="policy", learn_noise=True, exploration_noise=size)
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
