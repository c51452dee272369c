"""Counting the words of the episodes that a run learns from, so that its vocabulary grows."""

import warnings
from collections import Counter
from collections.abc import Iterable

from reverie.datasets.word_vectors import WordVectors
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.episode import Episode
from reverie.nn.text import WORD_VECTORS
from reverie.runtime.averaging import Arrays
from reverie.text import UNKNOWN_WORD, count_words, words_in
from reverie.training.learner import Learner


class WordCounter:
    """All processes see the same episodes in the same order, so they number the words alike."""

    def __init__(self, env_spec: EnvironmentSpec, learner: Learner) -> None:
        self._vocabulary, self._texts, self._learner = env_spec.vocabulary, env_spec.spec.texts, learner
        path = learner.agent.settings.text.word_vectors
        self._file = WordVectors(path) if path and self._texts else None
        self._warned: set[str] = set()

    def count(self, episode: Episode, start: int = 0) -> None:
        """The decisions before `start` went ahead as pieces."""
        if not self._texts:
            return
        counts = self._words_in([episode], start + 1 if start else 0)
        self._admit(counts)
        self._vocabulary.count(counts)
        if self._vocabulary.counts[UNKNOWN_WORD]:
            self._warn("The vocabulary is full, so further words are read as unknown. Raise vocabulary_size.")

    def admit(self, episodes: Iterable[Episode]) -> None:
        """Logs are all known at once, so their commonest words get the places."""
        if self._texts:
            self._admit(self._words_in(episodes))

    def _admit(self, counts: Counter[str]) -> None:
        numbers = self._vocabulary.admit(counts)
        vectors = self._file.of(numbers) if self._file and numbers else {}

        def with_vectors(arrays: Arrays) -> Arrays:
            tables = {name: each.copy() for name, each in arrays.items() if _is_table(name)}
            for table in tables.values():
                table[[numbers[word] for word in vectors]] = list(vectors.values())
            return arrays | tables

        if vectors:
            self._learner.rewrite(with_vectors)

    def _words_in(self, episodes: Iterable[Episode], first_row: int = 0) -> Counter[str]:
        counts = Counter[str]()
        for episode in episodes:
            for each in self._texts:
                texts, (length,) = episode.observations[each.name][first_row:].tolist(), each.shape
                counts.update(count_words(texts, length))
                if any(len(words_in(text)) > length for text in set(texts)):
                    self._warn(f"Only the first {length} words of {each.name!r} are read. Raise text_length.")
        return counts

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, stacklevel=2)


def _is_table(name: str) -> bool:
    return name.split("/")[1] == "weights" and name.endswith(f"/{WORD_VECTORS}")
