"""Files, Pillow images and arrays as square RGB pictures of one size."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image, ImageOps

from reverie.errors import ReverieError
from reverie.fewshot.episodes import Pictures
from reverie.fewshot.listing import MOST_FILE_BYTES, Entry, lone_file, picture_files, warn_of_skipped
from reverie.pictures import range_of
from reverie.quiet import ignoring_warnings

Picture = UInt8[np.ndarray, "side side 3"]

MOST_PIXELS, MOST_PIXELS_IN_ALL, MOST_KEPT_BYTES = 2**26, 2**33, 2**31

# Not all that Pillow knows, as some of its readers start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_WHITE_OF_12_BITS, _WHITE_OF_16_BITS = 4095, 65_535
# As a byte.
_NEARLY_WHITE = 245


def read_files(entries: Sequence[Entry], size: int) -> dict[Entry, Picture]:
    """Damaged ones are named and left out. The limits are checked on the headers, before anything is decoded."""
    _check_room(len(entries), size)
    pixels, pictures = 0, {}
    for entry in entries:
        with contextlib.suppress(_Damaged), _open(entry, size) as image:
            pixels += image.width * image.height
        if pixels > MOST_PIXELS_IN_ALL:
            raise ReverieError(f"These pictures hold over {MOST_PIXELS_IN_ALL:,} pixels. Give fewer or smaller ones.")
    for entry in entries:
        with contextlib.suppress(_Damaged), _open(entry, size) as image:
            pictures[entry] = _resized(image, size)
    warn_of_skipped("damaged pictures", [entry.name for entry in entries if entry not in pictures])
    return pictures


def as_pictures(given: Any, size: int, what: str) -> tuple[Pictures, tuple[str, ...] | None]:
    """From a path or from a sequence of paths, images or arrays. A path gives the files' names too."""
    if isinstance(given, str | os.PathLike):
        with picture_files(Path(given).expanduser()) as entries:
            found = read_files(entries, size)
        if not found:
            raise ReverieError(f"No picture in {given} can be read. Give whole files such as PNG or JPEG.")
        return np.stack(list(found.values())), tuple(entry.name for entry in found)
    several: Any = [given] if isinstance(given, Image.Image) else given
    if isinstance(several, Iterator) or getattr(getattr(several, "dtype", None), "kind", "") in ("U", "O"):
        several = list(several)
    if not (isinstance(several, Sequence) or getattr(several, "ndim", 0) > 0) or not len(several):
        raise ReverieError(f"There is no picture in {what}. Give a path, or a list of paths, images or arrays.")
    if getattr(several, "ndim", 4) < 3 or (getattr(several, "ndim", 4) == 3 and several.shape[-1] <= 4):
        raise ReverieError(f"An array of shape {several.shape} in {what} is one picture at most. Put it in a list.")
    _check_room(len(several), size)
    return np.stack([_as_picture(each, size, what) for each in several]), None


def with_channels(pictures: Pictures, channels: int) -> Pictures:
    if pictures.shape[-1] == channels:
        return pictures
    if channels == 3:
        return pictures.repeat(3, axis=-1)
    return np.rint(pictures @ np.array([[0.299], [0.587], [0.114]], np.float32)).astype(np.uint8)


class _Damaged(ReverieError):
    pass


@contextlib.contextmanager
def _open(entry: Entry, size: int) -> Iterator[Image.Image]:
    too_large = ReverieError(
        f"{entry.name} has over {MOST_PIXELS:,} pixels or {MOST_FILE_BYTES >> 20} MiB. Shrink it or take it out."
    )
    if entry.size > MOST_FILE_BYTES:
        raise too_large
    try:
        Image.init()
        formats = [name for name in _FORMATS if name in Image.OPEN]
        with ignoring_warnings(module=r"PIL\."), entry.opened() as file, Image.open(file, "r", formats) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            # A JPEG decodes several times faster at a fraction of its size.
            image.draft(None, (4 * size, 4 * size))
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except Exception as error:
        # Pillow's and zipfile's readers raise errors of almost any type on broken bytes.
        raise _Damaged(f"{entry.name} is damaged or is no picture ({error}). Give a whole PNG or JPEG.") from error


def _as_picture(given: Any, size: int, what: str) -> Picture:
    if isinstance(given, str | os.PathLike):
        with _open(lone_file(Path(given).expanduser()), size) as image:
            return _resized(image, size)
    try:
        return _resized(given if isinstance(given, Image.Image) else _image_of(np.asarray(given)), size)
    except (OSError, TypeError, ValueError) as error:
        raise ReverieError(
            f"A picture in {what} cannot be read ({error}). Give arrays of height, width and 1, 3 or 4 channels, "
            "with bytes or with floats from 0 to 1."
        ) from error


def _image_of(values: Shaped[np.ndarray, "..."]) -> Image.Image:
    if values.ndim == 3 and values.shape[-1] > 4:
        values = np.moveaxis(values, 0, -1)
    if values.ndim not in (2, 3) or values.shape[2:] > (4,) or not values.size or values.dtype.kind not in "buif":
        raise ValueError(f"it has {values.size:,} values of type {values.dtype} on {values.ndim} axes")
    if values.dtype != np.uint8:
        is_deep = values.dtype.kind in "ui" and values.min() >= 0 and 256 < values.max() <= _WHITE_OF_16_BITS
        is_deep |= values.dtype.kind == "u" and values.dtype.itemsize == 2
        # Cameras save their 12 bits in files of 16.
        deep_white = _WHITE_OF_12_BITS if values.max() <= _WHITE_OF_12_BITS else _WHITE_OF_16_BITS
        limits = (0, deep_white) if is_deep else np.isfinite(values).all() and range_of(values)
        if not limits:
            raise ValueError(f"its values run from {values.min():g} to {values.max():g}")
        black, white = limits
        values = np.rint(255 * np.clip((values.astype(np.float32) - black) / (white - black), 0, 1)).astype(np.uint8)
    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)


def _resized(image: Image.Image, size: int) -> Picture:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255.
        image = _image_of(np.asarray(image))
    if image.has_transparency_data:
        image = _on_paper(image.convert("RGBA"))
    plain = image.convert("L" if image.mode in ("1", "L") else "RGB")
    return np.asarray(plain.resize((size, size), Image.Resampling.BILINEAR).convert("RGB"))


def _on_paper(image: Image.Image) -> Image.Image:
    """White paper, unless the ink is white too."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(on_white.convert("L")).min() < _NEARLY_WHITE:
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)


def _check_room(count: int, size: int) -> None:
    if 3 * count * size**2 > MOST_KEPT_BYTES:
        raise ReverieError(f"{count:,} pictures of side {size} take over {MOST_KEPT_BYTES >> 30} GiB. Give fewer.")
