"""`reverie report`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from reverie.cli.data_sets import read_like_fit, typed_flags
from reverie.cli.parsing import parse
from reverie.cli.reading import Reading, from_flags
from reverie.errors import ReverieError

if TYPE_CHECKING:
    from reverie.runs.report.probe import Probe
    from reverie.training.snapshot import Snapshot


@dataclass(frozen=True)
class Arguments:
    """Write report.html from a run's latest checkpoint, or a fit's best. The run may still be training."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """The run's folder."""
    probe: Annotated[tuple[str, ...] | None, tyro.conf.arg(metavar="DATA ...", help_behavior_hint="")] = None
    """Logs with columns or arrays that the run does not read. The report shows which the belief has captured."""
    reading: Reading = field(default_factory=Reading)


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "report", arguments)
    flags = typed_flags(from_flags(parsed.reading), arguments)
    if parsed.probe == ():
        raise ReverieError("--probe has no data. Give logs, or folders of them.")
    if flags and not parsed.probe:
        flag = next(iter(flags)).replace("_", "-")
        raise ReverieError(f"--{flag} says how to read the data of --probe. Give that, or leave it out.")
    from reverie.runs.folder import RunFolder

    folder = RunFolder.existing(parsed.run)
    from reverie.training.reporting import write_report
    from reverie.training.snapshot import Snapshot

    snapshot = Snapshot.load(folder)
    write_report(snapshot, _probe(snapshot, parsed.probe, flags) if parsed.probe else None)
    print(folder.report)


def _probe(snapshot: "Snapshot", words: Sequence[str], flags: dict[str, Any]) -> "Probe":
    from reverie.training.probing import probe_run

    # What the fit left out is what the probe is for.
    episodes = read_like_fit(list(map(Path, words)), snapshot.description.reading | {"observations": ()}, flags)
    if not episodes:
        raise ReverieError(f"{words[0]} holds no episodes. Give logs, or a run that has some.")
    return probe_run(snapshot, ", ".join(path.name for path in episodes.sources[:3]), episodes)
