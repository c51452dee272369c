import contextlib
import os
import pickle
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import assert_additive, episode_files, latest_checkpoint, learned_arrays, run_process, train_small
from rigs import Slow, Tidy, env_pool_of, random_play

from reverie import Episode, ReverieError
from reverie.envs.rendering.camera import Camera
from reverie.envs.stepping import env_pool as pools


def played(env, kwargs=None, count=12, **settings):
    """The episodes' contents, and the processes that made each of their steps."""
    infos = []
    with contextlib.closing(env_pool_of(env, kwargs, **{"envs": 3} | settings)) as env_pool:
        episodes = [vars(episode) for episode in random_play(env_pool.batch(0, ""), count, infos)]
    return episodes, [step for episode in infos for step in episode]


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.fixture
def all_are_slow(monkeypatch):
    monkeypatch.setattr(pools, "SLOW_DECISION_SECONDS", 0)
    monkeypatch.setattr(pools, "cores", lambda: 2)


@pytest.mark.parametrize("given_as", ["id", "registered id", "class"])
def test_workers_change_nothing_and_nothing_is_pickled(given_as, monkeypatch):
    class OnTheSpot(Slow):
        def __reduce__(self):
            raise AssertionError

    for name in ("dump", "dumps", "load", "loads"):
        monkeypatch.setattr(pickle, name, None)
    monkeypatch.setitem(gymnasium.registry, "Here-v0", gymnasium.envs.registration.EnvSpec("Here-v0", "rigs:Slow"))
    env = {"id": "rigs:Slow-v0", "registered id": "Here-v0", "class": OnTheSpot}[given_as]
    (here, _), (there, steps) = played(env, workers=0), played(env, workers=2)
    np.testing.assert_equal(there, here)
    pids = {int(step["pid"]) for step in steps}
    assert len(pids - {os.getpid()}) == 2 and not any(map(is_running, pids))
    assert given_as == "class" or not any(step["has_jax"] for step in steps)


def test_a_module_that_exists_only_in_memory_is_reached_by_forking(monkeypatch):
    monkeypatch.setitem(sys.modules, "notebook_cell", types.SimpleNamespace(Rig=Slow, __spec__=None))
    assert os.getpid() not in {step["pid"] for step in played("notebook_cell:Rig", workers=1)[1]}


def test_on_macos_nothing_is_forked():
    script = """
import os, sys, rigs, importlib, pytest, reverie.envs.stepping.worker_pool as pool
sys.platform, os.fork = "darwin", None
importlib.reload(pool)
sys.platform = "linux"
batch, infos = rigs.env_pool_of(rigs.Slow, workers=1).batch(0, ""), []
list(rigs.random_play(batch, 1, infos))
assert infos[0][0]["pid"] != os.getpid()
with pytest.raises(Exception, match="module:Class"):
    rigs.env_pool_of(lambda: rigs.Slow(), workers=1)
"""
    done = run_process([sys.executable, "-c", script.replace('"linux"', repr(sys.platform))])
    assert done.returncode == 0, done.stderr


def test_frames_and_clips_come_back_from_workers():
    with contextlib.closing(env_pool_of(Tidy, pixels=True, workers=2, test_envs=1)) as env_pool:
        batch = env_pool.test_batch(0, "")
        camera = batch.recorders[0].camera = Camera()
        episodes = list(random_play(batch, 2))
    assert episodes[1].observations["image"][:, 0, 0, 0].tolist() == [0, 4, 7]
    assert [frame[0, 0, 0] for frame in camera.frames] == [0, 4, 7]


@pytest.mark.parametrize("length", [1, 50])
def test_a_slow_environment_moves_between_episodes_and_no_command_is_repeated(length, all_are_slow, tmp_path):
    class Counted(Slow):
        def step(self, action):
            with (tmp_path / "commands").open("a") as file:
                file.write(".")
            return super().step(action)

    here, (moved, steps) = played(Slow, {"length": length}, 7, workers=0)[0], played(Counted, {"length": length}, 7)
    np.testing.assert_equal(moved, here)
    assert [step["pid"] == os.getpid() for step in steps] == [True] * 3 * length + [False] * 4 * length
    assert len((tmp_path / "commands").read_text()) == 7 * length


def test_a_quick_environment_stays(monkeypatch):
    monkeypatch.setattr(pools, "SLOW_DECISION_SECONDS", 60)
    assert {step["pid"] for step in played(Slow, count=30)[1]} == {os.getpid()}


@pytest.mark.parametrize("place", ["__init__", "reset", "step"])
@pytest.mark.parametrize("trouble", ["fails", "hangs"])
def test_an_environment_stays_where_it_does_not_work_in_a_worker(trouble, place, all_are_slow, monkeypatch):
    parent, said, method = os.getpid(), [], getattr(Slow, place)
    monkeypatch.setattr(pools, "_PATIENCE_WITH_FORK", 0.1 if trouble == "hangs" else 60)

    def troubled(*arguments, **keywords):
        time.sleep(600 * (trouble == "hangs" and os.getpid() != parent))
        assert os.getpid() == parent
        return method(*arguments, **keywords)

    monkeypatch.setattr(Slow, place, troubled)
    episodes, steps = played(lambda: Slow(), count=12, tell=said.append)
    assert {step["pid"] for step in steps} == {parent} and "stays here" in said[-1] and len(episodes) == 12
    for episode in episodes:
        assert_additive(Episode(**episode))


@pytest.mark.parametrize(
    ("fault", "words"),
    [("fails_after", r"RuntimeError: the rig is on fire \(toys.py"), ("dies_after", r"ended by a signal \(Killed")],
)
def test_a_failure_in_one_worker_loses_no_finished_episode(fault, words):
    class Unlucky(Slow):
        def reset(self, *, seed=None, options=None):
            if seed == pools.integer_for(0, "", 0):
                setattr(self, fault, 12)
            return super().reset(seed=seed)

    episodes = []
    with (
        contextlib.closing(env_pool_of(Unlucky, envs=2, workers=2)) as env_pool,
        pytest.raises(ReverieError, match=words),
    ):
        episodes.extend(random_play(env_pool.batch(0, ""), 10))
    assert len(episodes) == 3, "the other worker ended its second episode in the same round"
    for episode in episodes:
        assert_additive(episode)


SCRIPT = """
import os, signal, time
from rigs import Slow, env_pool_of, random_play
print("started", flush=True)
class Chatty(Slow):
    def step(self, action):
        if self.total_steps == 7:
            os.write(1, b"stuck\\n")
            time.sleep(600)
        return super().step(action)
batch, infos = env_pool_of(Chatty, workers=2).batch(0, ""), []
list(random_play(batch, 2, infos))
pids = [int(each[0]["pid"]) for each in infos]
for pid in pids:
    os.kill(pid, signal.SIGINT)
print(*pids, flush=True)
list(random_play(batch, 2))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_of_an_unguarded_script_ignore_ctrl_c_and_die_with_it(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE, text=True) as script:
        started, pids, *stuck = (script.stdout.readline() for _ in range(4))
        script.send_signal(signal.SIGKILL)
        assert (started, stuck, script.stdout.read()) == ("started\n", ["stuck\n"] * 2, "")
    deadline = time.monotonic() + 60
    while any(map(is_running, pids.split())):
        assert time.monotonic() < deadline


def test_training_gives_the_same_episodes_and_weights_with_workers(finished_run, tmp_path):
    train_small(tmp_path, steps=140, workers=2)
    assert episode_files(tmp_path) == episode_files(finished_run)
    np.testing.assert_equal(learned_arrays(tmp_path), learned_arrays(finished_run))
    assert latest_checkpoint(tmp_path).score == latest_checkpoint(finished_run).score
