"""The flag that chooses one of a run's checkpoints."""

import contextlib
from typing import TYPE_CHECKING, Annotated

import tyro

from reverie.cli.counts import parse_count
from reverie.errors import ReverieError

if TYPE_CHECKING:
    from reverie.runs.checkpoints import Which

CheckpointFlag = Annotated[
    str | None, tyro.conf.arg(metavar="{latest,best,STEP}", help_behavior_hint="(default: as reverie.load chooses)")
]


def which_checkpoint(word: str | None) -> "Which | None":
    match word:
        case None | "latest" | "best":
            return word
    with contextlib.suppress(ValueError):
        if (step := parse_count(word)) >= 0:
            return step
    raise ReverieError(f"checkpoint cannot be {word!r}. Give latest, best or a step.")
