"""Every setting as a flag that is None unless given, so that presets and stored runs supply the rest."""

from collections.abc import Collection, Sequence
from dataclasses import field, fields, is_dataclass, make_dataclass
from typing import Annotated, Any, get_args

import tyro

from reverie.cli.parsing import check_keywords, json_object, parse
from reverie.errors import ReverieError
from reverie.presets import PRESETS
from reverie.settings.code import OwnLoss
from reverie.settings.declaring import Condition, Keywords
from reverie.settings.learning import Part
from reverie.settings.options import OPTIONS, USUAL_NAMES, remedy_for_unknown, values_of

NO_HINT = tyro.conf.arg(help_behavior_hint="")
Preset = Annotated[str, tyro.conf.arg(metavar="{" + ",".join(PRESETS) + "}")]
Folder = Annotated[str | None, tyro.conf.arg(metavar="FOLDER", help_behavior_hint="")]

_DEFAULTS = values_of(PRESETS["fast"].settings)
_ONE_WORD = {
    Keywords: "JSON",
    tuple[OwnLoss, ...]: "JSON",
    tuple[Part, ...]: ",".join(get_args(Part)),
    tuple[str, ...]: "NAME,...",
}


def parse_with_settings(
    main: type[Any], command: str, arguments: Sequence[str], usual: Collection[str], leave_out: Condition
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values of `main`'s fields, and the settings that were given. --help shows only the `usual` flags."""
    names: dict[str, list[str]] = {}
    for name, option in OPTIONS.items():
        if leave_out not in option.needs:
            names.setdefault(f"{option.group}_settings", []).append(name)
    groups = [
        make_dataclass(group, map(_flag, each), frozen=True, namespace={"__doc__": " "})
        for group, each in names.items()
    ]
    kind = _extended(main, [(group.__name__, group, field(default_factory=group)) for group in groups])
    if "--help-all" in arguments:
        arguments = ["--help"]
    elif "--help" in arguments or "-h" in arguments:
        kind, arguments = _showing(kind, usual), ["--help"]
        kind.__doc__ = f"{main.__doc__} These are the usual flags, and --help-all lists the rest."
    for word in arguments:
        if word.startswith("--") and (name := word[2:].partition("=")[0].replace("-", "_")) in USUAL_NAMES:
            raise ReverieError(f"There is no setting {name!r}. {remedy_for_unknown(name)}")
    parsed = dict(vars(parse(kind, command, arguments)))
    settings = {name: value for group in names for name, value in vars(parsed.pop(group)).items() if value is not None}
    check_keywords(settings, OPTIONS)
    if "losses" in settings:
        settings["losses"] = json_object("--losses", settings["losses"])
    return parsed, settings


def _extended(kind: type[Any], more: list[Any]) -> type[Any]:
    return make_dataclass(kind.__name__, more, bases=(kind,), namespace={"__doc__": kind.__doc__}, frozen=True)


def _showing(kind: type[Any], usual: Collection[str]) -> type[Any]:
    changed: list[Any] = []
    for each in fields(kind):
        if isinstance(each.type, type) and is_dataclass(each.type):
            inner = _showing(each.type, usual)
            changed.append((each.name, inner, field(default_factory=inner)))
        elif each.name not in usual:
            changed.append((each.name, Annotated[Any, tyro.conf.Suppress], field(default=each.default)))
    return _extended(kind, changed)


def _flag(name: str) -> tuple[str, Any, Any]:
    option, default = OPTIONS[name], _DEFAULTS[name]
    hint = "follows the environment" if default is None else f"default: {default}"
    if any(name in recipe for recipe in PRESETS["fast"].recipes.values()):
        hint += ", unless the recipe changes it"
    kind: Any = option.field.type
    # One word, as a flag that takes several would swallow an argument that follows it.
    if option.takes_code:
        kind = Annotated[str, tyro.conf.arg(metavar="{" + ",".join([*option.built_in, "MODULE:NAME"]) + "}")]
    elif kind in _ONE_WORD:
        kind = Annotated[str, tyro.conf.arg(metavar=_ONE_WORD[kind])]
    text = tyro.conf.arg(help=option.meaning, help_behavior_hint=f"({hint})")
    return name, Annotated[kind | None, text], field(default=None)
