"""What a reading has to tell its user."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Notes:
    formats: dict[str, str] = field(default_factory=dict)
    """Each format that was met, and how its rows are aligned."""
    dropped: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """Choices that were made on the user's behalf."""
    warnings: list[str] = field(default_factory=list)

    def drop(self, what: str) -> None:
        if what not in self.dropped:
            self.dropped.append(what)

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            warnings.warn(text, stacklevel=2)

    def lines(self) -> list[str]:
        """For the start of a run. Warnings have been shown already."""
        read = [f"Read as {name}: {alignment}." for name, alignment in self.formats.items()]
        return [*read, *self.remarks, *(f"Dropped {what}." for what in self.dropped)]


def some(things: Iterable[object], most: int = 5) -> str:
    """A list that stays short enough for one line."""
    words = list(map(str, things))
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")
