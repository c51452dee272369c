"""Drawing episodes. They are padded to fixed sizes, so that any ways and shots share one compilation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt8

from reverie.fewshot.settings import FewShotSettings

Pictures = UInt8[np.ndarray, "images side side channels"]

_FEWEST_WAYS = 5


class Labelled(NamedTuple):
    pictures: Pictures
    members: Bool[np.ndarray, "ways images"]
    """Padding is a picture of no class, or a class of no picture."""


class Episode(NamedTuple):
    examples: Labelled
    queries: Labelled


def training_episode(rng: np.random.Generator, classes: Sequence[Pictures], settings: FewShotSettings) -> Episode:
    """The ways vary, and so do the shots of each class. No class appears twice, so turning one confuses none."""
    room = min(settings.ways, len(classes))
    # Few enough ways are drawn for each class to get its most shots, and for a small folder's episodes to vary.
    ways = rng.integers(max(2, min(_FEWEST_WAYS, room - 1, settings.examples // settings.shots)), room + 1)
    chosen = [classes[index] for index in rng.choice(len(classes), ways, replace=False)]
    if settings.turn_classes:
        chosen = [np.rot90(each[:, :, :: rng.choice([1, -1])], int(rng.integers(4)), (1, 2)) for each in chosen]
    sizes = np.array([len(each) for each in chosen])
    wanted = rng.integers(1, np.minimum(rng.integers(1, settings.shots + 1), sizes - 1) + 1)
    shots = _share_out(wanted, settings.examples)
    queries = _share_out(sizes - shots, settings.queries)
    return _draw(rng, chosen, shots, queries, room, (settings.examples, settings.queries))


def scoring_episode(
    rng: np.random.Generator, classes: Sequence[Pictures], ways: int, shots: int, queries: int
) -> Episode:
    """Each class gives `queries`, or as many as it has left."""
    chosen = [classes[index] for index in rng.choice(len(classes), ways, replace=False)]
    left = np.array([min(queries, len(each) - shots) for each in chosen])
    return _draw(rng, chosen, np.full(ways, shots), left, ways, (ways * shots, ways * queries))


def label_and_pad(classes: Sequence[Pictures], ways: int, images: int) -> Labelled:
    labels = np.repeat(np.arange(len(classes)), [len(each) for each in classes])
    pictures = np.zeros((images, *classes[0].shape[1:]), np.uint8)
    members = np.zeros((ways, images), bool)
    pictures[: len(labels)], members[labels, np.arange(len(labels))] = np.concatenate(classes), True
    return Labelled(pictures, members)


def _share_out(wanted: Int[np.ndarray, " ways"], total: int) -> Int[np.ndarray, " ways"]:
    """One to each class in turn, until it has what it wants or none is left."""
    turns = np.arange(min(wanted.max(), total))[:, None] < wanted
    return (turns & (turns.cumsum().reshape(turns.shape) <= total)).sum(axis=0)


def _draw(
    rng: np.random.Generator,
    chosen: Sequence[Pictures],
    shots: Int[np.ndarray, " ways"],
    queries: Int[np.ndarray, " ways"],
    ways: int,
    images: tuple[int, int],
) -> Episode:
    parts = [
        np.split(pictures[rng.choice(len(pictures), shown + asked, replace=False)], [shown])
        for pictures, shown, asked in zip(chosen, shots, queries, strict=True)
    ]
    return Episode(
        *(label_and_pad(part, ways, room) for part, room in zip(zip(*parts, strict=True), images, strict=True))
    )
