"""x' = x + a, written as each tool writes it, must come back as it was."""

import json
import sys
import warnings

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reverie
from reverie import ReverieError
from reverie.cli.main import main
from reverie.datasets import detection, reading
from reverie.datasets.reading import read_data
from reverie.datasets.storage.episode_folder import EpisodeFolder

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ZERO_ID = "0" * 22


def walks(lengths=(5, 7, 3), seed=0):
    """The first episode terminates. Halves, so that float16 is exact; the reward is 2a + 1."""
    rng, episodes = np.random.default_rng(seed), []
    for number, length in enumerate(lengths):
        actions = rng.choice([-1, -0.5, 0.5, 1], (length, 2)).astype(np.float32)
        states = np.cumsum(np.vstack([rng.integers(-50, 50, (1, 2)), actions]), axis=0, dtype=np.float32)
        parts = {"actions": actions, "rewards": 2 * actions[:, 0] + 1, "terminated": number == 0}
        episodes.append(reverie.Episode(observations={"state": states}, **parts))
    return episodes


def arriving(episode):
    rows = np.arange(len(episode) + 1)
    terminal = (rows == len(episode)) & episode.terminated
    return {
        "position": episode.observations["state"],
        "action": np.insert(episode.actions, 0, 0, axis=0),
        "reward": np.insert(episode.rewards, 0, 0),
        "discount": 1.0 - terminal,
        "is_first": rows == 0,
        "is_last": rows == len(episode),
        "is_terminal": terminal,
    }


def leaving(episodes):
    def joined(part):
        return np.concatenate([part(each) for each in episodes])

    last = joined(lambda each: np.arange(len(each)) == len(each) - 1)
    terminals = last & joined(lambda each: np.full(len(each), each.terminated))
    return {
        "observations": joined(lambda each: each.observations["state"][:-1]),
        "next_observations": joined(lambda each: each.observations["state"][1:]),
        "actions": joined(lambda each: each.actions),
        "rewards": joined(lambda each: each.rewards),
        "terminals": terminals,
        "timeouts": last & ~terminals,
    }


def only(arrays, *keys):
    return {key: arrays[key] for key in keys}


def one_file_each(arrays_of):
    def write(folder, episodes):
        for number, episode in enumerate(episodes):
            np.savez_compressed(folder / f"episode-{number + 9}.npz", **arrays_of(arriving(episode)))

    return write


planet = one_file_each(lambda rows: only(rows, "position", "action", "reward"))
dreamer = one_file_each(
    lambda rows: {key: rows[key].astype(np.float16) for key in ("position", "action", "reward", "discount")}
)
dreamer_v2 = one_file_each(lambda rows: rows | {"log_entropy": rows["reward"]})
dreamer_torch = one_file_each(
    lambda rows: {key: each.reshape(len(each), -1) for key, each in rows.items()} | {"logprob": rows["reward"]}
)
early_planet = one_file_each(
    lambda rows: {"position": rows["position"][:-1]} | {key: rows[key][1:] for key in ("action", "reward", "discount")}
)
exorl = one_file_each(
    lambda rows: (
        {"observation": rows["position"], "physics": -rows["position"], "action": rows["action"]}
        | {key: rows[key][:, None] for key in ("reward", "discount")}
    )
)


def own(folder, episodes):
    for episode in episodes:
        EpisodeFolder(folder).add(episode)


def chunks(folder, episodes, size=4):
    rows = [arriving(each) | {"action": np.vstack([each.actions, [[0, 0]]]).astype(np.float32)} for each in episodes]
    stream = {key: np.concatenate([each[key] for each in rows]) for key in rows[0] if key != "discount"}
    stream |= {"stepid": np.zeros((len(stream["reward"]), 20), np.uint8), "dyn/deter": stream["position"]}
    for start in range(0, len(stream["reward"]), size):
        part = {key: each[start : start + size] for key, each in stream.items()}
        length, is_final = len(part["reward"]), start + size >= len(stream["reward"])
        with_tail = {key: np.concatenate([each, np.ones_like(each[:1])]) for key, each in part.items()}
        # Names sort against the order of the chain.
        name = f"T-{999 - start:x>22}-{ZERO_ID if is_final else f'{999 - start - size:x>22}'}-{length}.npz"
        np.savez(folder / name, **with_tail)


def stable_baselines(folder, episodes):
    flat = leaving(episodes)
    starts = np.roll(flat["terminals"] | flat["timeouts"], 1)
    parts = only(flat, "actions", "rewards") | {"episode_returns": np.zeros(len(episodes))}
    np.savez_compressed(folder / "expert.npz", obs=flat["observations"], episode_starts=starts, **parts)


def imitation(folder, episodes):
    flat = leaving(episodes)
    np.savez_compressed(
        folder / "final.npz",
        obs=np.asfortranarray(np.concatenate([each.observations["state"] for each in episodes])),
        acts=flat["actions"],
        rews=flat["rewards"],
        infos=np.array([{}] * len(flat["rewards"])),
        indices=np.cumsum([len(each) for each in episodes])[:-1],
        terminal=[each.terminated for each in episodes],
    )


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def d4rl(*absent):
    def write(folder, episodes):
        arrays = {key: rows for key, rows in leaving(episodes).items() if key not in absent}
        save_hdf5(folder / "log.anything", arrays | {"infos/qpos": arrays["observations"], "metadata/by": "me"})

    return write


def minari(last_observation=True, observed=lambda state: state, space=None):
    def write(folder, episodes):
        from gymnasium.spaces import Box
        from minari.data_collector import EpisodeBuffer
        from minari.dataset.minari_storage import MinariStorage

        storage = MinariStorage.new(folder / "data", space or Box(-99, 99, (2,)), Box(-2, 2, (2,)))
        for each in episodes:
            flat = leaving([each])
            states = observed(each.observations["state"][: len(each) + last_observation])
            ends = {"terminations": flat["terminals"], "truncations": flat["timeouts"]}
            storage.update_episodes([EpisodeBuffer(observations=states, **only(flat, "actions", "rewards"), **ends)])

    return write


# The writer, words in the format's name, observations lost from each episode, and whether terminations are recorded.
WRITERS = {
    "own": (own, "Reverie", 0, True),
    "planet": (planet, "PlaNet", 0, False),
    "early planet": (early_planet, "early PlaNet", 1, True),
    "dreamer": (dreamer, "Dreamer v1", 0, True),
    "dreamer v2": (dreamer_v2, "DreamerV2", 0, True),
    "dreamerv3-torch": (dreamer_torch, "torch", 0, True),
    "dreamer v3": (chunks, "chunks", 0, True),
    "exorl": (exorl, "ExORL", 0, True),
    "stable baselines": (stable_baselines, "Stable Baselines", 1, False),
    "imitation": (imitation, "imitation", 0, True),
    "d4rl": (d4rl(), "D4RL", 0, True),
    "d4rl without timeouts": (d4rl("timeouts"), "D4RL", 0, True),
    "d4rl without next": (d4rl("next_observations"), "D4RL", 1, True),
    "minari": (minari(), "Minari", 0, True),
    "minari without last": (minari(last_observation=False), "Minari", 1, True),
}


def assert_same(read, written, lost=0):
    assert len(read) == len(written)
    for got, truth in zip(read, written, strict=True):
        steps, states = len(truth) - lost * (not got.terminated), truth.observations["state"]
        assert got.lacks_last_observation == (lost and got.terminated)
        seen = np.minimum(np.arange(steps + 1), len(truth) - lost)
        np.testing.assert_equal(got.observations, {"state": states[seen]})
        np.testing.assert_array_equal(got.actions, truth.actions[:steps], strict=True)
        np.testing.assert_array_equal(got.rewards, truth.rewards[:steps], strict=True)


@pytest.mark.parametrize("held_bytes", [0, 2**20], ids=["lazy", "held"])
@pytest.mark.parametrize(("write", "name", "lost", "has_ends"), WRITERS.values(), ids=WRITERS)
def test_every_format_gives_back_what_was_written(write, name, lost, has_ends, held_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MOST_HELD_BYTES", held_bytes)
    write(tmp_path, walks())
    read = reverie.read_episodes(tmp_path)
    assert_same(read[::-1], walks()[::-1], lost)
    assert [each.terminated for each in read] == [has_ends, False, False]
    assert name in next(iter(read.notes.formats))
    assert any("last action" in each for each in read.notes.dropped) == bool(lost)
    assert not read.rescan()


@given(lengths=st.lists(st.integers(1, 6), min_size=1, max_size=4), size=st.integers(2, 9))
def test_episodes_run_through_chunks_of_any_size(tmp_path_factory, lengths, size):
    folder = tmp_path_factory.mktemp("chunks")
    chunks(folder, walks(lengths), size)
    assert_same(reverie.read_episodes(folder), walks(lengths))


def test_chunks_that_arrive_later_continue_the_episode(tmp_path):
    chunks(tmp_path, walks([9]))
    _, *later = sorted(tmp_path.iterdir(), reverse=True)
    hidden = [path.rename(path.with_name("." + path.name)) for path in later]
    recordings = read_data(tmp_path)
    for path in hidden:
        path.rename(path.with_name(path.name[1:]))
    assert (len(recordings.rescan()), recordings.lengths) == (1, [3, 6])
    np.testing.assert_equal(np.concatenate([each.actions for each in recordings]), walks([9])[0].actions)


FRAMES = np.random.default_rng(0).integers(256, size=(6, 16, 24, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (FRAMES, FRAMES),
        (FRAMES.transpose(0, 3, 1, 2), FRAMES),
        (FRAMES[..., 0], FRAMES[..., :1]),
        (FRAMES / np.float32(255), FRAMES),
        (FRAMES.astype(np.float16), FRAMES),
        (FRAMES.transpose(0, 3, 1, 2)[..., None], FRAMES),
    ],
    ids=["plain", "channels first", "grey", "unit floats", "floats to 255", "stacked"],
)
def test_pictures_come_out_as_bytes_with_channels_last(saved, expected, tmp_path):
    np.savez(tmp_path / "one.npz", pixels=saved, **only(arriving(walks()[0]), "action", "reward"))
    np.testing.assert_array_equal(reverie.read_episodes(tmp_path)[0].observations["image"], expected, strict=True)


def test_a_grid_of_codes_is_no_picture_and_choices_stay_integers(tmp_path):
    grid = np.ones((4, 5, 5, 5), np.uint8)
    np.savez(tmp_path / "one.npz", observations=grid, actions=np.array([-1, 0, 1], np.int16))
    (episode,) = reverie.read_episodes(tmp_path)
    assert (episode.observations["state"].shape, episode.rewards) == (grid.shape, None)
    np.testing.assert_array_equal(episode.actions, np.array([-1, 0, 1], np.int16), strict=True)


def test_drq_gives_the_newest_frame_of_each_stack(tmp_path):
    rows, planes = arriving(walks()[0]), FRAMES.transpose(0, 3, 1, 2)
    stacks = np.concatenate([np.roll(planes, age, axis=0) for age in (2, 1, 0)], axis=1)
    scalars = {key: rows[key][:, None] for key in ("reward", "discount")}
    np.savez(tmp_path / "one.npz", observation=stacks, action=rows["action"], **scalars)
    np.testing.assert_equal(reverie.read_episodes(tmp_path)[0].observations, {"image": FRAMES})


def test_keys_are_chosen_by_name(tmp_path):
    exorl(tmp_path, walks())
    state = walks()[0].observations["state"]
    episode = reverie.read_episodes(tmp_path, observations="physics", disturbances="observation")[0]
    np.testing.assert_equal((episode.observations, episode.disturbances), ({"physics": -state}, {"observation": state}))
    for name in ("observation", "state"):
        np.testing.assert_equal(reverie.read_episodes(tmp_path, observations=name)[0].observations, {"state": state})
    with pytest.raises(ReverieError, match=r"no observation 'speed'.*physics"):
        reverie.read_episodes(tmp_path, observations="speed")


def test_nested_observations_are_named_by_their_keys(tmp_path):
    from gymnasium.spaces import Box, Dict

    flat, state = leaving(walks()), walks()[0].observations["state"]
    nested = {f"{group}/arm/{key}": flat[group] for group in ("observations", "next_observations") for key in "xy"}
    save_hdf5(tmp_path / "log.h5", nested | only(flat, "actions", "timeouts"))
    space = Dict(arm=Dict(x=Box(-99, 99, (2,)), y=Box(-99, 99, (2,))))
    minari(observed=lambda rows: {"arm": {"x": rows, "y": rows}}, space=space)(tmp_path, walks())
    for source in ("log.h5", "data/main_data.hdf5"):
        read = reverie.read_episodes(tmp_path / source)
        np.testing.assert_equal(read[0].observations, {"arm.x": state, "arm.y": state})


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [((3, 7, 7), [True, False, False]), ((3, 7), [True, True]), ((50,), [False])],
    ids=["recurs", "once", "round"],
)
def test_a_time_limit_that_is_marked_as_terminal_is_no_termination(lengths, expected, tmp_path):
    dreamer(tmp_path, [reverie.Episode(**vars(each) | {"terminated": True}) for each in walks(lengths)])
    assert [each.terminated for each in reverie.read_episodes(tmp_path)] == expected


@pytest.mark.parametrize(
    "option",
    [{"actions": "a"}, {"reward": "r"}, {"episode": "e"}, {"time": "t"}, {"resample": 1}, {"episode_length": 3}],
)
def test_an_option_that_does_not_apply_is_refused(option, tmp_path):
    dreamer(tmp_path, walks())
    with pytest.raises(ReverieError, match=f"{next(iter(option))} .*does not apply"):
        reverie.read_episodes(tmp_path, **option)


def test_needed_pickles_are_refused_unopened(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.savez(tmp_path / "one.npz", **leaving(walks()) | {"observations": np.array([Trap()] * 15)})
    with pytest.raises(ReverieError, match="'observations' is pickled"):
        reverie.read_episodes(tmp_path)
    assert not (tmp_path / "unpickled").exists()


def test_nan_and_oversized_episodes_are_named(tmp_path, monkeypatch):
    flat = leaving(walks())
    flat["rewards"][8] = np.nan
    save_hdf5(tmp_path / "log.h5", flat)
    with pytest.raises(ReverieError, match=r"log\.h5: 'rewards' holds NaN or infinity at row 8"):
        reverie.read_episodes(tmp_path)
    monkeypatch.setattr(detection, "MOST_EPISODE_BYTES", 50)
    with pytest.raises(ReverieError, match=r"limit.*episode_length"):
        reverie.read_episodes(tmp_path)


@pytest.mark.parametrize(
    ("write", "module", "extra"), [(d4rl(), "h5py", "h5py"), (minari(), "minari.dataset.minari_storage", "'minari")]
)
def test_a_missing_extra_is_named(write, module, extra, tmp_path, monkeypatch):
    write(tmp_path, walks())
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ReverieError, match=f"pip install {extra}"):
        reverie.read_episodes(tmp_path)


@given(
    write=st.sampled_from([own, dreamer, chunks, imitation, stable_baselines]),
    place=st.floats(0, 1, exclude_max=True),
    is_cut=st.booleans(),
)
def test_a_damaged_file_never_gives_a_traceback(tmp_path_factory, write, place, is_cut):
    folder = tmp_path_factory.mktemp("damaged")
    write(folder, walks())
    path = min(folder.iterdir())
    content = path.read_bytes()
    at = int(place * len(content))
    path.write_bytes(content[:at] + (b"" if is_cut else b"\xff" * 4 + content[at + 4 :]))
    with warnings.catch_warnings(action="ignore"):
        try:
            for episode in reverie.read_episodes(folder):
                np.testing.assert_equal(np.diff(episode.observations["state"], axis=0), episode.actions)
        except ReverieError as error:
            assert path.name in str(error)


def test_info_says_what_was_read(tmp_path, capsys):
    stable_baselines(tmp_path, walks())
    main(["info", str(tmp_path), "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert (facts["episodes"], facts["steps"], facts["rows"]) == (3, 12, 12)
    assert facts["return_sum"] == sum(each.rewards[:-1].sum() for each in walks())
    assert facts["observations"] == {"state": {"shape": [2], "dtype": "float32"}}
    assert (facts["actions"]["low"], facts["actions"]["high"]) == ([-1, -1], [1, 1])
    main(["info", str(tmp_path)])
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("Stable Baselines", "taken at that row", "last action"))


def test_a_leaving_episode_that_starts_with_zeros_is_aligned_as_the_others_in_its_folder(tmp_path):
    for number, actions in enumerate(([0, 1, 2, 1], [2, 0, 1])):
        states = np.cumsum([0, *actions])
        steps = {"action": actions, "reward": np.zeros(len(actions)), "done": np.arange(len(actions)) == 3}
        np.savez(tmp_path / f"{number}.npz", obs=states[:-1], next_obs=states[1:], **steps)
    episodes = reverie.read_episodes(tmp_path)
    assert [(list(each.observations), each.terminated) for each in episodes] == [(["state"], True), (["state"], False)]
    for each in episodes:
        seen = len(each) - each.lacks_last_observation
        assert np.diff(each.observations["state"])[:seen].tolist() == each.actions[:seen].tolist()


def test_several_episodes_under_the_keys_of_one_are_refused(tmp_path):
    np.savez(tmp_path / "log.npz", obs=np.ones(4), action=np.ones(4), reward=np.ones(4), done=[0, 1, 0, 1])
    with pytest.raises(ReverieError, match="several episodes, the first of which ends at row 1"):
        reverie.read_episodes(tmp_path)


@pytest.mark.parametrize("terminal", ["terminated", "dones"])
def test_a_flat_log_may_mark_its_endings_in_other_words(tmp_path, terminal):
    arrays = leaving(walks())
    flags = {
        terminal: arrays["terminals"] | (arrays["timeouts"] & (terminal == "dones")),
        "truncated": arrays["timeouts"],
    }
    np.savez(tmp_path / "log.npz", **only(arrays, "observations", "actions"), **flags)
    found = [(len(each), each.terminated) for each in reverie.read_episodes(tmp_path)]
    assert found == [(5, True), (6, False), (2, False)]


def test_a_stack_of_episodes_is_not_taken_for_steps_in_silence(tmp_path):
    np.savez(tmp_path / "log.npz", observations=np.ones((4, 11, 3)), actions=np.ones((4, 10, 2)))
    with pytest.warns(UserWarning, match="stacks several episodes"):
        reverie.read_episodes(tmp_path)
