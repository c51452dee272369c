"""On Sides, a first episode cannot beat chance, and a second one that remembers it scores 1."""

import json
import shutil

import numpy as np
import pytest
from toys import Sides

import reverie
from reverie import ReverieError
from reverie.cli.main import main
from reverie.datasets.storage.episode_folder import EpisodeFolder
from reverie.export import example
from reverie.inference.snapshot import Snapshot
from reverie.report.adaptation import adaptation_of
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import read_metrics

pytestmark = pytest.mark.learns

TASKS, HELD_OUT = [{"side": 1}, {"side": -1}], [{"side": -1, "name": "<b>"}, {"side": 1, "name": "new"}]
SETTINGS = {
    "preset": "meld",
    "tasks": TASKS,
    "test_tasks": HELD_OUT,
    "hidden_size": 32,
    "memory_size": 16,
    "optimiser": "adam",
    "learning_rate": 5e-3,
    "batch_size": 16,
    "lessons": 2,
    "lesson_size": 64,
    "updates_per_decision": 1,
    "test_every": 300,
}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return reverie.train("toys:Sides-v0", steps=900, out=tmp_path_factory.mktemp("meld") / "run", **SETTINGS)


@pytest.fixture
def copy(agent, tmp_path):
    return shutil.copytree(agent.run, tmp_path / "run")


def trial(policy, task, keep_belief=True):
    """Each episode's return and actions."""
    env, returns, actions = Sides(), [], []
    for number in range(2):
        (observation, _), reward = env.reset(options={"task": task}), 0.0
        policy.reset(keep_belief=keep_belief and number > 0)
        for _ in range(3):
            actions.append(policy.act(observation, reward))
            observation, reward, *_ = env.step(actions[-1])
        policy.observe(observation, reward)
        returns.append(reward)
    return returns, np.ravel(actions)


@pytest.mark.parametrize("planner", ["policy", "cem"])
def test_the_second_episode_uses_what_the_first_found_out(agent, planner):
    for task in HELD_OUT:
        second = [trial(agent.policy(seed, planner=planner), task)[1][3:] for seed in range(8)]
        assert np.mean(task["side"] * np.sign(second)) > 0.7


def test_a_reset_forgets_the_task(agent):
    policy = agent.policy()
    (_, one), (_, other) = (trial(policy, task, keep_belief=False) for task in HELD_OUT)
    np.testing.assert_array_equal([one[:3], one[3:], other[:3]], [other[3:]] * 3)


def test_trials_are_stored_whole_and_held_out_tasks_are_never_trained_on(agent):
    episodes = list(reverie.read_episodes(agent.run))
    assert [each.starts_trial for each in episodes] == [True, False] * (len(episodes) // 2)
    assert [each.task for each in episodes[::2]] == [each.task for each in episodes[1::2]]
    assert {each.task for each in episodes} == {0, 1}
    assert {each.task for _, each in EpisodeFolder(agent.run / "test_episodes").read()} == {2, 3}
    for each in episodes[:8]:
        pay = TASKS[each.task]["side"] * each.observations["state"][1:, 0]
        np.testing.assert_allclose([each.dense_rewards, each.rewards], [pay, pay * [0, 0, 1]], atol=1e-6)


def test_a_kill_loses_no_ended_episode_of_a_trial(agent, tmp_path, monkeypatch):
    ended, stored, step = [], [], Sides.step

    def counted(self, action):
        if self.time == 0:
            shutil.rmtree(tmp_path / "killed", ignore_errors=True)
            stored.append(
                (len(reverie.read_episodes(shutil.copytree(tmp_path / "run", tmp_path / "killed"))), len(ended))
            )
        ended.extend([True] * (self.time == 2))
        return step(self, action)

    monkeypatch.setattr(Sides, "step", counted)
    reverie.train("toys:Sides-v0", steps=18, out=tmp_path / "run", envs=1, **SETTINGS)
    assert stored == [(count, count) for count in range(6)]


def test_the_report_shows_the_belief_narrowing(agent):
    shown = adaptation_of(Snapshot.load(RunFolder.existing(agent.run)))
    latest = [row for row in read_metrics(agent.run / "metrics.jsonl") if "test/return" in row][-1]
    assert shown.returns.mean(axis=0) == pytest.approx([latest["test/return_1"], latest["test/return_2"]])
    for curves in (shown.squared_errors, shown.variances):
        assert curves[-2:].mean() < 0.5 * curves[:2].mean()
    assert "Adapting to a task" in (agent.run / "report.html").read_text()


def test_eval_plays_whole_trials_on_the_tasks_of_a_file(copy, tmp_path, capfd):
    (tmp_path / "tasks.jsonl").write_text('{"side": 3}\n{"side": -3}\n')
    main(["eval", str(copy), "--tasks", str(tmp_path / "tasks.jsonl"), "--episodes", "3", "--json"])
    score = json.loads(capfd.readouterr().out)
    assert len(score["returns"]) == 4
    assert score["mean_by_episode"][0] == pytest.approx(0, abs=1e-5)
    assert score["mean_by_episode"][1] == pytest.approx(np.mean(score["returns"][1::2]))


def test_an_export_keeps_its_belief_as_the_policy_does(agent, tmp_path):
    main(["export", str(agent.run), "--out", str(tmp_path / "policy.onnx")])
    exported, policy = example.Policy(tmp_path / "policy.onnx"), agent.policy()
    for task in HELD_OUT:
        np.testing.assert_allclose(trial(exported, task)[1], trial(policy, task)[1], atol=1e-4)


def test_rewards_are_asked_for_where_the_belief_needs_them(agent, finished_run):
    states, actions = np.float32([[0], [1], [1], [1]]), np.ones((3, 1))
    with pytest.raises(ReverieError, match="Give rewards"):
        agent.encode(states, actions)
    assert not np.allclose(*(agent.encode(states, actions, rewards=[0, 0, side])[-1] for side in (1, -1)))
    policy = agent.policy()
    policy.act(states[0])
    with pytest.raises(ReverieError, match="from rewards"):
        policy.act(states[1])
    with pytest.raises(ReverieError, match="meld preset"):
        reverie.load(finished_run).policy().reset(keep_belief=True)


def test_logs_are_relabelled_for_each_task_and_outlast_a_resume(copy, monkeypatch):
    log = reverie.Episode(
        observations={"state": np.full((4, 1), 0.25), "wind": np.ones((4, 1))}, actions=np.zeros((3, 1))
    )
    with pytest.raises(ReverieError, match="Give relabel"):
        reverie.train("toys:Sides-v0", steps=930, out=copy, data=[log], **SETTINGS)
    with pytest.raises(ReverieError, match=r"shape \(2,\) for 3 actions"):
        reverie.train("toys:Sides-v0", steps=930, out=copy, data=[log], relabel=lambda *_: [0, 0], **SETTINGS)

    def relabel(episode, task):
        return 7 * task["side"] * episode.observations["wind"][1:, 0]

    reverie.train("toys:Sides-v0", steps=930, out=copy, data=[log], relabel=relabel, **SETTINGS)
    added = []
    monkeypatch.setattr("reverie.replay.trials.TrialLoader.add_log", lambda _, steps, rewards: added.append(rewards))
    assert reverie.train("toys:Sides-v0", preset="meld", steps=990, out=copy).steps >= 990
    np.testing.assert_array_equal(added, [[np.full((2, 3), 7), np.full((2, 3), -7)]])


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("Pendulum-v1", {"preset": "meld"}, "needs tasks"),
        ("Pendulum-v1", {"tasks": [1]}, "choose the preset meld"),
        ("Pendulum-v1", {"episodes_per_trial": 3}, "no effect in the fast preset"),
        ("Pendulum-v1", {"relabel": "toys:Sides"}, "relabel has no effect"),
        ("reverie/Goal2D-v0", {"preset": "meld", "tasks": ["north"]}, r"Give a goal, as \[x, y\]"),
        ("reverie/Goal2D-v0", {"preset": "meld", "observe": "pixels", "critic_input": "state"}, "no state to read"),
    ],
)
def test_mistakes_are_named_before_a_run_is_made(env, arguments, message, tmp_path):
    with pytest.raises(ReverieError, match=message):
        reverie.train(env, steps=10, out=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["tasks", "test_tasks"])
def test_a_bad_task_anywhere_is_named_before_a_run_is_made(name, tmp_path):
    tasks = {"tasks": [[1, 0]], "test_tasks": [[0, 1]]} | {name: [[0.5, 0.5], "north"]}
    with pytest.raises(ReverieError, match="north"):
        reverie.train("reverie/Goal2D-v0", preset="meld", steps=1, out=tmp_path / "run", **tasks)
    assert not (tmp_path / "run").exists()


def test_tasks_that_were_trained_on_do_not_count_as_held_out(copy):
    with pytest.warns(UserWarning, match="1 of the test tasks"):
        reverie.train("toys:Sides-v0", steps=900, out=copy, preset="meld", test_tasks=[TASKS[0], *HELD_OUT])
    snapshot = Snapshot.load(RunFolder(copy))
    assert snapshot.config.settings.run.test_episodes == 3
    assert not adaptation_of(snapshot).are_held_out


def test_no_checkpoint_is_the_best_for_tasks_that_it_was_not_tested_on(copy):
    assert reverie.load(copy, checkpoint="best").steps
    reverie.train("toys:Sides-v0", steps=900, out=copy, preset="meld", test_tasks=HELD_OUT[:1])
    with pytest.raises(ReverieError, match="none is the best"):
        reverie.load(copy, checkpoint="best")
