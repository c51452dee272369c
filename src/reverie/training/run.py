"""One call to `train`: open or start the run, put its parts together, and run the loop."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from reverie.core import DataNeeds
from reverie.datasets.storage.episode_file import read_episode
from reverie.datasets.storage.episode_folder import EpisodeFolder, adopt_leftovers, number_of, stored_episodes
from reverie.envs.stepping.env_pool import EnvPool
from reverie.envs.stepping.simulator import describe_resting
from reverie.episode import Episode
from reverie.evaluation.playing import deal_training_tasks
from reverie.inference.snapshot import Snapshot
from reverie.names import counted
from reverie.replay.trials import TrialLoader
from reverie.runs import progress
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.config import RunConfig
from reverie.runs.folder import RunFolder
from reverie.runtime.interrupts import Interrupts
from reverie.settings.options import with_values
from reverie.settings.shares import on_mesh
from reverie.setup.budget import Budget
from reverie.setup.opening import open_run
from reverie.setup.probing import env_spec_of
from reverie.training.collector import Collector
from reverie.training.evaluator import PeriodicEvaluator
from reverie.training.finishing import finish
from reverie.training.loop import Loop
from reverie.training.parts import Call, RunParts
from reverie.training.prefill import check_prefill, prefill, prefill_relabelled, store_relabelled
from reverie.training.train_request import Request


def train_in(call: Call, request: Request) -> Snapshot:
    folder, budget, process_group = call.folder, call.budget, call.process_group
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(request.source.close)
        config = open_run(folder, cleanup, request.describe, budget, process_group)
        with process_group.rank_zero_first():
            if process_group.is_rank_zero:
                adopt_leftovers(folder.arriving, folder.episodes)
                check_prefill(folder, request.data, env_spec_of(folder, config))
        checkpoint = CheckpointFolder(folder.checkpoints).latest()
        if process_group.all(checkpoint and _is_finished(folder, config, checkpoint, budget)):
            process_group.say(f"This run has already made its {budget.steps:,} steps. Raise steps to go on.")
            if len(request.data):
                process_group.say("Any data that is new to it will be taken only then.")
        else:
            _run_loop(call, config, request, checkpoint)
        with process_group.rank_zero_first():
            return _finish(folder, config, call.interrupts) if process_group.is_rank_zero else Snapshot.load(folder)


def _finish(folder: RunFolder, config: RunConfig, interrupts: Interrupts) -> Snapshot:
    if interrupts.received and not (snapshot := Snapshot.load(folder)).checkpoint.updates:
        return snapshot
    # Logs that are relabelled have no rewards of their own.
    paths = [folder.episodes] if config.tasks else [folder.episodes, folder.prefill]

    def learned_from() -> Iterator[Episode]:
        for path in paths:
            for _, episode in stored_episodes(EpisodeFolder(path), env_spec_of(folder, config), newest_first=True):
                yield episode

    return finish(folder, learned_from)


def _run_loop(call: Call, config: RunConfig, request: Request, checkpoint: Checkpoint | None) -> None:
    process_group, interrupts, seed, say = call.process_group, call.interrupts, config.seed, call.process_group.say
    settings = with_values(on_mesh(config.settings, process_group.mesh), {"hardware": request.is_real})
    env_spec = env_spec_of(call.folder, config)
    facts = env_spec.describe() | config.facts
    if request.is_real:
        interrupts.stop_on_suspend()
        facts["hardware"] = describe_resting(env_spec.action_codec)
    call.announce(
        f"Training on {config.env_name} from {config.observe} with the {config.preset} preset", facts, settings
    )

    assert request.first_env is not None
    parts = RunParts(call, replace(config, settings=settings), checkpoint, request.pretrained)
    counters, store, learner = parts.counters, parts.store, parts.learner
    with contextlib.closing(parts), contextlib.ExitStack() as cleanup:
        test_envs = settings.run.test_episodes if process_group.is_rank_zero and settings.run.test_every else 0
        env_pool = EnvPool(request.source, request.first_env, parts.env_spec, settings.env, test_envs, progress.say)
        cleanup.callback(env_pool.close)
        _prefill(parts, request)
        _resume(parts)
        batch = env_pool.batch(seed, f"envs from {store.folder.last_number}{process_group.stream}", counters.stopwatch)
        deal_training_tasks(batch, config, counters.episodes, slice(process_group.rank, None, process_group.size))
        collector, evaluator = Collector(parts, batch, seed), PeriodicEvaluator(parts, config, env_pool, batch)
        counters.stopwatch.seconds["starting"] += call.budget.elapsed
        Loop(parts, env_pool, collector, evaluator).run()
    verb = "Interrupted, and saved" if interrupts.received else "Saved"
    episodes, updates = counted(counters.episodes, "episode"), counted(learner.updates, "update")
    say(f"{verb} after {counted(counters.steps, 'step')}, {episodes} and {updates}")
    if counters.steps < (until := settings.uncertainty.explore_steps):
        say(f"The agent explores until step {until:,} (explore_steps), and knows no reward yet.")
    if not learner.updates and not interrupts.received and learner.needs.learns:
        say(
            f"The agent has not learned yet: it first needs {_first_needs(learner.needs)} and time to compile. "
            "Go on with more steps or minutes."
        )


def _prefill(parts: RunParts, request: Request) -> None:
    """Rank 0 stores the logs, and the others read its copies."""
    group, loader, new_logs = parts.learner.process_group, parts.learner.loader, 0
    data = request.data if group.is_rank_zero else ()
    with group.rank_zero_first():
        if request.relabelling and group.is_rank_zero:
            store_relabelled(parts.folder, data, parts.env_spec, request.relabelling)
        if isinstance(loader, TrialLoader):
            prefill_relabelled(parts.folder, parts.env_spec, loader, parts.replay.words)
        else:
            new_logs = prefill(parts.folder, data, parts.env_spec, loader, parts.replay.words)
    parts.update_ratio.earn_for_prefill(new_logs)


def _resume(parts: RunParts) -> None:
    """Take in the episodes of earlier calls, and make up for the updates and rows of metrics that a kill has lost."""
    learner, counters, stored, checkpoint = parts.learner, parts.counters, parts.store.folder, parts.resumed
    unsaved = []
    for file, episode in stored_episodes(stored, parts.env_spec):
        if checkpoint is None or number_of(file) > checkpoint.last_episode_file:
            unsaved.append(len(learner.loader))
        counters.add_episode(episode)
        parts.replay.add_episode(episode, partial(read_episode, file))
        parts.logger.log_if_missing(episode)
    parts.update_ratio.resume(unsaved)
    if checkpoint and counters.episodes < checkpoint.episodes:
        warnings.warn(
            f"{stored.path} holds {counters.episodes} of the {checkpoint.episodes} episodes that the "
            "checkpoint learned from. Its weights are kept, and steps count from the episodes that remain.",
            stacklevel=2,
        )
    found = counters.steps, stored.last_number, learner.updates
    learner.process_group.check_agrees("what it found in the run", found)
    if counters.episodes:
        learner.process_group.say(f"Resuming after {counters.steps:,} steps and {learner.updates:,} updates")


def _first_needs(needs: DataNeeds) -> str:
    if needs.warmup_episodes:
        return f"{needs.warmup_episodes} random episodes, or pieces of long ones (warmup_episodes),"
    if needs.ring_rows:
        return f"{needs.warmup_rows:,} decisions (warmup_rows)"
    return f"{needs.unroll:,} decisions in one environment (unroll)"


def _is_finished(folder: RunFolder, config: RunConfig, checkpoint: Checkpoint, budget: Budget) -> bool:
    is_learning = checkpoint.updates > 0 or checkpoint.episodes >= config.warmup_episodes
    if (is_learning and checkpoint.updates_owed >= 1) or not budget.covers(checkpoint.steps):
        return False
    return checkpoint.last_episode_file == EpisodeFolder(folder.episodes).last_number
