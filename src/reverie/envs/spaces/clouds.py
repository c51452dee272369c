"""Point clouds: sampled by voxel for the encoder, and drawn from three sides for the decoder and for people."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Shaped, UInt8

from reverie.core import Input, voxels_name
from reverie.errors import ReverieError

Points = Float[np.ndarray, "points values"]

MOST_POINTS, MOST_VALUES, POINTS_OF_A_SEQUENCE = 65_536, 16, 1024
# Across and up, for the views from above, from the front and from the side.
_VIEWS = ((0, 1), (0, 2), (1, 2))
_MARGIN, _WHITE_SHARE, _DIMMEST = 0.5, 1 / 16, 0.05


@dataclass(frozen=True)
class Cloud:
    """A point is x, y, z and any further values. What lies beyond the bounds counts as on them."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    voxels: int
    """Along each side."""
    points_per_voxel: int

    @staticmethod
    def bounds_for(low: Points, high: Points, seen: Points) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Those declared for each value; where there are none, those seen, with a margin."""
        seen = seen[np.isfinite(seen).all(axis=1)]
        low, high = low.min(axis=0), high.max(axis=0)
        is_declared = (np.maximum(np.abs(low), np.abs(high)) < 1e6) & (low < high)
        if not len(seen) and not is_declared.all():
            raise ReverieError("The first point cloud is empty, and its space has no bounds. Give the space bounds.")
        least, most = (seen.min(axis=0), seen.max(axis=0)) if len(seen) else np.zeros((2, len(low)))
        spans = most - least
        # A flat scene may yet gain depth.
        spans[:3] = spans[:3].max()
        margin = _MARGIN * np.where(spans > 0, spans, 1)
        bounds = np.where(is_declared, [low, high], [least - margin, most + margin])
        return tuple(bounds[0].tolist()), tuple(bounds[1].tolist())

    def inputs(self, name: str, image_size: int) -> tuple[Input, Input]:
        shape = (self.voxels**3 * self.points_per_voxel * (len(self.low) + 1),)
        grid = (self.voxels, self.points_per_voxel, len(self.low) + 1)
        views = Input(name, "image", (image_size, len(_VIEWS) * image_size, self._channels))
        return views, Input(voxels_name(name), "voxels", shape, grid=grid)

    def with_count(self, points: Shaped[np.ndarray, "points values"], count: int) -> Points:
        """Without invalid points. Too few are repeated, which changes nothing, and too many are thinned evenly."""
        if len(points) != count or not np.isfinite(points).all():
            points = np.unique(points[np.isfinite(points).all(axis=1)], axis=0)
        points = points if len(points) else np.array([self.low])
        return points[np.linspace(0, len(points) - 1, count).round().astype(int)].astype(np.float32)

    def views(self, points: Points, size: int) -> UInt8[np.ndarray, "size wide channels"]:
        """Side by side, with the first further values as colours.

        A pixel's brightness is the root of its share of the points, which evens out their noise.
        """
        shares, picture = self._shares(points), np.zeros((size, len(_VIEWS) * size, self._channels))
        pixels, colours = (shares[:, :3] * size).astype(int), np.ones((len(points), self._channels))
        colours[:, : len(self.low) - 3] = _DIMMEST + (1 - _DIMMEST) * shares[:, 3:6]
        for view, (across, up) in enumerate(_VIEWS):
            np.add.at(picture, (size - 1 - pixels[:, up], view * size + pixels[:, across]), colours)
        return np.round(255 * np.sqrt(np.minimum(picture / (_WHITE_SHARE * len(points)), 1))).astype(np.uint8)

    def sample(self, points: Points) -> UInt8[np.ndarray, "voxels kept values"]:
        """A kept point is its place within the voxel, its further values, and 255. Empty slots are zeros.

        The points are sorted first, so their order never matters. A full voxel keeps evenly spaced ones.
        """
        shares = self._shares(points)
        cells, shares[:, :3] = np.divmod(shares[:, :3] * self.voxels, 1)
        voxel = np.ravel_multi_index(tuple(cells.astype(int).T), (self.voxels,) * 3)
        distinct = np.unique(np.column_stack([voxel, (256 * shares).astype(int)]), axis=0)
        occupied, firsts, counts = np.unique(distinct[:, 0], return_index=True, return_counts=True)
        slots, kept = np.arange(self.points_per_voxel), np.minimum(counts, self.points_per_voxel)[:, None]
        chosen = firsts[:, None] + ((np.minimum(slots, kept - 1) + 0.5) * counts[:, None] / kept).astype(int)
        grid = np.zeros((self.voxels**3, self.points_per_voxel, distinct.shape[1]), np.uint8)
        grid[occupied] = np.dstack([distinct[chosen, 1:], np.full(chosen.shape, 255)]) * (slots < kept)[..., None]
        return grid

    @property
    def _channels(self) -> int:
        return 3 if len(self.low) > 3 else 1

    def _shares(self, points: Float[np.ndarray, "... values"]) -> Float[np.ndarray, "... values"]:
        return np.clip((points - np.array(self.low)) / np.subtract(self.high, self.low), 0, 1 - 1e-9)
