"""The flags of `train` and `fit`. A setting's flag is None unless given, so a preset or a stored run supplies it."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass, make_dataclass
from typing import Annotated, Any, get_args

import tyro

from reverie.cli.flags import AllowCodeFlag, Count, Folder, shown
from reverie.cli.parsing import check_keywords, json_object, parse
from reverie.errors import ReverieError
from reverie.presets import PRESETS
from reverie.settings.code import OwnLoss
from reverie.settings.declaring import Condition, Keywords
from reverie.settings.learning import Part
from reverie.settings.options import OPTIONS, USUAL_NAMES, Option, remedy_for_unknown, values_of

_DEFAULTS = values_of(PRESETS["fast"].settings)
# Each is given as one word, as a flag that takes several would swallow an argument that follows it.
_ONE_WORD: dict[Any, str] = {
    Keywords: "JSON",
    tuple[OwnLoss, ...]: "JSON",
    tuple[Part, ...]: ",".join(get_args(Part)),
    tuple[str, ...]: "NAME,...",
}


@dataclass(frozen=True)
class Devices:
    """These hold for one call, and are not stored."""

    mesh: Annotated[str | None, shown("AXIS=SIZE,...")] = None
    """Axes of devices to learn on, over all processes, such as data=2,model=2."""
    layout: Annotated[str | None, shown("DIMENSION=AXIS,...")] = None
    """What is split over which axis. By default, batch=data,units=model,members=model,candidates=data."""
    coordinator: Annotated[str | None, shown("HOST:PORT")] = None
    """For several processes: where process 0 listens. SLURM and Open MPI need none."""
    num_processes: Count = None
    """How many were started by hand."""
    process_id: Count = None
    """Which of them this is, from 0."""


@dataclass(frozen=True, kw_only=True)
class LearningFlags:
    preset: Annotated[str, tyro.conf.arg(metavar="{" + ",".join(PRESETS) + "}")] = "fast"
    """The named settings that other flags change."""
    recipe: Annotated[str | None, shown("NAME")] = None
    """One of the preset's recipes. By default it is chosen from the problem, and printed."""
    minutes: Annotated[float | None, shown()] = None
    """Wall time for this call, compilation and report included."""
    out: Folder = None
    """The run's folder. The same one resumes. Without it, a new one is made under runs/."""
    init_from: Folder = None
    """A run, fitted or trained, whose weights this one starts from."""
    allow_code: AllowCodeFlag = False
    devices: Devices = field(default_factory=Devices)


def parse_with_settings(
    main: type[LearningFlags], command: str, arguments: Sequence[str], usual: Collection[str], leave_out: Condition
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
    kind = extended(main, [(group.__name__, group, field(default_factory=group)) for group in groups])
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
    devices = asdict(parsed.pop("devices"))
    return parsed | devices, settings


def extended(kind: type[Any], more: list[Any]) -> type[Any]:
    doc = {"__doc__": kind.__doc__}
    return make_dataclass(kind.__name__, more, bases=(kind,), namespace=doc, frozen=True, kw_only=True)


def _showing(kind: type[Any], usual: Collection[str]) -> type[Any]:
    changed: list[Any] = []
    for each in fields(kind):
        if isinstance(each.type, type) and is_dataclass(each.type):
            inner = _showing(each.type, usual)
            changed.append((each.name, inner, field(default_factory=inner)))
        elif each.name not in usual:
            changed.append((each.name, Annotated[None, tyro.conf.Suppress], field(default=None)))
    return extended(kind, changed)


def _flag(name: str) -> tuple[str, Any, Any]:
    hint = "follows the environment" if _DEFAULTS[name] is None else f"default: {_DEFAULTS[name]}"
    if any(name in recipe for recipe in PRESETS["fast"].recipes.values()):
        hint += ", unless the recipe changes it"
    return optional_flag(OPTIONS[name], hint)


def optional_flag(option: Option, hint: str) -> tuple[str, Any, Any]:
    metavar = _ONE_WORD.get(option.field.type)
    if option.takes_code:
        metavar = "{" + ",".join([*option.built_in, "MODULE:NAME"]) + "}"
    kind: Any = str if metavar else option.field.type
    text = tyro.conf.arg(metavar=metavar, help=option.meaning, help_behavior_hint=f"({hint})")
    return option.field.name, Annotated[kind | None, text], field(default=None)
