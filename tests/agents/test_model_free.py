"""A2C, PPO and Rainbow, through the calls and commands that users have."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import assert_additive, latest_checkpoint, returns_of
from toys import Additive, Cue, Dot

import reverie
from reverie.cli.main import main
from reverie.export import example
from reverie.families.hanabi import _GAMES
from reverie.inference.snapshot import Snapshot
from reverie.replay.loaders import UnrollQueue
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.metrics import read_metrics

pytestmark = pytest.mark.learns

QUICK = {"envs": 8, "hidden_size": 32, "test_every": 0}
RAINBOW = QUICK | {"warmup_rows": 200, "epsilon_updates": 100, "updates_per_decision": 0.1, "target_period": 20}
HANABI = "reverie/HanabiVerySmall-v0"


class Steps(Dot):
    """Dot, with a choice of left, stay or right. Anything blind gets -9 or less."""

    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.action_space = spaces.Discrete(3, start=-1)

    def step(self, action):
        return super().step([action])


class Auction(gymnasium.Env):
    """A bid pays its number, but the legal ones change at every step."""

    observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(4)})
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.dealt(), {}

    def step(self, action):
        assert self.mask[action], "an illegal move"
        regret, self.time = action - np.flatnonzero(self.mask).max(), self.time + 1
        return self.dealt(), float(regret), False, self.time == 5, {}

    def dealt(self):
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0]))
        return {"action_mask": self.mask}


@pytest.mark.parametrize(
    ("preset", "env", "unit", "settings"),
    [
        ("a2c", Steps, 1e4, QUICK | {"unroll": 8, "final_step": "skip"}),
        ("ppo", Dot, 1e-4, QUICK | {"unroll": 32}),
        ("rainbow", Steps, 1e-4, RAINBOW),
        ("rainbow", Steps, 1e4, RAINBOW),
    ],
)
def test_each_preset_learns_whatever_the_rewards_scale(preset, env, unit, settings, tmp_path):
    steps = 15_000 if preset == "a2c" else 6000
    agent = reverie.train(env, preset=preset, steps=steps, out=tmp_path, env_kwargs={"reward_unit": unit}, **settings)
    assert np.mean(returns_of(agent.policy(), env(), 8)) > -2.5


def test_ppo_learns_from_pixels_without_the_state(tmp_path):
    settings = QUICK | {"unroll": 32, "image_size": 16, "window": 4, "env_kwargs": {"blind": True}}
    agent = reverie.train(Steps, observe="pixels", preset="ppo", steps=5000, out=tmp_path, **settings)
    assert np.mean(returns_of(agent.policy(), Steps(render_mode="rgb_array"), 8, pixels=True)) > -3


def test_a_memory_recalls_a_cue_and_is_exported_with_the_policy(tmp_path):
    agent = reverie.train(Cue, preset="ppo", steps=6000, out=tmp_path / "run", recurrent=True, unroll=32, **QUICK)
    assert returns_of(agent.policy(), Cue(), 20) == [1] * 20
    main(["export", str(agent.run), "--out", str(tmp_path)])
    assert returns_of(example.Policy(tmp_path / "policy.onnx"), Cue(), 20) == [1] * 20


@pytest.mark.parametrize(("preset", "settings"), [("ppo", QUICK | {"unroll": 32}), ("rainbow", RAINBOW)])
def test_only_legal_moves_are_made_in_training_in_play_and_in_an_export(preset, settings, tmp_path):
    agent = reverie.train(Auction, preset=preset, steps=4000, out=tmp_path / "run", discount=0.5, **settings)
    assert returns_of(agent.policy(), Auction(), 10) == [0] * 10
    assert len(returns_of(agent.policy(deterministic=False), Auction(), 30)) == 30
    main(["export", str(agent.run), "--out", str(tmp_path)])
    assert returns_of(example.Policy(tmp_path / "policy.onnx"), Auction(), 10) == [0] * 10


@pytest.mark.parametrize("final_step", ["redo", "skip"])
def test_unrolls_hold_every_step_once_and_in_order(final_step, tmp_path, monkeypatch):
    batches, sample = [], UnrollQueue.sample
    monkeypatch.setattr(UnrollQueue, "sample", lambda *given: batches.append(sample(*given)) or batches[-1])
    settings = {"envs": 1, "unroll": 5, "final_step": final_step, "test_every": 0, "action_repeat": 1}
    reverie.train(Additive, preset="a2c", steps=70, out=tmp_path, **settings)
    columns = [steps.observation["state"][mask] for steps, mask in batches]
    rows = np.concatenate([columns[0], *(each[1:] for each in columns[1:])])
    played = np.concatenate([each.observations["state"] for each in reverie.read_episodes(tmp_path)])
    assert len(rows) > len(played) - 7
    np.testing.assert_array_equal(rows, played[: len(rows)].astype(np.float32))


def test_rollout_without_training_stores_whole_episodes_in_few_files(tmp_path):
    reverie.train(Additive, preset="ppo", steps=1400, out=tmp_path, epochs=0, action_repeat=4, **QUICK)
    episodes, checkpoint = reverie.read_episodes(tmp_path), latest_checkpoint(tmp_path)
    assert (checkpoint.updates, checkpoint.episodes, len(episodes)) == (0, 200, 200)
    assert len(list((tmp_path / "episodes").iterdir())) < 100
    for episode in episodes:
        assert_additive(episode)


@pytest.mark.parametrize(("preset", "settings"), [("ppo", QUICK | {"unroll": 32}), ("rainbow", RAINBOW)])
def test_a_run_resumes_and_repeats_for_a_seed(preset, settings, tmp_path):
    for name in ("one", "other"):
        for steps in (720, 1440):
            before = latest_checkpoint(tmp_path / name)
            reverie.train(Steps, preset=preset, steps=steps, out=tmp_path / name, **settings)
    one, other = latest_checkpoint(tmp_path / "one"), latest_checkpoint(tmp_path / "other")
    assert one.updates > before.updates > 0
    assert one.steps == 1440 == 12 * len(reverie.read_episodes(tmp_path / "one"))
    np.testing.assert_equal(one.arrays, other.arrays)
    steps = [row["step"] for row in read_metrics(tmp_path / "one/metrics.jsonl")]
    assert steps == sorted(steps)


def test_histograms_of_weights_and_gradients_are_logged(tmp_path):
    reverie.train(Steps, preset="ppo", steps=4500, out=tmp_path, unroll=32, **QUICK)
    events = b"".join(file.read_bytes() for file in tmp_path.rglob("*tfevents*"))
    assert b"weights/actor" in events
    assert b"gradients/critic" in events


@pytest.fixture(scope="module")
def hanabi(tmp_path_factory, no_reports):
    """With three ranks and one card in each hand, so that a hint tells all."""
    folder = tmp_path_factory.mktemp("hanabi")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(_GAMES, "very small", _GAMES["very small"] | {"ranks": 3, "hand_size": 1})
        reverie.train(HANABI, preset="rainbow", steps=6000, out=folder / "skilled", workers=0, **RAINBOW)
        reverie.train(HANABI, preset="rainbow", steps=1, out=folder / "clueless", workers=0, **RAINBOW)
        # Random weights might happen to give good hints. With none, it always makes the first legal move.
        checkpoints = CheckpointFolder(folder / "clueless/checkpoints")
        stored = checkpoints.latest()
        arrays = {name: each * ("/weights/" not in name) for name, each in stored.arrays.items()}
        checkpoints.rewrite(replace(stored, arrays=arrays))
        yield folder


def test_self_play_scores_and_needs_its_partner(hanabi, capsys):
    def score(*flags):
        main(["eval", str(hanabi / "skilled"), "--episodes", "200", "--json", *map(str, flags)])
        return json.loads(capsys.readouterr().out)

    alone, crossed = score(), score("--partner", hanabi / "clueless")
    assert alone["mean_return"] > 0.8
    assert crossed["mean_return"] < 0.8
    assert alone["perfect_games"] == alone["returns"].count(3)
    assert len(crossed["returns"]) == 200


def test_allow_code_reaches_the_partner(hanabi, monkeypatch):
    folders, load = [], Snapshot.load
    monkeypatch.setattr(Snapshot, "load", lambda folder: folders.append(folder) or load(folder))
    for flags in ([], ["--allow-code"]):
        main(["eval", str(hanabi / "skilled"), "--episodes", "2", "--partner", str(hanabi / "clueless"), *flags])
    assert [folder.permission.may_import for folder in folders] == [False, True]


def test_stored_games_keep_turns_and_legal_moves(hanabi):
    for game in reverie.read_episodes(hanabi / "skilled")[::20]:
        assert game.players.tolist() == [turn % 2 for turn in range(len(game) + 1)]
        assert game.legal_moves[np.arange(len(game)), game.actions.ravel()].all()


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Dot, {"preset": "rainbow"}, "choose the preset ppo"),
        (HANABI, {}, "game of turns"),
        (HANABI, {"preset": "ppo", "recurrent": True}, "what the others saw"),
        (HANABI, {"preset": "rainbow", "env_kwargs": {"players": 6}}, "players"),
        (Auction, {"preset": "rainbow", "action_repeat": 2}, "may be illegal"),
        (Steps, {"preset": "ppo", "planner": "cem"}, "no model to plan in"),
        (Steps, {"preset": "ppo", "horizon": 3}, "horizon has no effect"),
        (Steps, {"preset": "rainbow", "unroll": 3}, "unroll has no effect"),
        (Steps, {"preset": "ppo", "unroll": 1}, "at least 2"),
        (Steps, {"atoms": 11}, "atoms has no effect"),
    ],
)
def test_mistakes_are_refused_before_a_run_is_made(env, options, message, tmp_path):
    with pytest.raises(reverie.ReverieError, match=message):
        reverie.train(env, steps=10, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_an_agent_without_a_model_says_what_it_cannot_do(hanabi):
    agent, game = reverie.load(hanabi / "clueless"), reverie.read_episodes(hanabi / "clueless")[0]
    for call in (
        lambda: agent.predict(game.observations, game.actions, game.actions),
        lambda: agent.encode(game.observations, game.actions),
        lambda: agent.policy(planner="cem"),
        lambda: agent.policy(reward_fn=lambda observation, action: 0.0),
    ):
        with pytest.raises(reverie.ReverieError, match="learns no model"):
            call()
