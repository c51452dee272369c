"""Each check has a process of its own, as the OpenGL back end is chosen once per process."""

import json
import os
import sys

import pytest
from helpers import run_process

from reverie.envs.source import EnvSource
from reverie.settings import Settings
from reverie.training.train_request import Request

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 13), reason="dm_control has no wheels for this Python")

TRAIN = """
import json, sys, reverie
from reverie.runtime import compiled
from reverie.report import building as reporting
# Learning and reports are the same in any environment, and compiling them would take most of the time.
compiled.compile_update = lambda *_: None
compiled.update = lambda agent, state, *_: (state, {}, None)
reporting.write_report = lambda _: None
agent = reverie.train(
    "dm_control/cartpole-swingup-v0", observe=sys.argv[1], steps=120, episode_steps=40, out=sys.argv[2],
    envs=1, planner="policy", warmup_episodes=2, test_episodes=1,
)
env = reverie.make_env(agent.run)
observation, _ = env.reset(seed=0)
seen = env.render() if sys.argv[1] == "pixels" else observation
if sys.argv[1] == "pixels":
    for _ in range(3):
        env.step(env.action_space.sample())
    assert (env.render() == env.unwrapped.render()).all(), "the kept camera draws what a new one would"
assert env.action_space.contains(agent.policy().act(seen))
rows = reverie.read_episodes(agent.run)[0].observations
print(json.dumps({name: [each.shape, float(each.std(axis=0).max())] for name, each in rows.items()}))
"""


def train(observe, out, **variables):
    plain = {name: value for name, value in os.environ.items() if name not in ("MUJOCO_GL", "DISPLAY")}
    return run_process([sys.executable, "-c", TRAIN, observe, str(out)], env=plain | variables)


def test_pixels_render_headless(tmp_path):
    done = train("pixels", tmp_path)
    if "no OpenGL back end" in done.stderr and not os.environ.get("CI"):
        pytest.skip("this machine has no OpenGL; .ci/run installs it")
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    shape, movement = json.loads(done.stdout)["image"]
    assert shape == [41, 32, 32, 3] and movement > 5
    assert (tmp_path / "clip.gif").exists()


def test_without_opengl_state_works_and_pixels_name_the_package(tmp_path):
    done = train("state", tmp_path / "state", MUJOCO_GL="off")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout).keys() == {"position", "velocity"}
    assert "apt-get install libegl1" in train("pixels", tmp_path / "pixels", MUJOCO_GL="off").stderr


QUIETLY = """
import logging, os, warnings
from reverie.envs import dm_control
variables = dict(os.environ)
dm_control.make("dm_control/cheetah-run-v0", {}, None, False)
assert os.environ == variables
assert not (logging.root.handlers or logging.getLogger("absl").filters)
assert ("always", None, DeprecationWarning, None, 0) not in warnings.filters
"""


def test_the_cheetah_is_made_without_a_word_or_a_trace():
    done = run_process([sys.executable, "-c", QUIETLY])
    assert (done.returncode, done.stderr) == (0, "")


def test_a_new_quadruped_run_has_camera_2_and_one_that_stored_none_has_camera_0():
    source = EnvSource("dm_control/quadruped-walk-v0")
    source.look_through(Settings().env.camera)
    assert source.kwargs == {}
    source.look_through(Request(source, "pixels", "fast", None, 0, {}).new_settings()[0].env.camera)
    assert source.kwargs == {"render_kwargs": {"camera_id": 2}}
