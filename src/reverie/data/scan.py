"""What the readers of all formats share while they go through one set of sources."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from reverie.data.notes import Notes
from reverie.data.options import Reading
from reverie.pictures import Range

LAST_ACTION = "each episode's last action and reward, as no observation follows them"


@dataclass(frozen=True)
class Scan:
    reading: Reading
    notes: Notes = field(default_factory=Notes)
    rows_taken: dict[str, int] = field(default_factory=dict)
    """How far each source that can grow has been read, so that a rescan repeats nothing."""
    ranges: dict[tuple[str, tuple[int, ...], str], Range | None] = field(default_factory=dict)
    """For each key, shape and type, its black and white; or None where it is no picture."""

    def spans(self, starts: Iterable[int], rows: int) -> Iterator[slice]:
        """The rows of each episode in a flat log, from its marked starts and the length that the user states."""
        for start, stop in itertools.pairwise(sorted({0, *map(int, starts), rows})):
            length = self.reading.episode_length or stop - start
            yield from (slice(first, min(first + length, stop)) for first in range(start, stop, length))
