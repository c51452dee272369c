"""What follows the last update: sampled last layers and calibration, which join the checkpoint; and the report."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace

from reverie.agents import Agent
from reverie.core import Episode
from reverie.evaluation.calibration import calibration_of, needs_calibration
from reverie.evaluation.sampled_heads import last_layers_of
from reverie.inference.snapshot import Snapshot
from reverie.replay.loaders import Cached
from reverie.report.building import write_report_if_stale
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.folder import RunFolder
from reverie.runs.progress import say
from reverie.runtime.averaging import Arrays
from reverie.settings import DataSettings


def finishing_seconds(agent: Agent, compiling_seconds: float) -> float:
    """Finishing is mostly compiling, so its time is estimated from how long the agent took to compile."""
    jobs = 1.4 if agent.settings.uncertainty.calibrate and agent.needs.calibration else 1.0
    if agent.settings.uncertainty.last_layer != "none":
        jobs += 0.6
    return jobs * (6.0 + 0.25 * compiling_seconds)


def finish(folder: RunFolder, learned_from: Callable[[], Iterable[Episode]]) -> Snapshot:
    """What the checkpoint already has is not made again."""
    snapshot = Snapshot.load(folder)
    settings, has_learned = snapshot.agent.settings.uncertainty, snapshot.checkpoint.updates > 0
    if has_learned and settings.last_layer != "none" and snapshot.knows_rewards and not snapshot.has_sampled_heads:
        say(f"Drawing {settings.last_layer_samples} last layers by the {settings.last_layer} method")
        snapshot = _add_to_checkpoint(snapshot, _last_layers(snapshot, learned_from()), replacing="doubt/")
    if needs_calibration(snapshot) and (calibration := calibration_of(snapshot, learned_from())):
        snapshot = _add_to_checkpoint(snapshot, calibration)
    write_report_if_stale(snapshot)
    return snapshot


def _last_layers(snapshot: Snapshot, episodes: Iterable[Episode]) -> Arrays:
    settings = DataSettings(replay_megabytes=snapshot.agent.settings.data.replay_megabytes)
    needs = replace(snapshot.agent.needs, explore_steps=0)
    with contextlib.closing(Cached(needs, settings, snapshot.folder.path)) as loader:
        for steps in map(snapshot.env_spec.steps_of, episodes):
            loader.add(steps, lambda steps=steps: steps)  # type: ignore[misc]
        return last_layers_of(snapshot, loader)


def _add_to_checkpoint(snapshot: Snapshot, arrays: Arrays, replacing: str | None = None) -> Snapshot:
    stored = snapshot.checkpoint.arrays
    kept = {name: each for name, each in stored.items() if not (replacing and name.startswith(replacing))}
    checkpoint = replace(snapshot.checkpoint, arrays=kept | arrays)
    CheckpointFolder(snapshot.folder.checkpoints).rewrite(checkpoint)
    return Snapshot.of(snapshot.folder, snapshot.config, checkpoint)
