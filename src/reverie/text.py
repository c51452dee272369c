"""Text as words, and the vocabulary that numbers them."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped

Texts = Shaped[np.ndarray, "..."]
Numbered = Int[np.ndarray, "... length"]

# The vocabulary's first entries. A text is padded with END, and no word can be spelled as UNKNOWN_WORD is.
END, UNKNOWN, FIRST_WORD, UNKNOWN_WORD = 0, 1, 2, "<unknown>"
MOST_CHARACTERS = 2000
# Chinese and Japanese have no spaces, so each of their characters is a word, as each punctuation mark is.
_LETTERS = r"[^\s!-/:-@\[-^`{-~\u00a1\u00ab\u00bb\u00bf\u2010-\u2027\u3000-\u30ff\u3400-\u9fff]+"
WORD = rf"{_LETTERS}(?:['.-]{_LETTERS})*|\S"
# Such as 12.5 deg C, $40, USD 40 or [0.1 2e-3].
_QUANTITY = re.compile(r"([A-Z]{3})?[\W_]*\d([\d\W]|e[-+]?\d)*+(\S{1,10}( \S{1,3})?)?")
_BLANKS, _SAMPLED = ("None", "nan", "<NA>"), 1000


@lru_cache(maxsize=4096)
def words_in(text: str) -> tuple[str, ...]:
    return tuple(re.findall(WORD, unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")))


def is_text(rows: Any) -> bool:
    """For anything with a NumPy type."""
    return bool(rows.dtype.kind == "U")


def as_texts(values: Any) -> Texts | None:
    """None unless they are text. A data frame's column holds it as objects, and some environments give bytes."""
    values = np.asarray(values, None if isinstance(values, np.ndarray) else object)
    if values.dtype == object and any(isinstance(each, str | bytes) for each in values.flat):
        # A blank is None, NaN or pandas' NA.
        filled = [each if isinstance(each, str | bytes) or str(each) not in _BLANKS else "" for each in values.flat]
        is_all_text = all(isinstance(each, str | bytes) for each in filled)
        values = np.array(filled).reshape(values.shape) if is_all_text else values
    values = np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
    return values if is_text(values) else None


def are_quantities(texts: Iterable[str]) -> bool:
    """Whether most that differ are numbers, with or without units. As words, those would lose their sizes."""
    distinct = set(itertools.islice(filter(None, texts), _SAMPLED))
    return 2 * sum(bool(_QUANTITY.fullmatch(text)) for text in distinct) >= max(len(distinct), 1)


def wrong_words(guess: Numbered, truth: Numbered) -> Int[np.ndarray, "..."]:
    return np.sum(guess != truth, axis=-1)


def count_words(texts: Iterable[str], length: int | None = None) -> Counter[str]:
    """Of the first `length` words in each."""
    counts = Counter[str]()
    for text, times in Counter(texts).items():
        for word in words_in(text)[:length]:
            counts[word] += times
    return counts


class Vocabulary:
    """Words are numbered as they arrive, until it is full. A number never changes, as weights and replay hold it."""

    def __init__(self, size: int = FIRST_WORD, counts: Mapping[str, int] | None = None) -> None:
        """`size` includes the first entries. `counts` is that of a vocabulary to go on from."""
        self._size = size
        self.restore(counts or {})

    def restore(self, counts: Mapping[str, int]) -> None:
        self.counts = {UNKNOWN_WORD: 0, **counts}
        """In the order of the words' numbers, from UNKNOWN on."""
        self._numbers = {word: number for number, word in enumerate(self.counts, UNKNOWN)}

    def admit(self, counts: Counter[str]) -> dict[str, int]:
        """Numbers the new words that there is room for, the commonest first, and returns them."""
        room = max(self._size - UNKNOWN - len(self.counts), 0)
        new = [word for word, _ in counts.most_common() if word not in self.counts][:room]
        numbers = {word: number for number, word in enumerate(new, UNKNOWN + len(self.counts))}
        self._numbers |= numbers
        self.counts |= dict.fromkeys(new, 0)
        return numbers

    def count(self, counts: Counter[str]) -> None:
        for word, times in counts.items():
            self.counts[word if word in self.counts else UNKNOWN_WORD] += times

    def numbered(self, texts: Texts, length: int) -> Numbered:
        distinct, places = np.unique(texts, return_inverse=True)
        numbers = np.full((len(distinct), length), END, np.int32)
        for row, text in zip(numbers, distinct.tolist(), strict=True):
            words = words_in(text)[:length]
            row[: len(words)] = [self._numbers.get(word, UNKNOWN) for word in words]
        return numbers[places.reshape(texts.shape)]

    def spelled(self, numbers: Numbered) -> Texts:
        """The words, with a space between them. A model may give a number that no word has yet."""
        words = dict(enumerate(self.counts, UNKNOWN))
        rows = np.reshape(numbers, (-1, numbers.shape[-1])).tolist()
        texts = [" ".join(words.get(number, UNKNOWN_WORD) for number in row if number != END) for row in rows]
        return np.array(texts, str).reshape(numbers.shape[:-1])
