"""Environments as packages ship them: found by a bare id, wrapped, and observing codes and text."""

import json
import sys
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import MaxAndSkipObservation, TimeLimit
from rigs import env_pool_of, random_play
from toys import Dot

from reverie import ReverieError
from reverie.datasets.conforming.episodes import env_spec_of_logs
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.results import numbers_in
from reverie.episode import Episode
from reverie.runs.forms import check_env_spec
from reverie.settings import EnvSettings, Settings
from reverie.setup.compatibility import played_through
from reverie.setup.probing import check_same_env_spec, probe


def env_spec_of(env):
    return probe(EnvSource(env).make(), Settings(), "state")


def showing(observation, space=None):
    env = Dot()
    env.observation_space = space or spaces.Box(0, 255, observation.shape, np.uint8)
    env.observe = lambda: observation
    return env


def as_first_released(env_spec):
    stored = json.loads(json.dumps(env_spec.to_json()))
    del stored["counts_repeats"], stored["observations"][0]["codes"], stored["observations"][0]["words"]
    return EnvironmentSpec.from_json(stored)


def maze(side):
    board = np.zeros((side, side, 3), np.uint8)
    board[:] = 2, 5, 0
    board[1:-1, 1:-1] = 1, 0, 0
    board[2, 3], board[-2, -2] = (10, 0, 1), (8, 1, 0)
    return board


@pytest.mark.parametrize("board", [maze(8), maze(25), maze(40)[..., 0], maze(19).transpose(2, 0, 1)])
def test_a_grid_of_codes_declared_as_bytes_is_kept_exactly(board):
    env_spec = env_spec_of(showing(board))
    assert "codes" in env_spec.describe()["observations"]
    np.testing.assert_array_equal(env_spec.record(board)["state"], board)
    logged = Episode(observations={"board": np.stack([board, board])}, actions=np.zeros(1))
    assert not env_spec_of_logs([logged], EnvSettings(), None).has_pictures


def dark_pictures():
    patch = np.full((32, 32, 3), (1, 2, 4), np.uint8)
    patch[8:12, 8:12] = 9, 3, 3
    star = np.zeros((32, 32, 3), np.uint8)
    star[5, 5] = 12
    slope = np.broadcast_to(np.arange(32, dtype=np.uint8) // 3, (32, 32))
    rng = np.random.default_rng(0)
    noise = [rng.integers(12, size=shape, dtype=np.uint8) for shape in [(32, 32, 3), (32, 32), (12, 12, 3)]]
    return [patch, star, slope, 0 * patch, maze(84), *noise]


@pytest.mark.parametrize("frame", dark_pictures())
def test_a_dark_picture_stays_a_picture(frame):
    assert env_spec_of(showing(frame)).observation_codecs[0].picture.white == 255


def test_fractions_declared_as_bytes_are_not_read_as_black():
    frame = np.full((32, 32, 3), 0.2)
    assert np.all(env_spec_of(showing(frame)).record(frame)["image"] == 51)
    stored = json.loads(json.dumps(env_spec_of(showing(0 * frame)).to_json()))
    with pytest.raises(ReverieError, match="Declare them as floats"):
        EnvironmentSpec.from_json(stored).record(frame)


def test_a_run_whose_first_frame_was_black_opens_again():
    stored = json.loads(json.dumps(env_spec_of(showing(np.zeros((32, 32, 3), np.uint8))).to_json()))
    check_env_spec(stored)
    stored["observations"][0]["picture"][-1] = "yes"
    with pytest.raises(ValueError, match="true or false"):
        check_env_spec(stored)


def test_a_run_that_read_codes_as_a_picture_goes_on_doing_so():
    env = showing(maze(19))
    stored = as_first_released(EnvironmentSpec.of_env(env, EnvSettings(), None, from_pixels=False))
    check_same_env_spec(stored, env_spec_of(env))
    assert played_through(stored, env_spec_of(env)).record(maze(19))["image"].shape == (32, 32, 3)


class Orders(spaces.Space):
    def __init__(self):
        super().__init__(dtype=str)

    def __eq__(self, other):
        return isinstance(other, Orders)


@pytest.mark.parametrize("text", [spaces.Text(9), Orders()])
@pytest.mark.parametrize("is_vector", [False, True])
def test_text_is_recorded_unless_a_stored_run_left_it_out(text, is_vector):
    def make():
        return showing({"at": np.float32([2]), "order": "x"}, spaces.Dict(at=spaces.Box(0, 9, (1,)), order=text))

    env = gymnasium.vector.VectorWrapper(gymnasium.vector.SyncVectorEnv([make, make])) if is_vector else make()
    env_pool = env_pool_of(env)
    assert next(random_play(env_pool.batch(0, ""), 1)).observations["order"][-1] == "x"
    found = env_pool._env_spec
    assert EnvironmentSpec.from_json(json.loads(json.dumps(found.to_json()))) == found
    earlier = replace(found, observation_codecs=found.observation_codecs[:1])
    assert found.named_like(earlier) == earlier


@pytest.mark.parametrize("role", ["observation_space", "action_space"])
@pytest.mark.parametrize("nest", [lambda part: spaces.Dict(a=part), lambda part: [part]])
def test_a_space_nested_too_deep_is_refused(role, nest):
    env, space = Dot(), spaces.Discrete(2)
    for _ in range(2000):
        space = nest(space)
    setattr(env, role, space)
    with pytest.raises(ReverieError, match=f"{role} is nested more than 100 deep"):
        env_spec_of(lambda: env)


def test_an_info_may_hold_itself():
    info = {"score": 1}
    info["again"] = info
    assert numbers_in(info)["score"] == 1


class Hold(gymnasium.Wrapper):
    def __init__(self, env, ticks):
        super().__init__(env)
        self.ticks = ticks

    def step(self, action):
        for _ in range(self.ticks):
            observation, reward, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                break
        return observation, reward, terminated, truncated, info


class UntilUpright(Hold):
    def step(self, action):
        for _ in range(self.ticks):
            result = self.env.step(action)
            if result[0][0] > 0:
                break
        return result


class Retry(Hold):
    def step(self, action):
        for _ in range(self.ticks):
            try:
                return self.env.step(action)
            except OSError:
                continue
        raise OSError


class Unjam(Hold):
    def step(self, action):
        result = self.env.step(action)
        if result[4].get("jammed"):
            for _ in range(self.ticks):
                result = self.env.step(action)
        return result


class Listed(Hold):
    def step(self, action):
        results = [self.env.step(action) for _ in range(int(self.ticks))]
        return results[-1]


class Indexed(Hold):
    def step(self, action):
        for _ in range(self.ticks):
            result = self.env.step(action)
            if result[2] or result[3]:
                break
        return result


class Halved(Hold):
    def step(self, action):
        return super().step(action / 2)


@pytest.mark.parametrize(
    ("wrap", "dt", "steps"),
    [
        (lambda env: MaxAndSkipObservation(env, 4), 0.2, 50),
        (lambda env: Hold(env, 3), 0.15, 67),
        (lambda env: Hold(Hold(env, 2), 2), 0.2, 50),
        (lambda env: TimeLimit(Hold(env, 4), 30), 0.2, 30),
        *((partial(kind, ticks=4), 0.05, 200) for kind in (UntilUpright, Retry, Unjam)),
        *((partial(kind, ticks=4), 0.2, 50) for kind in (Listed, Indexed, Halved)),
    ],
)
def test_wrappers_that_repeat_actions_change_the_time_step_and_the_length(wrap, dt, steps):
    env_spec = env_spec_of(wrap(gymnasium.make("Pendulum-v1")))
    assert (env_spec.dt, env_spec.episode_steps) == (pytest.approx(dt), steps)


def test_a_released_run_keeps_its_timing_and_a_new_one_notices_a_new_wrapper():
    bare = env_spec_of("Pendulum-v1")
    found = replace(env_spec_of(Hold(gymnasium.make("Pendulum-v1"), 4)), action_repeat=bare.action_repeat)
    check_same_env_spec(as_first_released(bare), found)
    with pytest.raises(ReverieError, match="50 steps"):
        check_same_env_spec(bare, found)


def test_an_action_is_held_for_as_long_as_in_the_logs():
    found = env_spec_of("Pendulum-v1")
    assert played_through(replace(found, dt=0.15, action_repeat=1), found).action_repeat == 3
    with pytest.raises(ReverieError, match=r"every 0\.07 s"):
        played_through(replace(found, dt=0.07, action_repeat=1), found)


def install(folder, name, source, requires="gymnasium>=1"):
    (folder / name).mkdir()
    (folder / name / "__init__.py").write_text(source)
    (folder / f"{name}-1.0.dist-info").mkdir()
    (folder / f"{name}-1.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1.0\nRequires-Dist: {requires}\n")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_bare_id_finds_its_package_and_imports_no_other(workers, tmp_path, monkeypatch, capfd):
    source = (
        "import gymnasium, toys\nclass Game(toys.Additive): pass\n"
        "gymnasium.register(f'Zork{3}-v1', 'cellar_games:Game', max_episode_steps=5)"
    )
    install(tmp_path, "cellar_games", source, requires='gymnasium; extra == "gym"')
    install(tmp_path, "attic_games", "raise SystemExit('register other ids')")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        env_pool = env_pool_of("Zork3-v1", envs=1, workers=workers)
        assert next(random_play(env_pool.batch(0, ""), 1)).steps == 5
        env_pool.close()
    finally:
        sys.modules.pop("cellar_games", None), gymnasium.registry.pop("Zork3-v1", None)
    assert capfd.readouterr().err == ""


def test_a_package_that_cannot_be_imported_is_named(tmp_path, monkeypatch):
    install(tmp_path, "cellar_games", "import missing_engine\nregister('Zork-v1')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ReverieError, match="No module named 'missing_engine'"):
        EnvSource("Zork-v1").make()
