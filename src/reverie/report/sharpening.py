"""Detail for the blurred frames that a model decodes, by example-based super-resolution (Freeman et al., 2002).

A model sees only a frame's low frequencies. For each patch of a decoded frame, the most similar patch that it decoded
from a real frame tells what was lost there. This is for display alone: no forecast or score uses it.
"""

import itertools

import numpy as np
from jaxtyping import Float

from reverie.report.pictures import Frames

_BLOCKS_PER_SIDE = 4


def sharpened(frames: Frames, decoded: Frames, real: Frames) -> Frames:
    """The examples are `real` frames and what was `decoded` from them. What a model gets wrong stays wrong.

    A patch is the four blocks around a corner, so each block takes the mean of four. A patch is matched together with
    the ring of blocks around it, which keeps limbs whole.
    """
    down, across = (np.linspace(0, side, _BLOCKS_PER_SIDE + 1).astype(int) for side in frames.shape[1:3])
    blocks = {
        (line, column): np.s_[:, down[line] : down[line + 1], across[column] : across[column + 1]]
        for line, column in itertools.product(range(_BLOCKS_PER_SIDE), repeat=2)
    }
    distances = {place: _distances(frames[block], decoded[block]) for place, block in blocks.items()}
    detail = np.zeros(frames.shape, np.float32)
    for corner in itertools.product(np.arange(_BLOCKS_PER_SIDE + 1) - 0.5, repeat=2):
        reach = {place: np.abs(np.subtract(place, corner)).max() for place in blocks}
        nearest = np.argmin(sum(distances[place] for place in blocks if reach[place] < 2), axis=1)
        for block in (block for place, block in blocks.items() if reach[place] < 1):
            detail[block] += (real[block][nearest] - decoded[block][nearest]) / 4
    return frames + detail


def _distances(blocks: Frames, examples: Frames) -> Float[np.ndarray, "time examples"]:
    """Squared, less a constant in each row. Measuring from an example keeps a bright background out of the rounding."""
    ours, theirs = ((each - examples[0]).reshape(len(each), -1) for each in (blocks, examples))
    return np.sum(theirs**2, axis=1) - 2 * ours @ theirs.T
