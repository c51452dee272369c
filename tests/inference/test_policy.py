import numpy as np
import pytest
from toys import Additive

import reverie
from reverie import ReverieError
from reverie.runtime.compiled import Actor


@pytest.fixture(scope="module")
def agent(finished_run):
    return reverie.load(finished_run)


def actions_of(policy):
    env, actions, reward = Additive(length=9), [], None
    observation, _ = env.reset(seed=0)
    policy.reset()
    for _ in range(9):
        action = policy.act(observation, reward)
        actions.append(action.tolist())
        observation, reward, *_ = env.step(action)
    policy.observe(observation, reward)
    return actions


def test_the_action_is_held_and_rewards_are_summed_through_the_repeat(agent, monkeypatch):
    arrivals, act = [], Actor.act
    monkeypatch.setattr(Actor, "act", lambda self, state, step: arrivals.append(step) or act(self, state, step))
    actions = actions_of(agent.policy())
    assert actions == [actions[0]] * 4 + [actions[4]] * 4 + [actions[8]]
    assert [step.observation["state"][0, 2] for step in arrivals] == [0, 4, 8, 9]
    assert [step.is_first[0] for step in arrivals] == [True, False, False, False]
    assert arrivals[1].action[0, 0] == pytest.approx(actions[0][0] / 50 - 1, abs=1e-6)
    assert arrivals[1].reward[0] == pytest.approx(
        4 * arrivals[0].observation["state"][0, 0] + 10 * actions[0][0], rel=1e-5
    )


def test_the_seed_fixes_the_actions(agent):
    assert actions_of(agent.policy(seed=3)) == actions_of(agent.policy(seed=3)) != actions_of(agent.policy(seed=4))
    assert actions_of(agent.policy(deterministic=False)) != actions_of(agent.policy())


def test_reset_forgets_and_the_policy_alone_draws_nothing(agent):
    policy = agent.policy(seed=1, planner="policy")
    assert actions_of(policy) == actions_of(policy) == actions_of(agent.policy(seed=2, planner=False))


@pytest.mark.parametrize(
    ("observation", "reward", "words"),
    [
        (np.zeros(4), None, "shape"),
        ((np.zeros(3), {}), None, "first of the two values"),
        (np.full(3, np.nan), None, "NaN"),
        (np.zeros(3), np.inf, "reward"),
    ],
)
def test_bad_input_is_refused_and_does_no_harm(observation, reward, words, agent):
    policy = agent.policy()
    with pytest.raises(ReverieError, match=words):
        policy.act(observation, reward)
    np.testing.assert_array_equal(policy.act([0, 0, 0]), agent.policy().act(np.zeros(3)))


def test_an_unknown_planner_is_refused(agent):
    with pytest.raises(ReverieError, match="'cem', 'mppi', 'policy'"):
        agent.policy(planner="ilqr")
