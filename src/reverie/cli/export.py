"""`reverie export`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from reverie.cli import flags
from reverie.cli.parsing import parse
from reverie.export.destination import Destination
from reverie.settings.options import checked_number


@dataclass(frozen=True)
class Arguments:
    """Write a policy that runs without Reverie, with a description and an example beside it."""

    run: flags.RunArgument
    format: Annotated[Literal["onnx", "stablehlo"] | None, flags.shown()] = None
    """ONNX holds the filter and the learned policy; StableHLO the planner too. By default as --out ends, or ONNX."""
    out: Annotated[str | None, flags.shown("PATH")] = None
    """A folder, or a file that ends in .onnx or .stablehlo. By default RUN/export."""
    checkpoint: flags.CheckpointFlag = None
    """The weights to export. A step stands for the nearest checkpoint that is kept."""
    planner: flags.PlannerFlag = None
    """For StableHLO, choose actions otherwise than the run did; 'policy' uses the learned policy alone."""
    seed: flags.Count = None
    """For StableHLO, fixes the planner's samples. By default 0."""
    allow_code: flags.AllowCodeFlag = False


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "export", arguments)
    if parsed.seed is not None:
        checked_number("seed", parsed.seed, whole=True, least=0)
    which = flags.which_checkpoint(parsed.checkpoint)
    folder = flags.existing_run(parsed.run, parsed.allow_code)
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
