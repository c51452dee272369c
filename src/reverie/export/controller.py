"""A controller that can leave Python, as C, and report on its tuning."""

import re
import string
import unicodedata
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np

from reverie.control.controller import Controller
from reverie.control.trial import trial_of
from reverie.outputs import Outputs
from reverie.report.markup import is_own_page
from reverie.runs.folder import PathLike
from reverie.settings.options import checked_choice

_TEMPLATES = ("controller.h", "controller.c", "example.c", "test_vector.h")


class DeployableController(Controller):
    def export(self, folder: PathLike, format: str = "c") -> list[Path]:  # noqa: A002
        """Write this controller, as it is tuned now, as C with an example and a test vector. Returns the files."""
        checked_choice("format", format, ("c",))
        values, templates = self._values(), resources.files(__package__) / "c"
        texts = {name: string.Template((templates / name).read_text("utf-8")).substitute(values) for name in _TEMPLATES}
        generator = ca.CodeGenerator("controller_solver", {"casadi_int": "int", "with_export": False, "verbose": False})
        for function in self.functions:
            generator.add(function)
        texts["controller_solver.c"] = generator.dump()
        files = {Path(folder).expanduser() / name: text.encode() for name, text in texts.items()}
        Outputs(list(files), lambda _: False).write(files)
        return list(files)

    def report(self, file: PathLike) -> Path:
        """Write a page with this controller's settings, and its simulated answer to a setpoint step and a load."""
        from reverie.report.plant_page import controller_page

        path = Path(file).expanduser()
        Outputs([path], is_own_page).write({path: controller_page(self).encode(errors="replace")})
        return path

    def _values(self) -> dict[str, object]:
        signals, trial, (low, high) = self.signals, trial_of(self, with_fault=True), self.action_bounds
        (start, decide), (usual, furthest) = self.functions, self.starting_range
        return {
            "period": f"every {self.dt:g} seconds" if self.dt else "as often as the logs had a row",
            "readings": _constants("READING", [*signals.outputs, *signals.disturbances]),
            "setpoints": _constants("SETPOINT", [signals.outputs[place] for place in self.tracked]),
            "actions": _constants("ACTION", signals.actions),
            "outputs": len(signals.outputs),
            "disturbances": len(signals.disturbances),
            "horizon": self.horizon,
            "memory": decide.nnz_in(0),
            "integers": max(start.sz_iw(), decide.sz_iw(), 1),
            "work": max(start.sz_w(), decide.sz_w(), 1),
            "arguments": max(start.sz_arg(), decide.sz_arg()),
            "results": max(start.sz_res(), decide.sz_res()),
            "settings": _literal(self.settings),
            "tracked": _literal(self.tracked),
            "usual": _literal(usual),
            "furthest": _literal(furthest),
            "rows": len(trial.actions),
            "spans": _literal(np.where(high > low, high - low, 1)),
        } | {f"test_{name}": _literal(getattr(trial, name)) for name in ("readings", "setpoints", "applied", "actions")}


def _constants(prefix: str, names: Sequence[str]) -> str:
    """Of a user's names, only ASCII letters and digits reach the code. Where that is not enough, the places do too."""
    plain = (unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().upper() for name in names)
    words = ["_".join(re.findall("[A-Z0-9]+", name))[:40] for name in plain]
    if len({"", *words}) <= len(words):
        words = [f"{place}_{word}".rstrip("_") for place, word in enumerate(words)]
    return ", ".join(f"{prefix}_{word}" for word in words)


def _literal(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        parts = list(map(_literal, value))
        return "{\n    " + ",\n    ".join(parts) + "\n}" if "{" in parts[0] else "{" + ", ".join(parts) + "}"
    return (
        repr(value) if isinstance(value, int) else repr(float(value)).replace("inf", "INFINITY").replace("nan", "NAN")
    )
