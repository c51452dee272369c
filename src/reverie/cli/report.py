"""`reverie report`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from reverie.cli.data_sets import from_flags, read_like_fit, typed_flags
from reverie.cli.flags import AllowCodeFlag, CheckpointFlag, existing_run, shown, which_checkpoint
from reverie.cli.parsing import parse
from reverie.datasets.options import Reading
from reverie.errors import ReverieError

if TYPE_CHECKING:
    from reverie.inference.snapshot import Snapshot
    from reverie.report.probe import Probe


@dataclass(frozen=True)
class Arguments:
    """Write a run's report.html, or compare runs. They may be training."""

    runs: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="RUN [RUN ...]")]
    """The runs' folders."""
    out: Annotated[str | None, shown("FILE", default="comparison.html")] = None
    """The page that compares several runs."""
    checkpoint: CheckpointFlag = None
    """The weights to examine. A step stands for the nearest checkpoint that is kept."""
    probe: Annotated[tuple[str, ...] | None, shown("DATA ...")] = None
    """Logs with columns or arrays that the run does not read. The report shows which the belief has captured."""
    reading: Reading = field(default_factory=Reading)
    allow_code: AllowCodeFlag = False


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "report", arguments)
    flags = typed_flags(from_flags(parsed.reading), arguments)
    if parsed.probe == ():
        raise ReverieError("--probe has no data. Give logs, or folders of them.")
    if flags and not parsed.probe:
        flag = next(iter(flags)).replace("_", "-")
        raise ReverieError(f"--{flag} says how to read the data of --probe. Give that, or leave it out.")
    if not parsed.runs:
        raise ReverieError("There is no run to report on. Give its folder.")
    if len(parsed.runs) > 1 or parsed.out:
        if parsed.probe or parsed.checkpoint is not None:
            flag = "--probe" if parsed.probe else "--checkpoint"
            raise ReverieError(f"{flag} is for one run's own report. Give one run, and no --out.")
        from reverie.report.comparison import write_comparison

        write_comparison(parsed.runs, out := Path(parsed.out or "comparison.html").expanduser())
        print(out)
        return
    from reverie.report.markup import is_own_page

    folder, which = existing_run(parsed.runs[0], parsed.allow_code), which_checkpoint(parsed.checkpoint)
    if folder.report.is_file() and folder.report.stat().st_size and not is_own_page(folder.report):
        raise ReverieError(f"{folder.report} would be replaced, and Reverie did not write it. Move it away.")
    from reverie.inference.snapshot import Snapshot
    from reverie.report.building import write_report

    snapshot = Snapshot.load(folder, which)
    write_report(snapshot, _probe(snapshot, parsed.probe, flags) if parsed.probe else None)
    print(folder.report)


def _probe(snapshot: "Snapshot", words: Sequence[str], flags: dict[str, Any]) -> "Probe":
    from reverie.report.probe import probe_run

    snapshot.check_has_model()
    # What the fit left out is what the probe is for.
    episodes = read_like_fit(list(map(Path, words)), snapshot.config.reading | {"observations": ()}, flags)
    if not episodes:
        raise ReverieError(f"{words[0]} holds no episodes. Give logs, or a run that has some.")
    return probe_run(snapshot, ", ".join(path.name for path in episodes.sources[:3]), episodes)
