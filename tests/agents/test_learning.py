"""Each agent really learns. On Dot, the best return is about -0.7 and anything blind gets -9 or less."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import returns_of
from toys import Cue, Dot, Ledge

import reverie

pytestmark = pytest.mark.learns

SIZES = {"memory_size": 32, "hidden_size": 48, "window": 6, "horizon": 4, "candidates": 64}
QUICK = SIZES | {"elites": 8, "warmup_episodes": 10, "test_every": 0}
FAST = QUICK | {"updates_per_decision": 3, "early_updates": 0}
IMAGINING = FAST | {"recipe": "direct-imagination", "imagined_steps": 5}
REPLAYING = FAST | {"lessons": 2, "lesson_size": 64}
# Enough random episodes that both sides are seen on any seed.
THOROUGH = {"warmup_episodes": 25, "warmup_hold": 2, "updates_per_decision": 1.5}


class NoisyDot(Dot):
    """Its rewards have a spread that no model can remove, so that an interval has something to cover."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.np_random.normal(0, 0.15), *rest


def test_a_tiny_pixel_task_is_learned_without_the_state(tmp_path):
    # The spread is calibrated on the test episodes, so there are as many as it takes.
    settings = REPLAYING | {"recipe": "latent", "image_size": 16, "latent_size": 8}
    settings |= {"test_every": 480, "test_episodes": 20}
    agent = reverie.train(NoisyDot, observe="pixels", steps=480, out=tmp_path, env_kwargs={"blind": True}, **settings)
    for planner in ("cem", "mppi", "policy"):
        assert np.mean(returns_of(agent.policy(planner=planner), Dot("rgb_array"), 8, pixels=True)) > -2.5
    env, policy, covered = NoisyDot("rgb_array"), agent.policy(), []
    for seed in range(60):
        env.reset(seed=seed)
        policy.reset()
        frames, actions, rewards = [env.render()], [], []
        for _ in range(12):
            actions.append(policy.act(frames[-1]))
            rewards.append(env.step(actions[-1])[1])
            frames.append(env.render())
        seen = slice(start := seed % 7, start + 2)
        forecast = agent.predict(np.array(frames[seen]), actions[start : start + 1], actions[start + 1 : start + 6])
        covered.append(np.abs(forecast.rewards - rewards[start + 1 : start + 6]) < 1.645 * forecast.rewards_std)
    assert 0.8 < np.mean(covered) < 0.97


@pytest.mark.parametrize(
    ("reward_unit", "state_unit", "settings"),
    [pytest.param(1e-3, 1e5, IMAGINING, marks=pytest.mark.slow), (1e4, 1e-3, REPLAYING)],
)
def test_units_do_not_matter(reward_unit, state_unit, settings, tmp_path):
    units = {"reward_unit": reward_unit, "state_unit": state_unit}
    agent = reverie.train(Dot, steps=480, out=tmp_path, env_kwargs=units, **settings | THOROUGH)
    assert np.mean(returns_of(agent.policy(), Dot(**units), 8)) > -2.5 * reward_unit


class SteppingDot(Dot):
    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.action_space = spaces.Discrete(3, start=-1)

    def step(self, action):
        return super().step([float(action)])


@pytest.mark.slow
def test_discrete_actions_are_learned_from_pixels_with_critics_that_see_real_steps_alone(tmp_path):
    settings = REPLAYING | THOROUGH | {"image_size": 16, "latent_size": 8, "window": 8}
    agent = reverie.train(
        SteppingDot, observe="pixels", steps=900, out=tmp_path, env_kwargs={"blind": True}, **settings
    )
    assert not agent._snapshot.state.actor_critic.learns_from_rollouts
    for planner in ("cem", "policy"):
        assert np.mean(returns_of(agent.policy(planner=planner), SteppingDot("rgb_array"), 8, pixels=True)) > -4


@pytest.mark.slow
def test_the_transformer_recalls_a_cue(tmp_path):
    settings = IMAGINING | {
        "cell": "transformer",
        "layers": 1,
        "latent_size": 4,
        "window": 8,
        "updates_per_decision": 1.5,
        "warmup_episodes": 60,
    }
    assert np.mean(returns_of(reverie.train(Cue, steps=800, out=tmp_path, **settings).policy(), Cue(), 20)) > 0.9


@pytest.mark.parametrize(
    "settings", [pytest.param(IMAGINING, marks=pytest.mark.slow), REPLAYING], ids=["imagination", "replay"]
)
@pytest.mark.parametrize(("pay", "least"), [(1.0, 11), (-1.0, -2)])
def test_termination_is_avoided_or_sought_as_it_pays(pay, least, settings, tmp_path):
    agent = reverie.train(Ledge, steps=500, out=tmp_path, env_kwargs={"pay": pay}, **settings | THOROUGH)
    assert np.mean(returns_of(agent.policy(), Ledge(pay), 8)) >= least


# Three free nats would cover all that this task has to predict.
@pytest.mark.parametrize(
    "variant",
    [
        {"memory_size": 32, "free_nats": 0.1, "overshoot": 3, "overshoot_reward_weight": 1.0, "global_prior": 0.1},
        pytest.param({"cell": "stochastic", "free_nats": 0.1}, marks=pytest.mark.slow),
        pytest.param({"cell": "deterministic", "memory_size": 32}, marks=pytest.mark.slow),
    ],
    ids=["overshooting", "stochastic", "deterministic"],
)
def test_planet_learns_with_each_cell(variant, tmp_path):
    settings = {name: value for name, value in QUICK.items() if name != "memory_size"} | variant
    settings |= {"latent_size": 8, "batch_size": 16, "iterations": 3, "updates_per_episode": 150}
    units = {"state_unit": 5.0, "reward_unit": 2.0}
    agent = reverie.train(Dot, preset="planet", steps=192, out=tmp_path, env_kwargs=units, **settings)
    assert np.mean(returns_of(agent.policy(), Dot(**units), 8)) > -4 * units["reward_unit"]


class Gearbox(Dot):
    """A choice sets the direction, and a rate-limited throttle the speed."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Dict({"gear": spaces.Discrete(3, start=-1), "throttle": spaces.Box(0, 100, (1,))})

    def reset(self, **keywords):
        self.throttle = 0.0
        return super().reset(**keywords)

    def step(self, action):
        assert self.action_space.contains(action)
        assert abs(float(action["throttle"][0]) - self.throttle) <= 50
        self.throttle = float(action["throttle"][0])
        return super().step([action["gear"] * self.throttle / 100])


@pytest.mark.slow
def test_mixed_rate_limited_actions_are_learned_with_a_carried_belief(tmp_path):
    settings = IMAGINING | {"max_action_change": 50, "carry_belief": True, "actor_gradient": "rollout"}
    agent = reverie.train(Gearbox, steps=360, out=tmp_path, **settings)
    for planner in ("cem", "policy"):
        assert np.mean(returns_of(agent.policy(planner=planner), Gearbox(), 8)) > -3.5


@pytest.mark.slow
def test_mixed_rate_limited_actions_are_learned_from_replay(tmp_path):
    agent = reverie.train(Gearbox, steps=600, out=tmp_path, max_action_change=50, **REPLAYING | THOROUGH)
    for planner in ("cem", "policy"):
        assert np.mean(returns_of(agent.policy(planner=planner), Gearbox(), 8)) > -3.5
