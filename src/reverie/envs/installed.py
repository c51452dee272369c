"""Finding the installed package that registers an id. Gymnasium itself knows only those that were imported."""

import importlib
import importlib.metadata
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path

import gymnasium

from reverie.envs.borrowing import logging_and_warnings_kept

_NEEDS_GYMNASIUM = re.compile(r"gymnasium(?![\w.-])", re.IGNORECASE)
# Ids are often put together from parts, so only their first word is sure to be in the source.
_FIRST_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Za-z0-9]+?(?=[A-Z][a-z]|[^A-Za-z0-9]|$)")


def register(env_id: str) -> None:
    """Import the likeliest packages, until one has registered the id."""
    word = _FIRST_WORD.match(env_id)
    if word is None or _is_registered(env_id):
        return
    failure = None
    for package, modules in _candidates(word[0]):
        try:
            with logging_and_warnings_kept():
                _load(package, modules, env_id)
        except Exception as error:
            # Another package may still have the id.
            failure = failure or error
        if _is_registered(env_id):
            return
    if failure:
        raise failure


def _is_registered(env_id: str) -> bool:
    """An id may leave out its version."""
    return env_id in gymnasium.registry or any(known.rpartition("-v")[0] == env_id for known in gymnasium.registry)


def _load(package: importlib.metadata.Distribution, modules: list[str], env_id: str) -> None:
    for module in modules:
        if not _is_registered(env_id):
            importlib.import_module(module)
    # Before version 1.0 Gymnasium called these, and some packages still register nowhere else.
    for point in package.entry_points:
        if point.group.startswith("gymnasium.envs") and not _is_registered(env_id) and callable(hook := point.load()):
            hook()


def _candidates(word: str) -> Iterator[tuple[importlib.metadata.Distribution, list[str]]]:
    """Packages that depend on Gymnasium, and whose source registers ids and has a string that starts with the word."""
    packages = [each for each in importlib.metadata.distributions() if _uses_gymnasium(each)]
    quoted = re.compile(rb"[\"']" + word.encode(), re.IGNORECASE)
    for package in sorted(packages, key=lambda each: (word.lower() not in each.name.lower(), each.name)):
        modules: list[str] = []
        for name, folder in _top_level(package):
            for file in sorted(folder.rglob("*.py")):
                text = file.read_bytes() if file.is_file() else b""
                if b"register" in text and quoted.search(text):
                    modules.append(name)
                    # Any other file might be a script, which must not be run.
                    if file.name == "__init__.py":
                        modules.append(".".join((name, *file.parent.relative_to(folder).parts)))
        if modules:
            yield package, list(dict.fromkeys(modules))


def _uses_gymnasium(package: importlib.metadata.Distribution) -> bool:
    if any(_NEEDS_GYMNASIUM.match(requirement) for requirement in package.requires or ()):
        return package.name not in ("reverie", "gymnasium")
    return any(point.group.startswith("gymnasium.envs") for point in package.entry_points)


def _top_level(package: importlib.metadata.Distribution) -> Iterator[tuple[str, Path]]:
    """An editable install lists no files, so its own name is tried too."""
    names = {re.sub(r"[-.]", "_", package.name.lower()), *(package.read_text("top_level.txt") or "").split()}
    names |= {file.parts[0] for file in package.files or () if file.parts[1:] == ("__init__.py",)}
    for name in sorted(names - {"tests", "test", "examples", "docs"}):
        if name.isidentifier() and (spec := importlib.util.find_spec(name)):
            for folder in spec.submodule_search_locations or ():
                yield name, Path(folder)
