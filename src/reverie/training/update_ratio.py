"""The ratio of updates to collected data. Only counters decide, so a run does not depend on the machine's speed."""

import math

from reverie.core import DataNeeds
from reverie.runs.checkpoints import Checkpoint
from reverie.training.learner import Learner

# More would delay the first episode by minutes. For long training on logs, there is `fit`.
_MOST_UPDATES_FOR_PREFILL = 2000
_EARLY_ROWS = 5000


def updates_earned(needs: DataNeeds, episode_number: int, rows_before: float, rows_after: float) -> float:
    """The updates that the run's n-th episode earns. A rate per episode counts the warm-up as one."""
    if needs.updates_per_episode:
        return needs.updates_per_episode if episode_number >= needs.warmup_episodes else 0
    rows_before, rows_after = max(rows_before, needs.warmup_rows), max(rows_after, needs.warmup_rows)
    # A run whose steps are dear stays where each earns much. One whose steps are cheap soon leaves that behind.
    doublings = math.log2((_EARLY_ROWS + rows_after) / (_EARLY_ROWS + rows_before))
    return needs.updates_per_decision * (rows_after - rows_before) + needs.early_updates * doublings


class UpdateRatio:
    """Data earns updates as it enters replay, and the learner spends them. An entry is an episode or a piece of one."""

    def __init__(self, learner: Learner, checkpoint: Checkpoint | None) -> None:
        self._learner, self._needs = learner, learner.needs
        self.envs = learner.agent.settings.env.envs * learner.process_group.size
        # Unrolls are not stored, so a resume has nothing to spend their updates on.
        self._owed = checkpoint.updates_owed if checkpoint and not self._needs.unroll else 0.0
        self._entries = self._prefilled = self._rows = 0

    @property
    def owed(self) -> float:
        return self._owed

    @property
    def is_due(self) -> bool:
        return self._learner.is_warm and self._owed >= 1

    def earn(self) -> None:
        """Add the updates for what has entered replay since the last call."""
        self._owed += self._count_new_entries()

    def earn_for_unrolls(self, batches: int) -> None:
        self._owed += batches

    def earn_for_prefill(self, new_logs: int) -> None:
        """Only the last `new_logs` entries earn. Rank 0 alone knows which are new, so its count holds for all."""
        self._prefilled = len(self._learner.loader)
        earned = min(self._count_new_entries(first=self._prefilled - new_logs), _MOST_UPDATES_FOR_PREFILL)
        self._owed += self._learner.process_group.all_gather(float(earned))[0].item()

    def resume(self, unsaved: list[int]) -> None:
        """Replay has been refilled. `unsaved` holds the first entry of each episode newer than the checkpoint."""
        # Only the last episode of each environment, or the warm-up, earns again, so that no burst of updates follows.
        first = min(unsaved[-max(self.envs, self._needs.warmup_episodes) :], default=len(self._learner.loader))
        self._owed = max(self._owed, self._count_new_entries(first))

    def spend(self, updates: int) -> None:
        self._owed = max(self._owed - updates, 0.0)

    @property
    def overlaps(self) -> bool:
        """Whether collecting goes on during updates. A lone environment may be hardware, which must not wait."""
        is_per_decision = self._needs.updates_per_decision > 0 and not self._needs.updates_per_episode
        return is_per_decision and self.envs > self._learner.process_group.size

    @property
    def backlog(self) -> float:
        """The updates owed beyond those of the last episode in each environment, which can wait for the next ones."""
        if not self.overlaps:
            return self._owed
        newest = min(self.envs * (self._needs.episodes_per_trial or 1), self._entries - self._prefilled)
        rows = sum(self._learner.loader.lengths[self._entries - newest :]) - newest
        return self._owed - self._earned(self._rows - rows, self._rows)

    def decisions_beside(self, updates: int) -> float:
        """How many decisions to collect during these updates: enough to earn them back, less the backlog."""
        if not self.overlaps:
            return 0
        return (updates - max(self.backlog, 0)) / self._earned(self._rows, self._rows + 1)

    def forecast(self, rows: float, growth: float) -> float:
        """The updates owed after so many more rows, which are `growth` times as many as the run has collected."""
        episodes = growth * (self._entries - self._prefilled) if self._needs.updates_per_episode else 1
        unrolls = rows / (self._needs.unroll * self.envs) if self._needs.unroll else 0
        return self._owed + episodes * self._earned(self._rows, self._rows + rows) + unrolls

    def _earned(self, rows_before: float, rows_after: float) -> float:
        return updates_earned(self._needs, self._entries - self._prefilled, rows_before, rows_after)

    def _count_new_entries(self, first: int = 0) -> float:
        """Returns the updates that they earn, from the entry `first` on."""
        needs, earned = self._needs, 0.0
        for length in self._learner.loader.lengths[self._entries :]:
            before, self._rows, self._entries = self._rows, self._rows + length - 1, self._entries + 1
            if self._entries > first:
                pretraining = needs.pretrain_updates if self._entries == needs.warmup_episodes else 0
                earned += updates_earned(needs, self._entries, before, self._rows) + pretraining
        return earned
