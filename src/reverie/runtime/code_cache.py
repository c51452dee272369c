"""Keeping compiled code on disk, so that a second run of the same shapes starts sooner."""

import os
import threading
import zlib
from pathlib import Path

import filelock
import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

_MOST_BYTES, _LOCK_SECONDS = 500 * 2**20, 10
# JAX compresses with Zstandard where that is installed, and otherwise with zlib.
_ZSTANDARD = b"\x28\xb5\x2f\xfd"

_lock = threading.Lock()
_opened: set[Path] = set()


def keep_compiled_code() -> None:
    """The user's own choice of a cache, or of none, is left alone. So is a home that cannot be written or locked."""
    with _lock:
        chosen = jax.config.values
        if chosen["jax_compilation_cache_dir"] is not None or not chosen["jax_enable_compilation_cache"]:
            return
        folder = _usual_folder()
        try:
            # What is in it gets executed, so nobody else may write there.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # JAX holds this lock while it writes an entry.
            with filelock.FileLock(folder / ".lockfile", timeout=_LOCK_SECONDS):
                _remove_cut_off_entries(folder)
        except OSError:
            return
        if folder not in _opened and os.access(folder, os.W_OK):
            _opened.add(folder)
            _open(folder, chosen["jax_compilation_cache_max_size"])


def own_folder() -> Path | None:
    """Where the code is kept, if Reverie chose the place."""
    return _usual_folder() if _usual_folder() in _opened else None


def _usual_folder() -> Path:
    return platformdirs.user_cache_path("reverie", appauthor=False) / "compiled"


def _open(folder: Path, own_limit: int) -> None:
    """JAX reads these settings once, at the first compilation after a reset, so the caller can have theirs back."""
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES if own_limit < 0 else own_limit)
    try:
        compilation_cache.reset_cache()
        jax.jit(lambda: 0).lower().compile()
    finally:
        jax.config.update("jax_compilation_cache_dir", None)
        jax.config.update("jax_compilation_cache_max_size", own_limit)


def _remove_cut_off_entries(folder: Path) -> None:
    """JAX writes KEY-cache and then KEY-atime. It never replaces an entry, and one with no time fails every write."""
    stamp = folder / ".checked"
    checked_until = stamp.stat().st_mtime_ns if stamp.exists() else 0
    for entry in folder.glob("*-cache"):
        last_use = entry.with_name(f"{entry.name.removesuffix('-cache')}-atime")
        is_new = entry.stat().st_mtime_ns >= checked_until
        if not last_use.exists() or (is_new and not _is_whole(entry.read_bytes())):
            entry.unlink()
            last_use.unlink(missing_ok=True)
    stamp.touch()


def _is_whole(content: bytes) -> bool:
    if content.startswith(_ZSTANDARD):
        return True
    try:
        zlib.decompress(content)
    except zlib.error:
        return False
    return True
