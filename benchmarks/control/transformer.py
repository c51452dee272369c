"""The transformer cell on Pendulum, and on recalling a cue after 50 steps beside the RSSM."""

from benchmarks.common.environments import RECALL
from benchmarks.common.tasks import Task, jobs_for

_TRANSFORMER = "--recipe latent --cell transformer"
_RECALLING = "--steps 20000 --window 52 --batch-size 8 --updates-per-decision 0.1"
TASKS = {
    "pendulum-state": Task("Pendulum-v1", f"{_TRANSFORMER} --steps 10000"),
    "pendulum-pixels": Task("Pendulum-v1", f"{_TRANSFORMER} --steps 10000 --observe pixels"),
    "recall": Task(RECALL, f"{_TRANSFORMER} {_RECALLING}", episodes=100),
    "recall-rssm": Task(RECALL, f"--recipe latent {_RECALLING}", episodes=100),
}
jobs = jobs_for(TASKS)
