"""Logs as tables of inputs and outputs, and windows of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

Table = Float[np.ndarray, "rows columns"]

# Errors under this share of an output's spread are as good as none.
SMALLEST_ERROR = 1e-4


class Series(NamedTuple):
    """One episode. Input t leads to output t, so the first input means nothing."""

    inputs: Float[np.ndarray, "rows inputs"]
    outputs: Float[np.ndarray, "rows outputs"]


class Units(NamedTuple):
    """The means and standard deviations that a model's signals are measured in."""

    input_mean: Float[np.ndarray, " inputs"]
    input_std: Float[np.ndarray, " inputs"]
    output_mean: Float[np.ndarray, " outputs"]
    output_std: Float[np.ndarray, " outputs"]
    input_range: Float[np.ndarray, "2 inputs"]
    output_range: Float[np.ndarray, "2 outputs"]
    """The lowest and the highest values in the logs, standardised."""

    @staticmethod
    def of(logs: Sequence[Series]) -> "Units":
        inputs, outputs = np.vstack([each.inputs[1:] for each in logs]), np.vstack([each.outputs for each in logs])
        unknown = np.zeros((2, 0))
        return Units(
            inputs.mean(axis=0), _spread(inputs), outputs.mean(axis=0), _spread(outputs), unknown, unknown
        ).over(logs)

    def over(self, logs: Sequence[Series]) -> "Units":
        """With the ranges of these logs."""
        standard = list(map(self.standardise, logs))
        tables = np.vstack([each.inputs[1:] for each in standard]), np.vstack([each.outputs for each in standard])
        inputs, outputs = (np.array([table.min(axis=0), table.max(axis=0)]) for table in tables)
        return self._replace(input_range=inputs, output_range=outputs)

    def standardise(self, series: Series) -> Series:
        inputs, outputs = series.inputs - self.input_mean, series.outputs - self.output_mean
        return Series(inputs / self.input_std, outputs / self.output_std)


def _spread(table: Table) -> Float[np.ndarray, " columns"]:
    size, std = np.abs(table).max(axis=0), table.std(axis=0)
    return np.where(std > 1e-6 * size, std, np.where(size > 0, size, 1.0))


class Windows(NamedTuple):
    """A model sees the outputs of each window's first rows, and forecasts the rest from the inputs alone."""

    inputs: Float[np.ndarray, "time windows inputs"]
    outputs: Float[np.ndarray, "time windows outputs"]
    is_seen: Bool[np.ndarray, "time windows"]
    is_scored: Bool[np.ndarray, "time windows"]
    """False on the seen rows, and on padding."""


def cut_windows(
    logs: Sequence[Series], contexts: Int[np.ndarray, " windows"], horizon: int, shift: float, overhang: float = 0.5
) -> Windows:
    """Evenly spread windows, which `shift`, from 0 to 1, moves along. An episode's end may cut off an `overhang`."""
    lengths = np.array([len(each.outputs) for each in logs])
    places = (np.arange(len(contexts)) + shift) / len(contexts) * lengths.sum()
    ends = np.cumsum(lengths)
    episodes = np.minimum(np.searchsorted(ends, places, side="right"), len(logs) - 1)
    first, length = (ends - lengths)[episodes], lengths[episodes]
    contexts = np.clip(contexts, 1, np.maximum(length // 3, 1))
    # Windows that would start before their episode start with it, so that its first rows get their share.
    last = np.maximum(length - contexts - np.maximum((1 - overhang) * np.minimum(horizon, length), 1), 0)
    early = np.minimum(horizon, last) / 4
    starts = np.maximum((places - first) / length * (last + early) - early, 0).astype(int)
    counts = np.minimum(contexts + horizon, length - starts)
    time = np.arange(counts.max())[:, None]
    rows = first + starts + np.minimum(time, counts - 1)
    inputs, outputs = (np.vstack(tables)[rows] for tables in zip(*logs, strict=True))
    return Windows(inputs, outputs, time < contexts, (time >= contexts) & (time < counts))
