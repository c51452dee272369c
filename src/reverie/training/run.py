"""One call to `train`: open or start the run, put its parts together, and run the loop."""

import contextlib
from collections.abc import Callable

from reverie.agents import AGENTS
from reverie.core import DataNeeds
from reverie.datasets.storage.episode_folder import EpisodeFolder
from reverie.datasets.storage.leftovers import adopt_leftovers
from reverie.replay.loaders import Loader, loader_for
from reverie.replay.prioritised import Prioritised
from reverie.replay.trials import TrialLoader
from reverie.replay.unrolls import UnrollQueue
from reverie.envs.stepping.hardware import resting_in_words
from reverie.envs.spaces.env_spec import Interface
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.config import Description
from reverie.runs.folder import RunFolder
from reverie.settings.options import with_values
from reverie.settings.shares import on_mesh, shares_in_words
from reverie.setup.budget import Budget
from reverie.training.collector import Collector
from reverie.setup.environments import training_fleet
from reverie.training.finishing import finish
from reverie.training.prefill import check_given, store_relabelled, take_given, take_relabelled
from reverie.runtime.interrupts import Interrupts
from reverie.training.logger import Callback, Journal, stored_episodes
from reverie.training.learner import Learner
from reverie.training.loop import Loop
from reverie.setup.resolve import interface_of, open_run
from reverie.inference.snapshot import Snapshot
from reverie.distributed.process_group import Team
from reverie.training.evaluator import Tester
from reverie.training.train_request import Request
from reverie.evaluation.trials import deal_training_tasks


def train_in(
    folder: RunFolder, request: Request, budget: Budget, interrupts: Interrupts, callback: Callback | None, team: Team
) -> Snapshot:
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(request.source.close)
        description = open_run(folder, cleanup, request.describe, budget, team)
        with team.leader_first():
            if team.leads:
                adopt_leftovers(folder.arriving, folder.episodes)
                check_given(folder, request.data, interface_of(folder, description))
        checkpoints = CheckpointFolder(folder.checkpoints)
        checkpoint = checkpoints.latest()
        if team.all(checkpoint and _is_finished(folder, description, checkpoint, budget)):
            team.say(f"This run has already made its {budget.steps:,} steps. Raise steps to go on.")
            if len(request.data):
                team.say("Any data that is new to it will be taken only then.")
        else:
            _run_loop(folder, description, request, checkpoints, checkpoint, budget, interrupts, callback, team)
        with team.leader_first():
            return _finished(folder, description, interrupts) if team.leads else Snapshot.load(folder)


def _finished(folder: RunFolder, description: Description, interrupts: Interrupts) -> Snapshot:
    if interrupts.received and not (snapshot := Snapshot.load(folder)).checkpoint.updates:
        return snapshot
    # Logs that are relabelled have no rewards of their own.
    stored = [EpisodeFolder(path) for path in (folder.episodes, folder.given)[: 2 - bool(description.tasks)]]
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
    team: Team,
) -> None:
    settings, seed, say = on_mesh(description.settings, team.mesh), description.seed, team.say
    settings = with_values(settings, {"hardware": request.is_real})
    interface = interface_of(folder, description)
    say(f"Training on {description.env_name} from {description.observe} with the {description.preset} preset")
    facts = interface.describe() | description.facts_of_tasks | shares_in_words(settings) | {"run": str(folder.path)}
    if request.is_real:
        interrupts.stop_on_suspend()
        facts["hardware"] = resting_in_words(interface.actuator)
    for name, text in facts.items():
        say(f"  {name}: {text}")

    agent = AGENTS[settings.agent](interface.spec, settings)
    loader = _kind_of_loader(agent.needs)(agent.needs, settings.data, folder.path)
    learner = Learner(agent, seed, loader, checkpoint, team)
    if request.origin:
        request.origin.start(learner, interface, is_resumed=checkpoint is not None)
    assert request.first_env is not None
    journal = Journal(folder, settings.run, learner, checkpoints, callback, budget.started)
    with (
        contextlib.closing(learner),
        contextlib.closing(journal),
        contextlib.closing(training_fleet(request.source, request.first_env, interface, settings, team.leads)) as fleet,
    ):
        with team.leader_first():
            earned = _take_logs(folder, request, interface, learner)
        learner.updates_owed += team.gathered(earned)[0].item()
        journal.resume(interface, checkpoint, settings.env.envs * team.size)
        team.check_agrees("what it found in the run", (journal.steps, journal.last_episode_file, learner.updates))
        if journal.episodes:
            say(f"Resuming after {journal.steps:,} steps and {learner.updates:,} updates")
        batch = fleet.batch(seed, f"envs from {journal.last_episode_file}{team.stream}", journal.stopwatch)
        deal_training_tasks(batch, description, journal.episodes, slice(team.rank, None, team.size))
        tester = Tester(folder, description, interface, fleet, batch, learner, journal)
        collector = Collector(
            batch, interface, learner, journal, seed, may_begin=lambda: not (team.leads and tester.is_waiting)
        )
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


def _take_logs(folder: RunFolder, request: Request, interface: Interface, learner: Learner) -> float:
    """Gives the updates that new ones earn. The leader stores them, and the others read its copies."""
    data = request.data if learner.team.leads else ()
    if request.relabelling and learner.team.leads:
        store_relabelled(folder, data, interface, request.relabelling)
    if isinstance(learner.loader, TrialLoader):
        take_relabelled(folder, interface, learner.loader)
        return 0.0
    return take_given(folder, data, interface, learner)


def _first_needs(needs: DataNeeds) -> str:
    if needs.warmup_episodes:
        return f"{needs.warmup_episodes} random episodes, or pieces of long ones (warmup_episodes),"
    if needs.ring_rows:
        return f"{needs.warmup_rows:,} decisions (warmup_rows)"
    return f"{needs.unroll:,} decisions in one environment (unroll)"


def _kind_of_loader(needs: DataNeeds) -> Callable[..., Loader]:
    if needs.episodes_per_trial:
        return TrialLoader
    return UnrollQueue if needs.unroll else Prioritised if needs.ring_rows else loader_for


def _is_finished(folder: RunFolder, description: Description, checkpoint: Checkpoint, budget: Budget) -> bool:
    is_learning = checkpoint.updates > 0 or checkpoint.episodes >= description.warmup_episodes
    if (is_learning and checkpoint.updates_owed >= 1) or not budget.covers(checkpoint.steps):
        return False
    return checkpoint.last_episode_file == EpisodeFolder(folder.episodes).last_number
