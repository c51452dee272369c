import json
import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from helpers import latest_checkpoint, run_process
from toys import Additive, Dot

import reverie
from reverie import ReverieError
from reverie.cli.main import main
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.runs import selection
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import read_rows
from reverie.runs.scores import confidence_interval
from reverie.seeding import integer_for
from reverie.settings import EnvSettings
from reverie.setup.compatibility import played_through


@pytest.fixture
def evaluate(capsys):
    def run(*arguments):
        main(["eval", "--json", "--episodes", "2", *map(str, arguments)])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def save(run_copy):
    """Saves the run's weights at other steps, into a folder that starts empty."""
    weights = latest_checkpoint(run_copy)
    for name in ("checkpoints", "eval"):
        shutil.rmtree(run_copy / name, ignore_errors=True)

    def at(step, score=None, keep=10):
        CheckpointFolder(run_copy / "checkpoints").save(replace(weights, steps=step, score=score), keep)

    return at


def steps_of(result):
    return [each["step"] for each in result["checkpoints"]]


def test_the_interval_is_students():
    assert confidence_interval([1, 2, 3]) == pytest.approx([2 - 4.302653 / 3**0.5, 2 + 4.302653 / 3**0.5])
    assert (confidence_interval([5, 5]), confidence_interval([5])) == ([5, 5], None)


def test_each_mode_picks_its_checkpoints_and_files_each_score_once(run_copy, save, evaluate):
    for step, score in {10: 1.0, 20: 3.0, 30: 2.0, 40: None}.items():
        save(step, score)
    metrics = (run_copy / "metrics.jsonl").read_bytes()
    assert steps_of(evaluate(run_copy)) == [40]
    assert steps_of(evaluate("--checkpoint", "best", run_copy)) == [20]
    assert steps_of(evaluate("--checkpoint", 33, 0, 12, run_copy, "--checkpoint=latest,29")) == [10, 30, 40]
    result = evaluate(run_copy, "--checkpoint", "all")
    assert (steps_of(result), result["step"]) == ([10, 20, 30, 40], 40)
    assert all(each["returns"] == result["returns"] for each in result["checkpoints"]), "same weights, same starts"
    rows = read_rows(run_copy / "eval/scores.jsonl")
    assert [row["step"] for row in rows] == [40, 20, 10, 30]
    filed = [rows[0][f"eval/return{suffix}"] for suffix in ("", "_low", "_high")]
    assert filed == [result["mean_return"], *confidence_interval(result["returns"])]
    assert list(run_copy.glob("eval/events.*")) and (run_copy / "metrics.jsonl").read_bytes() == metrics


def test_a_key_of_info_is_scored_beside_the_return(run_copy, evaluate, capsys):
    def info(key):
        found = evaluate(run_copy, "--env", "rigs:Tidy", "--info-key", key)["info"]
        return found["values"], found["mean"], found["mean_highest"]

    assert info("clock.steps") == ([7, 7], 7, 7)
    assert info("success") == ([0, 0], 0, 1), "it holds only in the middle of the first action's repeat"
    assert read_rows(run_copy / "eval/scores.jsonl")[-1]["eval/info/success"] == 0
    with pytest.raises(SystemExit):
        info("note")
    assert "Choose from clock.steps, success." in capsys.readouterr().err


def test_watching_follows_a_run_from_before_its_start_to_its_end(run_copy, save, evaluate, monkeypatch):
    folder = RunFolder(run_copy)
    settings = folder.settings.rename(run_copy / "aside")

    def trainer():
        with folder.locked():
            yield
            settings.rename(folder.settings)
            yield
            yield
            save(10)
            yield
            save(10), save(20), save(30, keep=1)
            yield
            save(40)
        yield

    training, read = trainer(), CheckpointFolder.read

    def read_too_late(self, saved):
        if saved.step == 30:
            save(35, keep=1)
        return read(self, saved)

    monkeypatch.setattr(selection, "time", type("Clock", (), {"sleep": lambda _: next(training), "monotonic": float}))
    monkeypatch.setattr(CheckpointFolder, "read", read_too_late)
    assert steps_of(evaluate(run_copy, "--watch")) == [10, 35, 40]


def test_asking_whether_a_run_is_training_never_takes_its_lock(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path / "run")
    assert not folder.is_training and not folder.path.exists()
    with folder.locked():
        assert folder.is_training
    (folder.path / ".lock").unlink(missing_ok=True)
    assert not folder.is_training and not (folder.path / ".lock").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--watch"], "no checkpoint yet"),
        (["--checkpoint", "all"], "no checkpoint yet"),
        (["--watch", "--checkpoint", "best"], "Leave --checkpoint out"),
        (["--checkpoint", "1,000"], "cannot be '1,000'"),
    ],
)
def test_a_mistake_is_named(arguments, words, run_copy, save, evaluate, capsys):
    with pytest.raises(SystemExit):
        evaluate(run_copy, *arguments)
    assert words in capsys.readouterr().err


def test_a_run_from_logs_plays_as_its_policy_does_for_the_environments_whole_episode(run_copy, evaluate):
    stored = json.loads((run_copy / "settings.json").read_text())
    stored["env_id"], stored["interface"]["episode_steps"] = None, 2
    stored["interface"]["actions"]["parts"][0] |= {"low": [10, -2.5], "high": [60, -1.5], "dtype": "float64"}
    (run_copy / "settings.json").write_text(json.dumps(stored))
    result = evaluate(run_copy, "--env", "toys:Additive-v0", "--env-kwargs", '{"length": 9}', "--planner", "policy")
    env, policy, total = Additive(9), reverie.load(run_copy).policy(planner="policy"), 0
    (state, _), reward = env.reset(seed=integer_for(0, "evaluation", 0)), None
    for _ in range(9):
        state, reward, *_ = env.step(policy.act(state, reward).astype(np.float32))
        total += reward
    assert result["returns"][0] == pytest.approx(total, rel=1e-4)


def env_spec_with(**spaces):
    env = Dot()
    vars(env).update(spaces)
    return EnvironmentSpec.of_env(env, EnvSettings(), None, from_pixels=False)


def test_logged_actions_reach_the_environment_as_members_of_its_space():
    space = spaces.Dict({"a": spaces.Box(-1, 1, (1,)), "b": spaces.Box(0, 9, (1,), np.int64)})
    logged = env_spec_with(action_space=spaces.Box(-4, 4, (2,), np.float64))
    env_spec = played_through(logged, env_spec_with(action_space=space))
    assert env_spec.spec == logged.spec
    assert EnvironmentSpec.from_json(json.loads(json.dumps(env_spec.to_json()))) == env_spec
    member = env_spec.action_codec.member(env_spec.action_codec.execute(np.array([0.5, 0.7])))
    assert space.contains(member) and member == {"a": 1, "b": 3}


def test_one_vector_stands_for_a_tables_columns_in_their_order():
    logged = env_spec_with(observation_space=spaces.Dict({name: spaces.Box(0, 1, ()) for name in "ab"}))
    logged = replace(logged, observation_codecs=logged.observation_codecs[::-1])
    env_spec = played_through(logged, env_spec_with(observation_space=spaces.Box(0, 1, (2,))))
    assert env_spec.record(np.array([1.0, 2.0])) == {"b": 1, "a": 2}


@pytest.mark.parametrize(
    "change",
    [
        {"observation_space": spaces.Box(0, 1, (2,))},
        {"observation_space": spaces.Dict({"angle": spaces.Box(0, 1, (1,))})},
        {"action_space": spaces.Box(0, 1, (2,))},
        {"action_space": spaces.Discrete(2)},
    ],
)
def test_an_environment_that_the_logs_do_not_fit_is_refused(change):
    with pytest.raises(ReverieError, match=f"The run's {next(iter(change)).removesuffix('_space')}s are"):
        played_through(env_spec_with(), env_spec_with(**change))


@pytest.mark.skipif(os.name != "posix", reason="calls libc")
def test_what_an_environment_prints_in_any_way_stays_out_of_the_results():
    code = """
import ctypes, os
from reverie.cli.redirection import output_to_standard_error
with output_to_standard_error() as results:
    print("python"); os.system("echo child"); ctypes.CDLL(None).puts(b"c")
    print("{}", file=results)
"""
    done = run_process([sys.executable, "-c", code])
    assert (done.stdout, set(done.stderr.split())) == ("{}\n", {"python", "child", "c"})
