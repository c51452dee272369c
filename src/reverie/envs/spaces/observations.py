"""From an environment's observations to named arrays, and from those to an agent's inputs."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Shaped
from PIL.Image import Resampling

from reverie.core import Input, voxels_name
from reverie.envs.spaces import frames
from reverie.envs.spaces.clouds import MOST_POINTS, MOST_VALUES, POINTS_OF_A_SEQUENCE, Cloud
from reverie.envs.spaces.frames import Frame, FrameFormat
from reverie.envs.spaces.nesting import Keys, join_keys, leaves_of
from reverie.envs.spaces.results import as_numbers, newest_frame
from reverie.errors import ReverieError
from reverie.pictures import DEEP_WHITES, height_axis_of
from reverie.settings import EnvSettings
from reverie.text import MOST_CHARACTERS, as_texts

MOST_NUMBERS = 100_000
LARGEST_OBSERVATION = 1e15  # Sums of its square still fit in float32.


@dataclass(frozen=True)
class ObservationCodec:
    """One array in an observation: a picture, a point cloud, a text, a set of categories, or plain numbers."""

    name: str
    path: Keys
    shape: tuple[int, ...]
    picture: FrameFormat | None = None
    categories: tuple[tuple[int, int], ...] = ()
    """The first value and the count, for each element."""
    cloud: Cloud | None = None
    are_codes: bool = field(default=False, compare=False)
    """A grid of small whole numbers. They are kept exactly, as other numbers are."""
    words: int = 0
    """Of a text, how many are read."""
    resampling: Resampling = field(default=Resampling.BILINEAR, compare=False)
    """Of a picture. A stored run that names none learned from the box filter."""

    @property
    def is_plain(self) -> bool:
        return not (self.picture or self.cloud or self.words or self.categories)

    def measured_like(self, others: Sequence["ObservationCodec"]) -> "ObservationCodec":
        """What a first observation decides may differ from one look to the next, so a run keeps its own codec."""
        for other in others:
            if self.cloud and other.cloud and other.name == self.name:
                return replace(self, cloud=other.cloud)
            if self.words and other.words and other.name == self.name:
                return replace(self, words=other.words)
            if (other.path, other.shape) == (self.path, self.shape) and self._may_be_read_as(other):
                return other
        return self

    def _may_be_read_as(self, other: "ObservationCodec") -> bool:
        whites = {each.picture.white if each.picture else None for each in (self, other)}
        is_faint_field = None in whites and len(whites) == 2 and not any(each.categories for each in (self, other))
        return (self._is_bytes and other._is_bytes) or whites <= set(DEEP_WHITES) or is_faint_field

    @property
    def _is_bytes(self) -> bool:
        """Whether a space of whole numbers up to 255 may be read so."""
        return self.are_codes or (self.picture is not None and self.picture.white == 255)

    def inputs(self, image_size: int) -> tuple[Input, ...]:
        return self.cloud.inputs(self.name, image_size) if self.cloud else (self.input(image_size),)

    def to_inputs(self, rows: Shaped[np.ndarray, "rows ..."], image_size: int) -> dict[str, Shaped[np.ndarray, "..."]]:
        """For anything but a text, which needs the run's vocabulary."""
        if not self.cloud:
            return {self.name: self.to_input(rows)}
        voxels = np.stack([self.cloud.sample(points).ravel() for points in rows])
        views = np.stack([self.cloud.views(points, image_size) for points in rows])
        return {self.name: views, voxels_name(self.name): voxels}

    def input(self, image_size: int) -> Input:
        if self.picture:
            return Input(self.name, "image", (image_size, image_size, self._channels(self.shape)))
        if self.words:
            return Input(self.name, "text", (self.words,))
        return Input(self.name, "vector", (sum(count for _, count in self.categories) or math.prod(self.shape),))

    def record(self, observation: Any, image_size: int) -> Shaped[np.ndarray, "..."]:
        """This codec's part of a raw observation, as episodes hold it. It is always a copy."""
        if self.words:
            if (text := as_texts(self._part_of(observation))) is None or text.size != 1:
                raise ReverieError(f"The observation has no text for {self.name!r}. Give one string.")
            return np.array(text.item()[:MOST_CHARACTERS])
        values = self._pick(observation)
        if self.cloud:
            if values.size and (values.ndim < 2 or values.shape[-1] != self.shape[1]):
                raise ReverieError(
                    f"Cloud {self.name!r} has shape {values.shape}. Give rows of {self.shape[1]} values."
                )
            values = self.cloud.with_count(values.reshape(-1, self.shape[1]), self.shape[0])
        if values.dtype.kind == "f" and not float(np.abs(values).max(initial=0)) <= LARGEST_OBSERVATION:
            raise ReverieError(
                f"Observation {self.name!r} holds NaN, infinity or a number beyond {LARGEST_OBSERVATION:g}. "
                "Give ordinary numbers."
            )
        if self.picture:
            if (frame := self._frame_of(values)) is not None:
                return frames.resize(frame, image_size, image_size, self.resampling)
        elif values.size == math.prod(self.shape):
            return values.reshape(self.shape).copy()
        raise ReverieError(f"Observation {self.name!r} has shape {values.shape}. Give one of shape {self.shape}.")

    def to_input(self, rows: Shaped[np.ndarray, "rows ..."]) -> Shaped[np.ndarray, "rows ..."]:
        if self.picture:
            return rows
        flat = rows.reshape(len(rows), -1)
        if self.categories:
            ranges = [np.arange(first, first + count) for first, count in self.categories]
            flat = np.hstack([column[:, None] == values for column, values in zip(flat.T, ranges, strict=True)])
        return flat.astype(np.float32)

    def format_of(self, rows: Shaped[np.ndarray, "rows ..."]) -> FrameFormat:
        """Recorded frames come as the environment gives them, or as episodes hold them: bytes with channels last."""
        assert self.picture
        is_stored = rows.dtype == np.uint8 and rows.ndim == 4 and rows.shape[-1] == self._channels(self.shape)
        return frames.BYTES if is_stored else self.picture.of_values(rows)

    def describe(self, image_size: int) -> str:
        shape = "x".join(map(str, self.shape)) or "1"
        if self.cloud:
            ends = zip(self.cloud.low, self.cloud.high, strict=True)
            bounds = ", ".join(f"[{low:.3g}, {high:.3g}]" for low, high in ends)
            return f"{self.name}: cloud of {self.shape[0]:,} points in {bounds}, read as {self.cloud.voxels**3} voxels"
        if self.picture:
            size = "x".join(map(str, self.input(image_size).shape))
            return f"{self.name}: picture of {shape} in {self.picture.describe()}, read as {size}"
        if self.words:
            return f"{self.name}: text of up to {self.words} words"
        if self.are_codes:
            return f"{self.name}: grid of {shape} codes"
        return f"{self.name}: {shape} {'categories, one-hot' if self.categories else 'number' + 's' * (shape != '1')}"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "path": self.path,
            "shape": [int(size) for size in self.shape],
            "picture": self.picture.to_json() if self.picture else None,
            "logged_range": self.picture.logged if self.picture else None,
            "categories": self.categories,
            "cloud": list(astuple(self.cloud)) if self.cloud else None,
            "codes": self.are_codes,
            "words": self.words,
            "bilinear": self.resampling == Resampling.BILINEAR,
        }

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "ObservationCodec":
        picture, logged, cloud = stored["picture"], stored.get("logged_range"), stored.get("cloud")
        return ObservationCodec(
            stored["name"],
            tuple(stored["path"]),
            tuple(stored["shape"]),
            replace(FrameFormat(*picture), logged=tuple(logged) if logged else None) if picture else None,
            tuple((first, count) for first, count in stored["categories"]),
            Cloud(tuple(cloud[0]), tuple(cloud[1]), *cloud[2:]) if cloud else None,
            stored.get("codes", False),
            stored.get("words", 0),
            Resampling.BILINEAR if stored.get("bilinear") else Resampling.BOX,
        )

    def _channels(self, shape: tuple[int, ...]) -> int:
        assert self.picture
        return math.prod(shape[: self.picture.height_axis] + shape[self.picture.height_axis + 2 :])

    def _frame_of(self, values: Shaped[np.ndarray, "..."]) -> Frame | None:
        """Its size may differ from the declared one, and so may the place of its channels, but not their number."""
        assert self.picture
        channels = self._channels(self.shape)
        if values.ndim == len(self.shape) and self._channels(values.shape) == channels:
            return self.picture.to_frame(values) if values.size else None
        if values.shape == (math.prod(self.shape),):
            return self.picture.to_frame(values.reshape(self.shape))
        values = frames.without_alpha(values) if channels == 3 else values
        axis = height_axis_of(values.shape)
        if axis is None or values.size != channels * math.prod(values.shape[axis : axis + 2]) or not values.size:
            return None
        return replace(self.picture, height_axis=axis).to_frame(values)

    def _part_of(self, observation: Any) -> Any:
        try:
            return functools.reduce(operator.getitem, self.path, observation)
        except (LookupError, TypeError, ValueError):
            return None

    def _pick(self, observation: Any) -> Shaped[np.ndarray, "..."]:
        observation = self._part_of(observation)
        if self.picture and isinstance(observation, list) and _nesting(observation) > len(self.shape):
            observation = newest_frame(observation)
        if (values := as_numbers(observation)) is None:
            raise ReverieError(
                f"The observation has no array of numbers for {self.name!r}. Give it as the environment's "
                "observation space describes it; after `reset`, that is the first of the two values."
            )
        return values


def codecs_of_space(
    space: spaces.Space[Any], settings: EnvSettings | None = None, seen: Any = None
) -> tuple[ObservationCodec, ...]:
    """Sorted by name, as the order of a Dict's keys has changed between versions of Gymnasium.

    `seen` is an observation, from which point clouds get the bounds that the space leaves open.
    """
    found = (_codec_of(part, path, settings or EnvSettings(), seen) for path, part in leaves_of(space))
    codecs = sorted(filter(None, found), key=lambda codec: codec.name)
    if not codecs:
        raise ReverieError("Nothing of the observation space is read. Observe something, or learn from pixels.")
    if not codecs[0].path:
        codecs = [replace(codecs[0], name="image" if codecs[0].picture else "text" if codecs[0].words else "state")]
    if len({codec.name for codec in codecs}) < len(codecs):
        raise ReverieError("Two observations have the same name once nested keys are joined by '.'. Rename one.")
    for codec in codecs:
        if not (codec.picture or codec.cloud) and codec.input(0).shape[0] > MOST_NUMBERS:
            raise ReverieError(
                f"Observation {codec.name!r} makes {codec.input(0).shape[0]:,} inputs, and the limit is "
                f"{MOST_NUMBERS:,}. Shrink it, or bound it by [0, 1], [-1, 1] or [0, 255] if it is a picture."
            )
    return tuple(codecs)


def _is_text(space: spaces.Space[Any]) -> bool:
    """Packages have spaces of their own for it, such as MiniGrid's for missions."""
    return isinstance(space, spaces.Text) or getattr(getattr(space, "dtype", None), "kind", None) in ("U", "S")


def size_of(codecs: Sequence[ObservationCodec]) -> int:
    return sum(math.prod(codec.shape) for codec in codecs)


def split_among(
    codecs: Sequence[ObservationCodec], values: Shaped[np.ndarray, "*rows values"]
) -> dict[str, Shaped[np.ndarray, "..."]]:
    """One vector stands for the values of all the codecs, in order."""
    parts = np.split(values, np.cumsum([math.prod(codec.shape) for codec in codecs])[:-1], axis=-1)
    return {codec.name: part for codec, part in zip(codecs, parts, strict=True)}


def codec_of_rendering(frame: Any) -> ObservationCodec:
    picture = frames.format_of_rendering(frame)
    if picture is None:
        raise ReverieError(
            f"To learn from pixels, render() must return a picture, but it returned {type(frame).__name__}. "
            'Make the environment with render_mode="rgb_array".'
        )
    return ObservationCodec("image", (), frames.without_alpha(np.asarray(frame)).shape, picture)


def _nesting(value: Any) -> int:
    return 1 + _nesting(value[-1]) if isinstance(value, list) and value else getattr(value, "ndim", 0)


def _codec_of(space: spaces.Space[Any], path: Keys, settings: EnvSettings, seen: Any) -> ObservationCodec | None:
    """None for a part that is empty, or is left out."""
    name = join_keys(path)
    for key in path:
        if not isinstance(key, str | int):
            raise ReverieError(f"The Dict of observations has the key {key!r}, which is not text. Rename it.")
    if (name or "state") in settings.point_clouds:
        return _cloud(space, ObservationCodec(name or "state", path, ()), settings, seen)
    if isinstance(space, spaces.Discrete):
        return ObservationCodec(name, path, (), categories=((int(space.start), int(space.n)),))
    if isinstance(space, spaces.MultiDiscrete):
        pairs = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        return ObservationCodec(name, path, space.shape, categories=tuple(pairs))
    if isinstance(space, spaces.MultiBinary):
        return ObservationCodec(name, path, space.shape)
    if _is_text(space):
        return ObservationCodec(name, path, (), words=settings.text_length) if settings.text_length else None
    if isinstance(space, spaces.Box) and not math.prod(space.shape):
        return None
    if not isinstance(space, spaces.Box):
        raise ReverieError(
            f"Reverie cannot read the {type(space).__name__} space{f' at {name!r}' if path else ''}. "
            "Wrap the environment so that it observes numbers, pictures or text, or name it in point_clouds."
        )
    picture = frames.format_of_space(space)
    is_grid = len(space.shape) > 1 and np.dtype(space.dtype).kind in "ui" and space.low.min() >= 0
    are_codes = not picture and is_grid and space.high.max() <= 255
    return ObservationCodec(name, path, space.shape, picture, are_codes=bool(are_codes))


def _cloud(space: spaces.Space[Any], codec: ObservationCodec, settings: EnvSettings, seen: Any) -> ObservationCodec:
    box = space.feature_space if isinstance(space, spaces.Sequence) else space
    shape = (box.shape or (0,)) if isinstance(box, spaces.Box) else (0,)
    count = math.prod(shape[:-1]) if box is space else POINTS_OF_A_SEQUENCE
    if not isinstance(box, spaces.Box) or not 3 <= shape[-1] <= MOST_VALUES or not 1 < count <= MOST_POINTS:
        raise ReverieError(
            f"Observation {codec.name!r} is no point cloud. Give 2 to {MOST_POINTS:,} rows of 3 to {MOST_VALUES} "
            "values, as a Box or a Sequence of them, or leave it out of point_clouds."
        )
    points = codec._pick(seen)
    points = points if points.size % shape[-1] == 0 else np.zeros(0)
    low, high = Cloud.bounds_for(*(each.reshape(-1, shape[-1]).astype(float) for each in (box.low, box.high, points)))
    return replace(codec, shape=(count, shape[-1]), cloud=Cloud(low, high, settings.voxels, settings.points_per_voxel))


def check_has_clouds(codecs: Sequence[ObservationCodec], settings: EnvSettings) -> None:
    if missing := sorted(set(settings.point_clouds) - {codec.name for codec in codecs if codec.cloud}):
        names = ", ".join(repr(codec.name) for codec in codecs)
        raise ReverieError(f"point_clouds names {missing[0]!r}, which is no observed array. Choose from {names}.")
