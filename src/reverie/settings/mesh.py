"""A mesh of devices, and the rules that split dimensions over its axes (Shazeer et al., 2018)."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from reverie.errors import ReverieError

USUAL_RULES = {"batch": "data", "units": "model", "members": "model", "candidates": "data"}


class MeshPlan(NamedTuple):
    """It belongs to one call, and no run stores it. Without axes, there is one device."""

    axes: tuple[tuple[str, int], ...] = ()
    rules: tuple[tuple[str, str], ...] = ()
    """Each dimension that is split, with its axis."""
    has_usual_rules: bool = True
    processes: int = 1
    is_local: bool = False
    """It stands for one process's part of the mesh, on which that process acts."""

    @staticmethod
    def checked(mesh: Any, layout: Any) -> "MeshPlan":
        if mesh is None:
            if layout is not None:
                raise ReverieError("layout has no effect without a mesh. Give one, such as data=2,model=2.")
            return MeshPlan()
        sizes = _pairs("mesh", mesh, r"[1-9][0-9]{0,5}", "data=2,model=2")
        rules = {dimension: axis for dimension, axis in USUAL_RULES.items() if axis in sizes}
        if layout is not None:
            rules = _pairs("layout", layout, r"\w+", "batch=data,units=model")
        _check_rules(sizes, rules)
        # The batch's axis comes first, and so spans the processes.
        axes = sorted(sizes.items(), key=lambda pair: (pair[0] != rules.get("batch"), pair[0]))
        return MeshPlan(tuple((axis, int(size)) for axis, size in axes), tuple(sorted(rules.items())), layout is None)

    def __str__(self) -> str:
        return ",".join(f"{axis}={size}" for axis, size in self.axes)

    @property
    def devices(self) -> int:
        return math.prod(size for _, size in self.axes)

    @property
    def devices_per_process(self) -> int:
        return self.devices // self.processes

    @property
    def processes_along(self) -> dict[str, int]:
        left, found = self.processes, {}
        for axis, size in self.axes:
            found[axis] = math.gcd(size, left)
            left //= found[axis]
        return found

    def ways(self, dimension: str) -> int:
        """Into how many shards it is split."""
        axis = dict(self.rules).get(dimension)
        return dict(self.axes)[axis] // (self.processes_along[axis] if self.is_local else 1) if axis else 1


def _pairs(name: str, given: Any, pattern: str, example: str) -> dict[str, str]:
    text = ",".join(f"{key}={value}" for key, value in given.items()) if isinstance(given, Mapping) else given
    parts = text.split(",") if isinstance(text, str) else [""]
    matches = [re.fullmatch(rf"\s*(\w+)\s*[=:]\s*({pattern})\s*", part) for part in parts]
    pairs = {match[1]: match[2] for match in matches if match}
    if len(pairs) < len(parts):
        raise ReverieError(f"{name} cannot be {given!r}. Give each name once, as in {example}.")
    return pairs


def _check_rules(axes: Mapping[str, str], rules: Mapping[str, str]) -> None:
    for dimension, axis in rules.items():
        if dimension not in USUAL_RULES:
            raise ReverieError(f"There is no dimension {dimension!r} to split. Choose from {', '.join(USUAL_RULES)}.")
        if axis not in axes:
            raise ReverieError(f"The layout splits {dimension} over {axis!r}, but the mesh has only {', '.join(axes)}.")
        if dimension in ("units", "members") and axis == rules.get("batch"):
            raise ReverieError(f"batch and {dimension} meet in one array, so both cannot use {axis}. Add an axis.")
    for axis in sorted(axes.keys() - rules.values()):
        raise ReverieError(f"Nothing is split over the axis {axis!r}. Call it data or model, or name it in a layout.")
