"""Columns of text that the user names as observations. They pass as codes through joining and resampling."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from reverie.datasets.containers.arrays import Array, Rows
from reverie.datasets.tables.table import Column, Table
from reverie.text import MOST_CHARACTERS, are_quantities


class TextColumns:
    """The codes are shared by all the tables of one pass."""

    def __init__(self, observations: Collection[str]) -> None:
        self._observations, self._codes, self._texts = observations, {"": 0}, [""]
        self._known: set[str] = set()

    def coded(self, table: Table) -> Table:
        """A column that is all blank is text if it was in an earlier table."""
        named = set()
        for name, column in ((each, found) for each in self._observations for found in table.find(each)):
            has_words = column.kind == "text" and not are_quantities(column.texts.dropna().astype(str))
            if has_words or (name in self._known and not column.is_filled.any()):
                self._known.add(name)
                named.add(column)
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
        cells = column.texts.fillna("").astype(str) if column.kind == "text" else [""] * len(column.values)
        for text in (cell[:MOST_CHARACTERS] for cell in cells):
            codes.append(self._codes.setdefault(text, len(self._codes)))
            if codes[-1] == len(self._texts):
                self._texts.append(text)
        return replace(column, values=np.array(codes, float), kind="observed text")
