"""The flags of the commands that open a run."""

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
PlannerFlag = Annotated[str | None, tyro.conf.arg(metavar="{cem,mppi,policy,MODULE:NAME}", help_behavior_hint="")]
AllowCodeFlag = Annotated[
    tyro.conf.FlagCreatePairsOff[bool],
    tyro.conf.arg(
        help="Import any code of the user's own that the run names. Allow it only for a run that you trust.",
        help_behavior_hint="",
    ),
]


def which_checkpoint(word: str | None) -> "Which | None":
    match word:
        case None | "latest" | "best":
            return word
    with contextlib.suppress(ValueError):
        if (step := parse_count(word)) >= 0:
            return step
    raise ReverieError(f"checkpoint cannot be {word!r}. Give latest, best or a step.")
