import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from rigs import env_pool_of, random_play
from toys import Dot

from reverie import ReverieError
from reverie.envs.spaces.actions import ActionCodec

SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Discrete(1),
    spaces.MultiDiscrete([2, 3], start=[5, -2]),
    spaces.MultiDiscrete([[2, 3], [4, 1]], dtype=np.int8),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
    spaces.Box(-1, 3, ()),
    spaces.Box(0, 255, (2,), np.uint8),
    spaces.Box(0, 1, (2,), bool),
    spaces.Box(0.1, 0.7, (2, 2), np.float16),
    spaces.Box(np.float32([2, 0]), np.float32([2, 1])),
    spaces.Dict([("z", spaces.Box(0, 100, (2,))), ("a", spaces.Discrete(3, start=7))]),
    spaces.Dict({"0": spaces.Discrete(2), "none": spaces.Box(0, 1, (0,))}),
    spaces.Tuple([spaces.Discrete(2)]),
    spaces.Tuple([spaces.Discrete(2, start=number) for number in range(12)]),
    spaces.Dict(
        arm=spaces.Tuple([spaces.Box(-0.1, 0.3, (2, 1), np.float64), spaces.Dict(grip=spaces.MultiBinary(2))]),
        gear=spaces.MultiDiscrete([3], start=[-1]),
    ),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_decision_gives_a_member_that_reads_back_the_same(space):
    codec, rng = ActionCodec.of_space(space), np.random.default_rng(0)
    assert ActionCodec.from_json(json.loads(json.dumps(codec.to_json()))) == codec
    assert space.contains(codec.member(codec.rest))
    for decision in rng.uniform(-1.3, 1.3, (20, codec.controls.size)).astype(np.float32):
        action = codec.execute(decision)
        assert action.shape == codec.shape and space.contains(codec.member(action))
        (seen,) = codec.to_agent(action[None])
        assert np.all(abs(seen) <= 1)
        np.testing.assert_allclose(codec.execute(seen).astype(float), action.astype(float), atol=1e-4)
        for group in codec.controls.groups:
            assert np.flatnonzero(seen[group]).tolist() == [np.argmax(decision[group])]


def test_each_part_of_a_decision_reaches_its_own_place():
    codec = ActionCodec.of_space(
        spaces.Dict(
            gear=spaces.Discrete(3, start=-1),
            arm=spaces.Tuple([spaces.MultiBinary(1), spaces.Box(0, 100, (2,))]),
        )
    )
    action = codec.execute(np.array([-1, 0.5, 0.1, 0.9, 1, 0, 0]))
    assert action.tolist() == [1, 0, 75, -1]
    np.testing.assert_equal(codec.member(action), {"arm": ([1], [0, 75]), "gear": -1})
    assert codec.to_agent(action[None]).tolist() == [[-1, 0.5, 0, 1, 1, 0, 0]]
    assert codec.describe() == "arm.0: 1 choice in {0..1}; arm.1: 2 in [0, 100]; gear: 1 choice in {-1..1}"


def test_a_choice_can_index_a_list_or_a_dict():
    codec = ActionCodec.of_space(spaces.Discrete(2))
    choice = codec.member(codec.execute(np.array([0.0, 1.0])))
    assert (["left", "right"][choice], {0: "left", 1: "right"}[choice]) == ("right", "right")


@settings(max_examples=100)
@given(
    st.floats(-1e5, 1e5),
    st.floats(1, 1e5),
    st.floats(1e-3, 2),
    st.sampled_from([np.float32, np.float64, np.int64]),
    st.booleans(),
    st.lists(st.floats(-1.5, 1.5), min_size=1, max_size=6),
)
def test_a_rate_limit_is_kept_exactly_and_used_in_full(low, width, share, dtype, is_nested, decisions):
    box, limit = spaces.Box(np.array([low], dtype), np.array([low + width], dtype), dtype=dtype), share * width + 1
    space = spaces.Tuple([box, spaces.Discrete(9)]) if is_nested else box
    codec, free = ActionCodec.of_space(space, (limit,)), ActionCodec.of_space(space)
    assert ActionCodec.from_json(json.loads(json.dumps(codec.to_json()))) == codec
    previous, last = None, float(np.clip(0, box.low[0], box.high[0]))
    for value in decisions:
        decision = np.array([value, *np.arange(9 * is_nested)])
        previous, wanted = codec.execute(decision, previous), free.execute(decision)
        assert space.contains(codec.member(previous)) and abs(float(previous[0]) - last) <= limit * (1 + 1e-9)
        nearest = np.clip(float(wanted[0]), last - limit, last + limit)
        assert previous[0] == pytest.approx(nearest, abs=1 if dtype == np.int64 else 0.05)
        assert previous[1:].tolist() == wanted[1:].tolist(), "choices have no rate"
        last = float(previous[0])


def test_a_rate_limit_is_in_each_actions_units_and_restarts_with_each_episode():
    env_pool = env_pool_of("toys:Additive-v0", {"length": 40}, max_action_change=(5.0, 0.25), envs=1)
    for episode in random_play(env_pool.batch(0, ""), 3):
        changes = np.diff(episode.actions, axis=0, prepend=[[0, -1]])
        np.testing.assert_allclose(abs(changes).max(axis=0), [5, 0.25], rtol=1e-5)


def test_nested_actions_reach_the_environment_and_the_episode_alike():
    env, got = Dot(), []
    env.action_space = SPACES[-1]
    env.step = lambda action: got.append(action) or (env.observe(), 0, len(got) == 5, False, {})
    (episode,) = random_play(env_pool_of(env, action_repeat=1).batch(0, ""), 1)
    assert all(map(env.action_space.contains, got))
    assert episode.actions.tolist() == [[*a["arm"][0].ravel(), *a["arm"][1]["grip"], *a["gear"]] for a in got]


@pytest.mark.parametrize(
    ("space", "change", "words"),
    [
        (spaces.Dict(say=spaces.Text(4)), None, "Text space at 'say'"),
        (spaces.Sequence(spaces.Discrete(2)), None, "Sequence space"),
        (spaces.OneOf([spaces.Discrete(2)]), None, "OneOf space"),
        (spaces.Graph(spaces.Discrete(2), None), None, "Graph space"),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, np.inf, (1,))]), None, "at '1' needs bounds"),
        (spaces.Tuple([spaces.Tuple([]), spaces.Discrete(2)]), None, "empty Tuple at '0'"),
        (spaces.Dict({1: spaces.Discrete(2)}), None, "not text"),
        (spaces.Dict({}), None, "is empty"),
        (spaces.Discrete(10**12), None, "limit is 4,096"),
        (spaces.Discrete(2), (1.0,), "every action is discrete"),
        (spaces.Box(0, 1, (3,)), (1.0, 2.0), "2 numbers for 3"),
        (spaces.Box(0, 9, (1,), np.int64), (0.5,), "whole numbers"),
    ],
)
def test_what_cannot_be_driven_is_refused_by_name(space, change, words):
    with pytest.raises(ReverieError, match=words):
        ActionCodec.of_space(space, change)
