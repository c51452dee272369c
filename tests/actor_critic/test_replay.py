"""The transitions that the policy learns from, against plain loops."""

import itertools
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import VECTOR_SPEC, random_batch
from hypothesis import given
from hypothesis import strategies as st

from reverie.actor_critic.base import optimiser_for
from reverie.actor_critic.choices import Choices
from reverie.actor_critic.replay import ReplayedActorCritic
from reverie.actor_critic.rollouts import Rollout
from reverie.actor_critic.rules import ReplayRules
from reverie.actor_critic.transitions import LatentBuffer, transitions_along, transitions_in
from reverie.core import Controls, DataNeeds
from reverie.models.assembly import build_world_model
from reverie.models.dynamics import CELLS, Belief
from reverie.models.dynamics.direct import DirectCell
from reverie.models.world_model import PosteriorBatch
from reverie.ops.returns import returns_ahead
from reverie.settings import ActorCriticSettings, ModelSettings, Settings
from reverie.training.update_ratio import updates_earned

SETTINGS = ActorCriticSettings(discount=0.9, return_steps=2)


def actor_critic_for(controls, cell=None, **changes):
    cell = cell or CELLS["rssm"](np.random.default_rng(0), ModelSettings(memory_size=1, latent_size=2), 1, 1, "silu")
    return ReplayedActorCritic(np.random.default_rng(0), cell, 4, controls, ReplayRules(**changes))


def model_of_three_features():
    settings = Settings(model=ModelSettings(memory_size=1, latent_size=2))
    return build_world_model(np.random.default_rng(0), VECTOR_SPEC, settings)


def posterior_batch_of(batch):
    """Each belief's mean is its time and its window, and its sample is nonsense."""
    model, batch = model_of_three_features(), jax.tree.map(jnp.array, batch)
    places = jnp.stack(jnp.indices(batch.mask.shape), axis=-1).astype(float)
    beliefs = Belief(places, places, places - 50, places[..., :1])
    return PosteriorBatch(replace(model, statistics=model.statistics.updated(batch)), batch, beliefs)


@given(st.integers(0, 5), st.sampled_from([1, 3, 7]), st.integers(0, 99))
def test_returns_ahead_match_a_loop(length, most, seed):
    rewards, discounts = np.random.default_rng(seed).uniform(0, 1, (2, 5))
    found = returns_ahead(jnp.array(rewards), jnp.array(discounts), jnp.arange(5) < length, most)
    for start in range(5):
        total, left, steps = 0.0, 1.0, range(start, min(start + most, length))
        for step in steps:
            total, left = total + left * rewards[step], left * discounts[step]
        assert [each[start] for each in found] == pytest.approx([total, left, len(steps)], abs=1e-5)


def test_transitions_are_aligned_and_stop_at_padding_and_termination():
    batch = random_batch(VECTOR_SPEC, [5, 5, 3])
    found = jax.tree.map(
        lambda each: each.reshape(4, 3, *each.shape[1:]),
        transitions_in(posterior_batch_of(batch), Controls(2), SETTINGS),
    )
    np.testing.assert_array_equal(found.action, batch.steps.action[1:])
    assert found.features[:, 1, :2].tolist() == [[0, 1], [1, 1], [2, 1], [3, 1]]
    assert found.next_features[:, 1, :2].tolist() == [[2, 1], [3, 1], [4, 1], [4, 1]]
    np.testing.assert_array_equal(found.next_last_action[:, 1], batch.steps.action[[2, 3, 4, 4], 1])
    np.testing.assert_allclose(found.discount[:, 1], [0.81, 0.81, 0.81, 0.9], rtol=1e-6)
    assert found.discount[:2, 2].tolist() == [0, 0]
    np.testing.assert_allclose(found.weight.T, [[1, 1, 1, 1], [0.01, 0.01, 1, 1], [0.01, 0.01, 0, 0]], rtol=1e-6)
    scaled = posterior_batch_of(batch).model.statistics.reward.scale(
        jnp.array(batch.steps.reward[:, 1]), jax.random.key(0)
    )
    np.testing.assert_array_equal(found.last_reward[:, 1], scaled[:4])
    np.testing.assert_array_equal(found.next_last_reward[:, 1], np.take(scaled, [2, 3, 4, 4]))
    rewards = batch.steps.reward[1:, 1]
    assert np.corrcoef(found.reward[:3, 1], rewards[:3] + 0.9 * rewards[1:])[0, 1] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("window", [2, 3])
def test_a_short_window_still_has_a_transition_of_full_weight(window):
    found = transitions_in(posterior_batch_of(random_batch(VECTOR_SPEC, [window] * 3)), Controls(2), SETTINGS)
    assert found.weight[-3:].tolist() == [1, 1, 1]


@pytest.mark.parametrize(("window", "length"), [(6, 6), (12, 12), (24, 24), (24, 15)])
def test_every_return_ends_in_features_that_a_transition_starts_from(window, length):
    """Nothing changes here but the memory, which counts the rows. A value that none starts from could be anything."""
    settings = Settings(model=ModelSettings(memory_size=4, latent_size=2, hidden_size=8))
    model = build_world_model(np.random.default_rng(0), VECTOR_SPEC, settings)
    batch = random_batch(VECTOR_SPEC, [window] * 3)
    batch.steps.observation["state"][:], batch.steps.action[:] = 1, 0.5
    batch.mask[length:] = False

    @jax.jit
    def transitions(batch):
        return transitions_in(PosteriorBatch.read(model, batch, jax.random.key(0)), Controls(2), SETTINGS)

    found = jax.device_get(transitions(batch))
    starts, ends = found.features[found.weight == 1], found.next_features[found.weight == 1]
    assert np.abs(ends[:, None] - starts).max(axis=-1).min(axis=1).max() < 1e-5
    assert np.abs(found.features[-2] - found.features[-5]).max() > 1e-3


def test_the_pool_draws_by_weight_from_the_latest_transitions_only():
    fresh = transitions_in(posterior_batch_of(random_batch(VECTOR_SPEC, [3, 3])), Controls(2), SETTINGS)
    buffer, weight = LatentBuffer.empty(32 * 4, 3, 2), jnp.array([0.0, 1, 3, 0])
    for number in range(1, 41):
        buffer = buffer.with_more(fresh._replace(reward=number + jnp.arange(4) / 4, weight=weight))
        if number in (1, 40):
            drawn = np.array(buffer.transitions.reward[buffer.drawn(jax.random.key(0), (4000,))])
            assert set(drawn // 1) == set(range(max(number - 31, 1), number + 1))
            assert set(drawn % 1) == {0.25, 0.5} and np.mean(drawn % 1 == 0.5) == pytest.approx(0.75, abs=0.03)


def test_returns_end_in_the_target_critics_which_follow_by_a_twentieth():
    actor_critic, settings = actor_critic_for(Controls(2)), replace(SETTINGS, lessons=1, lesson_size=4)
    posterior_batch = posterior_batch_of(random_batch(VECTOR_SPEC, [3, 3]))
    optimiser, carry = optimiser_for(Settings()), actor_critic.first_carry(3, 4, False)
    biases = lambda critics: [each.output.bias for each in critics]  # noqa: E731
    raised = carry._replace(targets=eqx.tree_at(biases, carry.targets, replace_fn=lambda bias: bias + 1000))
    arguments = optimiser.init(actor_critic), posterior_batch, raised, jax.random.key(0), settings
    moved, _, _, after = jax.jit(lambda: actor_critic.update(optimiser, *arguments))()
    assert np.all(np.array(biases(moved.critics)) > 0)
    np.testing.assert_allclose(biases(after.targets), 950, rtol=1e-5)


@pytest.mark.parametrize(("lengths", "later"), [([3, 3], 2.0), ([3, 3, 2], 1.5)], ids=["endless", "terminating"])
def test_returns_lean_to_the_lower_critic_only_where_episodes_can_terminate(lengths, later):
    actor_critic = actor_critic_for(Controls(2))
    targets = jax.tree.map(jnp.zeros_like, actor_critic.critics)
    targets = eqx.tree_at(lambda both: [each.output.bias for each in both], targets, [jnp.ones(1), jnp.full(1, 3.0)])
    batch = random_batch(VECTOR_SPEC, lengths)
    batch.steps.is_terminal[:, :2] = False
    posterior_batch = posterior_batch_of(batch)
    fresh = transitions_in(posterior_batch, Controls(2), SETTINGS)
    fresh = fresh._replace(reward=0 * fresh.reward, discount=jnp.ones_like(fresh.discount))
    errors, _ = actor_critic._errors(targets, actor_critic._pessimism(posterior_batch.model), fresh, 0 * fresh.action)
    np.testing.assert_allclose(np.sqrt(errors), later, atol=0.05)


@pytest.mark.parametrize("continuous", [0, 2])
def test_the_value_is_the_critics_mean_over_the_policys_legal_options(continuous):
    actor_critic, rng = actor_critic_for(Controls(continuous, (3, 2)), sees_reward=True), np.random.default_rng(0)
    features, legal = jnp.array(rng.normal(size=(20, 3))), np.ones((20, continuous + 5), bool)
    legal[np.arange(20), continuous + rng.integers(3, size=20)] = False
    action, odds = actor_critic.action(features), np.exp(actor_critic.distribution(features)[0]) * legal
    options = np.array([np.concatenate(each) for each in itertools.product(np.eye(3), np.eye(2))])
    model = model_of_three_features()
    expected = model.networks.reward.mean(features)
    values = [actor_critic._values(features, expected, action.at[:, continuous:].set(each)).mean(0) for each in options]
    chances = [odds[:, continuous:][:, each > 0].prod(axis=1) for each in options]
    found = actor_critic.value(model, features, action, jnp.array(legal))
    np.testing.assert_allclose(found, np.average(values, axis=0, weights=chances), atol=1e-7)


def test_imagined_transitions_are_aligned_and_fade_as_the_episode_may_have_ended():
    model, places = posterior_batch_of(random_batch(VECTOR_SPEC, [3])).model, jnp.arange(4.0)[:, None, None]
    beliefs = Belief(*[places[:-1].repeat(2, axis=-1)] * 3, places[:-1])
    rollout = Rollout(beliefs, places[:-1], None, places[1:], places[1:].repeat(3, axis=-1), None)
    rewards, discounts = jnp.array([[1.0], [2], [4]]), 0.9 * jnp.array([[1.0], [0.5], [1]])
    found = transitions_along(model, rollout, rewards, discounts, SETTINGS)
    assert found.features[:, 0].tolist() == [0, 1, 2] and found.action[:, 0].tolist() == [1, 2, 3]
    assert found.next_features[:, 0].tolist() == found.next_last_action[:, 0].tolist() == [2, 3, 3]
    np.testing.assert_allclose(found.last_reward, model.networks.reward.mean(found.features), atol=1e-6)
    np.testing.assert_allclose(found.next_last_reward, model.networks.reward.mean(found.next_features), atol=1e-6)
    expected = [[2.8, 3.8, 4], [0.405, 0.405, 0.9], [1, 1, 0.5]]
    np.testing.assert_allclose([found.reward, found.discount, found.weight], expected, rtol=1e-6)


@pytest.mark.parametrize(("trusts_rollouts", "rows"), [(True, 4 + 6), (False, 4)])
def test_rollouts_teach_choices_whether_or_not_the_critics_see_them(trusts_rollouts, rows):
    changes = {"lessons": 1, "lesson_size": 4, "imagined_rollouts": 3, "imagined_steps": 2}
    before = actor_critic_for(Controls(0, (2,)), trusts_rollouts=trusts_rollouts)
    settings, optimiser = replace(SETTINGS, **changes), optimiser_for(Settings())
    posterior_batch = posterior_batch_of(random_batch(VECTOR_SPEC, [3, 3]))
    arguments = optimiser.init(before), posterior_batch, before.first_carry(3, 10, False), jax.random.key(0), settings
    after, _, _, carry = jax.jit(lambda: before.update(optimiser, *arguments))()
    assert np.count_nonzero(carry.buffer.transitions.weight) == rows
    assert np.any(after.actor.output.weight != before.actor.output.weight)


@pytest.mark.parametrize("trusts_rollouts", [True, False])
def test_rollouts_follow_the_latent_means_where_the_critics_know_no_samples(trusts_rollouts):
    posterior_batch = posterior_batch_of(random_batch(VECTOR_SPEC, [3]))
    settings = replace(SETTINGS, imagined_rollouts=16, imagined_steps=2, lessons=1)
    actor_critic = actor_critic_for(Controls(0, (2,)), trusts_rollouts=trusts_rollouts)
    _, choices = actor_critic._imagine(posterior_batch, jax.random.key(0), settings)
    starts, options = 3, 2
    assert (len(np.unique(choices.features[0, 16:].round(4), axis=0)) > starts * options) == trusts_rollouts


def test_an_option_grows_likelier_with_its_advantage_and_an_illegal_one_is_left_alone():
    legal = jnp.array([[True, True, False]] * 2)
    choices = Choices(jnp.zeros((2, 1)), jnp.eye(3)[:2], legal, jnp.array([1.0, -1]), jnp.ones(2))
    pull, entropy = jax.grad(lambda logits: choices.loss(jnp.tile(logits, (2, 1)), Controls(0, (3,))), has_aux=True)(
        jnp.zeros(3)
    )
    np.testing.assert_allclose([*pull, entropy], [-0.5, 0.5, 0, np.log(2)], atol=1e-6)


@pytest.mark.parametrize(("rows", "steps"), [(8, 4), (7, 3), (2, 5)])
def test_every_choice_is_dealt_to_some_step(rows, steps):
    numbers = jnp.arange(float(rows))
    dealt = Choices(numbers[:, None], numbers[:, None], None, numbers, numbers).dealt(steps).advantage
    assert dealt.shape == (steps, -(-rows // steps)) and set(np.ravel(dealt)) == set(range(rows))


def test_without_history_the_policy_and_the_value_read_the_observation_and_its_angles_alone():
    cell = DirectCell(np.random.default_rng(0), ModelSettings(memory_size=3, hidden_size=4), 1, 2, "silu", angles=(1,))
    actor_critic = actor_critic_for(Controls(1), cell, history_weight=0.0)
    features = jnp.linspace(-1, 1, cell.feature_size)
    for read in (
        lambda each: actor_critic.action(each)[0],
        lambda each: actor_critic._values(each, jnp.zeros(()), jnp.zeros(1))[0],
    ):
        assert np.flatnonzero(jax.grad(read)(features)).tolist() == [0, 1, 4, 5]


@given(st.lists(st.integers(1, 4000), min_size=1, max_size=6))
def test_early_updates_do_not_depend_on_the_lengths_of_episodes(lengths):
    needs, ends = DataNeeds(1, 2, 1, 1.0, 0, 0.1, early_updates=1000), np.cumsum([0, *lengths])
    earned = sum(updates_earned(needs, 1, *ends[index : index + 2]) for index in range(len(lengths)))
    assert earned == pytest.approx(0.1 * ends[-1] + 1000 * np.log2(1 + ends[-1] / 5000))


@pytest.mark.parametrize("continuous", [0, 1])
def test_a_part_that_the_optimiser_left_alone_stays_exactly_as_it_was(continuous):
    actor_critic = actor_critic_for(Controls(continuous, (2,)))
    after = actor_critic._with_shorter_step(actor_critic, jnp.array(0.37))
    jax.tree.map(np.testing.assert_array_equal, after, actor_critic)
