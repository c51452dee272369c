"""Scores of predicted texts."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from reverie.errors import ReverieError
from reverie.metrics.base import Streaming, Tally

Text = str | Sequence[Hashable]
Tokens = tuple[Hashable, ...]

_LONGEST_NGRAM = 4


class TextMetrics(Streaming):
    """Of predicted texts, each beside one reference. A text is a sequence of tokens, or a string to split at spaces."""

    def __init__(self, predictions: Iterable[Text] = (), references: Iterable[Text] = ()) -> None:
        super().__init__()
        ours, theirs = _tokens("predictions", predictions), _tokens("references", references)
        if len(ours) != len(theirs):
            raise ReverieError(
                f"There are {len(ours):,} predictions for {len(theirs):,} references. Give one for each."
            )
        ngrams, places = np.zeros((3, _LONGEST_NGRAM)), np.zeros((2, 1))
        for (guess, truth), times in Counter(zip(ours, theirs, strict=True)).items():
            for size in range(1, _LONGEST_NGRAM + 1):
                guessed, true = _ngrams(guess, size), _ngrams(truth, size)
                ngrams[:, size - 1] += times * np.array([(guessed & true).total(), guessed.total(), true.total()])
            right = sum(one == other for one, other in zip(guess, truth, strict=False))
            places[:, 0] += times * right, times * max(len(guess), len(truth))
        self.count = len(ours)
        self._tallies = {
            "ngrams": Tally.of(np.arange(_LONGEST_NGRAM), *ngrams),
            "places": Tally.of(np.arange(1), *places),
        }

    def token_accuracy(self) -> float:
        """The share of places that hold the right token. Places that only one of the two texts has are wrong."""
        _, right, places = self._tally("places").sums[:, 0]
        return float(right / places) if places else 1.0

    def bleu(self, order: int = _LONGEST_NGRAM) -> float:
        """Corpus BLEU from 0 to 1 (Papineni et al., 2002): min(1, exp(1 - r / c)) times the precisions' geometric mean.

        As in sacreBLEU, the k-th length of n-gram with no match counts as having 2^-k of one.
        """
        if order not in range(1, _LONGEST_NGRAM + 1):
            raise ReverieError(f"order cannot be {order!r}. Give a whole number from 1 to {_LONGEST_NGRAM}.")
        _, matched, guessed, true = self._tally("ngrams").sums[:, : int(order)]
        if not (matched.any() and guessed.all()):
            return 0.0
        precisions = np.where(matched > 0, matched, 0.5 ** np.cumsum(matched == 0)) / guessed
        return math.exp(min(1 - true[0] / guessed[0], 0) + np.log(precisions).mean())


def _tokens(name: str, texts: Iterable[Text]) -> list[Tokens]:
    try:
        if not isinstance(texts, str):
            found = [tuple(each.split() if isinstance(each, str) else each) for each in texts]
            hash(tuple(found))
            return found
    except TypeError:
        pass
    raise ReverieError(f"{name} must be a list of texts. Give a string or a sequence of tokens for each.")


def _ngrams(tokens: Tokens, size: int) -> Counter[Tokens]:
    return Counter(tokens[start : start + size] for start in range(len(tokens) + 1 - size))
