"""What every reader is."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from reverie.datasets.containers.arrays import Arrays
from reverie.datasets.scan import Scan
from reverie.datasets.track import Track

Opened = TypeVar("Opened")

ARRIVING = "a row's action and reward led to that row's observation"
LEAVING = "a row's action is taken at that row's observation, and its reward follows"
KEY_OPTIONS = ("observations", "disturbances", "shift_actions", "dt", "action_repeat")
FLAT_OPTIONS = (*KEY_OPTIONS, "episode_length", "rows", "leaps")


class Format(ABC, Generic[Opened]):
    """One is made for each reading, so it may remember what earlier files showed."""

    options: ClassVar[tuple[str, ...]] = KEY_OPTIONS
    """The fields of `Reading` that it applies. Any other is refused."""
    name: ClassVar[str]
    keys: ClassVar[tuple[str, ...]]
    """The arrays by which a file is known, unless `matches` is overridden."""
    shifts_actions: ClassVar[bool] = False
    """It applies `shift_actions` itself."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan

    def matches(self, opened: Any) -> bool:
        """Whether this is its format, by content. `opened` is `Arrays`, a list of `Table`, or a folder's `Path`."""
        return isinstance(opened, Arrays) and opened.has(*self.keys)

    @abstractmethod
    def tracks(self, opened: Opened) -> list[Track]:
        """The episodes in one file."""

    def tracks_across_files(self) -> list[Track]:
        """Called after the last file, for a format whose episodes depend on several files."""
        return []
