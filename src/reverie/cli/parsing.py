"""Flags to dataclasses, with mistakes as one line."""

import contextlib
import io
import json
import re
from collections.abc import Sequence
from typing import Any, TypeVar

import tyro

from reverie.errors import ReverieError

Arguments = TypeVar("Arguments")

_CONFIG = (tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone)


def parse(kind: type[Arguments], command: str, arguments: Sequence[str]) -> Arguments:
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            return tyro.cli(kind, prog=f"reverie {command}", args=arguments, config=_CONFIG)
    except SystemExit as leaving:
        if not leaving.code:
            raise
    raise ReverieError(f"{_unboxed(complaint.getvalue())}. See `reverie {command} --help`.")


def json_object(flag: str, text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise ReverieError(f"""{flag} is not a JSON object: {text}. Write it like '{{"g": 9.81}}'.""")
    return value


def _unboxed(panel: str) -> str:
    """The words in tyro's panel, without its title, its frame and its pointer to the help."""
    plain = re.sub(r"\x1b\[[0-9;]*m", "", panel).strip().partition("\n")[2].partition("For full helptext")[0]
    return " ".join(re.sub(r"[─-╿]|-{4,}|\|", " ", plain).split()).rstrip(".")
