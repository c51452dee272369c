"""Frames as PNG sheets and GIF clips."""

import io
from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image

Frames = Shaped[np.ndarray, "time height width channels"]


def gif(frames: Sequence[Shaped[np.ndarray, "height width channels"]], seconds_per_frame: float | None) -> bytes:
    images = [Image.fromarray(colour(frame)).resize(frames[0].shape[1::-1]) for frame in frames]
    # One palette for the whole clip is quick, and does not flicker.
    sample = np.vstack([np.asarray(image) for image in images[:: max(1, len(images) // 8)]])
    palette = Image.fromarray(sample).quantize(255, Image.Quantize.FASTOCTREE)
    first, *others = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    milliseconds = np.clip(1000 * (seconds_per_frame or 0.1), 20, 500)
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=others, duration=int(milliseconds), loop=0, optimize=False)
    return buffer.getvalue()


def png(frame: Shaped[np.ndarray, "height width channels"]) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(colour(frame)).save(buffer, "PNG")
    return buffer.getvalue()


def error_frames(truth: Frames, predicted: Frames) -> Frames:
    """Mid-grey where the two agree."""
    return (np.clip(predicted, 0, 255) - np.clip(truth.astype(np.float32), 0, 255) + 255) / 2


def side_by_side(*clips: Frames) -> Frames:
    gap = np.full((*clips[0].shape[:2], 1, clips[0].shape[3]), 128.0)
    return np.concatenate([part for clip in clips for part in (gap, clip)][1:], axis=2)


def colour(frame: Shaped[np.ndarray, "height width channels"]) -> UInt8[np.ndarray, "height width 3"]:
    """A stack of frames shows its newest."""
    channels = frame.shape[-1]
    shown = frame[..., -3:] if channels % 3 == 0 else np.repeat(frame[..., -1:], 3, axis=-1)
    return np.clip(np.rint(shown), 0, 255).astype(np.uint8) if shown.dtype != np.uint8 else shown
