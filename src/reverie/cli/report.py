"""`reverie report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import tyro

from reverie.cli.parsing import parse


@dataclass(frozen=True)
class Arguments:
    """Write report.html from a run's latest checkpoint. The run may still be training."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """The run's folder."""


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "report", arguments)
    from reverie.runs.folder import RunFolder

    folder = RunFolder.existing(parsed.run)
    from reverie.training.reporting import write_report
    from reverie.training.snapshot import Snapshot

    write_report(Snapshot.load(folder))
    print(folder.report)
