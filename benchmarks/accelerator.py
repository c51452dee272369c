"""Updates, decisions and whole runs on an idle GPU, with `planet` beside the same layers in eager PyTorch."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import tyro
from history import history_of
from measuring import Result, run_missing, train_and_score
from one_core import settings_of
from presets import against_pytorch, time_reverie


class Task(NamedTuple):
    env: str
    observe: str
    preset: str
    steps: int
    episodes: int


TASKS = {
    "pendulum-state": Task("Pendulum-v1", "state", "fast", steps=10_000, episodes=20),
    "pendulum-pixels": Task("Pendulum-v1", "pixels", "fast", steps=6000, episodes=20),
    "planet-cartpole": Task("dm_control/cartpole-swingup-v0", "pixels", "planet", steps=100_000, episodes=10),
}


def main(
    presets: tuple[str, ...] = ("fast", "ensemble", "planet"),
    tasks: tuple[str, ...] = tuple(TASKS),
    seeds: tuple[int, ...] = (20,),
    torch_python: str = sys.executable,
    results: Path = Path(__file__).parent / "results/accelerator.json",
) -> None:
    """Each result is saved as it arrives and is not measured again.

    Args:
        presets: One update and one decision of each are timed.
        tasks: Each is trained and scored through the commands that a user runs.
        seeds: For the tasks.
        torch_python: A Python that has PyTorch with CUDA.
    """
    if strays := set(tasks) - set(TASKS):
        sys.exit(f"There is no task {strays.pop()}. Choose from {', '.join(TASKS)}.")
    # JAX would otherwise take most of the GPU's memory from PyTorch and the commands.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if jax.default_backend() != "gpu":
        sys.exit("JAX sees no GPU. Install its build for yours, or use presets.py.")
    jobs = {preset: partial(timed, preset, torch_python) for preset in presets}
    jobs |= {f"{task} seed {seed}": partial(scored, TASKS[task], seed) for seed in seeds for task in tasks}
    run_missing({f"{name} on {jax.devices()[0].device_kind}": job for name, job in jobs.items()}, results)


def timed(preset: str, torch_python: str) -> Result:
    settings = settings_of(preset)
    result = time_reverie(settings)
    # The presets share this process, so its peak is not one preset's own.
    del result["peak_megabytes"]
    return result | (against_pytorch(torch_python, settings, result, "cuda") if settings.agent == "planet" else {})


def scored(task: Task, seed: int) -> Result:
    flags = ["--preset", task.preset, "--steps", str(task.steps)]
    return train_and_score(task.env, task.observe, None, seed, task.episodes, flags=flags, examine=history_of)


if __name__ == "__main__":
    tyro.cli(main)
