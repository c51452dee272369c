"""Scoring forecasts of a text against what was recorded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped

from reverie.metrics import TextMetrics
from reverie.text import UNKNOWN_WORD, Texts

_FEWEST_WORDS_FOR_BLEU = 4


def as_references(texts: Texts) -> Texts:
    """A word outside the vocabulary is never forecast rightly."""
    return np.strings.replace(texts, UNKNOWN_WORD, UNKNOWN_WORD.upper())


@dataclass(frozen=True, eq=False)
class ComparedText:
    """Strings, as the model reads and writes them."""

    context: Shaped[np.ndarray, "windows context"]
    target: Shaped[np.ndarray, "windows horizon"]
    forecast: Shaped[np.ndarray, "windows horizon"]
    samples: Shaped[np.ndarray, "windows samples horizon"]
    is_real: Bool[np.ndarray, "windows horizon"]
    """False past an episode's end."""

    def scores(self, guesses: Shaped[np.ndarray, "windows horizon"]) -> dict[str, Any]:
        """BLEU is None where no true text is long enough for it."""
        truths = as_references(self.target)
        columns = zip(guesses.T, truths.T, self.is_real.T, strict=True)
        rows = [TextMetrics(guess[real].tolist(), truth[real].tolist()) for guess, truth, real in columns]
        metrics = [*rows, sum(rows, TextMetrics())]
        is_long = (np.strings.count(truths, " ") >= _FEWEST_WORDS_FOR_BLEU - 1) & self.is_real
        has_bleu = [*is_long.any(axis=0), is_long.any()]
        *accuracies, accuracy = (each.token_accuracy() for each in metrics)
        *bleus, bleu = (each.bleu() if has else None for each, has in zip(metrics, has_bleu, strict=True))
        return {
            "token_accuracy": accuracy,
            "token_accuracy_by_horizon": accuracies,
            "bleu": bleu,
            "bleu_by_horizon": bleus,
        }

    def to_json(self) -> dict[str, Any]:
        last = self.scores(np.broadcast_to(self.context[:, -1:], self.target.shape))
        return self.scores(self.forecast) | {f"last_value_{key}": value for key, value in last.items()}
