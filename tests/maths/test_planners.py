"""The contract that every planner keeps."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reverie.planners import PLANNERS
from reverie.settings import PlannerSettings

SETTINGS = PlannerSettings(horizon=3, candidates=300, elites=30, iterations=15)
OPTIMUM = jnp.array([[0.5, -0.2], [-0.7, 0.1], [0.3, 0.8]])


@pytest.fixture(params=PLANNERS)
def plan(request):
    def run(score, carry=None, proposals=None, **changes):
        planner = PLANNERS[request.param](replace(SETTINGS, **changes))
        carry = planner.initial(2) if carry is None else carry
        return jax.jit(lambda key: planner.plan(lambda actions, _: score(actions), carry, key, proposals))(
            jax.random.key(0)
        )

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
    best, _ = plan(lambda actions: jnp.where(actions[0, :, 0] > 0, jnp.nan, nearness(actions)))
    assert -0.15 < best[0, 0] <= 0
    np.testing.assert_allclose(best[1:], OPTIMUM[1:], atol=0.15)


def test_with_only_nan_scores_it_keeps_its_start(plan):
    np.testing.assert_array_equal(plan(lambda actions: jnp.nan * nearness(actions), carry=OPTIMUM)[0], OPTIMUM)


@pytest.mark.parametrize("warm", [True, False])
def test_the_carry_is_the_shifted_plan_or_nothing(plan, warm):
    best, carry = plan(nearness, warm_start=warm)
    np.testing.assert_array_equal(carry, best[np.array([1, 2, 2])] * warm)


def test_sampling_starts_from_the_carry(plan):
    best, _ = plan(lambda actions: 0 * nearness(actions), carry=OPTIMUM, iterations=1, candidates=4000, elites=4000)
    np.testing.assert_allclose(best, 0.66 * OPTIMUM, atol=0.06)  # Clipping shrinks a unit Gaussian's mean.


def test_a_proposal_wins_where_sampling_cannot(plan):
    best, _ = plan(lambda actions: jnp.where(nearness(actions) == 0, 1.0, jnp.nan), proposals=OPTIMUM[:, None])
    np.testing.assert_allclose(best, OPTIMUM, atol=1e-6)


def test_mppi_weighs_elites_by_score_and_cem_does_not():
    scores = jnp.array([5.0, 3.0, 1.0])
    np.testing.assert_allclose(PLANNERS["mppi"](SETTINGS).weigh(scores), np.exp([0, -1, -2]), rtol=1e-6)
    np.testing.assert_array_equal(PLANNERS["cem"](SETTINGS).weigh(scores), 1)
