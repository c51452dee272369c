"""A text file of word vectors, as GloVe, word2vec and fastText write: on each line, a word and then its numbers."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TextIO

import charset_normalizer
import numpy as np
from jaxtyping import Float

from reverie.errors import ReverieError
from reverie.files import file_errors

Vector = Float[np.ndarray, " size"]

MOST_LINES, _LONGEST_LINE, _SAMPLED_BYTES = 2_500_000, 100_000, 2**16


class WordVectors:
    """Such a file holds far more words than a run meets, so only where each one lies is kept."""

    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser().absolute()
        with file_errors(self.path), self.path.open("rb") as file:
            start = file.read(_SAMPLED_BYTES).rstrip(bytes(range(128, 256)))
        found = charset_normalizer.from_bytes(start, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        self._encoding = "utf_8_sig" if not found or found.encoding in ("ascii", "utf_8") else found.encoding
        with self._opened() as file:
            _, first = next(self._lines(file), (0, ""))
        if not first:
            raise ReverieError(f"{self.path} has no word with numbers. Give a text file as GloVe writes them.")
        self.size = len(_fields(first)) - 1
        self._vector_in(first)

    def of(self, words: Iterable[str]) -> dict[str, Vector]:
        """For those of the words that the file has, in any case."""
        vectors = {}
        with self._opened() as file:
            for word in self._places.keys() & words:
                file.seek(self._places[word])
                vectors[word] = self._vector_in(file.readline())
        return vectors

    @cached_property
    def _places(self) -> dict[str, int]:
        """Of each word in lower case, or else of its first spelling, which is the commonest."""
        exact, others = dict[str, int](), dict[str, int]()
        with self._opened() as file:
            for number, (place, line) in enumerate(self._lines(file)):
                if number == MOST_LINES:
                    raise ReverieError(f"{self.path} is past the limit of {MOST_LINES:,} lines. Keep its first ones.")
                # Some files have phrases too, whose lines are longer.
                if len(fields := _fields(line)) <= 1 + self.size:
                    word = fields[0].decode()
                    (exact if word == word.lower() else others).setdefault(word.lower(), place)
        return others | exact

    @contextlib.contextmanager
    def _opened(self) -> Iterator[TextIO]:
        with file_errors(self.path), self.path.open(encoding=self._encoding, errors="replace") as file:
            yield file

    def _lines(self, file: TextIO) -> Iterator[tuple[int, str]]:
        """Each with its place. Blank ones are left out, and so is word2vec's heading of two counts."""
        while (place := file.tell(), line := file.readline(_LONGEST_LINE))[1]:
            if len(line.encode().split(maxsplit=2)) > 2:
                yield place, line

    def _vector_in(self, line: str) -> Vector:
        with contextlib.suppress(ValueError):
            vector = np.array(_fields(line)[1:], np.float32)
            if len(vector) == self.size and np.isfinite(vector).all():
                return vector
        raise ReverieError(
            f"{self.path} has the line {line[:30]!r}, which is not a word and then {self.size} numbers. "
            "Give word_vectors a text file as GloVe writes them, with spaces between the numbers."
        )


def _fields(line: str) -> list[bytes]:
    """Bytes split only at plain spaces, and a word may hold others."""
    return line.encode().split()
