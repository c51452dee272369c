"""`reverie export`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from reverie.cli import flags
from reverie.cli.parsing import parse
from reverie.errors import ReverieError
from reverie.export.destination import Destination
from reverie.settings.options import checked_number

_POLICIES = {"policy": "the learned policy", "student": "a student of the planner"}


@dataclass(frozen=True)
class Arguments:
    """Write a policy that runs without Reverie, with a description and an example beside it."""

    run: flags.RunArgument
    format: Annotated[Literal["onnx", "stablehlo"] | None, flags.shown()] = None
    """StableHLO holds the planner, and ONNX a policy that learns from it. By default as --out ends, or ONNX."""
    model: flags.Switch = False
    """Write the model's filter and its forecast of the next row, in place of a policy."""
    out: Annotated[str | None, flags.shown("PATH")] = None
    """A folder, or a file that ends in .onnx or .stablehlo. By default RUN/export."""
    checkpoint: flags.CheckpointFlag = None
    """The weights to export. A step stands for the nearest checkpoint that is kept."""
    planner: flags.PlannerFlag = None
    """Choose actions otherwise than the run did; 'policy' uses the learned policy alone."""
    seed: flags.Count = None
    """For StableHLO, fixes the planner's samples. By default 0."""
    minutes: Annotated[float | None, flags.shown(default="1")] = None
    """For ONNX, about how long a policy may learn from the planner."""
    allow_worse: flags.Switch = False
    """For ONNX, write a policy even if it is far worse than the planner."""
    allow_code: flags.AllowCodeFlag = False


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "export", arguments)
    if parsed.seed is not None:
        checked_number("seed", parsed.seed, whole=True, least=0)
    minutes = 1.0 if parsed.minutes is None else checked_number("minutes", parsed.minutes, whole=False, above=0)
    which = flags.which_checkpoint(parsed.checkpoint)
    folder = flags.existing_run(parsed.run, parsed.allow_code)
    out = folder.path / "export" if parsed.out is None else Path(parsed.out).expanduser()
    destination = Destination.choose(out, parsed.format, "model" if parsed.model else "policy")
    is_distilling = parsed.minutes is not None or parsed.allow_worse
    if parsed.model and (parsed.planner or parsed.seed is not None or is_distilling):
        raise ReverieError("A model chooses no actions. Leave --planner, --seed, --minutes and --allow-worse out.")
    if is_distilling and (destination.format != "onnx" or parsed.planner == "policy"):
        raise ReverieError("--minutes and --allow-worse have no effect, as no planner is distilled. Leave them out.")
    (outputs := destination.outputs(has_example=not parsed.model)).check()

    from reverie.export.bundle import write_bundle, write_model
    from reverie.inference.snapshot import Snapshot
    from reverie.runs.progress import say
    from reverie.runs.selection import describe_checkpoint

    snapshot = Snapshot.load(folder, which)
    if parsed.model:
        manifest, part = write_model(snapshot, destination), "the model"
    else:
        manifest = write_bundle(snapshot, destination, parsed.planner, parsed.seed, minutes, parsed.allow_worse)
        part = _POLICIES.get(manifest["planner"], f"the planner {manifest['planner']}")
    say(f"Exported the filter and {part} from {describe_checkpoint(snapshot.checkpoint)}")
    for side in ("inputs", "outputs"):
        ports = (f"{port['name']} {port['dtype']}{list(port['shape'])}" for port in manifest[side])
        say(f"{side.capitalize()}: {', '.join(ports)}")
    print(destination.model, destination.manifest, *outputs.paths[2:], sep="\n")
