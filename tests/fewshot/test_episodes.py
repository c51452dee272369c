import numpy as np

from reverie.fewshot.episodes import training_episode
from reverie.fewshot.settings import FewShotSettings

SETTINGS = FewShotSettings(ways=8, shots=4, examples=12, queries=16)
# A picture's first channel is its class, and its second is its place in the class.
CLASSES = [np.uint8([np.full((8, 8, 2), (kind, place)) for place in range(2 + kind)]) for kind in range(12)]


def test_ways_and_shots_vary_within_one_shape_and_no_picture_comes_twice():
    rng, ways, shots = np.random.default_rng(0), set(), set()
    for _ in range(200):
        examples, queries = episode = training_episode(rng, CLASSES, SETTINGS)
        assert (examples.members.shape, queries.members.shape) == ((8, 12), (8, 16))
        assert np.array_equal(examples.members.any(axis=1), queries.members.any(axis=1))
        members = np.hstack([each.members for each in episode])
        marks = np.vstack([each.pictures[:, 0, 0] for each in episode])
        kinds = [np.unique(marks[own, 0]).item() for own in members if own.any()]
        assert len(set(kinds)) == len(kinds)
        assert len(np.unique(marks[members.any(axis=0)], axis=0)) == members.sum()
        ways.add(len(kinds))
        shots.update(examples.members.sum(axis=1).tolist())
    assert (ways, shots) == ({3, 4, 5, 6, 7, 8}, {0, 1, 2, 3, 4})


def test_all_pictures_of_a_class_turn_alike_and_only_if_asked():
    classes = [np.tile(np.arange(64, dtype=np.uint8).reshape(8, 8, 1), (4, 1, 1, 1))] * 8
    for turn_classes, expected in ((True, 8), (False, 1)):
        rng, views = np.random.default_rng(0), set()
        for _ in range(20):
            episode = training_episode(rng, classes, FewShotSettings(turn_classes=turn_classes))
            for way in np.flatnonzero(episode.examples.members.any(axis=1)):
                (view,) = {picture.tobytes() for each in episode for picture in each.pictures[each.members[way]]}
                views.add(view)
        assert len(views) == expected
