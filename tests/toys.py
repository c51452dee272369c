"""Environments small enough to reason about."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Additive(gymnasium.Env):
    """x' = x + a, with the reward x'[0]. The last number observed is the count of steps."""

    def __init__(self, length=7, terminates=False, truncates=True, fails_after=None):
        self.action_space = spaces.Box(np.float32([0, -3]), np.float32([100, -1]))
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
        self.length, self.terminates, self.truncates, self.fails_after = length, terminates, truncates, fails_after
        self.state = np.zeros(3)
        self.total_steps, self.closed, self.seeds = 0, False, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.state[:] = [*self.np_random.normal(size=2), 0]
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.total_steps == self.fails_after:
            raise RuntimeError("the rig is on fire")
        self.total_steps += 1
        # Real environments reuse their buffers and scribble on their arguments.
        self.state += [*action, 1]
        action[:] = 0
        ended = self.state[2] >= self.length
        return self.state, self.state[0], ended and self.terminates, ended and self.truncates, {}

    def close(self):
        self.closed = True


class Dot(gymnasium.Env):
    """Move a dot to the middle of a line, from a random side. Doing nothing scores about -9."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None, blind=False, reward_unit=1.0, state_unit=1.0):
        self.render_mode, self.blind, self.reward_unit, self.state_unit = render_mode, blind, reward_unit, state_unit
        self.action_space = spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1), 0
        return self.observe(), {}

    def step(self, action):
        self.position, self.time = np.clip(self.position + 0.3 * action[0], -1, 1), self.time + 1
        return self.observe(), -abs(self.position) * self.reward_unit, False, self.time == 12, {}

    def observe(self):
        return np.float32([np.nan if self.blind else self.position * self.state_unit])

    def render(self):
        frame = np.zeros((24, 40, 3), np.uint8)
        frame[8:16, :, 0] = 255 * np.exp(-(((np.linspace(-1.2, 1.2, 40) - self.position) / 0.25) ** 2))
        return frame


class Ledge(Dot):
    """Every step pays the same, until the dot leaves the line. Only termination tells actions apart."""

    def __init__(self, pay=1.0):
        super().__init__()
        self.pay = pay

    def step(self, action):
        self.position, self.time = 1.1 * self.position + 0.5 * action[0], self.time + 1
        return self.observe(), self.pay, abs(self.position) > 1.2, self.time == 12, {}


class Mixed(Dot):
    """A camera, a reading, a category, and names that could be mistaken for markup or for a file's own keys."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(
            {
                "<b>cam</b>": spaces.Box(0, 255, (24, 40, 3), np.uint8),
                "reward": spaces.Box(-1, 1, (1,)),
                "$\\side/encoder$": spaces.Discrete(2, start=3),
            }
        )

    def observe(self):
        side = 3 + int(self.position > 0)
        return {"<b>cam</b>": self.render(), "reward": np.float32([self.position]), "$\\side/encoder$": side}


class Sides(Dot):
    """The task is the side that pays, which shows only in the last of three steps. Anything blind scores 0."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task, self.position = options["task"], 0.0
        return self.observe(), {}

    def step(self, action):
        # An episode that ended in the middle would tell nothing about the task.
        self.position, self.time = np.copysign(1.0, action[0]), self.time + 1
        pay = self.task["side"] * self.position
        return self.observe(), pay * (self.time == 3), False, self.time == 3, {"dense_reward": pay}


class Cue(gymnasium.Env):
    """The first observation names the choice that pays, five steps later."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.time += 1
        return np.float32([0]), float(self.time == 5 and action == self.cue), self.time == 5, False, {}


class Lift(gymnasium.Env):
    """Says where it is, and shows nothing else. It is paid on the top floor."""

    observation_space, action_space = spaces.Text(60), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.floor, self.time = int(self.np_random.integers(3)), 0
        return self.observe(), {}

    def step(self, action):
        self.floor, self.time = int(np.clip(self.floor + action - 1, 0, 2)), self.time + 1
        return self.observe(), float(self.floor == 2), False, self.time == 20, {}

    def observe(self):
        return ["The lift is down below.", "It is half way <up>", "The lift is at the top."][self.floor]


class Orders(gymnasium.Env):
    """The same words name either choice, so only their order tells which pays."""

    observation_space = spaces.Dict(order=spaces.Text(20), time=spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted, self.time = self.np_random.integers(2), 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), float(action == self.wanted), False, self.time == 4, {}

    def observe(self):
        return {"order": ["left, not right", "right, not left"][self.wanted], "time": np.float32([self.time / 4])}


for _toy in (Lift, Orders, Additive, Dot, Ledge, Mixed, Sides):
    gymnasium.register(f"{_toy.__name__}-v0", _toy)
