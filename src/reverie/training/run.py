"""One call to `train`: open or start the run, put its parts together, and run the loop."""

import contextlib
from collections.abc import Callable

from reverie.agents import AGENTS
from reverie.core import DataNeeds
from reverie.datasets.storage.episode_folder import EpisodeFolder, stored_episodes
from reverie.datasets.storage.packs import adopt_leftovers
from reverie.distributed.process_group import ProcessGroup
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.hardware import describe_resting
from reverie.evaluation.playing import deal_training_tasks
from reverie.inference.snapshot import Snapshot
from reverie.replay.loaders import Loader, loader_for
from reverie.replay.prioritised import Prioritised
from reverie.replay.trials import TrialLoader
from reverie.replay.unrolls import UnrollQueue
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.config import RunConfig
from reverie.runs.folder import RunFolder
from reverie.runtime.interrupts import Interrupts
from reverie.settings.options import with_values
from reverie.settings.shares import on_mesh, shares_in_words
from reverie.setup.budget import Budget
from reverie.setup.environments import training_env_pool
from reverie.setup.resolve import env_spec_of, open_run
from reverie.training.collector import Collector
from reverie.training.evaluator import PeriodicEvaluator
from reverie.training.finishing import finish
from reverie.training.learner import Learner
from reverie.training.logger import Callback, RunLogger
from reverie.training.loop import Loop
from reverie.training.prefill import check_given, store_relabelled, take_given, take_relabelled
from reverie.training.train_request import Request


def train_in(
    folder: RunFolder,
    request: Request,
    budget: Budget,
    interrupts: Interrupts,
    callback: Callback | None,
    process_group: ProcessGroup,
) -> Snapshot:
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(request.source.close)
        config = open_run(folder, cleanup, request.describe, budget, process_group)
        with process_group.rank_zero_first():
            if process_group.is_rank_zero:
                adopt_leftovers(folder.arriving, folder.episodes)
                check_given(folder, request.data, env_spec_of(folder, config))
        checkpoints = CheckpointFolder(folder.checkpoints)
        checkpoint = checkpoints.latest()
        if process_group.all(checkpoint and _is_finished(folder, config, checkpoint, budget)):
            process_group.say(f"This run has already made its {budget.steps:,} steps. Raise steps to go on.")
            if len(request.data):
                process_group.say("Any data that is new to it will be taken only then.")
        else:
            _run_loop(folder, config, request, checkpoints, checkpoint, budget, interrupts, callback, process_group)
        with process_group.rank_zero_first():
            return _finished(folder, config, interrupts) if process_group.is_rank_zero else Snapshot.load(folder)


def _finished(folder: RunFolder, config: RunConfig, interrupts: Interrupts) -> Snapshot:
    if interrupts.received and not (snapshot := Snapshot.load(folder)).checkpoint.updates:
        return snapshot
    # Logs that are relabelled have no rewards of their own.
    stored = [EpisodeFolder(path) for path in (folder.episodes, folder.given)[: 2 - bool(config.tasks)]]
    env_spec = env_spec_of(folder, config)
    return finish(
        folder,
        lambda: (episode for each in stored for _, episode in stored_episodes(each, env_spec, newest_first=True)),
    )


def _run_loop(
    folder: RunFolder,
    config: RunConfig,
    request: Request,
    checkpoints: CheckpointFolder,
    checkpoint: Checkpoint | None,
    budget: Budget,
    interrupts: Interrupts,
    callback: Callback | None,
    process_group: ProcessGroup,
) -> None:
    settings, seed, say = on_mesh(config.settings, process_group.mesh), config.seed, process_group.say
    settings = with_values(settings, {"hardware": request.is_real})
    env_spec = env_spec_of(folder, config)
    say(f"Training on {config.env_name} from {config.observe} with the {config.preset} preset")
    facts = env_spec.describe() | config.facts_of_tasks | shares_in_words(settings) | {"run": str(folder.path)}
    if request.is_real:
        interrupts.stop_on_suspend()
        facts["hardware"] = describe_resting(env_spec.action_codec)
    for name, text in facts.items():
        say(f"  {name}: {text}")

    agent = AGENTS[settings.agent](env_spec.spec, settings)
    loader = _kind_of_loader(agent.needs)(agent.needs, settings.data, folder.path)
    learner = Learner(agent, seed, loader, checkpoint, process_group)
    if request.pretrained:
        request.pretrained.start(learner, env_spec, is_resumed=checkpoint is not None)
    assert request.first_env is not None
    logger = RunLogger(folder, settings.run, learner, checkpoints, callback, budget.started)
    with (
        contextlib.closing(learner),
        contextlib.closing(logger),
        contextlib.closing(
            training_env_pool(request.source, request.first_env, env_spec, settings, process_group.is_rank_zero)
        ) as env_pool,
    ):
        with process_group.rank_zero_first():
            earned = _take_logs(folder, request, env_spec, learner)
        learner.updates_owed += process_group.all_gather(earned)[0].item()
        logger.resume(env_spec, checkpoint, settings.env.envs * process_group.size)
        process_group.check_agrees(
            "what it found in the run", (logger.steps, logger.last_episode_file, learner.updates)
        )
        if logger.episodes:
            say(f"Resuming after {logger.steps:,} steps and {learner.updates:,} updates")
        batch = env_pool.batch(seed, f"envs from {logger.last_episode_file}{process_group.stream}", logger.stopwatch)
        deal_training_tasks(batch, config, logger.episodes, slice(process_group.rank, None, process_group.size))
        evaluator = PeriodicEvaluator(folder, config, env_spec, env_pool, batch, learner, logger)
        collector = Collector(
            batch,
            env_spec,
            learner,
            logger,
            seed,
            may_begin=lambda: not (process_group.is_rank_zero and evaluator.is_waiting),
        )
        logger.stopwatch.seconds["starting"] += budget.elapsed
        Loop(learner, env_pool, collector, evaluator, logger, budget, interrupts).run()
    verb = "Interrupted, and saved" if interrupts.received else "Saved"
    say(f"{verb} after {logger.steps:,} steps, {logger.episodes:,} episodes and {learner.updates:,} updates")
    if logger.steps < settings.doubt.explore_steps:
        say(f"The agent explores until step {settings.doubt.explore_steps:,} (explore_steps), and knows no reward yet.")
    if not learner.updates and not interrupts.received and agent.needs.learns:
        say(
            f"The agent has not learned yet: it first needs {_first_needs(agent.needs)} and time to compile. "
            "Go on with more steps or minutes."
        )


def _take_logs(folder: RunFolder, request: Request, env_spec: EnvironmentSpec, learner: Learner) -> float:
    """Gives the updates that new ones earn. The leader stores them, and the others read its copies."""
    data = request.data if learner.process_group.is_rank_zero else ()
    if request.relabelling and learner.process_group.is_rank_zero:
        store_relabelled(folder, data, env_spec, request.relabelling)
    if isinstance(learner.loader, TrialLoader):
        take_relabelled(folder, env_spec, learner.loader)
        return 0.0
    return take_given(folder, data, env_spec, learner)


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


def _is_finished(folder: RunFolder, config: RunConfig, checkpoint: Checkpoint, budget: Budget) -> bool:
    is_learning = checkpoint.updates > 0 or checkpoint.episodes >= config.warmup_episodes
    if (is_learning and checkpoint.updates_owed >= 1) or not budget.covers(checkpoint.steps):
        return False
    return checkpoint.last_episode_file == EpisodeFolder(folder.episodes).last_number
