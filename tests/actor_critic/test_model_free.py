"""The mathematics of C51, GAE and the policy gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import VECTOR_SPEC, random_batch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from reverie.actor_critic.distributional import Span, project_onto_atoms
from reverie.actor_critic.policy_gradient import ValueScale
from reverie.agents import AGENTS
from reverie.core import Controls, Spec
from reverie.nn.naming import named_arrays, with_arrays
from reverie.ops.gaussian import clipped_log_likelihood
from reverie.ops.returns import generalised_advantages
from reverie.presets import PRESETS
from reverie.settings.options import with_values

SEEDS = st.integers(0, 2**32 - 1)


def agent_of(preset, spec=VECTOR_SPEC, **changes):
    """With weights far from their first ones, which give every state about the same value."""
    settings, rng = with_values(PRESETS[preset].settings, {"hidden_size": 8} | changes), np.random.default_rng(0)
    agent = AGENTS[settings.agent](spec, settings)
    arrays = named_arrays(state := agent.init(rng))
    moved = {name: each + rng.normal(0, 0.3, each.shape) for name, each in arrays.items() if "/weights/" in name}
    return agent, with_arrays(state, arrays | moved)


@given(SEEDS, st.sampled_from([1e-6, 1.0, 1e6]))
def test_the_projection_keeps_the_mass_and_within_the_support_the_mean(seed, unit):
    rng = np.random.default_rng(seed)
    atoms, masses = unit * np.linspace(-3, 7, 11), rng.dirichlet(np.ones(11), 5)
    values = unit * rng.uniform(-8, 12, (5, 11))
    values[0], values[1] = atoms, unit * rng.uniform(-3, 7, 11)
    found = np.asarray(project_onto_atoms(*map(jnp.asarray, (values, masses, atoms))))
    assert found.min() >= 0
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(found[0], masses[0], atol=1e-5)
    np.testing.assert_allclose(found @ atoms, (masses * values.clip(atoms[0], atoms[-1])).sum(1), atol=1e-4 * unit)


def test_a_mass_is_split_between_its_two_neighbours():
    np.testing.assert_allclose(project_onto_atoms(jnp.array([1.25]), jnp.ones(1), jnp.arange(4.0)), [0, 0.75, 0.25, 0])


def advantages_by_loop(rewards, values, terminated, discount, mixing):
    """Of one episode, by their definition: a weighted sum of the later errors."""
    following = [*values[1:-1], 0 if terminated else values[-1]]
    errors = [reward + discount * after - now for reward, now, after in zip(rewards, values, following, strict=False)]
    return [sum((discount * mixing) ** k * each for k, each in enumerate(errors[t:])) for t in range(len(errors))]


@given(SEEDS, st.sampled_from([0.0, 0.8, 1.0]))
def test_advantages_match_a_plain_loop_across_terminations_and_truncations(seed, mixing):
    rng = np.random.default_rng(seed)
    rewards, values, discounts, is_step = rng.normal(size=20), rng.normal(size=21), np.full(20, 0.9), np.ones(20, bool)
    wanted, start = np.zeros(20), 0
    while start < 20:
        end, terminated = min(start + rng.integers(1, 7), 20), rng.random() < 0.5
        wanted[start:end] = advantages_by_loop(rewards[start:end], values[start : end + 1], terminated, 0.9, mixing)
        discounts[end - 1], is_step[end : end + 1], start = 0.9 * (not terminated), False, end + 1
    found = generalised_advantages(*map(jnp.asarray, (rewards, discounts, values, is_step)), mixing)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("final_step", ["redo", "skip"])
def test_an_unroll_is_judged_episode_by_episode(final_step):
    agent, state = agent_of("ppo", final_step=final_step, discount=0.9, return_lambda=0.8)
    state = with_arrays(state, named_arrays(state) | {"behaviour/statistics/critic/variance": np.float32(4)})
    steps, mask = random_batch(VECTOR_SPEC, [10])
    steps.is_terminal[:, 0], steps.is_first[:, 0] = np.arange(10) == 2, np.isin(np.arange(10), [3, 6])
    judged, _ = agent.estimate_advantages(state, *jax.tree.map(jnp.asarray, (steps, mask)), jnp.zeros((1, 0)))
    values = (
        2 * np.asarray(state.networks.critic(state.normaliser(jax.tree.map(jnp.asarray, steps.observation))))[:, 0, 0]
    )
    wanted, counts = np.zeros(9), np.zeros(9, bool)
    for start, end, terminated in [(0, 2, True), (3, 5, False), (6, 9 - (final_step == "skip"), False)]:
        rewards, counts[start:end] = steps.reward[start + 1 : end + 1, 0], True
        wanted[start:end] = advantages_by_loop(rewards, values[start : end + 1], terminated, 0.9, 0.8)
    np.testing.assert_array_equal(judged.counts[:, 0], counts)
    np.testing.assert_allclose(judged.advantage[:, 0], wanted, atol=1e-5)


def test_updates_carry_the_memory_that_acting_had():
    agent, state = agent_of("ppo", recurrent=True, memory_size=5, envs=2)
    steps = jax.tree.map(jnp.asarray, random_batch(VECTOR_SPEC, [7, 7]).steps)
    steps = steps._replace(is_first=steps.is_first.at[5, 1].set(True))
    acting = [agent.initial(state, 2)]
    for time in range(6):
        step = jax.tree.map(lambda each, time=time: each[time], steps)
        acting.append(agent.act(state, acting[-1], step, jax.random.key(0), None)[0])
    carry = jnp.asarray(agent.first_update_carry(state))
    for start in (0, 3):
        unroll = jax.tree.map(lambda each, start=start: each[start : start + 4], steps)
        judged, carry = agent.estimate_advantages(state, unroll, jnp.ones((4, 2), bool), carry)
        np.testing.assert_allclose(judged.memory, acting[start : start + 3], atol=1e-6)
    assert np.abs(carry).min() > 0


def test_a_clipped_sample_has_its_tails_likelihood_at_a_bound():
    found = clipped_log_likelihood(*map(jnp.asarray, ([-1.0, 0.2, 1.0], [0.5] * 3, [np.log(0.7)], [-1.0], [1.0])))
    inside = norm.logpdf(0.2, 0.5, 0.7) + np.log(2 * np.pi) / 2
    np.testing.assert_allclose(found, [norm.logcdf(-1, 0.5, 0.7), inside, norm.logsf(1, 0.5, 0.7)], rtol=1e-5)


def test_values_stay_as_they_were_when_their_units_move():
    networks, features = agent_of("ppo")[1].networks, jnp.asarray(np.random.default_rng(0).normal(size=(4, 3)))
    before, after = ValueScale(jnp.array(3.0), jnp.array(4.0)), ValueScale(jnp.array(-20.0), jnp.array(900.0))
    found = after.converted(networks, before).critic(features) * after.unit + after.mean
    np.testing.assert_allclose(found, networks.critic(features) * before.unit + before.mean, atol=1e-4)


def test_n_step_targets_stop_at_an_end_and_go_on_with_the_best_legal_move():
    spec = Spec(VECTOR_SPEC.inputs, Controls(0, (3,)))
    agent, state = agent_of("rainbow", spec, discount=0.5, largest_value=10.0)
    steps, mask = random_batch(spec, [4, 3, 2])
    steps = steps._replace(legal_moves=np.tile(np.eye(3, dtype=bool), (4, 1, 1)))
    steps, mask = jax.tree.map(jnp.asarray, (steps, mask))
    _, outlook = agent.n_step_targets(state, state.normaliser, steps, mask)
    logits = state.target.logits(state.normaliser({"state": steps.observation["state"][-1]}))
    values, rewards = np.diag(jax.nn.softmax(logits) @ np.linspace(-10, 10, 51)), np.asarray(steps.reward)
    wanted = [
        rewards[1:, 0] @ [1, 0.5, 0.25] + 0.125 * values[0],
        rewards[1:3, 1] @ [1, 0.5] + 0.25 * values[1],
        rewards[1, 2],
    ]
    np.testing.assert_allclose(outlook.means, wanted, atol=1e-5)


def test_the_atoms_move_only_when_values_near_an_end_or_use_little_of_them():
    def fitted(low, high, may_shrink):
        support, used = Span(jnp.array(0.0), jnp.array(10.0)), Span(jnp.array(low), jnp.array(high))
        return [float(each) for each in jax.tree.leaves(support.fitted_to(used, jnp.array(may_shrink)))]

    assert fitted(1.0, 9.0, True) == fitted(4.0, 5.0, False) == [0, 10]
    assert fitted(1.0, 11.0, False) == pytest.approx([-1, 13])
    assert fitted(4.0, 5.0, True) == pytest.approx([3.8, 5.2])
