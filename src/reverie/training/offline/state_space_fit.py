"""The state-space model's share of one call to `fit`: its time, its checkpoint, and its heads and policy."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import replace

from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.identification.effort import Effort
from reverie.identification.state_space import from_json
from reverie.nn.naming import with_arrays
from reverie.replay.loaders import loader_for
from reverie.runs.checkpoints import CheckpointFolder, Identification
from reverie.runs.progress import Progress, clock
from reverie.training.finishing import finishing_seconds
from reverie.training.learner import Learner
from reverie.training.offline.identifying import Identifier, agent_for, is_enough, series_from, untrained_checkpoint
from reverie.training.offline.provenance import Provenance
from reverie.training.parts import RunParts

# Its effort: as a share of the minutes, for each update that is asked for, and at most.
_SHARE, _SHARE_WITH_REWARDS, _SECONDS_PER_UPDATE, _SECONDS_WITHOUT_LIMIT = 0.65, 0.3, 0.03, 90.0
_SECONDS_TO_COMPARE, _FEWEST_HEAD_UPDATES, _USEFUL_HEAD_UPDATES, _UPDATES_PER_BLOCK = 9.0, 1000, 300, 10


class StateSpaceFit:
    def __init__(self, parts: RunParts, provenance: Provenance, progress: Progress) -> None:
        self._parts, self._provenance, self._progress = parts, provenance, progress
        self._agent, self._folder = parts.learner.agent, CheckpointFolder(parts.folder.checkpoints)
        self._mode, self._episodes = self._agent.settings.identification.identify, list[Episode]()
        self._identifier: Identifier | None = None
        self.found: Identification | None = None

    @property
    def is_certain(self) -> bool:
        """The user has asked for this kind of model."""
        return bool(self.found) and self._mode != "auto"

    @property
    def is_chosen(self) -> bool:
        return bool(self.found and self.found.is_chosen)

    def seconds_needed(self) -> float:
        """After the neural cell's training. With rewards, the winner gets half of the time to learn its policy."""
        if not self.found:
            return 0.0
        left = self._seconds_left() if self._agent.spec.has_rewards and self._parts.budget.seconds else 0.0
        return _SECONDS_TO_COMPARE + max(left, 0) / 2

    def identify(self, episodes: Iterable[Episode]) -> None:
        """A resume keeps what was found, unless there are new logs or there is clearly more time."""
        parts, stored = self._parts, self._folder.identified()
        before = stored.identification if stored else None
        if self._mode == "never" or parts.learner.process_group.size > 1 or parts.interrupts.received:
            if stored and before and before.is_chosen and self._mode == "never":
                self._folder.save_identified(replace(stored, identification=before._replace(is_chosen=False)))
            return
        logs = series_from(parts.env_spec, self._remembering(episodes))
        if not is_enough(logs):
            if self._mode != "auto":
                raise ReverieError("These logs are too short to identify a model from. Give 100 rows or more.")
            return
        known = f"{self._provenance.known}{self._agent.settings.identification}"
        basis, effort = hashlib.sha256(known.encode()).hexdigest()[:16], self._effort()
        earlier = before.model if before else self._agent.settings.state_space
        with parts.counters.stopwatch.timing("identifying"):
            held_out = series_from(parts.env_spec, self._provenance.held_out)
            self._identifier = Identifier(
                self._agent, parts.seed, logs, held_out, from_json(earlier) if earlier else None
            )
            if before and before.basis == basis and effort.limit < 2 * before.seconds:
                self.found = before
                return
            found = self._identifier.identify(effort, basis)
        # Until the neural cell has been judged, this is the only model that has been.
        found = found._replace(seconds=0.0 if parts.interrupts.received else found.seconds)
        self._save(found._replace(is_chosen=not self._agent.spec.has_rewards))

    def choose(self) -> None:
        """A model that is chosen for logs with rewards then learns its reward head and its policy."""
        if not (self.found and self._identifier):
            return
        learner, found = self._parts.learner, self.found._replace(is_chosen=True)
        if self._mode == "auto" and learner.updates:
            best = self._folder.best()
            with self._parts.counters.stopwatch.timing("testing"):
                state = with_arrays(learner.state, best.arrays) if best else learner.stored_state
                found = self._identifier.judged(found, state)
        if found.is_chosen and self._agent.spec.has_rewards:
            self._train_heads(found)
        else:
            self._save(found)

    def _save(self, found: Identification, learner: Learner | None = None) -> None:
        counters, stored = self._parts.counters, self._folder.identified()
        if not (stored and stored.identification and stored.identification.model == found.model):
            stored = untrained_checkpoint(found, self._agent, self._parts.seed, counters.steps, counters.episodes)
        if learner:
            stored = replace(stored, arrays=learner.arrays, updates=learner.updates)
        self._folder.save_identified(replace(stored, identification=found))
        self.found = found

    def _train_heads(self, found: Identification) -> None:
        parts, agent, stopwatch = self._parts, agent_for(found, self._agent), self._parts.counters.stopwatch
        budget, stored = parts.budget, self._folder.identified()
        loader = loader_for(agent.needs, agent.settings.data, parts.folder.path)
        resumed = stored if stored and stored.updates > 1 else None
        learner = Learner(agent, parts.seed, loader, resumed, parts.learner.process_group)
        most = budget.updates or (math.inf if budget.seconds else max(parts.learner.updates // 2, _FEWEST_HEAD_UPDATES))

        def may_go_on() -> bool:
            self._show(f"learning the reward and a policy, {learner.updates:,} updates")
            has_time = not learner.updates or self._seconds_left() > 0
            return has_time and learner.updates < most and not parts.interrupts.received

        try:
            for steps in map(parts.env_spec.steps_of, self._episodes):
                loader.add(steps, lambda steps=steps: steps)  # type: ignore[misc]
            while may_go_on():
                count = int(min(_UPDATES_PER_BLOCK, most - learner.updates))
                learner.start(count, stopwatch, lambda done: budget.position(0, done, parts.counters.seconds))
                learner.finish(stopwatch, may_go_on)
            # A better model is of no use with a reward head that has hardly learned.
            is_ready = learner.updates > (min(parts.learner.updates / 2, _USEFUL_HEAD_UPDATES) * (self._mode == "auto"))
            self._save(found._replace(is_chosen=is_ready), learner if learner.updates else None)
        finally:
            learner.close()

    def _remembering(self, episodes: Iterable[Episode]) -> Iterable[Episode]:
        for episode in episodes:
            self._episodes.append(episode)
            yield episode

    def _effort(self) -> Effort:
        budget, seconds = self._parts.budget, math.inf
        if budget.updates:
            seconds = budget.updates * _SECONDS_PER_UPDATE
        share = _SHARE_WITH_REWARDS if self._agent.spec.has_rewards else _SHARE if self._mode == "auto" else 1.0
        allowed = share * self._seconds_left()

        def may_go_on() -> bool:
            self._show("identifying state-space models")
            return not self._parts.interrupts.received and self._seconds_left() > 0

        if budget.seconds and allowed < seconds:
            return Effort(allowed, by_clock=True, may_go_on=may_go_on)
        return Effort(min(seconds, _SECONDS_WITHOUT_LIMIT), by_clock=False, may_go_on=may_go_on)

    def _seconds_left(self) -> float:
        compiling = self._parts.counters.stopwatch.seconds["compiling"]
        return self._parts.budget.seconds_left - finishing_seconds(self._agent, compiling)

    def _show(self, line: str) -> None:
        budget = self._parts.budget
        if self._progress.is_due:
            self._progress.show(line if budget.seconds is None else f"{line} | {clock(budget.seconds_left)} left")
