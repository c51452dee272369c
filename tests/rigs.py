"""Environments that are slow, faulty or untidy, and a way to play in them with no agent."""

import os
import random
import signal
import sys
import time
from dataclasses import replace

import gymnasium
import numpy as np
from toys import Additive

from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.results import newest_frame
from reverie.envs.stepping.env_pool import EnvPool
from reverie.settings import EnvSettings


class Tidy(Additive):
    """Additive with a new array for each observation, which same-step vector environments rely on."""

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, length=7, render_mode=None, **keywords):
        super().__init__(length, **keywords)
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0].copy(), {}

    def step(self, action):
        state, reward, terminated, truncated, _ = super().step(np.array(action))
        info = {"success": state[2] == 2, "clock": {"steps": state[2]}, "note": "fine"}
        return state.copy(), reward, terminated, truncated, info

    def render(self):
        return np.full((16, 16, 3), self.state[2], np.uint8)


class Slow(Tidy):
    """It starts from the global generators, and its info says which process steps it."""

    def __init__(self, seconds=0.0, dies_after=None, render_mode=None, **keywords):
        super().__init__(render_mode=render_mode, **keywords)
        self.seconds, self.dies_after = seconds, dies_after

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:2] += np.random.normal(), random.random()
        return self.state.copy(), {}

    def step(self, action):
        time.sleep(self.seconds)
        if self.total_steps == self.dies_after:
            os.kill(os.getpid(), signal.SIGKILL)
        return *super().step(action)[:4], {"pid": os.getpid(), "has_jax": "jax" in sys.modules}


class Valve(Additive):
    """Stands for hardware. It keeps each command's first number, and None for each reset."""

    def __init__(self, length=7, is_strict=False, **keywords):
        super().__init__(length, **keywords)
        self.got, self.is_strict, self.on_step = [], is_strict, lambda: None

    def reset(self, *, seed=None, options=None):
        self.got.append(None)
        return super().reset(seed=seed)

    def step(self, action):
        assert not self.is_strict or self.state[2] < self.length, "reset it first"
        self.got.append(float(action[0]))
        self.on_step()
        return super().step(action)

    @property
    def commands(self):
        return [each for each in self.got if each is not None]


def env_pool_of(env, kwargs=None, pixels=False, test_envs=0, tell=print, **settings):
    source, settings = EnvSource(env, kwargs), EnvSettings(**{"action_repeat": 4} | settings)
    first, frame = source.make(settings.image_size if pixels else None, settings.cheap_rendering), None
    if pixels:
        first.reset(seed=0)
        frame = newest_frame(first.render())
    env_spec = EnvironmentSpec.of_env(first, settings, frame, pixels)
    env_spec = replace(env_spec, action_codec=env_spec.action_codec.resting_at(settings.rest_action))
    return EnvPool(source, first, env_spec, settings, test_envs, tell)


def random_play(batch, count, infos=None):
    rng = np.random.default_rng(0)
    for recorder in batch.recorders:
        recorder.reads_info = infos is not None
    while count or batch.running:
        starting = batch.idle[:count]
        batch.begin(starting)
        count -= len(starting)
        for episode in batch.advance(rng.uniform(-1, 1, batch.timesteps().action.shape)):
            if infos is not None:
                infos.append(batch.last_infos)
            yield episode


for _rig in (Tidy, Slow):
    gymnasium.register(f"{_rig.__name__}-v0", _rig)
