"""What follows the last update: sampled last layers and calibration, which join the checkpoint; and the report."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from reverie.agents import Agent
from reverie.episode import Episode
from reverie.evaluation.calibration import calibration_of, needs_calibration
from reverie.inference.snapshot import Snapshot
from reverie.models.last_layers import LAST_LAYER
from reverie.replay.loaders import Cached
from reverie.report.building import write_report_if_stale
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.folder import RunFolder
from reverie.runs.progress import say
from reverie.runtime import compiled
from reverie.runtime.averaging import Arrays
from reverie.seeding import generator_for, key_for
from reverie.settings import DataSettings
from reverie.uncertainty.layer import sample_last_layer

_MOST_ROWS = 8192


def finishing_seconds(agent: Agent, compiling_seconds: float) -> float:
    """Finishing is mostly compiling, so its time is estimated from how long the agent took to compile."""
    jobs = 1.4 if agent.settings.uncertainty.calibrate and agent.needs.calibration else 1.0
    if agent.settings.uncertainty.last_layer != "none":
        jobs += 0.6
    if agent.settings.identification.identify != "never":
        jobs += 0.6
    return jobs * (6.0 + 0.25 * compiling_seconds)


def finish(folder: RunFolder, learned_from: Callable[[], Iterable[Episode]]) -> Snapshot:
    """Steps whose results the checkpoint already holds are skipped."""
    snapshot = Snapshot.load(folder)
    settings, has_learned = snapshot.agent.settings.uncertainty, snapshot.checkpoint.updates > 0
    if has_learned and settings.last_layer != "none" and snapshot.knows_rewards and not snapshot.has_sampled_heads:
        say(f"Drawing {settings.last_layer_samples} last layers by the {settings.last_layer} method")
        snapshot = _add_to_checkpoint(snapshot, _last_layers(snapshot, learned_from()), replacing="doubt/")
    if needs_calibration(snapshot) and (calibration := calibration_of(snapshot, learned_from())):
        snapshot = _add_to_checkpoint(snapshot, calibration)
    write_report_if_stale(snapshot)
    return snapshot


def _add_to_checkpoint(snapshot: Snapshot, arrays: Arrays, replacing: str | None = None) -> Snapshot:
    stored = snapshot.checkpoint.arrays
    kept = {name: each for name, each in stored.items() if not (replacing and name.startswith(replacing))}
    checkpoint = replace(snapshot.checkpoint, arrays=kept | arrays)
    CheckpointFolder(snapshot.folder.checkpoints).rewrite(checkpoint)
    return Snapshot.of(snapshot.folder, snapshot.config, checkpoint)


def _head_examples(snapshot: Snapshot, episodes: Iterable[Episode]) -> dict[str, Any]:
    """About as many rows as replay holds, up to a limit, as their number sets the width of the posterior."""
    agent, seed = snapshot.agent, snapshot.config.seed
    settings = DataSettings(replay_megabytes=agent.settings.data.replay_megabytes)
    with contextlib.closing(Cached(replace(agent.needs, explore_steps=0), settings, snapshot.folder.path)) as loader:
        for steps in map(snapshot.env_spec.steps_of, episodes):
            loader.add(steps, lambda steps=steps: steps)  # type: ignore[misc]
        examples, left, key = list[Any](), min(sum(loader.lengths), _MOST_ROWS), key_for(seed, "heads")
        while left > 0:
            with loader.without_eventful_windows():
                batch = loader.sample(generator_for(seed, "last layer", len(examples)))
            examples.append(jax.device_get(compiled.head_examples(agent, snapshot.state, batch, key)))
            left -= batch.mask[1:].sum()
    return jax.tree.map(lambda *each: np.concatenate(each), *examples)


def _last_layers(snapshot: Snapshot, episodes: Iterable[Episode]) -> Arrays:
    """Samples of each head's last layer, on the features of the episodes that it learned from."""
    agent, seed, settings, arrays = snapshot.agent, snapshot.config.seed, snapshot.agent.settings.uncertainty, {}
    for name, (hidden, targets, counts) in _head_examples(snapshot, episodes).items():
        is_binary = name == "continuation"
        if is_binary and targets[counts].all():
            continue
        layer = getattr(agent.world_model(snapshot.state).networks, name).network.output
        # Two classes whose logits differ by the head's single logit.
        start = [np.asarray(each) * ([-0.5, 0.5] if is_binary else 1) for each in (layer.weight, layer.bias)]
        drawn = sample_last_layer(
            hidden[counts],
            targets[counts],
            kind="classification" if is_binary else "regression",
            method=settings.last_layer,  # type: ignore[arg-type]
            samples=settings.last_layer_samples,
            seed=seed,
            start=None if settings.last_layer in ("bootstrap", "variational") else (start[0], start[1]),
        )
        for key, values in (("weights", drawn.weights), ("biases", drawn.biases)):
            values = values[..., 1] - values[..., 0] if is_binary else values
            arrays[f"{LAST_LAYER}/{settings.last_layer}/{name}/{key}"] = np.ascontiguousarray(values.T, np.float32)
    return arrays
