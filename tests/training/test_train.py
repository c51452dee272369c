import json
import re
import shutil
import signal
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    assert_additive,
    episode_files,
    latest_checkpoint,
    learned_arrays,
    run_process,
    train_command,
    train_small,
)
from toys import Additive

import reverie
from reverie import ReverieError
from reverie.runs.metrics import read_metrics
from reverie.runtime import compiled
from reverie.runtime.background_compiler import BackgroundCompiler
from reverie.setup.budget import Budget


def test_every_stored_row_is_aligned_and_tests_are_kept_apart(finished_run):
    episodes, tests = reverie.read_episodes(finished_run), reverie.read_episodes(finished_run / "test_episodes")
    assert (len(episodes), len(tests)) == (20, 2)
    for episode in [*episodes, *tests]:
        assert_additive(episode)
    assert len({episode.observations["state"][0, 0] for episode in [*episodes, *tests]}) == 22
    assert (reverie.load(finished_run).steps, latest_checkpoint(finished_run).updates) == (140, 40)


def test_the_same_seed_gives_the_same_episodes_and_weights(finished_run, tmp_path):
    """In another process, and whatever is tested, saved or spilled to disk on the way."""
    extra = ["--test-every", 6, "--checkpoint-seconds", 0.01, "--replay-megabytes", 0]
    done = run_process(train_command(tmp_path, "--steps", 140, *extra))
    assert done.returncode == 0, done.stderr
    assert len(list((tmp_path / "test_episodes").iterdir())) > 2
    assert episode_files(tmp_path) == episode_files(finished_run)
    np.testing.assert_equal(learned_arrays(tmp_path), learned_arrays(finished_run))
    assert done.stdout == ""
    assert "\x1b" not in done.stderr and "\r" not in done.stderr
    assert "action repeat: 4" in done.stderr and "/140 steps" in done.stderr
    assert done.stderr.splitlines()[-1] == f"Report: {tmp_path / 'report.html'}"


def test_another_seed_differs_and_the_callback_can_stop_it(finished_run, tmp_path):
    rows = []
    agent = train_small(tmp_path, seed=1, callback=lambda row: rows.append(row) or row["step"] < 42)
    assert 42 <= agent.steps <= 49
    assert not (tmp_path / "test_episodes").exists(), "nothing is stepped after a stop"
    assert rows == read_metrics(tmp_path / "metrics.jsonl")[: len(rows)]
    assert not set(episode_files(tmp_path).values()) & set(episode_files(finished_run).values())


def test_an_instance_is_stepped_here_and_left_open(tmp_path):
    env = Additive()
    train_small(tmp_path, env, steps=35, test_every=0)
    assert (env.total_steps, env.closed) == (35, False)
    assert [seed is not None for seed in env.seeds] == [True, False, True, *[False] * 7]
    with pytest.raises(ReverieError, match="cannot be made again"):
        reverie.make_env(tmp_path)


def test_a_function_makes_environments_that_are_closed_and_out_is_optional(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = []

    def make():
        made.append(Additive(length=1 + 4 * len(made)))
        return made[-1]

    agent = train_small(None, make, steps=30)
    assert agent.run.parent == tmp_path / "runs"
    assert all(env.closed for env in made)
    episodes = reverie.read_episodes(agent.run)
    assert {episode.steps for episode in episodes} == {1, 5}
    assert sum(episode.steps for episode in episodes) == made[0].total_steps + made[1].total_steps == agent.steps
    for episode in episodes:
        assert_additive(episode, episode.steps)


@pytest.mark.parametrize("hold", [1, 5])
def test_random_actions_are_held_and_still_fill_their_range(hold, tmp_path):
    train_small(tmp_path, steps=16_000, env_kwargs={"length": 8000}, warmup_hold=hold, warmup_episodes=999)
    actions = reverie.read_episodes(tmp_path)[0].actions[:, 0]
    assert np.mean(np.diff(actions) != 0) == pytest.approx(1 / hold, rel=0.15)
    np.testing.assert_allclose(np.quantile(actions, [0.1, 0.5, 0.9]), [10, 50, 90], atol=8)


def test_minutes_end_a_run_with_time_left_for_its_report(tmp_path, monkeypatch):
    rows = []
    monkeypatch.setattr(compiled, "compile_acting", lambda *_: None)
    monkeypatch.setattr(compiled, "compile_update", lambda *_: None)
    monkeypatch.setattr(Budget, "elapsed", property(lambda _: 1.0 + len(rows)))
    train_small(tmp_path, minutes=0.5, steps=10**6, warmup_episodes=100, callback=rows.append)
    assert 18 < len(rows) < 29, "a slow warm-up must not count as the cost of the report"
    assert (tmp_path / "report.html").exists()


def test_a_stop_does_not_wait_for_the_compiler(tmp_path, monkeypatch):
    saved, started = threading.Event(), []
    monkeypatch.setattr(compiled, "compile_update", lambda *_: started.append(saved.wait(60)))
    monkeypatch.setattr(compiled, "compile_acting", lambda *_: None)
    assert train_small(tmp_path, callback=lambda _: signal.raise_signal(signal.SIGINT)).steps == 14
    assert started == []
    saved.set()


def test_a_closed_compiler_does_not_go_on_to_the_planner(finished_run, monkeypatch):
    began, closed, acting = threading.Event(), threading.Event(), []
    monkeypatch.setattr(compiled, "compile_update", lambda *_: (began.set(), closed.wait(60)))
    monkeypatch.setattr(compiled, "compile_acting", lambda agent, *_: acting.append(agent.settings.planner.planner))
    snapshot = reverie.load(finished_run)._snapshot.with_settings({"collect_with_planner": False}, {})
    compiler = BackgroundCompiler()
    compiler.start(snapshot.agent, snapshot.state, None, 1)
    while not (began.is_set() and compiler.testing.running()):
        time.sleep(0.01)
    compiler.close()
    closed.set()
    compiler.testing.result()
    assert acting == ["policy"]


def test_an_error_in_the_environment_is_shown_and_nothing_is_lost(tmp_path):
    with pytest.raises(ReverieError, match="RuntimeError: the rig is on fire") as raised:
        train_small(tmp_path, steps=1000, env_kwargs={"fails_after": 25})
    assert isinstance(raised.value.__cause__, RuntimeError)
    assert [each.steps for each in reverie.read_episodes(tmp_path)] == [7] * 6 + [4] * 2
    assert (reverie.load(tmp_path).steps, latest_checkpoint(tmp_path).updates) == (50, 12)


def test_a_nan_loss_is_named_and_never_saved(run_copy, monkeypatch):
    before, update = latest_checkpoint(run_copy), compiled.update

    def diverge(*arguments):
        state, metrics, carry = update(*arguments)
        return state, metrics | {"loss/reward": np.float32("nan")}, carry

    monkeypatch.setattr(compiled, "update", diverge)
    with pytest.raises(ReverieError, match="NaN or infinity in loss/reward"):
        train_small(run_copy, steps=200)
    np.testing.assert_equal(vars(latest_checkpoint(run_copy)), vars(before))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"env": "Pendulm-v1"}, "Did you mean: `Pendulum`"),
        ({"env": "no_such_module:Thing-v0"}, "no_such_module"),
        ({"env": 3}, "not a Gymnasium environment"),
        ({"env": Additive(), "envs": 2}, "cannot be several"),
        ({"env": Additive(), "env_kwargs": {"length": 3}}, "env_kwargs cannot reach"),
        ({"env": Additive(), "observe": "pixels"}, "render"),
        ({"env_kwargs": {"colour": 1}}, "colour"),
        ({"observe": "pixel"}, "Choose from 'state', 'pixels'"),
        ({"preset": "slow"}, "Choose from fast, planet"),
        ({"steps": 0}, "at least 1"),
        ({"minutes": float("nan")}, "finite"),
        ({"seed": -1}, "at least 0"),
        ({"horizn": 3}, "Did you mean horizon?"),
        ({"horizon": 2.5}, "whole number"),
        ({"elites": 17}, "exceeds candidates"),
        ({"overshoot": 4}, "does not fit"),
        ({"return_steps": 4}, "does not fit"),
        ({"lessons": 2, "imagined_steps": 3}, "no effect as replay imagines nothing for several continuous"),
        ({"exploration_noise": 0, "exploration_smoothing": 0.5}, "no effect when exploration_noise is 0"),
        ({"overshoot_weight": 2}, "no effect unless overshoot"),
        ({"temperature": 2}, "no effect unless the planner is mppi"),
        ({"preset": "planet", "updates_per_episode": 0}, "no effect in the planet preset"),
        ({"image_size": 64}, "no picture is observed"),
        ({"cheap_rendering": False}, "outside dm_control"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(changes, words, tmp_path):
    with pytest.raises(ReverieError, match=re.escape(words)):
        train_small(tmp_path / "run", **{"steps": 7} | changes)
    assert not (tmp_path / "run").exists()


def test_another_programs_folder_is_left_alone(tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine")
    with pytest.raises(ReverieError, match="not a run"):
        train_small(tmp_path, steps=7)
    (tmp_path / "settings.json").write_text(json.dumps({"theme": "dark"}))
    with pytest.raises(ReverieError, match="not Reverie's"):
        train_small(tmp_path, steps=7)
    assert (tmp_path / "metrics.jsonl").read_text() == "mine"


def test_loading_needs_only_the_settings_and_a_checkpoint(finished_run, tmp_path):
    shutil.copytree(finished_run / "checkpoints", tmp_path / "checkpoints")
    text = (finished_run / "settings.json").read_text()
    (tmp_path / "settings.json").write_text(text.replace("toys:Additive-v0", "gone:Gone-v0"))
    first, second = (reverie.load(run).policy().act(np.zeros(3)) for run in (finished_run, tmp_path))
    np.testing.assert_array_equal(first, second)


def test_logs_replace_the_warm_up_and_are_kept_once_outside_the_steps(finished_run, tmp_path):
    logs = reverie.read_episodes(finished_run)
    for steps in (14, 28):
        agent = train_small(tmp_path, steps=steps, data=logs, loader="reload", test_every=0)
    assert (agent.steps, len(reverie.read_episodes(tmp_path))) == (28, 4)
    assert len(reverie.read_episodes(tmp_path / "given_episodes")) == len(logs)
    assert latest_checkpoint(tmp_path).updates == sum(map(len, logs)) + 8
    with pytest.raises(ReverieError, match="cannot unlearn"):
        train_small(tmp_path, steps=42, data=[replace(each, rewards=-each.rewards) for each in logs])
    with pytest.raises(ReverieError, match="holds 4 steps, and a row of this run 2"):
        train_small(tmp_path / "other", steps=7, data=logs, action_repeat=2)
