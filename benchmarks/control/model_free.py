"""The presets a2c, ppo and rainbow on small tasks, and rainbow on Hanabi."""

from dataclasses import replace

from benchmarks.common.environments import BLIND_CARTPOLE
from benchmarks.common.tasks import Task, jobs_for

_FOR_EVERY_PRESET = {
    "cartpole": Task("CartPole-v1", minutes=1.1, seeds=(20, 21, 22)),
    "acrobot": Task("Acrobot-v1", minutes=1.2, episodes=50),
    "mountain-car": Task("MountainCar-v0", minutes=1.2, episodes=50),
    "cliff": Task("CliffWalking-v1", minutes=1.2, episodes=1),
    "taxi": Task("Taxi-v4", minutes=1.2, episodes=100),
    "lake": Task("FrozenLake-v1", minutes=1.2, episodes=1000),
}
_EXCEPTIONS = {
    ("cartpole", "a2c"): {"seeds": (23, 24, 25)},
    ("mountain-car", "a2c"): {"minutes": 2.4},
    ("cliff", "a2c"): {"minutes": 4.5, "seeds": (20, 21, 22)},
    ("lake", "ppo"): {"minutes": 4.5},
}
TASKS = {
    f"{name}, {preset}": replace(task, flags=f"--preset {preset}", **_EXCEPTIONS.get((name, preset), {}))
    for name, task in _FOR_EVERY_PRESET.items()
    for preset in ("a2c", "ppo", "rainbow")
} | {
    "blind, ppo": Task(BLIND_CARTPOLE, "--preset ppo", 0.8),
    "blind-recurrent, ppo": Task(BLIND_CARTPOLE, "--preset ppo --recurrent", 0.8),
    "hanabi-very-small, rainbow": Task("reverie/HanabiVerySmall-v0", "--preset rainbow", 7, episodes=2000),
    "hanabi-small, rainbow": Task("reverie/HanabiSmall-v0", "--preset rainbow", 10.5, episodes=2000),
}
jobs = jobs_for(TASKS)
