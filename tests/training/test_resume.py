import json
import os
import pty
import random
import re
import shutil
import signal
import subprocess
import time

import pytest
from helpers import assert_additive, episode_files, latest_checkpoint, train_command, train_small, wait_until

import reverie
from reverie import ReverieError
from reverie.cli.main import main
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import read_metrics


def assert_whole(run, steps):
    """Every episode is there once, in the files and in the log."""
    episodes = list(reverie.read_episodes(run))
    for episode in episodes:
        assert_additive(episode)
    assert len({episode.observations["state"][0, 0] for episode in episodes}) == len(episodes) == steps // 7
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    logged = [(row["step"], row["train/return"]) for row in rows if "train/return" in row]
    assert logged == [(7 * (index + 1), episode.total_reward) for index, episode in enumerate(episodes)]
    assert reverie.load(run).steps == steps


def count_episodes(run):
    return len(list((run / "episodes").glob("*.npz")))


def test_resuming_twice_counts_nothing_twice(run_copy):
    before = episode_files(run_copy)
    train_small(run_copy, steps=168)
    train_small(run_copy, steps=210, keep_checkpoints=1, updates_per_decision=2)
    assert_whole(run_copy, 210)
    assert before.items() <= episode_files(run_copy).items()
    checkpoint = latest_checkpoint(run_copy)
    assert checkpoint.updates == checkpoint.arrays["model_optimiser/count"] == 2 * 24 + 4 * 6
    kept = CheckpointFolder(run_copy / "checkpoints")
    assert {saved.step for saved in kept.files()} == {210, kept.best().steps}
    seconds = [row["seconds"] for row in read_metrics(run_copy / "metrics.jsonl")]
    assert seconds == sorted(seconds)


def test_a_finished_run_is_left_as_it_is(run_copy):
    def stamps():
        return {file: file.stat().st_mtime_ns for file in run_copy.rglob("[!.]*") if file.is_file()}

    before = stamps()
    assert reverie.train("toys:Additive-v0", steps=140, out=run_copy).steps == 140
    assert stamps() == before
    (run_copy / "report.html").unlink()
    train_small(run_copy, steps=100)
    assert stamps().keys() == before.keys()


def test_a_finished_run_takes_new_settings_and_ignores_a_stray_file(run_copy):
    (run_copy / "episodes/stray.npz").write_text("not an episode")
    saved = list((run_copy / "checkpoints").iterdir())
    train_small(run_copy, steps=140, planner="mppi")
    assert json.loads((run_copy / "settings.json").read_text())["settings"]["planner"] == "mppi"
    assert list((run_copy / "checkpoints").iterdir()) == saved


def test_with_its_episodes_gone_a_run_goes_on_from_its_weights(run_copy):
    shutil.rmtree(run_copy / "episodes")
    with pytest.warns(UserWarning, match="0 of the 20 episodes"):
        assert train_small(run_copy, steps=35).steps == 35
    assert latest_checkpoint(run_copy).updates == 40 + 10


def test_a_lost_checkpoint_brings_no_burst_of_updates(run_copy):
    for file in [*(run_copy / "checkpoints").iterdir(), run_copy / "metrics.jsonl"]:
        file.unlink()
    train_small(run_copy, steps=140)
    assert_whole(run_copy, 140)
    assert latest_checkpoint(run_copy).updates == 4


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"action_repeat": 2}, "action_repeat was 4 and is now 2"),
        ({"hidden_size": 5}, "hidden_size was 16 and is now 5"),
        ({"observe": "pixels"}, "observe was 'state' and is now 'pixels'"),
        ({"env": "toys:Dot-v0"}, "env was 'toys:Additive-v0' and is now 'toys:Dot-v0'"),
        ({"env_kwargs": {"length": 9}}, "env_kwargs was {} and is now {'length': 9}"),
    ],
)
def test_a_change_that_cannot_apply_is_named(changes, words, run_copy):
    before = (run_copy / "settings.json").read_bytes()
    with pytest.raises(ReverieError, match=re.escape(words)):
        train_small(run_copy, steps=200, **changes)
    assert (run_copy / "settings.json").read_bytes() == before


def test_an_environment_that_has_changed_is_named(run_copy):
    stored = json.loads((run_copy / "settings.json").read_text())
    stored["interface"]["actions"]["parts"][0]["high"][0] = 50
    (run_copy / "settings.json").write_text(json.dumps(stored))
    with pytest.raises(ReverieError, match=r"actions was .*\[0, 50\].* and is now .*\[0, 100\]"):
        train_small(run_copy, steps=200)


def test_a_second_run_on_one_folder_is_refused(run_copy):
    with RunFolder(run_copy).locked(), pytest.raises(ReverieError, match="Another run"):
        train_small(run_copy, steps=200)


@pytest.mark.slow
def test_kills_at_random_moments_lose_and_double_nothing(tmp_path):
    command, rng, seen = train_command(tmp_path, "--steps", 1400, "--checkpoint-seconds", 0.02), random.Random(0), {}
    for _ in range(3):
        target = len(seen) + rng.randint(1, 40)
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            wait_until(lambda target=target: count_episodes(tmp_path) >= target, process)
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
        assert seen.items() <= episode_files(tmp_path).items()
        seen = episode_files(tmp_path)
    main(command[3:])
    assert seen.items() <= episode_files(tmp_path).items()
    assert_whole(tmp_path, 1400)
    assert not list(tmp_path.rglob("*partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_a_signal_saves_and_leaves_cleanly_from_a_live_line(number, tmp_path):
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def has_shown_a_return():
        try:
            shown.extend(os.read(screen, 65536))
        except BlockingIOError:
            return False
        return count_episodes(tmp_path) > 6 and b"return" in shown

    command = train_command(tmp_path, "--checkpoint-seconds", 1000)
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        wait_until(has_shown_a_return, process)
        process.send_signal(number)
        while process.poll() is None:
            has_shown_a_return()
            time.sleep(0.01)
    has_shown_a_return()
    os.close(screen)
    os.close(terminal)
    assert process.returncode == 0
    assert b"\x1b[2K" in shown and b"Interrupted, and saved" in shown and b"Traceback" not in shown
    # The signal may come in the middle of an episode, whose steps are kept too.
    episodes = reverie.read_episodes(tmp_path)
    assert len({episode.observations["state"][0, 0] for episode in episodes}) == len(episodes)
    assert sum(episode.steps < 7 for episode in episodes) <= 2
    for episode in episodes:
        assert_additive(episode, episode.steps)
    assert reverie.load(tmp_path).steps == sum(episode.steps for episode in episodes)
    assert (tmp_path / "report.html").exists()
