"""Every setting as a flag that is None unless given, so that presets and stored runs supply the rest."""

from collections.abc import Collection, Sequence
from dataclasses import field, make_dataclass
from typing import Annotated, Any, get_args

import tyro

from reverie.cli.parsing import check_keywords, parse
from reverie.presets import PRESETS
from reverie.settings.groups import Keywords, Part
from reverie.settings.options import OPTIONS, values_of

NO_HINT = tyro.conf.arg(help_behavior_hint="")
Preset = Annotated[str, tyro.conf.arg(metavar="{" + ",".join(PRESETS) + "}")]
Folder = Annotated[str | None, tyro.conf.arg(metavar="FOLDER", help_behavior_hint="")]


def parse_with_settings(
    main: type[Any], command: str, arguments: Sequence[str], leave_out: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values of `main`'s fields, and the settings that were given."""
    names: dict[str, list[str]] = {}
    for name, option in OPTIONS.items():
        if name not in leave_out:
            names.setdefault(f"{option.group}_settings", []).append(name)
    groups = [
        make_dataclass(group, map(_flag, each), frozen=True, namespace={"__doc__": " "})
        for group, each in names.items()
    ]
    fields = [(group.__name__, group, field(default_factory=group)) for group in groups]
    kind = make_dataclass("Arguments", fields, bases=(main,), namespace={"__doc__": main.__doc__}, frozen=True)
    parsed = dict(vars(parse(kind, command, arguments)))
    settings = {name: value for group in names for name, value in vars(parsed.pop(group)).items() if value is not None}
    check_keywords(settings, OPTIONS)
    return parsed, settings


def _flag(name: str) -> tuple[str, Any, Any]:
    option = OPTIONS[name]
    values = {preset: values_of(each.settings)[name] for preset, each in PRESETS.items()}
    if others := [f"{preset}: {value}" for preset, value in values.items() if value != values["fast"]]:
        hint = ", ".join([f"default: {values['fast']}", *others])
    else:
        hint = "follows the environment" if values["fast"] is None else f"default: {values['fast']}"
    if name in PRESETS["fast"].changed_by_problem:
        hint += "; fast changes it for some problems"
    kind: Any = option.field.type
    # One word, as a flag that takes several would swallow an argument that follows it.
    if words := {Keywords: "JSON", tuple[Part, ...]: ",".join(get_args(Part)), tuple[str, ...]: "NAME,..."}.get(kind):
        kind = Annotated[str, tyro.conf.arg(metavar=words)]
    text = tyro.conf.arg(help=option.meaning, help_behavior_hint=f"({hint})")
    return name, Annotated[kind | None, text], field(default=None)
