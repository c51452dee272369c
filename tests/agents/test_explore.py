"""Exploring a slope that random actions never climb, and then learning what its top pays."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium import Env, spaces
from helpers import episode_files, returns_of

import reverie

pytestmark = pytest.mark.learns

SETTINGS = {"memory_size": 16, "hidden_size": 32, "window": 6, "horizon": 4, "imagined_steps": 6, "test_every": 0}
SETTINGS |= {
    "preset": "explore",
    "updates_per_decision": 1,
    "warmup_hold": 1,
    "warmup_episodes": 4,
    "explore_steps": 720,
}


class Slope(Env):
    """It slides back unless pushed, and only ten hard pushes in a row get it past 3."""

    action_space, observation_space = spaces.Box(-1, 1, (1,)), spaces.Box(0, 10, (1,))

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.time = self.np_random.uniform(0, 0.1), 0
        return np.float32([self.height]), {}

    def step(self, action):
        self.height, self.time = np.clip(self.height + 0.6 * action[0] - 0.3, 0, 4), self.time + 1
        return np.float32([self.height]), self.pay * (self.height > 3), False, self.time == 20, {}


@pytest.fixture(scope="module")
def explorer(tmp_path_factory, no_reports):
    return reverie.train(Slope, steps=640, out=tmp_path_factory.mktemp("explore"), **SETTINGS)


def test_disagreement_leads_where_noise_does_not_and_the_reward_plays_no_part(explorer, tmp_path):
    episodes = reverie.read_episodes(explorer.run)
    heights = [episode.observations["state"].max() for episode in episodes]
    assert max(heights[:4]) < 1.5 and max(heights) > 3.5
    other = reverie.train(Slope, steps=640, out=tmp_path, env_kwargs={"pay": -7.0}, **SETTINGS)
    assert episode_files(tmp_path) != episode_files(explorer.run)
    for ours, theirs in zip(episodes, reverie.read_episodes(other.run), strict=True):
        np.testing.assert_array_equal(ours.actions, theirs.actions)

    with pytest.warns(UserWarning, match="still exploring"):
        other.policy()
    assert other.predict([[0.0]], [], [[1.0]]).rewards is None
    switched = reverie.train(Slope, steps=1200, out=tmp_path, env_kwargs={"pay": -7.0}, **SETTINGS)
    assert returns_of(switched.policy(), Slope(), 2) == [0, 0]
    assert switched.predict([[3.5], [3.8]], [[1.0]], [[1.0]]).rewards[0] < -5


@pytest.fixture(scope="module")
def adapted(explorer, tmp_path_factory):
    episodes = reverie.read_episodes(explorer.run)
    relabelled = [replace(each, rewards=-np.abs(each.observations["state"][1:, 0] - 2)) for each in episodes]
    sizes = {"window": 6, "imagined_steps": 6, "calibrate": False, "rollout_weight": 0}
    return reverie.fit(relabelled, init_from=explorer, updates=400, out=tmp_path_factory.mktemp("adapted"), **sizes)


@pytest.mark.slow
def test_a_finished_exploration_adapts_to_a_new_reward(adapted):
    env, policy = Slope(), adapted.policy()
    returns_of(policy, env, 1)
    assert env.height == pytest.approx(2, abs=0.5)
