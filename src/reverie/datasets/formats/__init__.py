"""The readers. The first in the table that matches a file's content reads it."""

from typing import Any

from reverie.datasets.formats.base import Format
from reverie.datasets.formats.dreamer import Chunks, Dreamer, DrQ, Own
from reverie.datasets.formats.flat import Flat, Imitation, StableBaselines
from reverie.datasets.formats.lerobot import LeRobot
from reverie.datasets.formats.minari import Minari
from reverie.datasets.formats.robomimic import Robomimic
from reverie.datasets.formats.tabular import Tabular

FORMATS: tuple[type[Format[Any]], ...]
FORMATS = (Own, Chunks, DrQ, Dreamer, Imitation, StableBaselines, Flat, Robomimic, Minari, LeRobot, Tabular)
