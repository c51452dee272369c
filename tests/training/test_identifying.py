"""`fit` with state-space models: its choice, and what works with the result."""

import json
import runpy
import shutil

import gymnasium
import numpy as np
import pandas as pd
import pytest
from helpers import SMALL
from scipy.signal import lfilter

import reverie
from reverie import ReverieError
from reverie.cli.main import main
from reverie.runs.checkpoints import CheckpointFolder

QUICK = {"actions": "u", "memory_size": 16, "hidden_size": 32, "buckets": 1, "batch_size": 8}


def log_of(rows, seed=0, numerator=(0, 0, 0, 0.4), pole=0.8, drift=0.0):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, rows), rng.integers(2, 15, rows))[:rows]
    wander = drift * np.cumsum(rng.normal(size=rows))
    return {"u": u, "y": 3 + lfilter(numerator, [1, -pole], u) + wander + rng.normal(0, 0.02, rows)}


def episode_of(*arguments, **options):
    return reverie.read_episodes(log_of(*arguments, **options), actions="u")[0]


@pytest.fixture(scope="module")
def agent(tmp_path_factory, no_reports):
    return reverie.fit(log_of(4000), updates=40, out=tmp_path_factory.mktemp("lag"), **QUICK)


def test_a_linear_plant_gets_the_linear_model_which_forecasts_to_its_noise(agent, capsys):
    found = CheckpointFolder(agent.run / "checkpoints").identified().identification
    assert found.is_chosen and found.model == found.linear and found.errors["neural"] > 2 * found.error
    run = reverie.load(agent.run).simulate(episode_of(1500, seed=1))
    assert "identified" in capsys.readouterr().err and len(run.times) == len(run.errors["y"]) == 1450
    assert run.rmse["y"] < 0.023 and run.fit["y"] > 96 and 0.83 < run.coverage["y"] < 0.97


def test_the_neural_cell_is_kept_and_its_linearisation_is_its_slope(agent):
    neural, seen, held = reverie.load(agent.run, checkpoint="latest"), {"y": np.full(65, 3.0)}, np.zeros((64, 1))
    ahead = [neural.predict(seen, held, [[size]]).observations["y"][0] for size in (-0.02, 0.02)]
    linear = neural.linearise({"y": 3.0}, [0.0])
    assert (linear.C @ linear.B).item() == pytest.approx((ahead[1] - ahead[0]) / 0.04, rel=0.05, abs=2e-4)


def test_a_short_context_widens_the_spread(agent):
    episode = episode_of(60, seed=1)
    first, later = (agent.simulate(episode, context).observations_std["y"][0] for context in (1, 50))
    assert first > 3 * later


def test_a_finished_fit_is_not_identified_again_and_never_takes_the_choice_back(agent, tmp_path):
    run = shutil.copytree(agent.run, tmp_path / "run")
    before = CheckpointFolder(run / "checkpoints").identified().identification.model
    reverie.fit(log_of(4000), updates=50, out=run, **QUICK)
    assert CheckpointFolder(run / "checkpoints").identified().identification.model == before
    assert not reverie.fit(
        log_of(4000), updates=60, out=run, identify="never", **QUICK
    )._snapshot.checkpoint.identification


def test_whole_episodes_of_any_length_are_scored(agent, tmp_path, capsys):
    table = pd.concat([pd.DataFrame(log_of(rows, rows) | {"episode": rows}) for rows in (300, 180)])
    table.to_csv(tmp_path / "new.csv", index=False)
    main(["predict", str(agent.run), str(tmp_path / "new.csv"), "--horizon", "all", "--json", "--out", str(tmp_path)])
    document = json.loads(capsys.readouterr().out)
    errors = np.concatenate([agent.simulate(episode_of(rows, rows)).errors["y"] for rows in (300, 180)])
    assert (document["context"], document["horizon"]) == (50, 250)
    assert document["data_sets"]["new"]["observations"]["y"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), 1e-3)


@pytest.mark.filterwarnings("ignore:The actions in")
@pytest.mark.parametrize("numerator", [(0.4,), pytest.param((1.0, -0.6), marks=pytest.mark.slow)])
def test_late_actions_and_feedthrough_need_no_flag(numerator, tmp_path):
    agent = reverie.fit(log_of(3000, numerator=numerator), actions="u", identify="linear", updates=30, out=tmp_path)
    new = episode_of(500, seed=1, numerator=numerator)
    assert agent.simulate(new).rmse["y"] < 0.024
    forecast = agent.predict({"y": new.observations["y"][:51]}, new.actions[:50], new.actions[50:100]).observations["y"]
    assert np.abs(forecast - new.observations["y"][51:101])[:-1].max() < 0.1
    assert agent.linearise({"y": 3}, [0]).D.item() == pytest.approx(numerator[0], abs=0.02)


def test_the_spread_of_a_drifting_plant_grows_past_all_that_was_checked(tmp_path):
    logs = [episode_of(250, seed, drift=0.01) for seed in range(30)]
    agent = reverie.fit(logs, identify="linear", updates=30, out=tmp_path)
    spread = agent.simulate(episode_of(4000, 99, drift=0.01)).observations_std["y"]
    assert spread[-1] > 1.5 * spread[200] and 0.4 < spread[200] / (0.01 * np.sqrt(200)) < 2.5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"identify": "linear", "preset": "ensemble"}, "no ensemble"),
        ({"identify": "never", "order": 3}, "no effect when identify is never"),
        ({"identify": "linear", "recipe": "latent-logs"}, "outside the direct cell"),
    ],
)
def test_mistakes_are_named(options, words, tmp_path):
    with pytest.raises(ReverieError, match=words):
        reverie.fit(log_of(300), actions="u", updates=1, out=tmp_path, **options)


class Lag(gymnasium.Env):
    """The plant of the logs, with wider bounds and a reward for staying at 4."""

    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Box(-2, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.y, self.waiting = 0.0, [0.0, 0.0]
        return np.float32([3]), {}

    def step(self, action):
        self.waiting.append(float(action[0]))
        self.y = 0.8 * self.y + 0.4 * self.waiting[-3]
        return np.float32([3 + self.y]), -abs(self.y - 1), False, len(self.waiting) > 41, {}


def test_training_starts_from_the_identified_model_under_other_bounds(agent, tmp_path):
    options = {name: SMALL[name] for name in SMALL.keys() - {"memory_size", "hidden_size", "window"}}
    trained = reverie.train(Lag, init_from=agent, steps=120, envs=1, test_every=0, out=tmp_path, **options)
    assert trained._snapshot.checkpoint.updates > 0
    assert reverie.load(tmp_path).linearise({"y": 3}, [0]).to_control().dcgain() == pytest.approx(2, abs=0.05)


@pytest.mark.learns
def test_with_rewards_it_learns_a_policy_whose_export_keeps_the_planners_gain(tmp_path, monkeypatch, capsys):
    pytest.importorskip("onnxruntime")
    log = log_of(3000)
    log["reward"] = -np.abs(np.roll(log["y"], -1) - 4)
    planning = {"candidates": 32, "iterations": 2, "calibrate": False}
    agent = reverie.fit(log, reward="reward", identify="linear", updates=300, out=tmp_path, **QUICK | planning)

    def error(policy):
        env = Lag()
        observation, rewards = env.reset()[0], []
        for _ in range(40):
            observation, reward, *_ = env.step(policy.act({"y": observation[0]}))
            rewards.append(reward)
        return -np.mean(rewards[10:])

    monkeypatch.setattr("reverie.export.student._GOOD_ENOUGH", 9)
    monkeypatch.setattr("reverie.export.student._MOST_ROUNDS", 2)
    monkeypatch.setattr(
        "reverie.actor_critic.base.ActorCritic.action", lambda self, features, legal=None: 0 * features[..., :1]
    )
    main(["export", str(tmp_path)])
    about = json.loads((tmp_path / "export/policy.onnx.json").read_text())
    assert about["planner"] == "student" and about["scores"]["kept"] > 0.85
    assert max(map(error, (agent.policy(), runpy.run_path(str(tmp_path / "export/policy_onnx.py"))["Policy"]()))) < 0.25

    monkeypatch.setattr("reverie.export.student._fitted", lambda spec, student, *_: student)
    with pytest.raises(SystemExit):
        main(["export", str(tmp_path), "--out", str(tmp_path / "poor")])
    assert "--allow-worse" in capsys.readouterr().err and not (tmp_path / "poor").exists()
