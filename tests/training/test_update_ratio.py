"""How many updates data earns, with no agent or environment."""

from types import SimpleNamespace

from reverie.core import DataNeeds
from reverie.distributed.process_group import ProcessGroup
from reverie.settings import Settings
from reverie.settings.options import with_values
from reverie.training.update_ratio import UpdateRatio


class Replay:
    def __init__(self):
        self.lengths = []

    def __len__(self):
        return len(self.lengths)

    def add(self, *decisions):
        self.lengths += [each + 1 for each in decisions]


def ratio_and_replay(owed=0.0, envs=1, **needs):
    learner = SimpleNamespace(
        agent=SimpleNamespace(settings=with_values(Settings(), {"envs": envs})),
        needs=DataNeeds(batch_size=1, window=2, **needs),
        loader=Replay(),
        process_group=ProcessGroup(),
    )
    return UpdateRatio(learner, SimpleNamespace(updates_owed=owed)), learner.loader


def test_each_decision_earns_once_and_spending_leaves_no_debt():
    ratio, replay = ratio_and_replay(updates_per_decision=0.5)
    replay.add(10, 5)
    ratio.earn()
    ratio.earn()
    ratio.spend(7)
    assert ratio.owed == 0.5
    ratio.spend(1)
    assert ratio.owed == 0


def test_a_rate_per_episode_counts_the_warm_up_as_one():
    ratio, replay = ratio_and_replay(updates_per_episode=30, warmup_episodes=3, pretrain_updates=100)
    replay.add(10, 10, 10, 10)
    ratio.earn()
    assert ratio.owed == 100 + 2 * 30


def test_only_new_logs_earn_and_only_up_to_a_limit():
    for logs, earned in [((50, 20), 20), ((50, 10**6), 2000)]:
        ratio, replay = ratio_and_replay(updates_per_decision=1)
        replay.add(*logs)
        ratio.earn_for_prefill(new_logs=1)
        assert ratio.owed == earned


def test_a_resume_owes_the_larger_of_what_was_saved_and_what_was_lost():
    for saved, owed in [(3.0, 7), (9.0, 9)]:
        ratio, replay = ratio_and_replay(saved, updates_per_decision=1)
        replay.add(100, 7)
        ratio.resume(unsaved=[0, 1])
        assert ratio.owed == owed


def test_the_last_episode_of_each_environment_is_no_backlog():
    ratio, replay = ratio_and_replay(envs=2, updates_per_decision=0.5)
    replay.add(8, 10, 10)
    ratio.earn()
    assert (ratio.owed, ratio.backlog, ratio.decisions_beside(10)) == (14, 4, 12)
