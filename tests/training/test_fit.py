"""Fitting, forecasting and control on a heater: x' = 0.8 x + 0.5 power + draught, in units far from 1."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

import reverie
from reverie import Episode, ReverieError
from reverie.cli.main import main
from reverie.datasets.storage.episode_file import write_episode
from reverie.evaluation.holdout import choose_held_out, remove_held_out
from reverie.inference.custom_reward import UserReward
from reverie.inference.snapshot import Snapshot
from reverie.nn.naming import named_arrays
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import read_metrics
from reverie.settings.options import with_values
from reverie.training.pretrained import Pretrained

pytestmark = [pytest.mark.learns, pytest.mark.neural]

SIZES = {"memory_size": 8, "hidden_size": 32, "window": 8, "batch_size": 8}
COLUMNS = {"actions": "power", "disturbances": "draught"}


def heater(rows, seed):
    rng = np.random.default_rng(seed)
    power, draught = rng.uniform(0, 100, rows), np.repeat(rng.uniform(-20, 20, rows), 5)[:rows]
    heat = np.full(rows, 125.0)
    for row in range(rows - 1):
        heat[row + 1] = 0.8 * heat[row] + 0.5 * power[row] + draught[row]
    return heat, power, draught


def episode_of(rows, seed, **changes):
    heat, power, draught = heater(rows, seed)
    fields = {"observations": {"heat": heat}, "actions": power[:-1, None], "disturbances": {"draught": draught}}
    return Episode(**fields | changes)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("heater") / "log.csv"
    np.savetxt(path, np.transpose(heater(1000, 0)), delimiter=",", header="heat,power,draught", comments="")
    return path


@pytest.fixture(scope="module")
def agent(log, pytestconfig):
    flags = [text for name, value in (SIZES | COLUMNS).items() for text in (f"--{name.replace('_', '-')}", str(value))]
    flags += ["--seed", str(pytestconfig.getoption("--seed"))]
    main(["fit", str(log), *flags, "--action-bounds", "0", "100", "--updates", "700", "--out", str(log.parent / "run")])
    return reverie.load(log.parent / "run")


def test_forecasts_follow_actions_and_disturbances_in_the_datas_units(agent):
    heat, power, draught = heater(16, 1)
    arguments = {"heat": heat[:6], "draught": draught[:6]}, power[:5], power[5:15]
    forecast = agent.predict(*arguments, future_disturbances={"draught": draught[6:]}, samples=3)
    np.testing.assert_allclose(forecast.observations["heat"], heat[6:], atol=3)
    assert (forecast.rewards, list(forecast.observations), forecast.samples["heat"].shape) == (None, ["heat"], (3, 10))
    assert 0 < forecast.observations_std["heat"][0] < forecast.observations_std["heat"][-1] < 5
    assert np.ptp(forecast.samples["heat"], axis=0).min() > 0

    again = agent.predict(*arguments, future_disturbances={"draught": draught[6:]}, samples=3)
    np.testing.assert_equal(vars(again), vars(forecast))
    held = [heat[5]]
    for action in power[5:15]:
        held.append(0.8 * held[-1] + 0.5 * action + draught[5])
    np.testing.assert_allclose(agent.predict(*arguments, samples=3).observations["heat"], held[1:], atol=3)


def test_encoding_gives_a_row_for_each_observation_and_never_looks_ahead(agent):
    heat, power, draught = heater(9, 1)
    whole, start = (agent.encode({"heat": heat[:n], "draught": draught[:n]}, power[: n - 1]) for n in (9, 4))
    assert len(whole) == 9
    np.testing.assert_allclose(whole[:4], start, atol=1e-6)
    assert np.corrcoef(whole[:, 0], heat)[0, 1] == pytest.approx(1)


def test_a_users_reward_is_planned_for_and_its_setpoint_moves_without_compiling(agent, monkeypatch):
    import jax._src.compiler

    policy = agent.policy(reward_fn=lambda seen, _, setpoint: -np.abs(seen["heat"] - setpoint), setpoint=90, horizon=3)

    def settle(observe, heat=125.0, draught=10.0):
        for _ in range(15):
            power = policy.act(observe(heat, draught))
            assert 0 <= power[0] <= 100
            heat = 0.8 * heat + 0.5 * power[0] + draught
        return heat

    assert settle(lambda heat, draught: {"heat": heat, "draught": draught}) == pytest.approx(90, abs=4)
    monkeypatch.setattr(jax._src.compiler, "compile_or_get_cached", lambda *_, **__: pytest.fail("it compiled"))
    policy.setpoint = 170
    assert settle(lambda heat, draught: [heat, draught]) == pytest.approx(170, abs=4)

    policy = agent.policy(reward_fn=lambda seen: -abs(float(seen["heat"]) - 100), horizon=3)
    assert settle(lambda heat, draught: np.array([heat, draught])) == pytest.approx(100, abs=4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.policy(), "reward_fn"),
        (lambda agent: agent.policy(reward_fn=lambda a, b, c: 0), "first value"),
        (lambda agent: agent.policy(reward_fn=lambda a: 0, planner="policy"), "cem or mppi"),
        (lambda agent: agent.policy(reward_fn=lambda a: a["cold"], horizon=3).act([1, 2]), "KeyError.*'heat'"),
        (lambda agent: agent.policy(reward_fn=lambda a: np.nan * a["heat"], horizon=3).act([1, 2]), "NaN"),
        (lambda agent: agent.policy(reward_fn=lambda a: 0, horizon=3).act([1, 2, 3]), "heat, draught"),
        (lambda agent: agent.predict({"heat": [1, 2]}, [0], [0]), "'heat', 'draught'"),
        (lambda agent: agent.predict({"heat": [1, 2], "draught": [0, 0]}, [0, 0], [0]), "Give 3"),
        (lambda agent: agent.predict({"heat": [1, np.nan], "draught": [0, 0]}, [0], [0]), "'heat': row 1 holds NaN"),
        (lambda agent: agent.predict({"wind": [1, 2], "warmth": [0, 0]}, [0], [0]), "'heat', 'draught'"),
        (
            lambda agent: reverie.fit(episode_of(9, 0, observations={"y": np.ones(9)}), out=agent.run),
            "observations was",
        ),
        (lambda agent: reverie.fit(episode_of(9, 0), out=agent.run, init_from=agent), "init_from was None"),
        (lambda agent: reverie.train("Pendulum-v1", out=agent.run), "made by fit"),
        (lambda agent: reverie.train("Pendulum-v1", init_from=agent), "init_from: "),
    ],
)
def test_mistakes_with_a_fitted_agent_are_named(agent, call, message):
    with pytest.raises(ReverieError, match=message):
        call(agent)


@pytest.mark.parametrize(
    ("episodes", "options", "message"),
    [
        ([], {}, "no episode"),
        ([{"heat": 1}], {}, "holds no rows"),
        ([episode_of(9, 0)] * 3, {}, "same as one that is held out"),
        ([episode_of(3, 0)], {}, "too few"),
        ([episode_of(9, 0, dt=0.1), episode_of(9, 1, dt=0.2)], {}, "Episode 1.*lasts 0.2 s"),
        ([episode_of(9, 0), episode_of(9, 1, rewards=np.zeros(8))], {}, "for all, or for none"),
        ([episode_of(9, 0)], {"action_bounds": (1, 0)}, "low below high"),
        ([episode_of(9, 0)], {"envs": 3}, "no effect in a fit"),
        ([episode_of(9, 0)], {"discount": 0.5}, "no rewards"),
        ([episode_of(9, 0)], {"eventful_share": 0.5}, "no rewards"),
        ([episode_of(9, 0)], {"frame_shift": 1}, "no picture"),
        (
            [reverie.Episode(observations={"image": np.zeros((9, 16, 16, 1), np.uint8)}, actions=np.arange(8.0))],
            {"balance_colours": True},
            "pictures are grey",
        ),
    ],
)
def test_mistakes_in_a_fit_are_named(episodes, options, message, tmp_path):
    with pytest.raises(ReverieError, match=message):
        reverie.fit(episodes, updates=1, out=tmp_path, **options)
    assert not (tmp_path / "settings.json").exists()


def test_the_end_of_a_single_log_is_held_out_and_the_best_checkpoint_is_loaded(agent, log, capsys):
    (held,) = reverie.read_episodes(agent.run / "test_episodes")
    np.testing.assert_allclose(held.observations["heat"], heater(1000, 0)[0][-151:])
    best = min(read_metrics(agent.run / "metrics.jsonl"), key=lambda row: row["held_out/error_ratio"])
    assert (agent._snapshot.checkpoint.updates, agent.steps) == (best["updates"], 849)
    assert best["held_out/error_ratio"] < 0.1
    main(["info", str(agent.run), "--json"])
    assert json.loads(capsys.readouterr().out)["read_as"]["actions"] == "power: [0, 100]"


def test_no_held_out_row_is_trained_on():
    episodes = [episode_of(12, seed) for seed in range(20)]
    held = choose_held_out(episodes, 0.15, seed=0)
    assert [each for each in episodes if not remove_held_out(held, each)] == sorted(held, key=episodes.index)
    assert len(held) == 3
    assert list(map(len, remove_held_out(choose_held_out(episodes[:1], 0.3, seed=0), episodes[0]))) == [8]
    grown = episode_of(100, 0)
    assert list(map(len, remove_held_out(choose_held_out([grown.part(0, 20)], 0.25, seed=0), grown))) == [15, 79]
    assert {len(choose_held_out([episodes[0], grown], 0.2, seed)[0]) for seed in range(9)} == {11, 20}


@pytest.mark.parametrize(
    "function",
    [lambda o, a: o["x"] - a[0] ** 2, lambda o, a: o["x"] - a[:, 0] ** 2, lambda o, a: o["x"] - np.sum(a**2)],
)
def test_a_reward_for_one_row_or_for_many_gives_the_same(function):
    assert UserReward(function, None)({"x": np.arange(3.0)}, np.array([[1.0], [2], [3]])).tolist() == [-1, -3, -7]


def test_a_fit_resumes_and_takes_in_files_that_appear(agent, log, tmp_path):
    run, folder, rows = shutil.copytree(agent.run, tmp_path / "run"), tmp_path / "logs", []
    write_episode(folder / "a.npz", reverie.read_episodes(log, **COLUMNS)[0])

    def add_a_file(row):
        rows.append(row)
        write_episode(folder / f"{len(rows)}.npz", episode_of(11, len(rows)))

    reverie.fit(folder, updates=850, out=run, callback=add_a_file, rescan_seconds=1e-6)
    assert [(row["updates"], row["episodes"], row["step"]) for row in rows] == [
        (750, 1, 849),
        (800, 2, 859),
        (850, 3, 869),
    ]


class Heater(gymnasium.Env):
    """Its power has half the range of the logs'."""

    action_space = gymnasium.spaces.Box(0, 50, (1,))
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.heat, self.time = 125.0, 0
        return np.array([self.heat, 10]), {}

    def step(self, action):
        self.heat, self.time = 0.8 * self.heat + 0.5 * action[0] + 10, self.time + 1
        return np.array([self.heat, 10]), -abs(self.heat - 100), False, self.time == 5, {}


def test_training_starts_from_a_fit_whose_action_bounds_differ(agent, tmp_path, monkeypatch):
    monkeypatch.setattr("reverie.runtime.compiled.compile_acting", lambda *_: None)
    monkeypatch.setattr("reverie.runtime.compiled.compile_update", lambda *_: None)
    for steps in (5, 10):
        trained = reverie.train(Heater, steps=steps, out=tmp_path, init_from=agent.run, envs=1, test_every=0)
    arguments = {"heat": [120, 125], "draught": [10, 10]}, [38], [0, 50, 20]
    np.testing.assert_allclose(
        *(each.predict(*arguments, samples=3).observations["heat"] for each in (trained, agent)), rtol=1e-4
    )
    assert trained.steps == 10


def test_a_fit_takes_the_model_of_a_run_that_learned_from_replay_and_starts_its_own_policy(finished_run):
    origin = Pretrained(Snapshot.load(RunFolder.existing(finished_run)))
    theirs = origin.snapshot
    agent = replace(theirs.agent, settings=with_values(theirs.agent.settings, {"policy_from": "imagination"}))
    learner = SimpleNamespace(agent=agent, state=agent.init(np.random.default_rng(0)))
    fresh = named_arrays(learner.state.actor_critic)
    origin.start(learner, theirs.env_spec, is_resumed=False)
    assert origin.settings_of_policy(agent.settings)["policy_from"] == "replay" and not learner.knows_the_task
    np.testing.assert_equal(named_arrays(learner.state.actor_critic), fresh)
    np.testing.assert_equal(*(named_arrays(each.model.networks.reward) for each in (learner.state, theirs.state)))


def test_a_fit_prints_its_recipe(tmp_path, capsys, no_reports):
    reverie.fit([episode_of(60, 0)], updates=1, out=tmp_path, calibrate=False, **SIZES)
    assert "\n  recipe: direct-" in capsys.readouterr().err
