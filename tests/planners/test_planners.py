"""The contract that every planner keeps."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reverie.core import Controls
from reverie.planners import PLANNERS
from reverie.settings import PlannerSettings

SETTINGS = PlannerSettings(horizon=3, candidates=300, elites=30, iterations=15)
CONTROLS = Controls(2)
OPTIMUM = jnp.array([[0.5, -0.2], [-0.7, 0.1], [0.3, 0.8]])


@pytest.fixture(params=PLANNERS)
def plan(request):
    def run(score, carry=None, proposals=None, controls=CONTROLS, last=(0.0, 0.0), **changes):
        planner = PLANNERS[request.param](replace(SETTINGS, **changes), controls)
        carry = planner.initial() if carry is None else carry
        return jax.jit(
            lambda key: planner.plan(lambda actions, _: score(actions), carry, jnp.array(last), key, proposals)
        )(jax.random.key(0))

    return run


def nearness(actions, target=OPTIMUM):
    return -jnp.sum((actions - target[:, None]) ** 2, axis=(0, 2))


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_it_finds_a_known_optimum_in_any_units(plan, unit):
    np.testing.assert_allclose(plan(lambda actions: unit * nearness(actions))[0], OPTIMUM, atol=0.03)


def test_candidates_stay_in_bounds(plan):
    def score(actions):
        return nearness(actions, 5 * jnp.sign(OPTIMUM)) * jnp.where(jnp.abs(actions).max() > 1, jnp.nan, 1)

    np.testing.assert_allclose(plan(score)[0], jnp.sign(OPTIMUM), atol=0.03)


def test_a_nan_score_is_the_worst(plan):
    best, *_ = plan(lambda actions: jnp.where(actions[0, :, 0] > 0, jnp.nan, nearness(actions)))
    assert -0.15 < best[0, 0] <= 0
    np.testing.assert_allclose(best[1:], OPTIMUM[1:], atol=0.15)


def test_with_only_nan_scores_it_keeps_its_start(plan):
    np.testing.assert_array_equal(plan(lambda actions: jnp.nan * nearness(actions), carry=OPTIMUM)[0], OPTIMUM)


@pytest.mark.parametrize("warm", [True, False])
def test_the_carry_is_the_shifted_plan_or_nothing(plan, warm):
    best, carry, *_ = plan(nearness, warm_start=warm)
    np.testing.assert_array_equal(carry, best[np.array([1, 2, 2])] * warm)


def test_sampling_starts_from_the_carry(plan):
    best, *_ = plan(lambda actions: 0 * nearness(actions), carry=OPTIMUM, iterations=1, candidates=4000, elites=4000)
    np.testing.assert_allclose(best, 0.66 * OPTIMUM, atol=0.06)  # Clipping shrinks a unit Gaussian's mean.


def test_a_proposal_wins_where_sampling_cannot(plan):
    best, *_ = plan(lambda actions: jnp.where(nearness(actions) == 0, 1.0, jnp.nan), proposals=OPTIMUM[:, None])
    np.testing.assert_allclose(best, OPTIMUM, atol=1e-6)


def test_mppi_weighs_elites_by_score_and_cem_does_not():
    scores = jnp.array([5.0, 3.0, 1.0])
    np.testing.assert_allclose(PLANNERS["mppi"](SETTINGS, CONTROLS).weigh(scores), np.exp([0, -1, -2]), rtol=1e-6)
    np.testing.assert_array_equal(PLANNERS["cem"](SETTINGS, CONTROLS).weigh(scores), 1)


def test_it_finds_choices_beside_amounts_and_only_scores_whole_choices(plan):
    target = jnp.array([[0.5, 0, 0, 1, 1, 0], [-0.7, 1, 0, 0, 0, 1], [0.3, 0, 1, 0, 0, 1]])

    def score(actions):
        whole = jnp.all(actions[..., 1:] ** 2 == actions[..., 1:]) & jnp.all(actions[..., 1:4].sum(-1) == 1)
        return jnp.where(whole, nearness(actions, target), jnp.nan)

    np.testing.assert_allclose(plan(score, controls=Controls(1, (3, 2)), last=np.zeros(6))[0], target, atol=0.05)


def test_a_rate_limit_makes_the_plan_a_ramp_from_the_last_action(plan):
    limited = Controls(2, max_change=(0.1, 0.5), rest=(0.0, 0.0))
    best, *_ = plan(lambda actions: actions.sum(axis=(0, 2)), controls=limited, last=(-0.5, 0.2))
    np.testing.assert_allclose(best, [[-0.4, 0.7], [-0.3, 1], [-0.2, 1]], atol=0.02)
