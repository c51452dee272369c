"""`reverie export`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from reverie.cli.parsing import parse
from reverie.cli.run_flags import AllowCodeFlag, CheckpointFlag, PlannerFlag, which_checkpoint
from reverie.export.destination import Destination
from reverie.settings.code import Permission
from reverie.settings.options import checked_number

_NO_HINT = tyro.conf.arg(help_behavior_hint="")


@dataclass(frozen=True)
class Arguments:
    """Write a policy that runs without Reverie, with a description and an example beside it."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """The run's folder."""
    format: Annotated[Literal["onnx", "stablehlo"] | None, _NO_HINT] = None
    """ONNX holds the filter and the learned policy; StableHLO the planner too. By default as --out ends, or ONNX."""
    out: Annotated[str | None, tyro.conf.arg(metavar="PATH", help_behavior_hint="")] = None
    """A folder, or a file that ends in .onnx or .stablehlo. By default RUN/export."""
    checkpoint: CheckpointFlag = None
    """The weights to export. A step stands for the nearest checkpoint that is kept."""
    planner: PlannerFlag = None
    """For StableHLO, choose actions otherwise than the run did; 'policy' uses the learned policy alone."""
    seed: Annotated[int | None, _NO_HINT] = None
    """For StableHLO, fixes the planner's samples. By default 0."""
    allow_code: AllowCodeFlag = False


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "export", arguments)
    from reverie.runs.folder import RunFolder

    if parsed.seed is not None:
        checked_number("seed", parsed.seed, whole=True, least=0)
    which = which_checkpoint(parsed.checkpoint)
    folder = RunFolder.existing(parsed.run, Permission(parsed.allow_code))
    out = folder.path / "export" if parsed.out is None else Path(parsed.out).expanduser()
    destination = Destination.choose(out, parsed.format)
    destination.outputs.check()

    from reverie.export.bundle import write_bundle
    from reverie.inference.snapshot import Snapshot
    from reverie.runs.progress import say
    from reverie.runs.selection import describe_checkpoint

    snapshot = Snapshot.load(folder, which)
    manifest = write_bundle(snapshot, destination, parsed.planner, parsed.seed)
    acting = "the learned policy" if manifest["planner"] == "policy" else f"the planner {manifest['planner']}"
    say(f"Exported the filter and {acting} from {describe_checkpoint(snapshot.checkpoint)}")
    for side in ("inputs", "outputs"):
        ports = (f"{port['name']} {port['dtype']}{list(port['shape'])}" for port in manifest[side])
        say(f"{side.capitalize()}: {', '.join(ports)}")
    print(destination.model, destination.manifest, destination.example, sep="\n")
