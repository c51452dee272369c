"""One call to `train`: open or start the run, put its parts together, and run the loop."""

import contextlib
from collections.abc import Callable

from reverie.agents import AGENTS
from reverie.core import DataNeeds
from reverie.data.episode_folder import EpisodeFolder
from reverie.data.loaders import Loader, loader_for
from reverie.data.prioritised import Prioritised
from reverie.data.trials import TrialLoader
from reverie.data.unrolls import UnrollQueue
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.description import Description
from reverie.runs.folder import RunFolder
from reverie.runs.progress import say
from reverie.training.budget import Budget
from reverie.training.collector import Collector
from reverie.training.environments import training_fleet
from reverie.training.finishing import finish
from reverie.training.given import GIVEN, store_relabelled, take_given, take_relabelled
from reverie.training.interrupts import Interrupts
from reverie.training.journal import Callback, Journal, stored_episodes
from reverie.training.learner import Learner
from reverie.training.loop import Loop
from reverie.training.problem import interface_of, open_run
from reverie.training.snapshot import Snapshot
from reverie.training.tester import Tester
from reverie.training.train_request import Request
from reverie.training.trials import deal_training_tasks


def train_in(
    folder: RunFolder, request: Request, budget: Budget, interrupts: Interrupts, callback: Callback | None
) -> Snapshot:
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(request.source.close)
        description = open_run(folder, cleanup, request.describe, budget)
        checkpoints = CheckpointFolder(folder.checkpoints)
        checkpoint = checkpoints.latest()
        if checkpoint and _is_finished(folder, description, checkpoint, budget):
            say(f"This run has already made its {budget.steps:,} steps. Raise steps to go on.")
        else:
            _run_loop(folder, description, request, checkpoints, checkpoint, budget, interrupts, callback)
        if interrupts.received and not (snapshot := Snapshot.load(folder)).checkpoint.updates:
            return snapshot
        # Logs that are relabelled have no rewards of their own.
        stored = [EpisodeFolder(path) for path in (folder.episodes, folder.path / GIVEN)[: 2 - bool(description.tasks)]]
        interface = interface_of(folder, description)
        return finish(
            folder,
            lambda: (episode for each in stored for _, episode in stored_episodes(each, interface, newest_first=True)),
        )


def _run_loop(
    folder: RunFolder,
    description: Description,
    request: Request,
    checkpoints: CheckpointFolder,
    checkpoint: Checkpoint | None,
    budget: Budget,
    interrupts: Interrupts,
    callback: Callback | None,
) -> None:
    settings, seed, interface = description.settings, description.seed, interface_of(folder, description)
    say(f"Training on {description.env_name} from {description.observe} with the {description.preset} preset")
    for name, text in (interface.describe() | description.facts_of_tasks | {"run": str(folder.path)}).items():
        say(f"  {name}: {text}")

    agent = AGENTS[settings.agent](interface.spec, settings)
    loader = _kind_of_loader(agent.needs)(agent.needs, settings.data, folder.path)
    learner = Learner(agent, seed, loader, checkpoint)
    if request.origin:
        request.origin.start(learner, interface, is_resumed=checkpoint is not None)
    assert request.first_env is not None
    journal = Journal(folder, settings.run, learner, checkpoints, callback, budget.started)
    with (
        contextlib.closing(learner),
        contextlib.closing(journal),
        contextlib.closing(training_fleet(request.source, request.first_env, interface, settings)) as fleet,
    ):
        if request.relabelling:
            store_relabelled(folder, request.data, interface, request.relabelling)
        if isinstance(loader, TrialLoader):
            take_relabelled(folder, interface, loader)
        else:
            earned = take_given(folder, request.data, interface, learner)
            learner.updates_owed += earned
        journal.resume(interface, checkpoint, settings.env.envs)
        if journal.episodes:
            say(f"Resuming after {journal.steps:,} steps and {learner.updates:,} updates")
        batch = fleet.batch(seed, f"envs from {journal.last_episode_file}", journal.stopwatch)
        deal_training_tasks(batch, description, journal.episodes)
        tester = Tester(folder, description, interface, fleet, batch, learner, journal)
        collector = Collector(batch, interface, learner, journal, seed, may_begin=lambda: not tester.is_waiting)
        journal.stopwatch.seconds["starting"] += budget.elapsed
        Loop(learner, fleet, collector, tester, journal, budget, interrupts).run()
    verb = "Interrupted, and saved" if interrupts.received else "Saved"
    say(f"{verb} after {journal.steps:,} steps, {journal.episodes:,} episodes and {learner.updates:,} updates")
    if journal.steps < settings.doubt.explore_steps:
        say(f"The agent explores until step {settings.doubt.explore_steps:,} (explore_steps), and knows no reward yet.")
    if not learner.updates and not interrupts.received and agent.needs.learns:
        say(
            f"The agent has not learned yet: it first needs {_first_needs(agent.needs)} and time to compile. "
            "Go on with more steps or minutes."
        )


def _first_needs(needs: DataNeeds) -> str:
    if needs.warmup_episodes:
        return f"{needs.warmup_episodes} random episodes (warmup_episodes)"
    if needs.ring_rows:
        return f"{needs.warmup_rows:,} decisions in whole episodes (warmup_rows)"
    return f"{needs.unroll:,} decisions in one environment (unroll)"


def _kind_of_loader(needs: DataNeeds) -> Callable[..., Loader]:
    if needs.episodes_per_trial:
        return TrialLoader
    return UnrollQueue if needs.unroll else Prioritised if needs.ring_rows else loader_for


def _is_finished(folder: RunFolder, description: Description, checkpoint: Checkpoint, budget: Budget) -> bool:
    is_learning = checkpoint.updates_owed >= 1 and checkpoint.episodes >= description.warmup_episodes
    if is_learning or not budget.covers(checkpoint.steps):
        return False
    return checkpoint.last_episode_file == EpisodeFolder(folder.episodes).last_number
