"""Scores of predicted probabilities."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from reverie.arrays import as_floats, as_labels
from reverie.errors import ReverieError
from reverie.metrics.base import (
    KEYS_PER_SCALE,
    Streaming,
    Tally,
    Values,
    area_under_risk,
    kept_by,
    key_of_probability,
    risk_curve,
)
from reverie.settings.options import checked_number

PerClass = Float[np.ndarray, " classes"]

MOST_CLASSES = 10_000
# Wide enough for probabilities that were computed in 16 bits.
_SUM_TOLERANCE = 0.02


class ClassificationMetrics(Streaming):
    """`probabilities` has the shape of `labels` and one more axis, for the classes. Without it, they are class 1's."""

    def __init__(self, probabilities: Any = None, labels: Any = None, *, mask: Any = None) -> None:
        super().__init__()
        if probabilities is None and labels is None:
            return
        probs, truth = _checked(probabilities, labels, mask)
        self.count, self._classes = probs.shape
        classes, chosen, confidence = np.arange(self._classes), probs.argmax(axis=1), probs.max(axis=1)
        is_true = classes == truth[:, None]
        given = probs[is_true][:, None]
        # As in argmax, the lower class wins a tie.
        ranks = np.sum((probs > given) | ((probs == given) & (classes < truth[:, None])), axis=1)
        with np.errstate(divide="ignore"):
            self._tallies = {
                "rank": Tally.of(ranks, np.log(given[:, 0]), np.sum((probs - is_true) ** 2, axis=1)),
                "pair": Tally.of(truth * self._classes + chosen),
                "confidence": Tally.of(key_of_probability(confidence), confidence, chosen == truth),
                "score": Tally.of((classes * KEYS_PER_SCALE + key_of_probability(probs)).ravel(), is_true.ravel()),
            }

    def __add__(self, other: Self) -> Self:
        if isinstance(other, ClassificationMetrics) and self.count and other.count and self._classes != other._classes:
            raise ReverieError(f"Metrics of {self._classes} and {other._classes} classes do not add up. Give the same.")
        return super().__add__(other)

    def log_likelihood(self) -> float:
        """The mean natural log of the true class's probability."""
        return float(self._tally("rank").sums[1].sum() / self.count)

    def brier_score(self) -> float:
        """The mean squared distance from the one-hot truth, summed over the classes: from 0 to 2."""
        return float(self._tally("rank").sums[2].sum() / self.count)

    def accuracy(self) -> float:
        return self.top_k(1)

    def top_k(self, k: int) -> float:
        ranks = self._tally("rank")
        return float(ranks.sums[0, ranks.keys < checked_number("k", k, whole=True, least=1)].sum() / self.count)

    def calibration_curve(self, bins: int = 10) -> tuple[Values, Values, Values]:
        """The mean confidence, the accuracy and the count in each bin of confidence that has any."""
        sums, bins = self._tally("confidence").sums, checked_number("bins", bins, whole=True, least=1, most=1000)
        places = np.minimum(np.round(bins * sums[1] / sums[0], 9).astype(int), bins - 1)
        counts, confidence, right = (np.bincount(places, column)[np.unique(places)] for column in sums)
        return confidence / counts, right / counts, counts

    def calibration_error(self, bins: int = 10) -> float:
        """The expected gap between confidence and accuracy (Naeini et al., 2015)."""
        confidence, accuracy, counts = self.calibration_curve(bins)
        return float(np.average(np.abs(confidence - accuracy), weights=counts))

    def risk_coverage(self) -> tuple[Values, Values]:
        """The share that is answered, most confident first, and the rate of errors among those."""
        return risk_curve(*self._errors_by_confidence())

    def risk_coverage_area(self) -> float:
        return area_under_risk(*self._errors_by_confidence())

    def confusion_matrix(self) -> Int[np.ndarray, "classes classes"]:
        """Counts, with a row for each true class and a column for each predicted one."""
        pairs = self._tally("pair")
        matrix = np.zeros(self._classes**2, np.int64)
        matrix[pairs.keys] = pairs.sums[0]
        return matrix.reshape(self._classes, -1)

    def precision(self) -> PerClass:
        right, _, predicted = self._by_class()
        return _ratio(right, predicted)

    def recall(self) -> PerClass:
        right, true, _ = self._by_class()
        return _ratio(right, true)

    def iou(self) -> PerClass:
        right, true, predicted = self._by_class()
        return _ratio(right, true + predicted - right)

    def dice(self) -> PerClass:
        right, true, predicted = self._by_class()
        return _ratio(2 * right, true + predicted)

    def average_precision(self) -> PerClass:
        """Each class against the rest: the precision at each threshold, weighted by the recall that it adds."""
        scores = self._tally("score")
        edges = np.searchsorted(scores.keys, np.arange(1, self._classes) * KEYS_PER_SCALE)
        by_class = [sums[:, ::-1] for sums in np.split(scores.sums, edges, axis=1)]
        found = [np.sum(true * np.cumsum(true) / np.cumsum(counts)) for counts, true in by_class]
        return _ratio(np.array(found), self._by_class()[1])

    def _errors_by_confidence(self) -> tuple[Values, Values]:
        counts, _, right = self._tally("confidence").sums[:, ::-1]
        return counts, counts - right

    def _by_class(self) -> tuple[PerClass, PerClass, PerClass]:
        """How many were right, true and predicted."""
        pairs = self._tally("pair")
        (true, predicted), counts = np.divmod(pairs.keys, self._classes), pairs.sums[0]
        right = np.bincount(true, counts * (true == predicted), self._classes)
        return right, np.bincount(true, counts, self._classes), np.bincount(predicted, counts, self._classes)


def _checked(
    probabilities: Any, labels: Any, mask: Any
) -> tuple[Float[np.ndarray, "rows classes"], Int[np.ndarray, " rows"]]:
    probs, truth = as_floats("probabilities", probabilities), as_floats("labels", labels)
    has_one_hot_labels = probs.shape == truth.shape and _is_one_hot(truth)
    if has_one_hot_labels and np.all(np.abs(probs.sum(axis=-1) - 1) <= _SUM_TOLERANCE):
        truth = truth.argmax(axis=-1)
    elif probs.shape == truth.shape:
        probs = np.stack([1 - probs, probs], axis=-1)
    if probs.shape[:-1] != truth.shape or not probs.ndim or not 0 < probs.shape[-1] <= MOST_CLASSES:
        raise ReverieError(
            f"Probabilities of shape {probs.shape} do not fit labels of shape {truth.shape}. "
            f"Give them one more last axis, of up to {MOST_CLASSES:,} classes."
        )
    kept = kept_by(mask, truth.shape)
    probs = probs[kept]
    if not (np.all(probs >= 0) and np.all(np.abs(probs.sum(axis=1) - 1) <= _SUM_TOLERANCE)):
        raise ReverieError("Probabilities must lie in [0, 1] and add up to 1. Put logits through a softmax first.")
    return probs, as_labels("labels", truth[kept], probs.shape[1])


def _is_one_hot(labels: Float[np.ndarray, "..."]) -> bool:
    has_classes = labels.ndim > 1 and labels.shape[-1] > 1
    return has_classes and bool(np.isin(labels, (0, 1)).all() & np.all(labels.sum(axis=-1) == 1))


def _ratio(above: PerClass, below: PerClass) -> PerClass:
    """NaN for a class that gives nothing to divide by."""
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below > 0)
