"""Columns of text that the user names as observations. They pass as codes through joining and resampling."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from reverie.datasets.containers.arrays import Array, Rows
from reverie.datasets.tables.table import Column, Table
from reverie.text import MOST_CHARACTERS

# Such as 12.5 V or $40. As words, these would lose their sizes without a sign of it.
_QUANTITY = re.compile(r"[^\w\s]{0,2}\s?\d[\d.,]*(e[-+]?\d+)?\s?\S{0,6}", re.IGNORECASE)
_SAMPLED = 200


class TextColumns:
    """The codes are shared by all the tables of one pass."""

    def __init__(self, observations: Collection[str]) -> None:
        self._observations, self._codes, self._texts = observations, {"": 0}, [""]

    def coded(self, table: Table) -> Table:
        named = {column for name in self._observations for column in table.find(name) if _holds_words(column)}
        return replace(table, columns=[self._coded(each) if each in named else each for each in table.columns])

    def rows_of(self, column: Column, values: Array) -> Rows:
        if column.kind != "observed text":
            return Rows.holding(values)
        codes, places = np.unique(values.astype(int), return_inverse=True)
        texts = np.array([self._texts[code] for code in codes.tolist()], str)
        return Rows.holding(places).map(texts.__getitem__)

    def _coded(self, column: Column) -> Column:
        """A blank cell is a text of no words."""
        codes = []
        for text in column.texts.fillna("").str[:MOST_CHARACTERS].tolist():
            codes.append(self._codes.setdefault(text, len(self._codes)))
            if codes[-1] == len(self._texts):
                self._texts.append(text)
        return replace(column, values=np.array(codes, float), kind="observed text")


def _holds_words(column: Column) -> bool:
    if column.kind != "text":
        return False
    sample = column.texts.dropna().iloc[:_SAMPLED].tolist()
    return 2 * sum(bool(_QUANTITY.fullmatch(text)) for text in sample) < len(sample)
