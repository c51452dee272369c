"""The flags that several commands share."""

import contextlib
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from reverie.cli.parsing import parse_count
from reverie.errors import ReverieError
from reverie.settings.code import Permission

if TYPE_CHECKING:
    from reverie.runs.checkpoints import Which
    from reverie.runs.folder import RunFolder


def shown(metavar: str | None = None, text: str | None = None, default: str | None = None) -> Any:
    """How --help shows a flag. It mentions a default only if one is given here."""
    return tyro.conf.arg(metavar=metavar, help=text, help_behavior_hint=f"(default: {default})" if default else "")


Switch = tyro.conf.FlagCreatePairsOff[bool]
Count = Annotated[int | None, shown()]
Folder = Annotated[str | None, shown("FOLDER")]
RunArgument = Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN", help="The run's folder.")]
CheckpointFlag = Annotated[str | None, shown("{latest,best,STEP}", default="as reverie.load chooses")]
PlannerFlag = Annotated[str | None, shown("{cem,mppi,policy,MODULE:NAME}")]
EnvFlag = Annotated[
    str | None, shown("ID", "An id, module:Id or module:Class to play in, where RUN did not store one.")
]
EnvKwargsFlag = Annotated[str | None, shown("JSON", "Keywords for making the environment, over RUN's own.")]
JsonFlag = Annotated[Switch, tyro.conf.arg(help="Print one JSON document.")]
AllowCodeFlag = Annotated[
    Switch, shown(text="Import any code of the user's own that a run names. Allow it only for runs that you trust.")
]


def existing_run(path: str, allow_code: bool) -> "RunFolder":
    from reverie.runs.folder import RunFolder

    return RunFolder.existing(path, Permission(allow_code))


def which_checkpoint(word: str | None) -> "Which | None":
    match word:
        case None | "latest" | "best":
            return word
    with contextlib.suppress(ValueError):
        if (step := parse_count(word)) >= 0:
            return step
    raise ReverieError(f"checkpoint cannot be {word!r}. Give latest, best or a step.")
