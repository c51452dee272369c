import json
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import latest_checkpoint, run_process, train_small
from toys import Additive

import reverie
from reverie.cli.main import main
from reverie.settings.options import OPTIONS, USUAL_NAMES


@pytest.fixture
def output(capsys):
    def run(*arguments):
        main([str(each) for each in arguments])
        return capsys.readouterr().out

    return run


def test_help_imports_nothing_heavy():
    code = "import sys; from reverie.cli.main import main; main(['--help']); print(*sys.modules)"
    words = set(run_process([sys.executable, "-c", code]).stdout.split())
    assert {"train", "eval", "info", "report"} <= words
    assert not {"jax", "numpy", "gymnasium", "matplotlib", "tyro"} & words


def test_reading_data_and_environments_needs_no_jax(finished_run):
    calls = f"reverie.read_episodes({str(finished_run)!r})[0]; reverie.make_env({str(finished_run)!r}).reset()"
    done = run_process([sys.executable, "-c", f"import sys, reverie; {calls}; print('jax' in sys.modules)"])
    assert done.stdout == "False\n", done.stderr


def test_every_setting_has_a_flag_and_a_line_in_the_manual(capsys):
    with pytest.raises(SystemExit) as leaving:
        main(["train", "--help-all"])
    text, manual = capsys.readouterr().out, (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert leaving.value.code == 0
    assert [
        name
        for name in OPTIONS.keys() - {"holdout", "find_angles", "rescan_seconds", "identify", "order"}
        if f"--{name.replace('_', '-')}" not in text
    ] == []
    rows = {line.split("`")[1]: line for line in manual.splitlines() if line.startswith("| `")}
    assert [name for name, option in OPTIONS.items() if option.meaning not in rows[name]] == []
    assert [usual for usual, name in USUAL_NAMES.items() if f"`{usual}`" not in rows[name]] == []


@pytest.mark.parametrize(("command", "usual"), [("train", "--observe"), ("fit", "--actions")])
def test_the_plain_help_is_short(command, usual, capsys, monkeypatch):
    # Under pytest, tyro checks a random tenth of its cache's hits. This has it check all.
    monkeypatch.setattr("random.random", lambda: 0.0)
    with pytest.raises(SystemExit):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert usual in text and "--help-all" in text and "--free-nats" not in text
    assert text.count("\n") < 70


def test_only_the_flags_that_are_given_reach_train(monkeypatch):
    calls = []
    monkeypatch.setattr(reverie, "train", lambda **arguments: calls.append(arguments))
    main(["train", "X", "--no-warm-start", "--free-nats", "2", "--env-kwargs", '{"g": 9}', "--minutes", "0.5"])
    given = {"env": "X", "warm_start": False, "free_nats": 2, "env_kwargs": {"g": 9}, "minutes": 0.5}
    assert calls == [
        given
        | {"observe": "state", "preset": "fast", "steps": None, "seed": 0, "out": None, "data": None, "init_from": None}
        | {"recipe": None, "allow_code": False, "tasks": None, "test_tasks": None, "relabel": None}
        | dict.fromkeys(("mesh", "layout", "coordinator", "num_processes", "process_id"))
    ]


def test_eval_scores_fresh_episodes(run_copy, output):
    result = json.loads(output("eval", run_copy, "--episodes", 3, "--json"))
    assert (result["step"], len(set(result["returns"]))) == (140, 3)
    assert result["mean_return"] == pytest.approx(np.mean(result["returns"]))
    assert result == json.loads(output("eval", run_copy, "--episodes", 3, "--json", "--checkpoint", 999))
    assert result != json.loads(output("eval", run_copy, "--episodes", 3, "--json", "--seed", 1))


def test_eval_in_a_named_environment_keeps_the_runs_keywords(tmp_path, output):
    train_small(tmp_path, Additive, steps=8, env_kwargs={"length": 1})
    with pytest.raises(SystemExit):
        output("eval", tmp_path)
    result = json.loads(output("eval", tmp_path, "--env", "toys:Additive-v0", "--json"))
    assert max(result["returns"]) < 105, "one step pays at most 100, plus the start"


def test_info_counts_data_and_parameters(finished_run, output):
    facts = json.loads(output("info", finished_run, "--json"))
    assert (facts["episodes"], facts["steps"], facts["rows"]) == (20, 140, 40)
    arrays = latest_checkpoint(finished_run).arrays
    trained = sum(array.size for name, array in arrays.items() if "/first_moment/" in name)
    assert output("info", finished_run).split()[-2:] == ["total", f"{trained:,}"]
    tests = json.loads(output("info", finished_run / "test_episodes", "--json"))
    assert (tests["episodes"], tests["steps"], tests["rows"]) == (2, 14, 4)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fly"], "no command 'fly'"),
        (["train"], "ENV"),
        (["train", "X", "--stps", "3"], "--steps"),
        (["train", "X", "--steps", "many"], "many"),
        (["train", "X", "--seq-len", "3"], "Use window"),
        (["train", "X", "--losses", '{"smooth": "toys:smooth"}'], "has no weight"),
        (["train", "X", "--env-kwargs", "g=9"], "not a JSON object"),
        (["eval", "nowhere"], "nowhere does not exist"),
        (["eval", ".", "--episodes", "0"], "at least 1"),
        (["eval", ".", "--checkpoint", "newest"], "'latest'"),
        (["info", "."], "holds none"),
        (["report", "."], "no settings.json"),
    ],
)
def test_a_mistake_is_one_line(arguments, words, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as leaving:
        main(arguments)
    printed = capsys.readouterr()
    assert (leaving.value.code, printed.out, printed.err.count("\n")) == (1, "", 1)
    assert words in printed.err
