"""One reader to a file. The first in the table that matches a file's content reads it."""

from typing import Any

from reverie.data.formats.base import Format
from reverie.data.formats.chunks import Chunks
from reverie.data.formats.dreamer import Dreamer
from reverie.data.formats.drq import DrQ
from reverie.data.formats.flat import Flat
from reverie.data.formats.imitation import Imitation
from reverie.data.formats.lerobot import LeRobot
from reverie.data.formats.minari import Minari
from reverie.data.formats.own import Own
from reverie.data.formats.robomimic import Robomimic
from reverie.data.formats.stable_baselines import StableBaselines
from reverie.data.formats.tabular import Tabular

FORMATS: tuple[type[Format[Any]], ...] = (
    *(Own, Chunks, DrQ, Dreamer, Imitation, StableBaselines, Flat, Robomimic),
    *(Minari, LeRobot, Tabular),
)
