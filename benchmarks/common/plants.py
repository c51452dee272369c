"""Simulated plants with sensor noise and unmeasured loads, the logs that an engineer might take, and closed loops."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np


class Plant:
    """A load is added to the first action, unless a plant has a load of its own."""

    outputs: ClassVar[tuple[str, ...]]
    actions: ClassVar[tuple[str, ...]]
    bounds: ClassVar[tuple[float, float]]
    noise: ClassVar[tuple[float, ...]]
    dt: ClassVar[float]
    holds: ClassVar[tuple[int, int]] = (3, 60)
    """The fewest and the most rows between two steps of the log."""
    rest: ClassVar[tuple[float, ...]] = (0.0,)

    def __init__(self, seed: int = 0, gain: float = 1.0) -> None:
        self.rng, self.gain = np.random.default_rng(seed), gain
        self.start()

    def start(self) -> None:
        raise NotImplementedError

    def step(self, action: np.ndarray, load: float = 0.0) -> None:
        raise NotImplementedError

    def excite(self, reading: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The logged action, from the reading and two random steps in [-1, 1] for each action."""
        return np.mean(self.bounds) + levels[:, 0] * np.ptp(self.bounds) / 2

    def read(self) -> np.ndarray:
        return self.true + self.rng.normal(0, self.noise)

    @classmethod
    def log(cls, rows: int, seed: int) -> dict[str, np.ndarray]:
        plant, table = cls(seed), []
        count = 2 * len(cls.actions)
        steps = [np.repeat(plant.rng.uniform(-1, 1, rows), plant.rng.integers(*cls.holds, rows)) for _ in range(count)]
        for levels in np.column_stack([each[:rows] for each in steps]):
            reading = plant.read()
            action = np.clip(plant.excite(reading, levels.reshape(-1, 2)), *cls.bounds)
            table.append([*reading, *action])
            plant.step(action)
        return {"time_s": np.arange(rows) * cls.dt} | dict(
            zip(cls.outputs + cls.actions, np.array(table).T, strict=True)
        )


class Column(Plant):
    """The distillation column of Wood and Berry (1973), with the feed's flow as its load. Times are in rows of 30 s."""

    outputs = ("top", "bottom")
    actions = ("reflux", "steam")
    bounds = (-0.3, 0.3)
    noise = (0.02, 0.02)
    dt = 30.0
    rest = (0, 0)
    gains = np.array([[12.8, -18.9, 3.8], [6.6, -19.4, 4.9]])
    lags = np.array([[33.4, 42.0, 29.8], [21.8, 28.8, 26.4]])
    delays = np.array([[2, 6, 0], [14, 6, 0]])

    def start(self) -> None:
        self.parts, self.inputs, self.true = np.zeros((2, 3)), deque(np.zeros((15, 3)), 15), np.array([96.0, 5.0])

    def step(self, action: np.ndarray, load: float = 0.0) -> None:
        self.inputs.appendleft(np.append(self.gain * np.clip(action, *self.bounds), load))
        arriving = np.array(self.inputs)[self.delays, np.arange(3)]
        self.parts += -np.expm1(-1 / self.lags) * (self.gains * arriving - self.parts)
        self.true = self.parts.sum(axis=1) + np.array([96.0, 5.0])


class Level(Plant):
    """A tank that integrates, behind a slow valve and a pipe of five rows. An operator keeps it roughly in range."""

    outputs, actions, bounds, noise, dt, rest = ("level",), ("valve",), (0.0, 100.0), (0.005,), 2.0, (40.0,)

    def start(self) -> None:
        self.flow, self.pipe, self.true = 40.0, deque([40.0] * 6, 6), np.array([2.0])

    def step(self, action: np.ndarray, load: float = 0.0) -> None:
        self.pipe.appendleft(float(np.clip(action[0], *self.bounds)) + load)
        self.flow += 0.2 * (self.pipe[-1] - self.flow)
        self.true = self.true + 4e-4 * self.gain * (self.flow - 40)

    def excite(self, reading: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return 40 + 30 * levels[:, 0] + 15 * (2 - reading)


class Balance(Plant):
    """An inverted pendulum, of which only the angle is measured. It is logged under a rough controller."""

    outputs, actions, bounds, noise, dt, holds = ("angle",), ("torque",), (-10.0, 10.0), (0.001,), 0.02, (3, 40)

    def start(self) -> None:
        self.speed, self.last, self.true = 0.0, 0.0, np.zeros(1)

    def step(self, action: np.ndarray, load: float = 0.0) -> None:
        torque = self.gain * float(np.clip(action[0], *self.bounds)) + load
        for _ in range(4):
            self.speed += self.dt / 4 * (9.8 * np.sin(self.true[0]) - 0.3 * self.speed + torque)
            self.true = self.true + self.dt / 4 * self.speed

    def excite(self, reading: np.ndarray, levels: np.ndarray) -> np.ndarray:
        speed, self.last = (reading - self.last) / self.dt, reading
        return 5 * levels[:, 0] + 3 * levels[:, 1] - 30 * reading - 6 * speed


class Reactor(Plant):
    """The exothermic stirred tank of Seborg and others. It is unstable between about 335 and 375 K.

    It is logged under proportional control of its temperature.
    """

    outputs, actions, bounds, noise = ("concentration", "temperature"), ("coolant",), (250.0, 350.0), (0.002, 0.1)
    dt, holds, rest = 1.5, (20, 120), (300.0,)

    def start(self) -> None:
        self.true = np.array([0.8773, 324.48])

    def step(self, action: np.ndarray, load: float = 0.0) -> None:
        coolant, minutes = float(np.clip(action[0], *self.bounds)) + load, self.dt / 60 / 5

        def rates(concentration: float, temperature: float) -> np.ndarray:
            reaction = 7.2e10 * np.exp(-8750 / temperature) * concentration
            cooling = 2.092 * self.gain * (coolant - temperature)
            return np.array([1 - concentration - reaction, 350 - temperature + 209.2 * reaction + cooling])

        for _ in range(5):
            self.true = self.true + minutes * rates(*(self.true + minutes / 2 * rates(*self.true)))

    def excite(self, reading: np.ndarray, levels: np.ndarray) -> np.ndarray:
        self.wanted = np.clip(340 + 28 * levels[0, 0], *getattr(self, "wanted", 324.0) + np.array([-1.0, 0.5]))
        return 300 + 15 * levels[:, 1] + 6 * (self.wanted - reading[1])


class Trace(NamedTuple):
    outputs: np.ndarray
    actions: np.ndarray
    seconds: np.ndarray


def close_loop(plant: Plant, control: Callable[[np.ndarray, Any], Any], setpoints: Any, loads: Any = 0.0) -> Trace:
    """One row for each setpoint. The outputs are the true ones, before the row's action."""
    rows = []
    for setpoint, load in zip(setpoints, np.broadcast_to(loads, len(setpoints)), strict=True):
        reading, started = plant.read(), time.perf_counter()
        action = np.asarray(control(reading, setpoint), float)
        rows.append((plant.true, action, time.perf_counter() - started))
        plant.step(action, load)
    return Trace(*map(np.array, zip(*rows, strict=True)))
