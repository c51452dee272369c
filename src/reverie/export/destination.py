"""Which files an export writes."""

from dataclasses import dataclass
from pathlib import Path

from reverie.errors import ReverieError
from reverie.files import json_object_in
from reverie.outputs import Outputs

FORMATS = ("onnx", "stablehlo")


@dataclass(frozen=True)
class Destination:
    """Each name holds the format, so that both can share a folder."""

    model: Path

    @staticmethod
    def choose(out: Path, wanted: str | None, stem: str = "policy") -> "Destination":
        """`out` is a folder, unless it ends in a format's name."""
        named = out.suffix[1:].lower()
        if named not in FORMATS or out.is_dir():
            if out.is_file():
                raise ReverieError(f"{out} is a file. Give --out a folder, or a name that ends in .onnx or .stablehlo.")
            return Destination(out / f"{stem}.{wanted or 'onnx'}")
        if wanted not in (None, named):
            raise ReverieError(f"--format is {wanted}, but {out.name} ends in {out.suffix}. End it in .{wanted}.")
        return Destination(out)

    @property
    def format(self) -> str:
        return self.model.suffix[1:].lower()

    @property
    def manifest(self) -> Path:
        return self.model.with_name(f"{self.model.name}.json")

    @property
    def example(self) -> Path:
        return self.model.with_name(f"{self.model.stem}_{self.format}.py")

    def outputs(self, has_example: bool = True) -> Outputs:
        return Outputs([self.manifest, self.model, *([self.example] if has_example else [])], _is_manifest)


def _is_manifest(path: Path) -> bool:
    return {"format_version", "initial_carry", "env_kwargs"} <= json_object_in(path).keys()
