"""Training and scoring through the commands that a user runs."""

import contextlib
import shlex
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common.commands import REVERIE, Usage, ask, measure
from benchmarks.common.results import Jobs, Result
from benchmarks.peers.environment import DEFAULT_FOLDER, python_in

PIXELS, NOT_STICKY = "--observe pixels", """--env-kwargs '{"repeat_action_probability": 0.0}'"""
_MOST_RETURNS_KEPT = 20


@dataclass(frozen=True)
class Task:
    """The minutes and the seeds are those of the published figures."""

    env: str
    flags: str = ""
    """For `reverie train`. Without `minutes`, they hold its limit."""
    minutes: float | None = None
    seeds: tuple[int, ...] = (20,)
    episodes: int = 20
    info_key: str | None = None
    """For a family of tasks: what each trial's episodes report beside their return."""
    counts_successes: bool = False
    """An episode succeeds if its return is above 0."""
    scores_policy: bool = False
    """The policy also plays the same episodes without the planner."""
    requirements: Path | None = None
    """For an environment that pins versions, and so gets a virtual environment of its own."""

    @property
    def reverie(self) -> list[str]:
        if not self.requirements:
            return REVERIE
        return [python_in(DEFAULT_FOLDER.with_name(self.requirements.stem), self.requirements), *REVERIE[1:]]


Examine = Callable[[Path, Usage], Result]


def jobs_for(
    tasks: Mapping[str, Task], examine: Examine | None = None, others: Jobs | None = None
) -> Callable[..., Jobs]:
    """A benchmark's `jobs`, for a table of tasks and any `others`. `examine` adds to a result from the run's folder."""

    def jobs(seeds: tuple[int, ...] = (), minutes: float | None = None, keep_runs: Path | None = None) -> Jobs:
        """One run for each task and seed.

        Args:
            seeds: In place of each task's own.
            minutes: In place of each task's own time limit. The results get other names.
            keep_runs: A folder to keep the runs in, for their reports and clips.
        """
        named = dict(others or {})
        for label, task in tasks.items():
            for seed in seeds or task.seeds:
                name = f"{label}, {minutes:g} minutes, seed {seed}" if minutes else f"{label}, seed {seed}"
                limited = replace(task, minutes=minutes or task.minutes)
                named[name] = partial(train_and_score, limited, seed, examine, keep_runs)
        return named

    return jobs


def train_and_score(task: Task, seed: int, examine: Examine | None = None, keep_in: Path | None = None) -> Result:
    with trained(task, seed, keep_in) as (run, usage):
        flags = ["--info-key", task.info_key] if task.info_key else []
        if ":" in task.env:
            # A module is imported only where the caller names it.
            flags += ["--env", task.env]
        evaluate = partial(ask, "eval", run, "--episodes", task.episodes, "--seed", seed, *flags, reverie=task.reverie)
        score, facts = evaluate(), ask("info", run)
        found = examine(run, usage) if examine else {}
        if task.scores_policy:
            found |= {"policy_alone": _returns(evaluate("--planner", "policy"), task.info_key)}
    budget = {"minutes_allowed": task.minutes, "steps": facts["steps"], "updates": facts["updates"]}
    if task.counts_successes:
        found |= {"success": statistics.fmean(each > 0 for each in score["returns"])}
    return _returns(score, task.info_key) | budget | usage.result() | found


@contextlib.contextmanager
def trained(task: Task, seed: int, keep_in: Path | None = None) -> Iterator[tuple[Path, Usage]]:
    """A new run's folder, and what training took."""
    with contextlib.ExitStack() as cleanup:
        if keep_in:
            keep_in.mkdir(parents=True, exist_ok=True)
            run = tempfile.mkdtemp(prefix=f"{Path(task.env).name}-seed-{seed}-", dir=keep_in)
        else:
            run = cleanup.enter_context(tempfile.TemporaryDirectory())
        limit = ["--minutes", task.minutes] if task.minutes else []
        flags = ["--seed", seed, "--out", run, *limit, *shlex.split(task.flags)]
        yield Path(run), measure("train", task.env, *flags, reverie=task.reverie)


def play(env: Any, policy: Any, seed: int) -> float:
    """The return of one episode from state."""
    (observation, _), total, ended = env.reset(seed=seed), 0.0, False
    policy.reset()
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
        total, ended = total + float(reward), terminated or truncated
    return total


def _returns(score: Result, info_key: str | None) -> Result:
    if info_key:
        return {
            "return_by_episode": [round(each, 2) for each in score["mean_by_episode"]],
            f"final_{info_key}_by_episode": [round(each, 3) for each in score["info"]["mean_by_episode"]],
        }
    mean = round(score["mean_return"], 1 if abs(score["mean_return"]) >= 10 else 3)
    if len(score["returns"]) > _MOST_RETURNS_KEPT:
        return {"mean_return": mean}
    return {"mean_return": mean, "returns": [round(each) for each in score["returns"]]}
