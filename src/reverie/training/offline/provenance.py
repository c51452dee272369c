"""Which logs a fit has learned from, and which parts of them it holds out. Both are known by their content."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reverie.datasets.conforming.episodes import conform_episode
from reverie.datasets.fingerprints import Fingerprint, Place, gaps_between, locate
from reverie.datasets.reading import Recordings
from reverie.datasets.storage.episode_folder import EpisodeFolder
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.evaluation.holdout import choose_held_out, remove_held_out
from reverie.files import remove, write_atomically
from reverie.runs.checkpoints import Checkpoint
from reverie.runs.config import RunConfig, check_version, damaged_settings
from reverie.runs.folder import RunFolder

FORMAT_VERSION = 1
# If there is less new data than this, none of it is held out.
_FEWEST_NEW_ROWS, _LEAST_NEW_SHARE = 20, 0.05
_OPTIONS_THAT_MOVE_ROWS = ("shift_actions", "resample", "episode", "episode_length", "leaps")
_REMEDY = "Give all the logs that it has had, read as before; or fit in another out, with init_from if you like."


class Segments(Sequence[Episode]):
    """Segments of logs as the run reads them. Each is made when it is asked for."""

    def __init__(
        self, logs: Sequence[Episode], env_spec: EnvironmentSpec, places: Sequence[Place] | None = None
    ) -> None:
        if places is None:
            lengths = getattr(logs, "lengths", None) or list(map(len, logs))
            places = [Place(index, 0, length) for index, length in enumerate(lengths)]
        self._logs, self._env_spec, self.places = logs, env_spec, places
        self.lengths = [stop - start for _, start, stop in places]

    def at(self, places: Sequence[Place]) -> "Segments":
        return Segments(self._logs, self._env_spec, places)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Episode:  # type: ignore[override]
        number, start, stop = self.places[index]
        episode = conform_episode(self._env_spec, self._logs[number])
        return episode if stop - start == len(episode) else episode.part(start, stop)


@dataclass
class Provenance:
    folder: RunFolder
    config: RunConfig
    known: list[Fingerprint] = field(default_factory=list)
    held_out: list[Episode] = field(default_factory=list)

    @property
    def basis(self) -> str:
        """A hash of the held-out data. Scores can be compared only where it is the same."""
        return hashlib.sha256("".join(Fingerprint.of(each).digest for each in self.held_out).encode()).hexdigest()[:16]

    def check(self, episodes: Sequence[Episode], env_spec: EnvironmentSpec) -> Segments:
        """Find all that the run has had among these logs, and return what is new. Nothing is written."""
        logs, before = Segments(episodes, env_spec), self.config.reading
        now = vars(episodes.reading) if isinstance(episodes, Recordings) and before else {}
        changed = [name for name in _OPTIONS_THAT_MOVE_ROWS if name in now and now[name] != before.get(name)]
        if not self._file.exists():
            if changed:
                raise self._changed(f"{changed[0]} has changed")
            return self._check_unrecorded(logs)
        self.known, held = self._read()
        places = locate(self.known, logs)
        found = [place for each in places.values() for place in each]
        is_whole = all(stop - start == logs.lengths[index] for index, start, stop in found)
        if lost := sum(each.decisions for each in self.known if not places[each]):
            rows = sum(each.decisions for each in self.known)
            cause = f", now that {changed[0]} has changed" if changed else ""
            raise self._changed(f"{lost:,} of the {rows:,} rows that it has had are different or gone{cause}")
        if changed and not is_whole:
            raise self._changed(f"{changed[0]} has changed, and now joins what were separate episodes")
        self.held_out = [logs.at(each[:1])[0] for each in self._locate(held, logs)]
        return logs.at(gaps_between(found, logs.lengths))

    def rows_beyond(self, checkpoint: Checkpoint, new: Segments) -> int:
        """How many rows are new. A run of format 1 has no record of its logs, so its count of steps decides."""
        if self.known:
            return sum(new.lengths)
        learned_from = (part for episode in new for part in remove_held_out(self.held_out, episode))
        return max(0, sum(part.steps for part in learned_from) - checkpoint.steps)

    def add(self, new: Segments) -> None:
        """Record new logs. A share of them is held out too, so that the best checkpoint is best on all the data."""
        rows, share = sum(each.decisions for each in self.known), self.config.settings.data.holdout
        is_enough = sum(new.lengths) >= max(_FEWEST_NEW_ROWS, _LEAST_NEW_SHARE * rows)
        needs_more = is_enough if self.known else not self.held_out
        if needs_more:
            self.held_out += choose_held_out(new, share, self.config.seed)
        self.known += map(Fingerprint.of, new)

    def write(self) -> None:
        """The held-out files are copies, for the report. One that is damaged or lost is written again."""
        held = [Fingerprint.of(each) for each in self.held_out]
        if not self._file.exists() or self._read() != (self.known, held):
            document = {"format_version": FORMAT_VERSION, "known": self.known, "held_out": held}
            write_atomically(self._file, json.dumps(document).encode())
        stored = EpisodeFolder(self.folder.test_episodes)
        if [Fingerprint.of(each) for each in stored.read_whole() or ()] != held:
            for file in stored.own_files():
                remove(file)
            for episode in self.held_out:
                stored.add(episode)

    @property
    def _file(self) -> Path:
        return self.folder.path / "fitted_data.json"

    def _locate(self, held: list[Fingerprint], logs: Segments) -> list[list[Place]]:
        places = locate(held, logs) if held else {}
        if not all(places.values()):
            raise self._changed("its held-out rows are not among them")
        return [places[each] for each in held]

    def _check_unrecorded(self, logs: Segments) -> Segments:
        """A new run, or one of format 1, whose only record of its logs is the held-out part."""
        held_out = EpisodeFolder(self.folder.test_episodes).read_whole()
        if held_out is None:
            raise ReverieError(f"A file in {self.folder.test_episodes} is damaged. Restore it, or fit in another out.")
        self._locate(list(map(Fingerprint.of, held_out)), logs)
        self.held_out = held_out
        return logs

    def _read(self) -> tuple[list[Fingerprint], list[Fingerprint]]:
        try:
            stored = json.loads(self._file.read_bytes())
            check_version(self._file, stored["format_version"], FORMAT_VERSION)
            known, held = (
                [Fingerprint(int(rows), str(digest), tuple(map(float, marks))) for rows, digest, marks in stored[name]]
                for name in ("known", "held_out")
            )
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise damaged_settings(self._file, error) from error
        return known, held

    def _changed(self, how: str) -> ReverieError:
        return ReverieError(f"These are not the logs that {self.folder.path} was fitted to: {how}. {_REMEDY}")
