"""The planet preset against the published agent."""

import itertools

import numpy as np
import pytest
from helpers import latest_checkpoint

import reverie
from reverie.agents import AGENTS
from reverie.core import Controls, Input, Spec
from reverie.envs.source import EnvSource
from reverie.nn.naming import named_arrays
from reverie.presets import PRESETS
from reverie.runs.checkpoints import parameter_counts
from reverie.settings.options import values_of
from reverie.training.train_request import Request
from reverie.training.update_ratio import updates_earned

AGENT = AGENTS["planet"](Spec((Input("image", "image", (64, 64, 3)),), Controls(6)), PRESETS["planet"].settings)


def dense(*sizes):
    return sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(sizes))


def convolutions(kernels, channels):
    return sum((size**2 * channels[index] + 1) * channels[index + 1] for index, size in enumerate(kernels))


def test_the_layers_have_the_published_sizes():
    assert parameter_counts(named_arrays(AGENT.init(np.random.default_rng(0)))) == {
        "model/image/encoder": convolutions([4, 4, 4, 4], [3, 32, 64, 128, 256]),
        "model/image/decoder": dense(230, 1024) + convolutions([5, 5, 6, 6], [1024, 128, 64, 32, 3]),
        "model/dynamics": dense(36, 200) + dense(400, 600) + dense(200, 200, 60) + dense(1224, 200, 60),
        "model/reward": dense(230, 300, 300, 300, 1),
    }


@pytest.mark.parametrize(
    "published",
    [
        {"free_nats": 3, "reward_weight": 10, "observation_weight": 1, "posterior_pull": 1},
        {"overshoot": 1, "global_prior": 0, "batch_action_noise": 0, "exploration_noise": 0.3},
        {"optimiser": "adam"},
        {"learning_rate": 1e-3, "adam_epsilon": 1e-4, "clip_norm": 1000, "batch_size": 50, "window": 50},
        {"planner": "cem", "horizon": 12, "iterations": 10, "candidates": 1000, "elites": 100},
        {"warm_start": False, "plan_smoothing": 0, "cheap_rendering": False, "envs": 1, "warmup_hold": 1},
    ],
)
def test_the_settings_are_the_published_ones(published):
    assert published.items() <= values_of(AGENT.settings).items()


def test_five_random_episodes_then_a_hundred_updates_for_each():
    assert [updates_earned(AGENT.needs, number, 0, 125) for number in range(1, 8)] == [0, 0, 0, 0, 100, 100, 100]


@pytest.mark.parametrize(
    ("env", "repeats"),
    [
        ("dm_control/cartpole-swingup-v0", [8, None]),
        ("shimmy:dm_control/ball_in_cup-catch-v0", [4, None]),
        ("dm_control/walker-run-v0", [2, None]),
        ("Pendulum-v1", [None, None]),
    ],
)
def test_only_planet_takes_its_action_repeat_from_the_name(env, repeats):
    requests = (Request(EnvSource(env), "pixels", preset, None, 0, {}) for preset in ("planet", "fast"))
    assert [request.new_settings()[0].env.action_repeat for request in requests] == repeats


def test_the_convolutions_train_on_pixels(tmp_path):
    rows = []
    less = {"batch_size": 2, "window": 3, "updates_per_episode": 26, "candidates": 8, "elites": 2, "iterations": 1}
    reverie.train(
        "toys:Dot-v0",
        observe="pixels",
        preset="planet",
        steps=72,
        test_every=0,
        out=tmp_path,
        callback=rows.append,
        **less,
    )
    assert latest_checkpoint(tmp_path).updates == 52
    first, second = (row["loss/observation"] for row in rows if "loss/observation" in row)
    assert second < first / 3
    assert reverie.read_episodes(tmp_path)[0].observations["image"].shape == (13, 64, 64, 3)
