"""The default preset on Pendulum, CartPole, LunarLander, a double pendulum and point clouds.

It needs an idle machine, and: pip install box2d 'gymnasium[mujoco]'
"""

from benchmarks.common.environments import CLOUD_REACH, CloudReach
from benchmarks.common.results import Result
from benchmarks.common.tasks import Task, jobs_for


def scripted_reaching() -> Result:
    return {"standing_still": CloudReach().scripted_return(0), "straight_there": CloudReach().scripted_return(1)}


_SEEDS = (20, 21, 22)
TASKS = {
    "pendulum-pixels": Task("Pendulum-v1", "--observe pixels --steps 3200", None, _SEEDS),
    "pendulum-state": Task("Pendulum-v1", "", 1.5, _SEEDS),
    "cartpole": Task("CartPole-v1", "", 3, (24, 25), episodes=10),
    "lunar-lander": Task("LunarLander-v3", "", 6, (25,), episodes=10),
    "double-pendulum": Task("InvertedDoublePendulum-v5", "", 8, (24,), episodes=10),
    "point-clouds": Task(CLOUD_REACH, "--point-clouds state --steps 16000 --test-every 0", None, _SEEDS),
}
jobs = jobs_for(TASKS, others={"point-clouds, scripted": scripted_reaching})
