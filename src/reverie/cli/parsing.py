"""Flags to dataclasses, with mistakes as one line."""

import contextlib
import io
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeVar

import tyro

from reverie.errors import ReverieError
from reverie.files import parse_json
from reverie.settings import Keywords
from reverie.settings.options import Option

Arguments = TypeVar("Arguments")

_MOST_SHOWN = 80
_CONFIG = (tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone)
_RULES = tyro.constructors.ConstructorRegistry()
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_PLAIN = re.compile(r"[-+]?\d+(_\d+)*(\.\d*)?([eE][-+]?\d{1,2})?")
# One in some countries, and a thousand in others.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


@_RULES.primitive_rule
def _counts(info: tyro.constructors.PrimitiveTypeInfo) -> tyro.constructors.PrimitiveConstructorSpec[int] | None:
    if info.type is not int:
        return None
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT",
        instance_from_str=lambda words: parse_count(words[0]),
        is_instance=lambda value: isinstance(value, int),
        str_from_instance=lambda value: [str(value)],
    )


def parse(kind: type[Arguments], command: str, arguments: Sequence[str]) -> Arguments:
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            return tyro.cli(kind, prog=f"reverie {command}", args=arguments, config=_CONFIG, registry=_RULES)
    except SystemExit as leaving:
        if not leaving.code:
            raise
    raise ReverieError(f"{_unboxed(complaint.getvalue())}. See `reverie {command} --help`.")


def json_object(flag: str, text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        value = parse_json(text)
        if isinstance(value, dict):
            return value
        cause = ""
    except ValueError as error:
        cause = f" ({error})"
    shown = text if len(text) <= _MOST_SHOWN else f"{text[:_MOST_SHOWN]}..."
    raise ReverieError(f"""{flag} is not a JSON object{cause}: {shown}. Write it like '{{"g": 9.81}}'.""")


def check_keywords(settings: Mapping[str, Any], options: Mapping[str, Option]) -> None:
    """The settings that a flag gives as JSON."""
    for name, text in settings.items():
        if options[name].field.type is Keywords:
            json_object(f"--{name.replace('_', '-')}", text)


def _unboxed(panel: str) -> str:
    """The words in tyro's panel, without its title, its frame and its pointer to the help."""
    plain = re.sub(r"\x1b\[[0-9;]*m", "", panel).strip().partition("\n")[2].partition("For full helptext")[0]
    return " ".join(re.sub(r"[─-╿]|-{4,}|\|", " ", plain).split()).rstrip(".")


def parse_count(word: str) -> int:
    """1000, 1e3, 1_000 and 1,000 are all the same."""
    plain = word.strip()
    if _GROUPED.fullmatch(plain):
        plain = plain.replace(",", "")
    if _PLAIN.fullmatch(plain) and not _AMBIGUOUS.fullmatch(plain) and Decimal(plain) == int(Decimal(plain)):
        return int(Decimal(plain))
    raise ValueError(f"{word!r} is not plainly a whole number. Write it like 25000, 25,000 or 2.5e4")
