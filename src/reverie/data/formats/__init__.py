"""One reader to a file. The first in the table that matches a file's content reads it."""

from typing import Any

from reverie.data.formats.base import Format
from reverie.data.formats.own import Own
from reverie.data.formats.tabular import Tabular

FORMATS: tuple[type[Format[Any]], ...] = (Own, Tabular)
