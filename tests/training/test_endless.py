import shutil

import gymnasium
import numpy as np
import pytest
from helpers import latest_checkpoint, train_small
from hypothesis import given
from hypothesis import strategies as st
from toys import Additive

import reverie
from reverie.runs.metrics import read_metrics
from reverie.training import collector
from reverie.training.replay_feeder import pieces_of

ENDLESS = {"env_kwargs": {"length": 10**9}}


@given(st.integers(1, 2000), st.sampled_from([None, 7, 100]))
def test_pieces_hold_every_transition_once(decisions, size):
    pieces = pieces_of(decisions, size)
    assert [row for piece in pieces for row in range(piece.start, piece.stop - 1)] == list(range(decisions))
    assert len(pieces) == 1 or all(size // 2 <= each.stop - 1 - each.start < 1.5 * size for each in pieces)


@pytest.mark.parametrize("changes", [ENDLESS, ENDLESS | {"episode_steps": 900}], ids=["no limit", "a long one"])
def test_the_limit_of_steps_holds(changes, tmp_path):
    assert train_small(tmp_path, steps=200, warmup_episodes=3, **changes).steps == 200
    episodes = reverie.read_episodes(tmp_path)
    assert sum(each.steps for each in episodes) == 200 and all(each.is_partial for each in episodes)
    assert not any("train/return" in row for row in read_metrics(tmp_path / "metrics.jsonl"))


def test_learning_does_not_wait_for_an_end_and_a_kill_keeps_the_pieces(tmp_path, monkeypatch):
    run, killed, rows = tmp_path / "run", tmp_path / "killed", []
    monkeypatch.setattr(collector.Collector, "_is_time_to_keep", True)

    def callback(row):
        rows.append(row)
        if row["step"] == 1600 and not killed.exists():
            shutil.copytree(run, killed)

    train_small(run, steps=3200, callback=callback, updates_per_decision=0.1, **ENDLESS)
    assert any(row["updates"] and not row["episodes"] for row in rows)
    assert [each.observations["state"][:, 2].tolist() for each in reverie.read_episodes(run)] == [
        list(range(0, 1601, 4))
    ] * 2
    assert (latest_checkpoint(run).updates, reverie.load(run).steps) == (80, 3200)
    assert [len(each) for each in reverie.read_episodes(run / "test_episodes")] == [200, 200]
    assert not any((run / "arriving_episodes").iterdir())

    kept = reverie.read_episodes(killed)
    assert len(kept) == 2
    for before, whole in zip(kept, reverie.read_episodes(run), strict=True):
        assert len(before) >= 150
        np.testing.assert_array_equal(before.actions, whole.actions[: len(before)])


class Paid(gymnasium.Wrapper):
    def __init__(self, reward_at):
        super().__init__(Additive(length=20))
        self.reward_at = reward_at

    def reset(self, **keywords):
        self.time = 0
        return super().reset(**keywords)

    def step(self, action):
        observation, _, *rest = super().step(action)
        self.time += 1
        return observation, float(self.reward_at(self.time)), *rest


@pytest.mark.parametrize(
    ("reward", "length"),
    [(lambda time: time > 1, 4), (lambda _: 0, 12), (lambda _: 1, 20), (float, 20)],
    ids=["at the goal", "lost", "alive", "dense"],
)
def test_half_of_the_environments_restart_once_their_reward_has_settled(reward, length, tmp_path):
    settings = {"action_repeat": 1, "restart_after": 3, "updates_per_decision": 0.05, "test_every": 0}
    assert train_small(tmp_path, lambda: Paid(reward), steps=160, **settings).steps == 160
    episodes = reverie.read_episodes(tmp_path)
    # The warm-up's episodes come first, and those that the limit of steps cut come last.
    assert {(len(each), each.is_partial) for each in episodes[2:-2]} == {(20, False), (length, length < 20)}
    rows = [row for row in read_metrics(tmp_path / "metrics.jsonl") if "train/return" in row]
    assert {row["train/steps"] for row in rows} == {20}
