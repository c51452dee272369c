"""What logs say about their actions, endings and pictures holds in the fit, its forecasts and its policies."""

import json

import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from matplotlib import font_manager

import reverie
from reverie import Episode, ReverieError
from reverie.cli.main import main
from reverie.datasets.conforming.episodes import conform_episode, env_spec_of_logs
from reverie.datasets.storage.episode_file import read_episode, write_episode
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.frames import with_pictures_measured
from reverie.envs.spaces.observations import codecs_of_space
from reverie.evaluation.holdout import choose_held_out
from reverie.models.objectives.batches import ModelBatch
from reverie.models.objectives.total import model_loss
from reverie.replay.windows import pack_steps, pad_windows
from reverie.report.charts import fonts_for
from reverie.settings import EnvSettings
from reverie.setup.compatibility import played_through

pytestmark = [pytest.mark.usefixtures("no_reports"), pytest.mark.neural]

SMALL = {"hidden_size": 16, "memory_size": 8, "window": 4, "batch_size": 8}
RNG = np.random.default_rng(0)


def column(rows=200, extra=0):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"reflux": rng.uniform(1, 3, rows), "steam": rng.integers(2, size=rows)})
    frame["top"] = (frame.reflux - 2 * frame.steam).shift(1, fill_value=0).ewm(alpha=0.3).mean()
    return pd.concat([frame, pd.DataFrame({f"tray {at}": frame.top * (at + 2) for at in range(extra)})], axis=1)


def env_spec_of(episodes, bounds=None, **settings):
    return env_spec_of_logs(episodes, EnvSettings(**settings), bounds)


@pytest.fixture(scope="module")
def agent(tmp_path_factory, no_reports):
    """Wide enough that its columns are packed."""
    out = tmp_path_factory.mktemp("column")
    return reverie.fit(column(extra=40), actions=["reflux", "steam"], dt=2, updates=20, out=out, **SMALL)


def test_actions_are_matched_by_name(agent, tmp_path, capsys):
    frame, results = column(extra=40), []
    frame.to_csv(tmp_path / "log.csv")
    frame.rename(columns={"steam": "heat"}).to_csv(tmp_path / "other.csv")
    for names in (["reflux", "steam"], ["steam", "reflux"]):
        main(["predict", str(agent.run), str(tmp_path / "log.csv"), "--json", "--horizon", "3", "--actions", *names])
        results.append(json.loads(capsys.readouterr().out)["data_sets"]["log"])
    assert results[0] == results[1] and results[0]["actions"] == ["reflux", "steam"]
    assert set(np.load(agent.run / "forecasts/log.npz")["actions/steam"].ravel()) == {0, 1}
    with pytest.raises(SystemExit):
        main(["predict", str(agent.run), str(tmp_path / "other.csv"), "--actions", "reflux", "heat"])
    assert "this run's are reflux, steam" in capsys.readouterr().err
    by_place = agent.predict(frame[:3], frame.to_numpy()[:2, :2], frame.to_numpy()[2:5, :2])
    by_name = agent.predict(frame[:3], frame[:2], frame[["steam", "reflux"]][2:5])
    np.testing.assert_equal(by_name.observations, by_place.observations)
    assert reverie.read_episodes(agent.run / "test_episodes")[0].action_names == ("reflux", "steam")


def test_many_columns_are_one_input_and_keep_their_names(agent):
    (vector,) = agent._snapshot.agent.spec.inputs
    assert (vector.shape, vector.labels[:2]) == ((41,), ("top", "tray 0"))
    frame = column(extra=40)
    forecast = agent.predict(frame[:9], frame[:8], frame[8:9], samples=2)
    assert list(forecast.observations) == list(forecast.samples) == list(frame)[2:]
    assert forecast.observations["tray 39"][0] == pytest.approx(frame["tray 39"][8], abs=frame["tray 39"].std())
    assert agent.policy(goal={"top": [1.0]}, horizon=2).act(dict(frame.iloc[0])).shape == (2,)


def test_a_two_valued_input_is_never_planned_or_given_between(agent):
    tried = set()

    def reward(rows, actions):
        tried.update(np.ravel(actions[..., 1]).tolist())
        return -((actions[..., 1] - 0.4) ** 2) - rows["top"] ** 2

    policy = agent.policy(reward_fn=reward, horizon=3, deterministic=False)
    taken = {float(policy.act(dict(row), applied={"steam": 1, "reflux": 2})[1]) for _, row in column(5, 40).iterrows()}
    assert taken <= tried == {0, 1}


def test_what_makes_an_action_an_amount_a_switch_or_a_choice():
    both, steam = (reverie.read_episodes(column(), actions=names) for names in (["reflux", "steam"], "steam"))
    assert env_spec_of(both).action_codec.switches == env_spec_of(both, ([0, 0], [5, 1])).action_codec.switches == (1,)
    assert env_spec_of(steam, (0, 1)).action_codec.switches == env_spec_of(both, (0, 5)).action_codec.switches == ()
    with pytest.raises(ReverieError, match="steam only at 0 and 1"):
        env_spec_of(both, max_action_change=(0.1,))
    choices = reverie.read_episodes(column().assign(steam=lambda each: 3 * each.steam), actions="steam", discrete=True)
    assert env_spec_of(choices).action_codec.controls.choices == (4,)
    with pytest.raises(ReverieError, match="holds a fraction"):
        reverie.read_episodes(column(), actions="reflux", discrete=True)


def test_minari_by_id_with_its_declared_spaces(tmp_path, monkeypatch):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/walk-v0").mkdir()
    storage = MinariStorage.new(tmp_path / "lab/walk-v0/data", spaces.Discrete(5), spaces.Discrete(3))
    ends = {"terminations": [False] * 3, "truncations": [False, False, True]}
    storage.update_episodes(
        [EpisodeBuffer(observations=np.arange(4), actions=np.array([0, 2, 0]), rewards=[0.0] * 3, **ends)]
    )
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    spec = env_spec_of(reverie.read_episodes("lab/walk-v0")).spec
    assert (spec.controls.choices, spec.inputs[0].shape) == ((3,), (5,))
    with pytest.raises(ReverieError, match="minari download lab/run-v0"):
        reverie.read_episodes("lab/run-v0")


def test_dreamer_v3_samples_are_clipped_and_rescaled_to_known_bounds(tmp_path):
    rows = {"x": RNG.normal(size=4), "action": np.float32([[-3], [0.5], [1.2], [0]]), "reward": np.zeros(4)}
    np.savez(tmp_path / "chunk.npz", **rows, is_first=np.arange(4) == 0, stepid=np.zeros((4, 20), np.uint8))
    episodes = reverie.read_episodes(tmp_path)
    assert episodes[0].actions.ravel().tolist() == [-1, 0.5, 1]
    assert conform_episode(env_spec_of(episodes, (0, 100)), episodes[0]).actions.ravel().tolist() == [0, 75, 100]
    in_units = Episode(observations=episodes[0].observations, actions=2 * episodes[0].actions, rewards=[0] * 3)
    with pytest.raises(ReverieError, match="action_bounds"):
        conform_episode(env_spec_of(episodes), in_units)


def test_an_unknown_repeat_fits_any_run_and_a_stated_one_only_its_own():
    log = {"observations": RNG.normal(size=(6, 1)), "actions": RNG.normal(size=(5, 1))}
    twice = env_spec_of(reverie.read_episodes(log, action_repeat=2))
    assert conform_episode(twice, reverie.read_episodes(log)[0]).steps == 10
    assert env_spec_of(reverie.read_episodes(log)).differing_rates(twice) is None
    with pytest.raises(ReverieError, match="holds 3 steps"):
        conform_episode(twice, reverie.read_episodes(log, action_repeat=3)[0])


@pytest.mark.parametrize("lengths", [(50,), (7, 7, 3)])
def test_a_logs_own_terminations_stand(lengths):
    ends = np.isin(np.arange(sum(lengths)), np.cumsum(lengths) - 1)
    values = {"x": RNG.normal(size=len(ends)), "u": RNG.normal(size=len(ends)), "r": ends * 1.0}
    flat = {"observations": values["x"], "actions": values["u"], "rewards": values["r"], "terminals": ends}
    for episodes in (
        reverie.read_episodes(flat),
        reverie.read_episodes(values | {"done": ends}, actions="u", reward="r"),
    ):
        assert [(len(each), each.total_reward, each.terminated) for each in episodes] == [
            (each, 1, True) for each in lengths
        ]


@pytest.mark.learns
@pytest.mark.parametrize("cell", ["direct", pytest.param("rssm", marks=pytest.mark.slow)])
def test_a_reward_at_the_goal_is_learned_without_its_observation(cell, tmp_path):
    """x' = x + u, until x passes 1."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(400):
        x = rng.uniform(-1, 0)
        while x < 1:
            u = rng.uniform(0.1, 0.9)
            rows.append({"x": x, "u": u, "reward": x + u >= 1, "terminated": x + u >= 1})
            x += u
    settings = SMALL | {"hidden_size": 32, "batch_size": 32, "cell": cell, "holdout": 0}
    agent = reverie.fit(pd.DataFrame(rows), actions="u", reward="reward", updates=500, out=tmp_path, **settings)
    reaching, short = (agent.predict({"x": [0.2, 0.6]}, [0.4], [u]) for u in (0.8, 0.15))
    assert reaching.rewards[0] > 0.7 and short.rewards[0] < 0.3

    snapshot, first = agent._snapshot, reverie.read_episodes(pd.DataFrame(rows[:9]), actions="u", reward="reward")[0]
    model, losses = snapshot.agent.world_model(snapshot.state), []
    for last in (0.0, 5.0):
        first.observations["x"] = np.append(first.observations["x"][:-1], last)
        batch = jax.device_put(pad_windows([pack_steps(snapshot.env_spec.steps_of(first))], 12))
        losses.append(model_loss(model, ModelBatch(batch, batch), jax.random.key(0), snapshot.agent.settings).terms)
    assert losses[0] == losses[1]


def test_what_a_log_says_survives_in_an_episode_file(tmp_path):
    facts = {
        "action_names": ("b", "a/1"),
        "lacks_last_observation": True,
        "action_repeat": None,
        "has_unit_actions": True,
    }
    write_episode(tmp_path / "one.npz", Episode(observations={"x": [0, 1, 1]}, actions=np.eye(2), **facts))
    assert facts.items() <= vars(read_episode(tmp_path / "one.npz")).items()


def test_a_still_end_is_not_what_is_held_out():
    x = np.concatenate([np.sin(np.arange(700) / 9), np.zeros(301)])
    (held,) = choose_held_out([Episode(observations={"x": x}, actions=np.zeros((1000, 1)))], 0.1, 0)
    assert len(held) == 100 and held.observations["x"].std() > 0.3


FRAMES = RNG.uniform(size=(6, 32, 32, 3))


def read_frames(frames):
    return reverie.read_episodes({"observations": frames, "actions": RNG.normal(size=(5, 1))})


def test_a_faint_field_stays_numbers():
    field = (0.5 + RNG.uniform(-5e-4, 5e-4, (6, 16, 16))).astype(np.float32)
    for frames in (field, field + np.linspace(-0.4, 0.4, 16, dtype=np.float32)):
        episodes = read_frames(frames)
        np.testing.assert_array_equal(episodes[0].observations["state"], frames)
        assert env_spec_of(episodes).spec.inputs[0].kind == "vector"


@pytest.mark.parametrize(("white", "dtype"), [(1023, np.uint16), (4095, np.uint16), (255, np.uint8), (1, np.float32)])
def test_a_fit_takes_frames_as_its_logs_had_them_and_in_the_unit_range(white, dtype):
    frames = (FRAMES * white).astype(dtype)
    episodes = read_frames(frames)
    np.testing.assert_allclose(episodes[0].observations["image"], 255 * FRAMES, atol=1.01)
    env_spec = env_spec_of(episodes, image_size=32)
    for frame in (frames[0], FRAMES[0], (255 * FRAMES[0]).astype(np.uint8)):
        np.testing.assert_allclose(env_spec.record(frame)["image"], 255 * FRAMES[0], atol=1.01)


@pytest.mark.parametrize("white", [1023, 4095])
def test_a_deep_camera_that_declares_only_its_type_is_not_black(white):
    class Camera(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 65_535, (32, 32, 3), np.uint16), spaces.Discrete(2)

        def reset(self, **_):
            return (FRAMES[0] * white).astype(np.uint16), {}

    (codec,) = codecs_of_space(with_pictures_measured(Camera()).observation_space)
    np.testing.assert_allclose(codec.record(Camera().reset()[0], 32), 255 * FRAMES[0], atol=1.01)
    with pytest.raises(ReverieError, match="one reaches 60000"):
        codec.record(np.full((32, 32, 3), 60_000), 32)
    (declared,) = codecs_of_space(Camera.observation_space)
    assert codec.measured_like([declared]) == declared


def test_a_font_is_found_for_letters_that_the_usual_one_lacks(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [font_manager.findfont("STIXGeneral")])
    assert (fonts_for("θ and Ж"), fonts_for("\u1d81")) == ([], ["STIXGeneral"])


def test_a_fit_drives_a_dict_of_actions_by_name():
    env = gymnasium.Env()
    env.observation_space = spaces.Box(-9, 9, (1,))
    env.action_space = spaces.Dict(reflux=spaces.Box(1, 3, ()), steam=spaces.Discrete(2))
    fitted = env_spec_of(reverie.read_episodes(column(), actions=["steam", "reflux"]))
    action_codec = played_through(
        fitted, EnvironmentSpec.of_env(env, EnvSettings(), None, from_pixels=False)
    ).action_codec
    assert action_codec.member(action_codec.execute(np.array([0.3, 0]))) == {
        "steam": 1,
        "reflux": pytest.approx(2, abs=0.05),
    }
