"""Collecting beside the updates."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import VECTOR_SPEC, episode_files, latest_checkpoint, learned_arrays, train_small
from toys import Additive

import reverie
from reverie.agents import AGENTS
from reverie.runtime import compiled
from reverie.runtime.sharding import Sharding
from reverie.settings import Settings
from reverie.training.learner import UpdateBlock


def before_each_update(monkeypatch, action):
    update = compiled.update

    def delayed(*arguments):
        action()
        return update(*arguments)

    monkeypatch.setattr(compiled, "update", delayed)


@pytest.mark.parametrize("slow", ["updates", "steps"])
def test_a_run_does_not_depend_on_which_side_is_faster(slow, finished_run, tmp_path, monkeypatch):
    step = Additive.step
    if slow == "updates":
        before_each_update(monkeypatch, lambda: time.sleep(0.02))
    else:
        monkeypatch.setattr(Additive, "step", lambda *arguments: time.sleep(0.005) or step(*arguments))
    train_small(tmp_path, steps=140, workers=0)
    assert episode_files(tmp_path) == episode_files(finished_run)
    np.testing.assert_equal(learned_arrays(tmp_path), learned_arrays(finished_run))


def test_tests_plan_for_their_own_episodes_alone_with_code_that_is_ready(tmp_path, monkeypatch):
    prepared, used = set(), set()
    monkeypatch.setattr(compiled, "compile_acting", lambda agent, _, rows: prepared.add((agent.settings.planner, rows)))

    def act(self, state, step):
        used.add((self._agent.settings.planner, len(step.is_first)))
        return np.zeros_like(step.action)

    monkeypatch.setattr(compiled.Actor, "act", act)
    train_small(tmp_path, steps=140, collect_with_planner=False, test_episodes=1)
    assert used == prepared and {(each.planner, rows) for each, rows in used} == {("policy", 2), ("cem", 1)}


def test_an_episode_ends_while_an_update_is_under_way(tmp_path, monkeypatch):
    ended, waits = threading.Event(), []
    before_each_update(monkeypatch, lambda: waits.append(ended.wait(30)))
    train_small(tmp_path, steps=28, test_every=0, callback=lambda row: ended.set() if row["episodes"] > 2 else None)
    assert waits == [True] * 8


@pytest.fixture
def rows_of(tmp_path, monkeypatch):
    """The metrics of a run whose agent does nothing, and so needs no compiling."""
    monkeypatch.setattr(compiled, "compile_update", lambda *_: None)
    monkeypatch.setattr(compiled, "compile_acting", lambda *_: None)
    monkeypatch.setattr(compiled, "update", lambda agent, state, *_: (state, {}, None))
    monkeypatch.setattr(compiled.Actor, "act", lambda _, state, step: np.zeros_like(step.action))

    def run(having, stop=lambda _: False, **settings):
        rows, settings = [], {"warmup_episodes": 2, "test_every": 0} | settings
        settings = settings if "preset" in settings else {"early_updates": 0} | settings
        reverie.train(Additive, out=tmp_path, callback=lambda row: rows.append(row) or not stop(row), **settings)
        return [row for row in rows if having in row]

    return run


@pytest.mark.parametrize(
    ("settings", "updates"),
    [
        ({"preset": "planet", "updates_per_episode": 30, "envs": 2}, [0, 0, 30, 30]),
        ({"updates_per_decision": 5, "envs": 1}, [0, 0, 70, 105]),
        ({"updates_per_decision": 1, "early_updates": 10_000, "envs": 1}, [0, 0, 54, 81]),
    ],
)
def test_a_lone_environment_or_a_rate_per_episode_takes_turns_with_learning(settings, updates, rows_of):
    assert [row["updates"] for row in rows_of("train/return", steps=28, **settings)] == updates


def test_given_logs_are_learned_from_before_the_first_episode(rows_of):
    log = reverie.Episode(
        observations={"state": np.ones((101, 3))}, actions=np.tile([50.0, -2], (100, 1)), rewards=np.ones(100)
    )
    assert rows_of("train/return", steps=28, envs=4, data=[log, log], updates_per_decision=1)[0]["updates"] == 200


def test_a_short_run_starts_only_as_many_episodes_as_can_end_though_they_are_learned_in_pieces(rows_of):
    rows = rows_of("train/return", steps=400, episode_steps=200, env_kwargs={"length": 200})
    assert [row["train/steps"] for row in rows] == [200, 200]


def test_a_callbacks_stop_lets_the_block_end(rows_of, tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "update", lambda agent, state, *_: time.sleep(0.03) or (state, {}, None))
    rows_of("step", stop=lambda row: row["episodes"] > 2, envs=2, updates_per_decision=1)
    assert latest_checkpoint(tmp_path).updates == 14


OFTEN = {"envs": 1, "test_every": 7, "workers": 0, "updates_per_decision": 0.125}


def test_tests_grow_further_apart_and_go_on_over_short_resumes(rows_of):
    calls = [
        rows_of("test/return", stop=lambda row, end=end: row["step"] >= end, **OFTEN) for end in (70, 84, 98, 112, 126)
    ]
    assert [row["step"] // 7 for rows in calls for row in rows] == [2, 3, 4, 5, 7, 9, 12, 15]


def test_a_slow_test_is_followed_by_a_rest_but_the_last_one_is_still_played(rows_of, monkeypatch):
    monkeypatch.setattr("reverie.training.evaluator._FREE_SECONDS", 0.0)
    monkeypatch.setattr("reverie.training.evaluator._TIME_SHARE", 1e-6)
    assert [row["step"] for row in rows_of("test/return", steps=70, **OFTEN)] == [14, 70]


def test_a_test_does_not_start_if_it_would_overrun_the_time_that_is_still_free(rows_of, monkeypatch):
    monkeypatch.setattr("reverie.training.evaluator._FREE_SECONDS", 1000.0)
    monkeypatch.setattr("reverie.training.evaluator.PeriodicEvaluator.decisions_needed", 1e12)
    assert [row["step"] for row in rows_of("test/return", steps=70, **OFTEN)] == [14, 70]


def test_a_stopped_block_keeps_the_updates_that_began_and_leaves_the_old_state(monkeypatch):
    asked = threading.Event()

    def count(agent, state, *_):
        asked.wait(30)
        time.sleep(0.3)
        return state + 1, {"count": state + 1}, None

    monkeypatch.setattr(compiled, "update", count)
    state = jax.numpy.zeros(())
    with ThreadPoolExecutor(1) as thread:
        updates = UpdateBlock(Sharding(AGENTS["guided"](VECTOR_SPEC, Settings())), state, None, thread, 50)
        for _ in range(50):
            updates.add(SimpleNamespace(mask=np.ones(1)), None, None)
        updates.wait(asked.set)
    rows = updates.numbers
    assert 1 <= len(rows) == updates.state < 50 and state == 0
    assert [row["count"] for row in rows] == list(range(1, len(rows) + 1))


def test_environments_are_timed_before_the_compiler_competes_with_them(tmp_path, monkeypatch):
    step, steps, steps_at_compiling = Additive.step, [], []
    monkeypatch.setattr("reverie.envs.stepping.env_pool.cores", lambda: 2)
    monkeypatch.setattr(Additive, "step", lambda *arguments: steps.append(1) or step(*arguments))
    monkeypatch.setattr(compiled, "compile_update", lambda *_: steps_at_compiling.append(len(steps)))
    monkeypatch.setattr(compiled, "compile_acting", lambda *_: None)
    train_small(tmp_path, steps=140, warmup_episodes=50, test_every=0, env_kwargs={"length": 70})
    # Eight decisions in each of two environments.
    assert steps_at_compiling[0] >= 64
