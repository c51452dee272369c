import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_additive
from hypothesis import given
from hypothesis import strategies as st
from toys import Additive, Dot, Mixed

from reverie import ReverieError
from reverie.core import Controls
from reverie.envs.adapter import adapt
from reverie.envs.source import EnvSource
from reverie.envs.spaces.actions import ActionCodec
from reverie.envs.spaces.env_spec import FALLBACK_EPISODE_STEPS, EnvironmentSpec
from reverie.envs.spaces.observations import codec_of_rendering, codecs_of_space
from reverie.envs.spaces.timing import repeat_for, repeat_of
from reverie.envs.stepping.env_pool import EnvPool
from reverie.settings import EnvSettings
from reverie.setup.compatibility import played_through


def env_spec_of(env, **settings):
    return EnvironmentSpec.of_env(env, EnvSettings(**settings), None, from_pixels=False)


def record(env, **settings):
    env = adapt(env)
    env_spec, rng = env_spec_of(env, **settings), np.random.default_rng(0)
    batch = EnvPool(EnvSource(env), env, env_spec, EnvSettings()).batch(0, "")
    batch.begin([0])
    (recorder,) = batch.recorders
    timesteps, episode = [recorder.timestep], None
    while episode is None:
        episode = next(batch.advance(rng.uniform(-1, 1, (1, env_spec.spec.action_size))), None)
        timesteps.append(recorder.timestep)
    return episode, env_spec.steps_of(episode), [env_spec.steps_for([each]) for each in timesteps[:-1]]


@given(st.integers(1, 12), st.integers(1, 5), st.sampled_from([(True, False), (False, True), (True, True)]))
def test_rows_are_aligned_for_any_length_repeat_and_ending(length, repeat, ending):
    episode, steps, timesteps = record(Additive(length, *ending), action_repeat=repeat)
    assert_additive(episode, length, repeat)
    assert steps.is_terminal.tolist() == [False] * len(episode) + [ending[0]]
    for row, timestep in enumerate(timesteps):
        for name, column in timestep.columns().items():
            np.testing.assert_array_equal(column[0], steps.columns()[name][row], "acting and learning disagree")


@pytest.mark.parametrize(("asked", "steps"), [(9, 9), (None, FALLBACK_EPISODE_STEPS)])
def test_an_endless_episode_is_cut_off(asked, steps):
    episode, _, _ = record(Additive(truncates=False), action_repeat=4, episode_steps=asked)
    assert (episode.steps, episode.terminated) == (steps, False)


@given(st.floats(-1e5, 1e5), st.floats(0, 1e5), st.floats(-2, 2), st.sampled_from([np.float32, np.float64, np.int64]))
def test_actions_are_always_members_of_the_space(low, width, action, dtype):
    space = spaces.Box(np.full((2, 1), low, dtype), np.full((2, 1), low + width, dtype), dtype=dtype)
    assert space.contains(ActionCodec.of_space(space).execute(np.array([action, 1.0])))


def test_actions_are_scaled_both_ways():
    action_codec = ActionCodec.of_space(Additive().action_space)
    assert action_codec.execute(np.array([0.5, -1.0])).tolist() == [75, -3]
    assert action_codec.to_agent(np.array([[75, -3]])).tolist() == [[0.5, -1]]
    with pytest.raises(ReverieError, match="not sent"):
        action_codec.execute(np.array([np.nan, 0]))


@pytest.mark.parametrize(
    ("shape", "dtype", "high", "rows_axis", "channels"),
    [
        ((84, 84, 3), np.uint8, 255, 0, 3),
        ((48, 80), np.uint8, 255, 0, 1),
        ((48, 80, 1), np.float32, 1, 0, 1),
        ((3, 48, 80), np.float32, 255, 1, 3),
        ((4, 84, 84, 3), np.uint8, 255, 1, 12),
        ((4, 3, 84, 84), np.uint8, 255, 2, 12),
    ],
)
def test_pictures_are_read_in_any_layout(shape, dtype, high, rows_axis, channels):
    (codec,) = codecs_of_space(spaces.Box(0, high, shape, dtype))
    frame = np.zeros(shape, dtype)
    np.moveaxis(frame, rows_axis, 0)[: shape[rows_axis] // 2] = high
    for reader in (codec, codec_of_rendering(frame)):
        read = reader.record(frame, 16)
        assert (reader.name, read.shape, read.dtype) == ("image", (16, 16, channels), np.uint8)
        # The filter blends the two rows at the edge.
        assert np.all(read[:7] == 255) and np.all(read[7:9].sum(axis=0) == 255) and np.all(read[9:] == 0)
        assert np.all(read[7] > read[8])


@pytest.mark.parametrize("shape", [(5, 5, 5), (7, 7, 3), (128,)])
def test_grids_of_codes_are_not_pictures(shape):
    (codec,) = codecs_of_space(spaces.Box(0, 255, shape, np.uint8))
    assert (codec.name, codec.input(32).shape) == ("state", (np.prod(shape),))


def test_a_wrong_guess_at_a_renderers_range_is_not_silent():
    assert codec_of_rendering(np.full((16, 16, 3), 1.0001)).record(np.ones((16, 16, 3)), 8).min() == 255
    with pytest.raises(ReverieError, match="reaches 200"):
        codec_of_rendering(np.zeros((16, 16, 3))).record(np.full((16, 16, 3), 200.0), 8)


def test_mixed_observations_and_their_stored_description():
    _, steps, _ = record(Mixed())
    assert [rows.shape[1:] for rows in steps.observation.values()] == [(2,), (32, 32, 3), (1,)]
    assert np.array_equal(steps.observation["$\\side/encoder$"][:, 1], steps.observation["reward"][:, 0] > 0)
    env_spec = env_spec_of(Mixed())
    assert EnvironmentSpec.from_json(json.loads(json.dumps(env_spec.to_json()))) == env_spec


@pytest.mark.parametrize(
    ("dt", "length", "repeat"),
    [
        (0.05, 200, 2),
        (0.01, 1000, 4),
        (0.025, 1000, 4),
        (0.01, 50, 1),
        (1.0, 1000, 1),
        (None, 1000, 1),
        (0.01, None, 1),
    ],
)
def test_the_action_repeat_rule(dt, length, repeat):
    assert repeat_for(dt, length, Controls(0, (2,))) == repeat


def test_a_lone_action_is_held_longer_where_time_allows():
    assert [repeat_for(dt, 1000, Controls(1)) for dt in (0.01, 0.02, 0.05)] == [8, 5, 2]


def test_several_continuous_actions_are_held_more_briefly():
    assert [repeat_for(dt, 1000, Controls(2)) for dt in (0.01, 0.02, 0.025, 0.05)] == [4, 2, 2, 1]


@pytest.mark.parametrize(("actions", "repeat"), [(spaces.Box(-1, 1, (3,)), 4), (spaces.Discrete(4), 1)])
def test_a_steered_video_game_is_timed_by_its_frame_rate(actions, repeat):
    env = Dot()
    env.observation_space, env.action_space = spaces.Box(0, 255, (96, 96, 3), np.uint8), actions
    env.metadata = {"render_fps": 50}
    assert repeat_of(env, ActionCodec.of_space(actions, None).controls, None, 1000, is_real=False) == repeat


@pytest.mark.parametrize(
    ("actions", "repeat"),
    [
        (spaces.Dict(a=spaces.Box(-1, 1, (1,)), b=spaces.Box(-1, 1, ())), 2),
        (spaces.Box(-1, 1, (2,)), 2),
        (spaces.Dict(a=spaces.Box(-1, 1, (1,))), 5),
        (spaces.MultiBinary(1), 4),
    ],
)
def test_the_repeat_goes_by_what_is_driven_and_not_by_how_it_is_packed(actions, repeat):
    env = gymnasium.Env()
    env.observation_space, env.action_space, env.dt = spaces.Box(-1, 1, (1,)), actions, 0.02
    assert EnvironmentSpec.of_env(env, EnvSettings(episode_steps=1000), None, from_pixels=False).action_repeat == repeat


def test_pendulum_gets_its_time_step_and_limit_read():
    env_spec = env_spec_of(gymnasium.make("Pendulum-v1"))
    assert (env_spec.dt, env_spec.episode_steps, env_spec.action_repeat) == (0.05, 200, 2)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"action_space": spaces.Box(-np.inf, np.inf, (1,))}, "needs bounds"),
        ({"action_space": spaces.Box(-1e30, 1e30, (1,))}, "needs bounds"),
        ({"observation_space": spaces.Text(5)}, "has no text for 'text'"),
        ({"observation_space": spaces.Discrete(10**9)}, "limit"),
        ({"observe": lambda: np.float32([np.inf])}, "'state' holds NaN"),
        ({"observe": lambda: np.zeros(2)}, r"has shape \(2,\)"),
        ({"observe": lambda: None}, "no array of numbers"),
        ({"reward_unit": np.nan}, "reward is"),
        ({"step": lambda _: (np.zeros(1), 0.0, False)}, "step must return"),
        ({"reset": lambda seed: None}, "reset returned nothing"),
        ({"step": lambda _: 1 / 0}, r"ZeroDivisionError.*test_environments\.py, line"),
    ],
)
def test_a_faulty_environment_is_refused_by_name(changes, words):
    env = Dot()
    vars(env).update(changes)
    with pytest.raises(ReverieError, match=words):
        record(env)


def test_a_function_that_repeats_one_environment_is_refused():
    env = Dot()
    source = EnvSource(lambda: env)
    source.make()
    with pytest.raises(ReverieError, match="same environment twice"):
        source.make()


def seen_place(env_spec, place):
    """Where a dot lies in the small frame, in the large one's pixels."""
    frame = np.zeros((32, 160, 3), np.uint8)
    frame[:, place] = 255
    brightness = env_spec.record(frame)["image"][0, :, 0]
    return 5 * np.average(np.arange(32), weights=brightness) + 2


def test_a_dot_keeps_its_place_within_a_small_pixel_unless_a_stored_run_lost_it():
    new = EnvironmentSpec.of_env(Dot(), EnvSettings(), np.zeros((32, 160, 3), np.uint8), from_pixels=True)
    stored = new.to_json()
    assert [seen_place(EnvironmentSpec.from_json(stored), place) for place in range(80, 85)] == pytest.approx(
        range(80, 85), abs=0.1
    )
    del stored["observations"][0]["bilinear"]
    old = EnvironmentSpec.from_json(stored)
    stored["observations"][0]["shape"] = [64, 160, 3]
    at_another_size = played_through(EnvironmentSpec.from_json(stored), new)
    for env_spec in (old, new.named_like(old), at_another_size, EnvironmentSpec.from_json(old.to_json())):
        assert {seen_place(env_spec, place) for place in range(80, 85)} == {82}
