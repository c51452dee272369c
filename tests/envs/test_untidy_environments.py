"""Environments as people write them. Each is x' = x + a underneath, or shows a picture whose values are known."""

import random
import re
import sys
import types

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_additive
from PIL import Image
from rigs import Slow, Tidy, env_pool_of, random_play
from toys import Dot

from reverie import ReverieError
from reverie.envs.rendering.camera import Camera
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.frames import with_pictures_measured
from reverie.envs.spaces.observations import codecs_of_space
from reverie.settings import EnvSettings


def episodes_of(env, count=2, **settings):
    return list(random_play(env_pool_of(env, envs=1, **settings).batch(0, ""), count))


class Tensor:
    """Like torch's, NumPy can read it only once it is detached and on the host."""

    def __init__(self, value):
        self.detach = lambda: types.SimpleNamespace(cpu=lambda: np.asarray(value))

    def __array__(self, *_, **__):
        raise RuntimeError("requires grad")


@pytest.mark.parametrize("form", [lambda x: [x], lambda x: np.array([[x]]), np.array, np.float32, Tensor])
def test_rewards_and_flags_in_any_container(form):
    class Boxed(Tidy):
        def step(self, action):
            state, *numbers, _ = super().step(action)
            return [state, *map(form, numbers), None]

    for episode in episodes_of(Boxed):
        assert_additive(episode)
        assert episode.terminated is False


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        Tensor,
        lambda x: x[None],
        lambda x: x[:, None],
        lambda x: x.astype(object),
        lambda x: [x[:1], x[1], int(x[2])],
        lambda x: [Tensor(each) for each in x],
    ],
)
def test_observations_in_any_container_and_outside_their_bounds(form):
    env = gymnasium.wrappers.TransformObservation(Tidy(), form, spaces.Box(0, 1, (3,), np.int32))
    for episode in episodes_of(env):
        assert_additive(episode)


def test_whole_numbers_at_the_start_do_not_round_what_follows():
    env = Tidy()
    env.reset = lambda: env.state.fill(0) or ([0, 0, 0], {})
    assert_additive(episodes_of(env)[1])


class Duck:
    """No base class, spec, render or close, and a reset with no keywords that draws from the global generators."""

    observation_space, action_space, dt = Tidy().observation_space, Tidy().action_space, 0.5

    def reset(self):
        self.state = np.array([np.random.normal(), random.random(), 0])
        return self.state, {}

    def step(self, action):
        self.state += [*action, 1]
        return self.state, self.state[0], False, self.state[2] == 7, {}


class Seedless(Duck, gymnasium.Env):
    spec = {"motor": "brushless"}

    def reset(self):
        super().reset()
        self.state[0] = self.np_random.normal()
        return self.state, {}


class OldGym(Duck):
    """Its spaces only look like Gymnasium's, too."""

    metadata = {"render.modes": ["human", "rgb_array"]}
    Box = type("Box", (types.SimpleNamespace,), {})
    action_space = Box(low=np.float32([0, -3]), high=np.float32([100, -1]), shape=(2,), dtype=np.float32)

    def __init__(self, times_out=True):
        self.times_out = times_out

    def seed(self, seed):
        self.rng = np.random.default_rng(seed)

    def reset(self):
        self.state = np.array([*self.rng.normal(size=2), 0])
        return self.state

    def step(self, action):
        state, reward, _, done, _ = super().step(action)
        return state, reward, done, {"TimeLimit.truncated": True} if done and self.times_out else {}

    def render(self, mode="human"):
        return np.full((16, 16, 3), self.state[2], np.uint8) if mode == "rgb_array" else None


@pytest.mark.parametrize("env", [Duck, Duck(), Seedless, "Seedless-v0", OldGym, Slow])
def test_environments_that_only_resemble_gymnasiums_repeat_for_a_seed(env, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Seedless-v0", Seedless, max_episode_steps=7)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    outside = np.random.get_state()[1].tolist(), random.getstate()
    first, again = episodes_of(env), episodes_of(env)
    assert outside == (np.random.get_state()[1].tolist(), random.getstate())
    np.testing.assert_equal(list(map(vars, first)), list(map(vars, again)))
    assert np.all(first[0].observations["state"][0, :2] != first[1].observations["state"][0, :2])
    assert_additive(first[1])
    assert (first[0].terminated, first[0].dt) == (False, None if env is Slow else 0.5)


def test_old_gyms_done_is_a_termination_unless_it_is_a_time_limit_and_it_renders():
    episode = episodes_of(OldGym(times_out=False), pixels=True)[0]
    assert episode.terminated and episode.observations["image"][:, 0, 0, 0].tolist() == [0, 4, 7]


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: [0 * frame, frame],
        lambda frame: np.dstack([frame, np.full((16, 16), 255, np.uint8)]),
        lambda frame: frame.transpose(2, 0, 1),
        lambda frame: frame[::-1],
        lambda frame: frame.tolist(),
        lambda frame: frame / 255,
        Image.fromarray,
        Tensor,
    ],
)
def test_a_rendering_in_any_form_gives_the_same_frames_to_training_the_clip_and_the_policy(form):
    class Painter(Tidy):
        def render(self):
            return form(super().render() * np.uint8([1, 2, 3]))

    env = Painter(render_mode="rgb_array")
    env_pool = env_pool_of(env, pixels=True)
    batch = env_pool.batch(0, "")
    camera = batch.recorders[0].camera = Camera()
    (episode,) = random_play(batch, 1)
    assert episode.observations["image"][:, 5, 5].tolist() == [[0, 0, 0], [4, 8, 12], [7, 14, 21]]
    assert camera.frames[-1][5, 5].tolist() == [7, 14, 21]
    assert np.array_equal(env_pool._env_spec.record(env.render())["image"], episode.observations["image"][-1])


def read(space, observation):
    env = Dot()
    env.observation_space, env.observe = space, lambda: observation
    env_spec = EnvironmentSpec.of_env(with_pictures_measured(env), EnvSettings(image_size=8), None, from_pixels=False)
    return env_spec.record(observation)


@pytest.mark.parametrize(
    ("low", "high", "declared", "grey"),
    [
        (-np.inf, np.inf, np.float32, np.float32(0.2)),
        (-np.inf, np.inf, np.float64, np.float32(51)),
        (0, np.inf, np.float32, np.uint8(51)),
        (0, np.finfo(np.float32).max, np.float32, np.float32(0.2)),
        (0, 255, np.float32, np.float32(0.2)),
        (0, 1, np.float32, np.uint8(51)),
        (0, 256, np.int64, np.int64(51)),
        (0, 255, np.uint8, np.float64(51)),
        (0, 10, np.float32, np.float32(2)),
        (-1, 1, np.float32, np.float32(-0.6)),
        (-0.5, 0.5, np.float32, np.float32(-0.3)),
        (0, 65535, np.uint16, np.uint16(13107)),
    ],
)
def test_a_pictures_range_is_found_whatever_its_space_declares(low, high, declared, grey):
    space = spaces.Dict(camera=spaces.Box(low, high, (32, 40, 3), declared), speed=spaces.Box(-np.inf, np.inf, (2,)))
    recorded = read(space, {"camera": np.full((32, 40, 3), grey), "speed": [1, 2]})
    assert recorded["camera"].shape == (8, 8, 3) and np.all(recorded["camera"] == 51)
    assert recorded["speed"].tolist() == [1, 2]


@pytest.mark.parametrize("declared", [(-1, 1), (0, 1), (0, 255), (-np.inf, np.inf)])
def test_a_frame_scaled_to_both_sides_of_zero_is_a_picture(declared):
    frame = np.full((3, 32, 32), -0.6, np.float32)
    frame[:, 16:] = 1
    column = read(spaces.Box(*declared, frame.shape), frame)["image"][:, 0, 0]
    assert column.tolist() == [51] * 3 + [77, 230] + [255] * 3


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Box(-1, 1, (20, 20)), -0.5),
        (spaces.Box(-np.inf, np.inf, (32, 32, 3)), -0.5),
        (spaces.Box(-np.inf, np.inf, (32, 32, 1)), 20.5),
        (spaces.Box(-np.inf, np.inf, (50, 32)), 0.5),
        (spaces.Box(0, 7, (32, 32, 3), np.uint8), 3),
    ],
)
def test_fields_tables_and_maps_of_codes_stay_numbers(space, value):
    np.testing.assert_array_equal(read(space, np.full(space.shape, value))["state"], np.full(space.shape, value))


@pytest.mark.parametrize(
    ("declared", "given"),
    [
        ((3, 16, 24), lambda frame: frame),
        ((16, 24, 3), lambda frame: frame.transpose(2, 0, 1)),
        ((64, 64, 3), lambda frame: frame[None]),
        ((16, 24, 3), np.ravel),
        ((16, 24), lambda frame: frame[..., :1]),
        ((16, 24, 1), lambda frame: frame[..., 0]),
    ],
)
def test_a_picture_may_be_laid_out_otherwise_than_declared(declared, given):
    frame = np.zeros((16, 24, 3), np.uint8)
    frame[:8] = [10, 20, 30]
    recorded = read(spaces.Box(0, 255, declared, np.uint8), given(frame))["image"]
    # The two rows at the edge get seven eighths and one eighth.
    rows = np.array([[10, 20, 30]] * 3 + [[9, 18, 26], [1, 3, 4]] + [[0, 0, 0]] * 3)
    assert np.all(recorded == rows[:, None, : recorded.shape[-1]])


def test_cameras_of_different_sizes_and_kinds_lie_side_by_side():
    wrist, depth = spaces.Box(0, 255, (3, 120, 160), np.uint8), spaces.Box(0, 1, (48, 20))
    space = spaces.Tuple([spaces.Dict(wrist=wrist, depth=depth), spaces.Discrete(2)])
    recorded = read(space, ({"wrist": np.full(wrist.shape, 9), "depth": np.ones(depth.shape), "more": "x"}, 1))
    found = {name: (rows.shape, rows.min()) for name, rows in recorded.items()}
    assert found == {"0.depth": ((8, 8, 1), 255), "0.wrist": ((8, 8, 3), 9), "1": ((), 1)}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Graph(spaces.Discrete(2), None),
        spaces.Sequence(Duck.action_space),
        spaces.OneOf([Duck.action_space]),
    ],
)
def test_a_space_without_a_fixed_form_is_refused_by_name(space):
    with pytest.raises(ReverieError, match=f"{type(space).__name__} space at '1.deep'"):
        codecs_of_space(spaces.Tuple([spaces.Discrete(2), spaces.Dict(deep=space)]))


@pytest.mark.parametrize("name", ["my_rig:Rig", "my_rig:make", "my_rig:Rig-v3", "rigs/my_rig.py:Rig"])
def test_a_class_or_function_can_be_named_as_text(name, tmp_path, monkeypatch):
    (tmp_path / "rigs").mkdir()
    (tmp_path / "rigs/my_rig.py").write_text(
        "import gymnasium\nfrom toys import Additive as Rig\nmake = lambda length: Rig(length)\n"
        "gymnasium.register('Rig-v3', Rig)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path + [str(tmp_path / "rigs")] * (".py" not in name))
    try:
        assert_additive(episodes_of(name, kwargs={"length": 5})[0], 5)
    finally:
        del sys.modules["my_rig"], gymnasium.registry["Rig-v3"]


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ("toys:Aditive", "There is no environment 'toys:Aditive'"),
        ("helpers:SMALL", "is a dict"),
        ("nowhere.py:Rig", "no file nowhere.py"),
        ("no.such:Rig", "no module 'no.such'"),
        (lambda: None, "A NoneType is not a Gymnasium environment"),
        (type("Bare", (), {"reset": print, "step": print}), "has no observation_space"),
        (type("Zoo", (Duck,), {"possible_agents": []}), "several agents"),
        (type("VecEnv", (Duck,), {"step_async": None}), "not Gymnasium's"),
    ],
)
def test_what_is_no_environment_is_refused_with_the_remedy(env, words):
    with pytest.raises(ReverieError, match=re.escape(words)):
        EnvSource(env).make()


@pytest.mark.parametrize(
    ("result", "words"), [((0, [True, False], False), "terminated is"), (([1, 2], False, False), "reward is")]
)
def test_several_flags_or_rewards_are_refused(result, words):
    env = Dot()
    env.step = lambda _: (env.observe(), *result, {})
    with pytest.raises(ReverieError, match=words):
        episodes_of(env)
