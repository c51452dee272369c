"""Between an agent's steps and the flat tables of inputs and outputs that identification works on."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from reverie.core import Batch, Input, Spec, Step
from reverie.identification.series import Series, Units, Windows

MOST_SIGNALS = 24


def outputs_of(spec: Spec) -> list[Input]:
    """In the order in which a world model joins them."""
    return sorted(spec.predicted, key=lambda each: each.name)


def disturbances_of(spec: Spec) -> list[Input]:
    return sorted((each for each in spec.inputs if each.name in spec.disturbances), key=lambda each: each.name)


def labels_of(signals: Sequence[Input]) -> list[str]:
    return [label for each in signals for label in each.labels]


def periods_of(spec: Spec) -> Float[np.ndarray, " outputs"]:
    return np.array([period for each in outputs_of(spec) for period in each.periods or [0.0] * each.shape[0]])


def series_of(spec: Spec, steps: Step) -> Series:
    """The inputs are the actions, and then the disturbances that were measured a row earlier."""
    earlier = np.maximum(np.arange(len(steps.action)) - 1, 0)
    disturbances = (steps.observation[each.name][earlier] for each in disturbances_of(spec))
    outputs = np.hstack([steps.observation[each.name] for each in outputs_of(spec)], dtype=float)
    rows = slice(None if steps.is_observed is None or steps.is_observed[-1] else -1)
    return Series(np.hstack([steps.action, *disturbances], dtype=float)[rows], outputs[rows])


def by_name(signals: Sequence[Input], table: Float[np.ndarray, "*rows columns"]) -> dict[str, Float[np.ndarray, "..."]]:
    edges = itertools.pairwise(itertools.accumulate((each.shape[0] for each in signals), initial=0))
    return {each.name: table[..., start:stop] for each, (start, stop) in zip(signals, edges, strict=True)}


def batch_of(spec: Spec, windows: Windows, units: Units) -> Batch:
    """Standardised windows as any world model reads them."""
    inputs = (windows.inputs * units.input_std + units.input_mean).astype(np.float32)
    outputs = (windows.outputs * units.output_std + units.output_mean).astype(np.float32)
    measured = np.concatenate([inputs[1:], inputs[-1:]])[..., spec.action_size :]
    observation = by_name(outputs_of(spec), outputs) | by_name(disturbances_of(spec), measured)
    steps = spec.blank_step(*windows.is_seen.shape)._replace(observation=observation)
    return Batch(steps._replace(action=inputs[..., : spec.action_size]), windows.is_seen | windows.is_scored)
