"""The demonstrations of robomimic, MimicGen and LIBERO: a group for each in an HDF5 file."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from reverie.datasets.containers.arrays import Arrays, Rows
from reverie.datasets.containers.hdf5 import h5py_for
from reverie.datasets.formats.base import LEAVING, Format, rewards_in, track_of
from reverie.datasets.scan import Track
from reverie.files import file_errors, parse_json

_KEY = re.compile(r"data/demo_(\d+)/(.+)")


class Robomimic(Format[Arrays]):
    name = "robomimic demonstrations"

    def matches(self, opened: Any) -> bool:
        keys = map(_KEY.fullmatch, opened.rows) if isinstance(opened, Arrays) else ()
        return any(key and key[2] == "actions" for key in keys)

    def tracks(self, opened: Arrays) -> list[Track]:
        demos = defaultdict[int, Arrays](lambda: Arrays(opened.path))
        for key in filter(None, map(_KEY.fullmatch, opened.rows)):
            demos[int(key[1])].rows[key[2]] = opened[key[0]]
        self.scan.notes.formats[self.name] = LEAVING
        dt = _period(opened)
        return [self._track(demos[number], dt) for number in sorted(demos)]

    def _track(self, demo: Arrays, dt: float | None) -> Track:
        count = len(demo["actions"])
        seen = {key: rows for key, rows in demo.rows.items() if key.startswith("obs/")}
        for key in seen:
            if f"next_{key}" in demo.rows and all(f"next_{other}" in demo.rows for other in seen):
                seen[key] = Rows.join([seen[key], demo[f"next_{key}"][-1:]])
        is_whole = any(len(rows) > count for rows in seen.values())
        named = {key.removeprefix("obs/").replace("/", "."): rows for key, rows in seen.items()}
        # A raw recording holds only the simulator's states.
        observed = Arrays(demo.path, named or {"states": demo["states"]})
        rewards = rewards_in(demo, "rewards", count)
        track = track_of(observed, observed.names, count + is_whole, self.scan, demo["actions"], rewards)
        return replace(track, terminated=bool(demo.flags("dones", count)[-1:].any()), details={"dt": dt})


def _period(opened: Arrays) -> float | None:
    if not opened.path.is_file():
        return None
    with file_errors(opened.path), h5py_for(opened.path).File(opened.path, "r") as file:
        stated = file["data"].attrs.get("env_args", "{}")
    try:
        return 1 / parse_json(stated)["env_kwargs"]["control_freq"]
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return None
