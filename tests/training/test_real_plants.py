import signal
import time

import numpy as np
import pytest
from helpers import train_small
from rigs import Valve

import reverie
from reverie import ReverieError
from reverie.cli.main import main
from reverie.runtime import compiled

LIMITED = {"max_action_change": 5, "rest_action": (10, -1)}


def watch_for_work(valve, monkeypatch):
    """What the plant last got, whenever the run begins or ends compiling or an update."""
    held = []

    def watched(function):
        def call(*arguments):
            held.extend(valve.got[-1:])
            result = function(*arguments)
            held.extend(valve.got[-1:])
            return result

        call.lower = getattr(function, "lower", None)
        return call

    for name in ("update", "compile_update", "compile_acting"):
        monkeypatch.setattr(compiled, name, watched(getattr(compiled, name)))
    return held


def assert_gentle(valve):
    assert np.abs(np.diff([10, *valve.commands])).max() <= 5 and valve.commands[-1] == 10


@pytest.fixture(scope="module")
def limited_run(tmp_path_factory, no_reports):
    valve = Valve(length=24)
    with pytest.MonkeyPatch.context() as monkeypatch:
        held = watch_for_work(valve, monkeypatch)
        return train_small(tmp_path_factory.mktemp("real"), valve, steps=130, test_every=12, **LIMITED), valve, held


def test_a_plant_rests_while_the_run_compiles_learns_and_ends(limited_run):
    agent, valve, held = limited_run
    assert_gentle(valve)
    assert len(held) > 40 and set(held) == {10}
    assert agent.steps == 132 and len(reverie.read_episodes(agent.run / "test_episodes")) > 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGHUP, "twice", "error"])
def test_any_stop_brings_a_plant_to_rest_and_keeps_its_steps(stop, tmp_path):
    valve = Valve(length=24)

    def on_step():
        if len(valve.commands) == 17 and stop == "error":
            valve.state[0] = np.nan
        elif len(valve.commands) == 17:
            signal.raise_signal(signal.SIGINT if stop == "twice" else stop)
        elif len(valve.commands) == 22 and stop == "twice":
            time.sleep(0.6)
            signal.raise_signal(signal.SIGINT)

    valve.on_step, leaving = on_step, None
    # The tests may have been started by nohup.
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        train_small(tmp_path, valve, steps=24, **LIMITED)
    except BaseException as error:
        leaving = type(error)
    signal.signal(signal.SIGHUP, inherited)
    assert leaving == {signal.SIGHUP: SystemExit, "twice": KeyboardInterrupt, "error": ReverieError}.get(stop)
    assert_gentle(valve)
    (episode,) = reverie.read_episodes(tmp_path)
    assert episode.is_partial and episode.actions[:, 0].tolist() == valve.commands[: 16 if stop == "error" else 20 : 4]


def test_an_on_policy_agent_learns_only_between_a_plants_episodes(tmp_path, monkeypatch):
    valve = Valve(length=20)
    held = watch_for_work(valve, monkeypatch)
    reverie.train(valve, preset="ppo", unroll=8, hidden_size=8, steps=60, test_every=0, out=tmp_path)
    assert len(held) > 12 and set(held) == {None}
    assert [each.steps for each in reverie.read_episodes(tmp_path)] == [20] * 3 and len(valve.commands) == 60


def test_a_plant_that_never_ends_is_cut_ever_later_to_learn(limited_run, tmp_path, monkeypatch):
    valve = Valve(length=10**9)
    held = watch_for_work(valve, monkeypatch)
    train_small(tmp_path, valve, steps=2400, test_every=0, updates_per_decision=0.05, **LIMITED)
    assert [len(each) for each in reverie.read_episodes(tmp_path)] == [200, 300, 100]
    assert len(held) > 60 and set(held) == {10}


def test_the_flag_makes_one_copy_for_training_and_for_eval(limited_run, tmp_path, monkeypatch, capsys):
    made, start = [], Valve.__init__
    monkeypatch.setattr(Valve, "__init__", lambda self, **keywords: (start(self, **keywords), made.append(self))[0])
    train_small(tmp_path, "rigs:Valve", steps=28, hardware=True, envs=1, **LIMITED)
    main(["eval", str(tmp_path), "--episodes", "3"])
    assert len(made) == 2 and capsys.readouterr().err.count("brought to rest at 10, -1") == 2
    for valve in made:
        assert_gentle(valve)
        assert valve.closed


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"hardware": True, "envs": 2}, "hardware is one copy"), ({"rest_action": (0, -1)}, "set hardware")],
)
def test_settings_that_contradict_a_real_plant_are_refused(changes, words, tmp_path):
    with pytest.raises(ReverieError, match=words):
        train_small(tmp_path, steps=7, **changes)


def test_handing_back_from_manual_control_makes_no_jump(limited_run):
    policy, manual = limited_run[0].policy(), np.float32([90, -3])
    np.testing.assert_array_equal(policy.act(np.zeros(3), applied=manual), manual)
    # Some of these fall within a decision's repeat.
    for level in (80, 20, 20, 95, 3, 60, 60, 60, 60):
        assert abs(policy.act(np.zeros(3), applied=[level, -2])[0] - level) <= 5
    assert 95 <= policy.act(np.zeros(3), applied=[150, -2])[0] <= 100
    for fault in (np.nan, -9999):
        with pytest.raises(ReverieError, match="is no action"):
            policy.act(np.zeros(3), applied=[fault, 0])


def test_the_belief_gets_the_mean_of_what_was_applied(limited_run, monkeypatch):
    policy, arrivals = limited_run[0].policy(), []
    monkeypatch.setattr(compiled.Actor, "act", lambda _, state, step: arrivals.append(step.action) or 0 * step.action)
    for applied in (None, [0, -3], [0, -3], [100, -3], [0, -3]):
        policy.act(np.zeros(3), applied=applied)
    assert np.concatenate(arrivals).tolist() == [[0, 0], [-0.5, -1]]
