"""What is measured from logs, and from a first try of an environment."""

import json
from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from toys import Ledge

from reverie import Episode, ReverieError, read_episodes
from reverie.datasets.conforming.analysis import are_noisy, periods_of
from reverie.datasets.conforming.episodes import conform_episode, env_spec_of_logs
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.inference.forecasts import _like
from reverie.pictures import range_of
from reverie.settings import EnvSettings, Settings
from reverie.setup.compatibility import played_through
from reverie.training.pretrained import Pretrained


def spinning(gravity, unit=1.0, noise=0.0):
    rng = np.random.default_rng(0)
    torque, rows = np.repeat(rng.normal(1, 3, 100), 10), [(0.0, 0.0)]
    for push in torque:
        angle, speed = rows[-1]
        rows.append((angle + 0.05 * speed, 0.98 * speed + 0.05 * (push - gravity * np.sin(angle))))
    return [(np.array(rows) + noise * rng.normal(size=(len(rows), 2))) * [unit, 1]], [torque[:, None]]


@pytest.mark.parametrize(
    ("gravity", "unit", "period"), [(3, 1, 2 * np.pi), (3, 180 / np.pi, 360), (3, 1.7, 0), (0, 1, 0)]
)
def test_an_angle_is_recognised_only_where_the_system_repeats_with_it(gravity, unit, period):
    assert periods_of(*spinning(gravity, unit, noise=0.01)) == [period, 0]


def test_too_few_rows_show_no_angle():
    (observations,), (inputs,) = spinning(3)
    assert periods_of([observations[400:551]], [inputs[400:550]]) == [0, 0]


@pytest.mark.parametrize(("noise", "expected"), [(0.0, False), (0.05, True)])
def test_noisy_observations_are_told_from_clean_ones(noise, expected):
    assert are_noisy(*spinning(0, noise=noise)) == expected


@pytest.mark.parametrize(
    ("actions", "bounds", "text"),
    [
        ([[1.0, 5], [3, 7]], None, "1 or 3; 5 or 7"),
        ([[1.0, 5], [3, 7]], (0, [10, 100]), "2 in [0, 10], [0, 100]"),
        ([-1, 0], None, "1 choice in {-1..0}"),
        ([0, 10, 5], None, "1 in [0, 10]"),
        ([0, 100, 1], None, "1 in [0, 100]"),
    ],
)
def test_actions_are_measured_from_the_logs(actions, bounds, text):
    episode = Episode(observations={"x": np.zeros(len(actions) + 1)}, actions=np.array(actions))
    assert env_spec_of_logs([episode], EnvSettings(), bounds).action_codec.describe() == text


def test_logs_are_fitted_to_an_environment():
    env_spec = EnvironmentSpec.of_env(gymnasium.make("CartPole-v1"), EnvSettings(), None, from_pixels=False)
    columns = {name: np.full(3, index) for index, name in enumerate("xvaw")}
    episode = conform_episode(
        env_spec, Episode(observations=columns, actions=np.array([[0.0], [1]]), rewards=np.ones(2))
    )
    assert episode.observations["state"].tolist() == [[0, 1, 2, 3]] * 3
    assert env_spec.steps_of(episode).action.tolist() == [[0, 0], [1, 0], [0, 1]]
    with pytest.raises(ReverieError, match="none of the choices"):
        conform_episode(env_spec, Episode(observations=columns, actions=np.array([0, 2]), rewards=np.ones(2)))
    with pytest.raises(ReverieError, match="no rewards"):
        conform_episode(env_spec, Episode(observations=columns, actions=np.array([0, 1])))


def test_a_fit_to_a_table_is_told_how_to_start_an_environment_of_choices():
    cart_pole = EnvironmentSpec.of_env(gymnasium.make("CartPole-v1"), EnvSettings(), None, from_pixels=False)
    logged = Episode(observations={name: np.zeros(3) for name in "xvaw"}, actions=np.array([[0.0], [1]]))

    def started_from(episode):
        fitted = env_spec_of_logs([episode], EnvSettings(), None)
        return Pretrained(SimpleNamespace(env_spec=fitted, agent=SimpleNamespace(settings=Settings()))).adopted_by(
            cart_pole
        )

    with pytest.raises(ReverieError, match="--discrete"):
        started_from(logged)
    action_codec = played_through(env_spec_of_logs([logged], EnvSettings(), None), cart_pole).action_codec
    assert [action_codec.member(action_codec.execute(np.array([wanted]))) for wanted in (-0.2, 0.2)] == [0, 1]
    assert started_from(replace(logged, actions=logged.actions.astype(int))).spec.controls.choices == (2,)


@pytest.mark.parametrize(
    ("dt", "repeat", "expected"),
    [(0.101, 1, None), (0.05, 1, (0.1, 0.05, "seconds")), (None, 2, None), (None, 1, (2, 1, "steps"))],
)
def test_rows_are_compared_in_seconds_where_both_sides_know_them(dt, repeat, expected):
    env_spec = EnvironmentSpec.of_env(gymnasium.make("Pendulum-v1"), EnvSettings(), None, from_pixels=False)
    episode = Episode(observations={"x": np.zeros(2)}, actions=np.zeros(1), dt=dt, action_repeat=repeat)
    assert env_spec.differing_rates(episode) == expected


def framed(black, white):
    levels = np.resize(np.arange(256.0), (3, 32, 32, 3))
    return levels, (black + levels / 255 * (white - black)).astype(np.float32)


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize(("black", "white"), [(-1, 1), (-0.5, 0.5), (0, 1.001), (-0.001, 1), (0, 255), (0, 5)])
def test_a_logged_frame_keeps_its_levels_in_any_usual_range_and_a_depth_its_metres(tmp_path, black, white, from_file):
    levels, frames = framed(black, white)
    episode = Episode(observations={"image": frames}, actions=np.arange(2.0))
    if from_file:
        np.savez(tmp_path / "log.npz", observations=frames, actions=episode.actions)
        (episode,) = read_episodes(tmp_path)
    env_spec = env_spec_of_logs([episode], EnvSettings(image_size=32), None)
    assert EnvironmentSpec.from_json(json.loads(json.dumps(env_spec.to_json()))) == env_spec
    (recorded,) = conform_episode(env_spec, episode).observations.values()
    np.testing.assert_array_equal(recorded, frames if white == 5 else levels)


@pytest.mark.parametrize(("low", "high", "levels"), [(0, 256, (0, 255)), (0, 257, None), (-1, 255, None)])
def test_whole_numbers_are_grey_levels_up_to_256(low, high, levels):
    assert range_of(np.array([low, high])) == levels


def test_a_forecast_frame_is_in_the_range_of_its_context():
    levels, frames = framed(-1, 1)
    episode = Episode(observations={"image": frames}, actions=np.arange(2.0))
    (codec,) = env_spec_of_logs([episode], EnvSettings(), None).observation_codecs
    np.testing.assert_allclose(_like(codec, levels.astype(np.float32), frames, False), frames, atol=1e-6)
    np.testing.assert_allclose(_like(codec, levels.astype(np.float32), frames, True), frames + 1, atol=1e-6)


def test_a_model_of_bytes_reads_a_frame_of_fractions():
    levels, frames = framed(0, 1)
    episode = Episode(observations={"image": levels.astype(np.uint8)}, actions=np.arange(2.0))
    env_spec = env_spec_of_logs([episode], EnvSettings(), None)
    np.testing.assert_equal(env_spec.record(frames[0]), env_spec.record(episode.observations["image"][0]))


def test_nested_observations_are_read_under_the_names_that_episodes_give_them():
    episode = Episode(observations={"arm.0": np.zeros((2, 2)), "goal": np.zeros(2)}, actions=np.zeros(1))
    recorded = env_spec_of_logs([episode], EnvSettings(), None).record({"goal": 3, "arm": (np.array([1, 2]),)})
    np.testing.assert_equal(recorded, {"arm.0": [1, 2], "goal": 3})


class QuickLedge(Ledge):
    dt = 0.01


gymnasium.register("QuickLedge-v0", QuickLedge, max_episode_steps=1000)


@pytest.mark.parametrize(
    ("env_id", "repeat"),
    [("Pendulum-v1", 2), ("MountainCarContinuous-v0", 3), ("CartPole-v1", 1), ("QuickLedge-v0", 1)],
)
def test_the_repeat_follows_the_time_step_the_frame_rate_and_how_soon_random_play_ends(env_id, repeat):
    assert (
        EnvironmentSpec.of_env(gymnasium.make(env_id), EnvSettings(), None, from_pixels=False).action_repeat == repeat
    )
