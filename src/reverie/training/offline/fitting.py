"""One call to `fit`: open or start the run, load the logs, and learn from them."""

import contextlib
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from reverie.datasets.conforming.episodes import conform_episode
from reverie.datasets.reading import Recordings
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.evaluation.holdout import Validator, remove_held_out
from reverie.inference.snapshot import Snapshot
from reverie.names import counted
from reverie.nn.naming import with_arrays
from reverie.runs.checkpoints import CheckpointFolder, Test
from reverie.runs.config import RunConfig
from reverie.runs.progress import Progress, clock
from reverie.settings.shares import on_mesh
from reverie.setup.opening import open_run
from reverie.setup.probing import env_spec_of
from reverie.training.finishing import finish, finishing_seconds
from reverie.training.offline.fit_request import FitRequest
from reverie.training.offline.identifying import summary_of
from reverie.training.offline.provenance import Provenance, Segments
from reverie.training.offline.state_space_fit import StateSpaceFit
from reverie.training.parts import Call, Checkpointer, RunParts

_UPDATES_PER_CHECK, _UPDATES_PER_BLOCK = 50, 10
# With no limit, a fit ends when it has gone this long, and half of its length, without a new best.
_PATIENCE = 1000


def fit_in(call: Call, request: FitRequest) -> Snapshot:
    folder, budget, process_group = call.folder, call.budget, call.process_group
    if request.options.get("holdout") == 0 and not budget.has_limit:
        raise ReverieError("With holdout=0, nothing tells a fit when to end. Give minutes or updates.")
    if request.options.get("rescan_seconds") and process_group.size > 1:
        raise ReverieError("rescan_seconds has no effect, as several processes read the logs only once. Leave it out.")
    with contextlib.ExitStack() as cleanup:
        config, episodes = open_run(folder, cleanup, request.describe, budget, process_group), request.episodes
        settings, env_spec = on_mesh(config.settings, process_group.mesh), env_spec_of(folder, config)
        provenance = Provenance(folder, config)
        checkpoint, new = CheckpointFolder(folder.checkpoints).latest(), provenance.check(episodes, env_spec)
        is_done = checkpoint and budget.updates and checkpoint.updates >= budget.updates
        if checkpoint and is_done and (rows := provenance.rows_beyond(checkpoint, new)):
            raise ReverieError(
                f"These logs have {rows:,} new rows, but this run has already made its "
                f"{budget.updates:,} updates. Raise updates, so that it learns from them."
            )
        if not is_done:
            provenance.add(new)
        process_group.wait()
        if process_group.is_rank_zero and provenance.known:
            provenance.write()
        if is_done:
            process_group.say(f"This run has already made its {budget.updates:,} updates. Raise updates to go on.")
        else:
            parts = RunParts(call, replace(config, settings=settings), checkpoint, request.pretrained)
            cleanup.callback(parts.close)
            fit = _Fit(parts, episodes, provenance)
            fit.take(range(len(episodes)))
            if not process_group.any(call.interrupts.received):
                found = fit.counters.episodes, fit.counters.decisions, fit.learner.updates
                process_group.check_agrees("its logs", found)
            fit.announce(call, config)
            fit.run(has_new_data=bool(new))
        held_out = provenance.held_out

        def learned_from() -> Iterable[Episode]:
            return (part for each in episodes for part in remove_held_out(held_out, conform_episode(env_spec, each)))

        with process_group.rank_zero_first():
            return finish(folder, learned_from) if process_group.is_rank_zero else Snapshot.load(folder)


class _Fit:
    def __init__(self, parts: RunParts, logs: Sequence[Episode], known: Provenance) -> None:
        self.episodes, self.provenance, self.interrupts, self.budget = logs, known, parts.interrupts, parts.budget
        self.env_spec, self.learner, self.replay = parts.env_spec, parts.learner, parts.replay
        self.counters, self.logger, self.checkpointer = parts.counters, parts.logger, Checkpointer(parts)
        self.best_ratio, self.best_updates = math.inf, 0
        self._grew_at = 0
        """The update at which the data last grew."""
        self._validator: Validator | None = None
        self._parts, self._reserve = parts, 0.0
        self._progress, self._last_scan = Progress(), time.monotonic()

    def take(self, indices: range) -> None:
        with self.counters.stopwatch.timing("reading"):
            self.replay.words.admit(part for index in indices for part in self._for_training(index))
            for index in indices:
                if self.interrupts.received:
                    return
                for part, episode in enumerate(self._for_training(index)):
                    self.counters.add_episode(episode)
                    self.replay.add_episode(episode, partial(self._reread, index, part))

    def announce(self, call: Call, config: RunConfig) -> None:
        held, settings = sum(map(len, self.provenance.held_out)), self.learner.agent.settings
        facts = self.env_spec.describe(has_env=False) | config.facts
        facts["data"] = f"{self.counters.decisions:,} rows to learn from, and {held:,} rows held out"
        for line in self.episodes.notes.lines() if isinstance(self.episodes, Recordings) else ():
            call.process_group.say(line)
        call.announce(f"Fitting {config.env_name} with the {config.preset} preset", facts, settings)

    def run(self, has_new_data: bool) -> None:
        learner, say = self.learner, self.learner.process_group.say
        if not len(learner.loader) and not self.interrupts.received:
            raise ReverieError("These logs hold only what this run holds out. Give the logs that it was fitted to.")
        self._grew_at = learner.updates if has_new_data else 0
        rival = StateSpaceFit(self._parts, self.provenance, self._progress)
        with self.checkpointer.saving_at_exit(), contextlib.closing(self._progress):
            rival.identify(part for index in range(len(self.episodes)) for part in self._for_training(index))
            self._choose_best_again()
            if not rival.is_certain:
                self._reserve = rival.seconds_needed()
                self._train()
            rival.choose()
            if not rival.is_chosen:
                self._reserve = 0.0
                self._train()
        verb = "Interrupted, and saved" if self.interrupts.received else "Saved"
        say(f"{verb} after {counted(learner.updates, 'update')}")
        if self.best_updates and not rival.is_chosen:
            say(
                f"The best checkpoint is that of update {self.best_updates:,}. On held-out data its error is "
                f"{self.best_ratio:.3g} times that of repeating the last value."
            )
        if rival.found:
            say(summary_of(rival.found))

    def _train(self) -> None:
        learner, stopwatch, checked = self.learner, self.counters.stopwatch, self.learner.updates
        while learner.process_group.all(self._may_go_on()):
            left = (self.budget.updates or math.inf) - learner.updates
            count = min(left, _UPDATES_PER_BLOCK - learner.updates % _UPDATES_PER_BLOCK) if learner.updates else 1
            learner.start(int(count), stopwatch, lambda done: self.budget.position(0, done, self.counters.seconds))
            learner.finish(stopwatch, self._may_go_on)
            if learner.updates % _UPDATES_PER_CHECK == 0:
                self._check()
                checked = learner.updates
            self._rescan()
            self.checkpointer.save_if_due()
        if learner.updates > checked:
            self._check()

    def _for_training(self, index: int) -> list[Episode]:
        return remove_held_out(self.provenance.held_out, conform_episode(self.env_spec, self.episodes[index]))

    def _reread(self, index: int, part: int) -> Episode:
        return self._for_training(index)[part]

    def _choose_best_again(self) -> None:
        """If the held-out data has changed, score the old best checkpoint and the present weights on it anew."""
        learner, held_out, basis = self.learner, self.provenance.held_out, self.provenance.basis
        if not held_out:
            return
        self._validator = Validator(held_out, self.env_spec, learner.agent.settings, basis)
        best = self.checkpointer.folder.best()
        learner.process_group.wait()
        if not (best and best.test and best.score is not None):
            return
        self.best_ratio, self.best_updates = -best.score, best.updates
        if best.test.basis != basis:
            self.best_ratio = self._validator.error_ratio(learner.agent, with_arrays(learner.state, best.arrays))
            if learner.process_group.is_rank_zero:
                test = Test(best.updates, [-self.best_ratio], basis)
                arrays = {name: each for name, each in best.arrays.items() if not name.startswith("doubt/")}
                self.checkpointer.folder.rewrite(replace(best, arrays=arrays, score=-self.best_ratio, test=test))
            self._check()

    def _check(self) -> None:
        learner, checkpointer, metrics = self.learner, self.checkpointer, self.learner.take_metrics()
        if self._validator:
            with self.counters.stopwatch.timing("testing"):
                ratio = self._validator.error_ratio(learner.agent, learner.stored_state)
            metrics["held_out/error_ratio"] = ratio
            is_new_basis = not checkpointer.last_test or checkpointer.last_test.basis != self._validator.basis
            checkpointer.last_test = Test(learner.updates, [-ratio], self._validator.basis)
            if ratio < self.best_ratio:
                self.best_ratio, self.best_updates = ratio, learner.updates
            if is_new_basis or self.best_updates == learner.updates:
                checkpointer.save()
        self.logger.log(metrics)

    def _rescan(self) -> None:
        every = self.learner.agent.settings.data.rescan_seconds if self.learner.process_group.size == 1 else 0
        if isinstance(self.episodes, Recordings) and every and time.monotonic() - self._last_scan >= every:
            known, held = len(self.episodes), len(self.provenance.held_out)
            if new := self.episodes.rescan():
                self.provenance.add(Segments(new, self.env_spec))
                self.provenance.write()
                self.take(range(known, len(self.episodes)))
                self._grew_at = self.learner.updates
            if len(self.provenance.held_out) > held:
                self._choose_best_again()
            self._last_scan = time.monotonic()

    def _may_go_on(self) -> bool:
        budget, updates = self.budget, self.learner.updates
        if self._progress.is_due and self.learner.process_group.is_rank_zero:
            line = f"{updates:,}/{budget.updates:,} updates" if budget.updates else counted(updates, "update")
            if self.best_updates:
                line += f" | best held-out error {self.best_ratio:.3g}"
            self._progress.show(line if budget.seconds is None else f"{line} | {clock(budget.seconds_left)} left")
        if self.interrupts.received or self.logger.stop_was_asked or (budget.updates and updates >= budget.updates):
            return False
        if not budget.has_limit:
            return updates - max(self.best_updates, self._grew_at) < max(_PATIENCE, updates // 2)
        reserve = finishing_seconds(self.learner.agent, self.counters.stopwatch.seconds["compiling"])
        return not updates or budget.seconds_left > reserve + self._reserve
