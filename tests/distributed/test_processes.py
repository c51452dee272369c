"""Two real processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import SMALL, assert_additive, episode_files, latest_checkpoint, train_command, train_small, wait_until

import reverie
from reverie.datasets.storage.episode_file import episodes_in
from reverie.datasets.storage.episode_folder import EpisodeFolder
from reverie.distributed.process_group import ProcessGroup
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import read_metrics
from reverie.training.episode_store import Exchange

# Prints a digest of the weights that this process itself holds at the end of each run.
SCRIPT = """
import hashlib, json, sys
import reverie, reverie.report.building
from reverie.training.learner import Learner

def close(learner, close=Learner.close):
    arrays = sorted(learner.arrays.items())
    print("held", learner.updates, hashlib.sha256(b"".join(each.tobytes() for _, each in arrays)).hexdigest())
    close(learner)

Learner.close = close
reverie.report.building.write_report = lambda snapshot: snapshot.folder.report.touch()
for function, source, options in json.loads(sys.argv[1]):
    getattr(reverie, function)(source, **options)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def start():
    started = []

    def start(arguments, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(arguments, env=os.environ | {"JAX_PLATFORMS": "cpu"} | variables, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def as_slurm_does(rank, port):
    names = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": 2, "PROCID": rank, "LOCALID": rank}
    address = {"JAX_COORDINATOR_PORT": str(port), "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    return {f"SLURM_{name}": str(value) for name, value in names.items()} | address


def by_hand(start, run, *flags):
    joining = ("--coordinator", f"127.0.0.1:{free_port()}", "--num-processes", 2)
    return [start(train_command(run, *joining, "--process-id", rank, *flags)) for rank in range(2)]


def test_both_hold_the_same_weights_and_one_device_goes_on_from_them(start, tmp_path):
    run, fit, ppo = (str(tmp_path / name) for name in ("run", "fit", "ppo"))
    small = SMALL | {"action_repeat": 4, "envs": 2, "test_every": 20}
    fitting = {name: SMALL[name] for name in ("memory_size", "hidden_size", "batch_size", "window")}
    calls = [
        ("train", "toys:Additive-v0", small | {"out": run, "steps": 280, "mesh": "data=2"}),
        ("fit", run, fitting | {"out": fit, "updates": 5, "mesh": "model=2", "holdout": 0}),
        (
            "train",
            "toys:Ledge-v0",
            {"preset": "ppo", "out": ppo, "steps": 600, "envs": 2, "unroll": 8, "mesh": "data=2"},
        ),
    ]
    port = free_port()
    both = [start([sys.executable, "-c", SCRIPT, json.dumps(calls)], **as_slurm_does(rank, port)) for rank in range(2)]
    (ours, said), (theirs, unsaid) = (process.communicate(timeout=600) for process in both)
    assert [process.returncode for process in both] == [0, 0], said + unsaid
    ours, theirs = ([line.split()[1:] for line in each.splitlines() if "held" in line] for each in (ours, theirs))
    assert ours == theirs
    assert [int(updates) for updates, _ in ours][:2] == [latest_checkpoint(tmp_path / "run").updates, 5]
    assert int(ours[2][0]) > 10
    assert "data=2 in 2 processes" in said
    assert "Training" not in unsaid

    episodes = reverie.read_episodes(run)
    assert len({each.observations["state"].tobytes() for each in episodes}) == len(episodes) >= 40
    rows = read_metrics(tmp_path / "run/metrics.jsonl")
    assert [row["episodes"] for row in rows if "train/return" in row] == list(range(1, len(episodes) + 1))
    assert any("test/return" in row for row in rows)
    assert sum(each.steps for each in reverie.read_episodes(ppo)) == latest_checkpoint(tmp_path / "ppo").steps >= 600
    train_small(run, steps=350)
    assert latest_checkpoint(tmp_path / "run").updates > int(ours[0][0])


@pytest.mark.slow
def test_when_either_is_killed_the_other_says_so_and_no_episode_is_lost(start, tmp_path):
    run, kept = tmp_path / "run", []
    for victim in (1, 0):
        both, before = by_hand(start, run), len(episode_files(run))
        wait_until(lambda before=before: len(episode_files(run)) > before + 30, both[0])
        both[victim].kill()
        killed, said = time.monotonic(), both[1 - victim].communicate(timeout=120)[1]
        assert (both[1 - victim].returncode, time.monotonic() - killed < 60) == (1, True)
        assert "Error: Another process of this run has stopped" in said.splitlines()[-1]
        assert "Traceback" not in said
        kept += [file.read_bytes() for file in run.glob("*episodes/*.npz") if file.parent.name != "test_episodes"]

    both, before = by_hand(start, run), len(episode_files(run))
    wait_until(lambda: len(episode_files(run)) > before + 30, both[0])
    both[1].send_signal(signal.SIGTERM)
    assert [process.wait(120) for process in both] == [0, 0]
    stored = list(episode_files(run).values())
    assert set(kept) <= set(stored)
    assert len(set(stored)) == len(stored) == latest_checkpoint(run).episodes
    for episode in reverie.read_episodes(run):
        assert_additive(episode, episode.steps if episode.is_partial else 7)


def test_episodes_that_were_never_shared_join_the_run(run_copy):
    files = sorted((run_copy / "episodes").iterdir())
    (run_copy / "arriving_episodes").mkdir()
    wanted = reverie.read_episodes(run_copy)[-1].actions
    files[-1].rename(run_copy / "arriving_episodes/00001-000000000.npz")
    train_small(run_copy, steps=140)
    assert sorted((run_copy / "episodes").iterdir()) == files
    np.testing.assert_array_equal(reverie.read_episodes(run_copy)[-1].actions, wanted)


def test_a_port_that_is_taken_is_named(start, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        joining = ("--coordinator", f"127.0.0.1:{server.getsockname()[1]}", "--num-processes", 2, "--process-id", 0)
        (line,) = start(train_command(tmp_path, *joining)).communicate(timeout=120)[1].splitlines()
    assert "cannot listen on port" in line


def test_a_quick_agents_episodes_reach_the_disk_within_a_second_though_they_are_shared_later(tmp_path, monkeypatch):
    folder, now = RunFolder(tmp_path), [0.0]
    monkeypatch.setattr("reverie.datasets.storage.episode_folder.time", SimpleNamespace(monotonic=lambda: now[0]))
    exchange = Exchange(folder, EpisodeFolder(folder.episodes), ProcessGroup(), packs=True)
    for _ in range(3):
        exchange.add(reverie.Episode(observations={"state": np.zeros((2, 1))}, actions=np.zeros((1, 1))))
    now[0] = 1.0
    assert exchange.share(is_urgent=False) == []
    assert sum(len(episodes_in(file)) for file in folder.arriving.iterdir()) == 3
    assert len(exchange.share(is_urgent=True)) == 3
