"""Each check has a process of its own, as the OpenGL back end is chosen once per process."""

import importlib.util
import os
import sys

import pytest
from helpers import run_process

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("mujoco"), reason="needs MuJoCo")

PLAY = """
import os
given = set(os.environ)
import numpy as np
from rigs import env_pool_of, random_play
def frames(workers):
    fleet = env_pool_of("InvertedPendulum-v5", pixels=True, action_repeat=1, episode_steps=4, workers=workers)
    episodes = list(random_play(fleet.batch(0, ""), 2))
    fleet.close()
    return np.concatenate([episode.observations["image"] for episode in episodes])
together = frames(0)
assert together.std(axis=0).max() > 3
assert np.array_equal(together, frames(2)), "each must draw in its own context"

import gc, gymnasium
class Holder(gymnasium.Env):
    def __init__(self, render_mode=None):
        self.parts = {"cart": gymnasium.make("InvertedPendulum-v5", render_mode=render_mode, width=64, height=64)}
        inner, self.render_mode = self.parts["cart"], render_mode
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
    def reset(self, *, seed=None, options=None): return self.parts["cart"].reset(seed=seed)
    def step(self, action): return self.parts["cart"].step(action)
    def render(self): return self.parts["cart"].render()
held = env_pool_of(Holder, pixels=True, action_repeat=1, episode_steps=4, workers=0)
gc.collect()
episodes = list(random_play(held.batch(0, ""), 2))
assert np.array_equal(together, np.concatenate([each.observations["image"] for each in episodes]))
assert not {"MUJOCO_GL", "LP_NUM_THREADS", "PYOPENGL_PLATFORM", "SDL_VIDEODRIVER"} & (os.environ.keys() - given)
"""


def play(**variables):
    plain = {name: value for name, value in os.environ.items() if name not in ("MUJOCO_GL", "DISPLAY")}
    return run_process([sys.executable, "-c", PLAY], env=plain | variables)


def test_gymnasiums_mujoco_renders_without_a_screen_also_inside_another_environment():
    done = play()
    if "no OpenGL back end" in done.stderr and not os.environ.get("CI"):
        pytest.skip("this machine has no OpenGL; .ci/run installs it")
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr


def test_without_opengl_it_names_the_package():
    assert "apt-get install libegl1" in play(MUJOCO_GL="off").stderr
