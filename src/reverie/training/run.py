"""One call to `train`: open or start the run, put its parts together, and run the loop."""

import contextlib

from reverie.agents import AGENTS
from reverie.data.episode_folder import EpisodeFolder
from reverie.data.replay import Replay
from reverie.envs.adapter import Env
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.description import Description
from reverie.runs.folder import RunFolder
from reverie.runs.progress import say
from reverie.training.budget import Budget
from reverie.training.collector import Collector
from reverie.training.compiled import BackgroundCompiler
from reverie.training.environments import training_fleet
from reverie.training.interrupts import Interrupts
from reverie.training.journal import Callback, Journal
from reverie.training.learner import Learner
from reverie.training.loop import Loop
from reverie.training.problem import Request, interface_of, make_for
from reverie.training.reporting import write_report
from reverie.training.tester import Tester
from reverie.training.trained import Snapshot


def train_in(
    folder: RunFolder, request: Request, budget: Budget, interrupts: Interrupts, callback: Callback | None
) -> Snapshot:
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(request.source.close)
        # A mistake in the call is found before a new folder is made, and an old one is read only under its lock.
        is_resumed = folder.settings.exists()
        if is_resumed:
            cleanup.enter_context(folder.locked())
        stored = Description.read(folder.settings) if is_resumed else None
        settings = request.settings(stored)
        first_env = make_for(request.source, settings, request.observe)
        description = request.describe(first_env, settings, stored)
        if not is_resumed:
            cleanup.enter_context(folder.locked())
            folder.check_is_unused()

        checkpoints = CheckpointFolder(folder.checkpoints)
        checkpoint = checkpoints.latest()
        if description != stored:
            description.write(folder.settings)
        if checkpoint and _is_finished(folder, description, checkpoint, budget):
            say(f"This run has already made its {budget.steps:,} steps. Raise steps to go on.")
        else:
            _run_loop(folder, description, request, first_env, checkpoints, checkpoint, budget, interrupts, callback)
        snapshot = Snapshot.load(folder)
        if interrupts.received and not snapshot.checkpoint.updates:
            return snapshot
        if not _report_is_current(folder):
            write_report(snapshot)
        say(f"Report: {folder.report}")
        return snapshot


def _run_loop(
    folder: RunFolder,
    description: Description,
    request: Request,
    first_env: Env,
    checkpoints: CheckpointFolder,
    checkpoint: Checkpoint | None,
    budget: Budget,
    interrupts: Interrupts,
    callback: Callback | None,
) -> None:
    settings, seed, interface = description.settings, description.seed, interface_of(folder, description)
    say(f"Training on {description.env_name} from {description.observe} with the {description.preset} preset")
    for name, text in (interface.describe() | {"run": str(folder.path)}).items():
        say(f"  {name}: {text}")

    agent = AGENTS[settings.agent](interface.spec, settings)
    replay = Replay(agent.needs.window, settings.run.replay_megabytes * 2**20, folder.path, agent.needs.favour_ends)
    learner = Learner(agent, seed, replay, checkpoint)
    journal = Journal(folder, settings.run, learner, checkpoints, callback, budget.started)
    with (
        contextlib.closing(replay),
        contextlib.closing(journal),
        contextlib.closing(training_fleet(request.source, first_env, interface, settings)) as fleet,
    ):
        journal.resume(interface, checkpoint, settings.env.envs)
        if journal.episodes:
            say(f"Resuming after {journal.steps:,} steps and {learner.updates:,} updates")
        batch = fleet.batch(seed, f"envs from {journal.last_episode_file}", journal.stopwatch)
        tester = Tester(folder, description, interface, fleet, batch, learner, journal)
        collector = Collector(batch, interface, learner, journal, seed, may_begin=lambda: not tester.is_waiting)
        journal.stopwatch.seconds["starting"] += budget.elapsed
        Loop(learner, collector, tester, journal, budget, interrupts, BackgroundCompiler(agent, learner.state)).run()
    verb = "Interrupted, and saved" if interrupts.received else "Saved"
    say(f"{verb} after {journal.steps:,} steps, {journal.episodes:,} episodes and {learner.updates:,} updates")
    if not learner.updates and not interrupts.received:
        say(
            f"The agent has not learned yet: it first needs {agent.needs.warmup_episodes} random episodes "
            "(warmup_episodes) and time to compile. Go on with more steps or minutes."
        )


def _is_finished(folder: RunFolder, description: Description, checkpoint: Checkpoint, budget: Budget) -> bool:
    is_learning = checkpoint.updates_owed >= 1 and checkpoint.episodes >= description.settings.learning.warmup_episodes
    if is_learning or not budget.covers(checkpoint.steps):
        return False
    return checkpoint.last_episode_file == EpisodeFolder(folder.episodes).last_number


def _report_is_current(folder: RunFolder) -> bool:
    sources = (folder.settings, CheckpointFolder(folder.checkpoints).files()[-1].path)
    return folder.report.is_file() and all(folder.report.stat().st_mtime > each.stat().st_mtime for each in sources)
