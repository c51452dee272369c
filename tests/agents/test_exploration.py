import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import VECTOR_SPEC

from reverie.agents.exploration import Exploration
from reverie.settings import BehaviourSettings


def test_noise_keeps_its_size_and_is_smoother_in_bolder_episodes():
    settings, step = BehaviourSettings(exploration_smoothing=0.9), VECTOR_SPEC.blank_step(4000)
    opening = step._replace(is_first=np.ones(4000, bool))
    first, _ = Exploration.initial(4000, 2).after(opening, jnp.zeros(()), jax.random.key(0), settings)
    second, noises = first.after(step._replace(is_first=~opening.is_first), jnp.zeros(()), jax.random.key(1), settings)
    np.testing.assert_array_equal(first.boldness, second.boldness)
    is_bold, products = np.array(first.boldness > 0.5), np.mean(first.drift * noises[0], axis=1)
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
    settings, exploration, found = BehaviourSettings(search_after=search_after), Exploration.initial(1, 2), []
    wanted = jnp.ones((1, 2))
    for time, reward in enumerate(rewards):
        step = VECTOR_SPEC.blank_step(1)._replace(reward=np.float32([reward]), is_first=np.array([time == 0]))
        exploration, _ = exploration.after(step, jnp.array(usual), jax.random.key(time), settings)
        found += [time] * bool(np.any(exploration.searched(wanted, jnp.array(True), settings) != wanted))
        np.testing.assert_array_equal(exploration.searched(wanted, jnp.array(False), settings), wanted)
    assert found == searches
