"""The processes of one run. Each makes the same calls here in the same order, and waits in them for the others."""

import contextlib
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from reverie.errors import ReverieError
from reverie.runs.progress import say
from reverie.settings.mesh import MeshPlan


@dataclass(frozen=True)
class ProcessGroup:
    """One process alone is a group too, in which nothing waits."""

    mesh: MeshPlan = field(default=MeshPlan())
    rank: int = 0

    @property
    def size(self) -> int:
        return self.mesh.processes

    @property
    def is_rank_zero(self) -> bool:
        """Rank 0 runs the tests, and writes all files but the others' episodes."""
        return self.rank == 0

    @property
    def stream(self) -> str:
        """A suffix for the names of random streams that must differ between the processes."""
        return f" in process {self.rank}" if self.rank else ""

    def all_gather(self, values: Any) -> Any:
        """Each process's arrays, along a new first axis."""
        if self.size == 1:
            return jax.tree.map(lambda each: np.asarray(each)[None], values)
        return multihost_utils.process_allgather(values)

    def any(self, condition: object) -> bool:
        return bool(condition if self.size == 1 else self.all_gather(np.bool_(bool(condition))).any())

    def all(self, condition: object) -> bool:
        return not self.any(not condition)

    def wait(self) -> None:
        self.any(False)

    @contextlib.contextmanager
    def rank_zero_first(self) -> Iterator[None]:
        """The others enter once rank 0 has left, and find what it wrote."""
        if not self.is_rank_zero:
            self.wait()
        yield
        if self.is_rank_zero:
            self.wait()

    def check_agrees(self, subject: str, value: object) -> None:
        checksums = self.all_gather(np.uint32(zlib.crc32(json.dumps(value, sort_keys=True).encode())))
        if others := np.flatnonzero(checksums != checksums[0]).tolist():
            raise ReverieError(
                f"Process {others[0]} differs from process 0 in {subject}. Give each the same command and files."
            )

    def say(self, message: str) -> None:
        if self.is_rank_zero:
            say(message)
