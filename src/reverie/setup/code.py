"""Finding the user's code that settings name. What a run's files name is imported only with permission."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from reverie.errors import ReverieError
from reverie.settings import Settings
from reverie.settings.code import Code, Permission, script_name
from reverie.settings.options import COMPONENTS, checked_choice, codes_in, with_values

_being_imported: list[str] = []


def permission_from(allow_code: bool, options: Mapping[str, Any]) -> Permission:
    """Code that the call itself names is the user's own choice, so it is imported now."""
    if _being_imported:
        raise ReverieError(
            f'{_being_imported[-1]} uses Reverie when it is imported. Put that under if __name__ == "__main__".'
        )
    given = with_values(Settings(), {name: options[name] for name in (*COMPONENTS, "losses") if name in options})
    codes = codes_in(with_code(given, Permission(may_import=True)))
    return Permission(checked_choice("allow_code", allow_code, (True, False)), codes)


def with_code(settings: Settings, permission: Permission) -> Settings:
    """The settings with a class or function behind each name."""

    def found(place: str, code: Code) -> Code:
        if code.target is not None:
            return code
        if place in permission.given:
            return replace(code, target=permission.given[place].target)
        if not permission.may_import:
            raise ReverieError(
                f"This run's {place} is the code {code.name!r}, and importing that would run it. "
                "Give it again in this call. Or, if you trust it, give allow_code=True, or --allow-code."
            )
        return replace(code, target=_imported(place, code.name))

    codes = {place: found(place, code) for place, code in codes_in(settings).items()}
    losses = tuple(own._replace(code=codes[f"loss {own.name}"]) for own in settings.loss.losses)
    settings = replace(settings, loss=replace(settings.loss, losses=losses))
    return with_values(settings, {name: codes[name] for name in COMPONENTS if name in codes})


def _imported(place: str, address: str) -> Any:
    from reverie.envs.source import function_named

    module, _, name = address.rpartition(":")
    if module in ("__main__", script_name(), Path(sys.argv[0]).name) and hasattr(sys.modules["__main__"], name):
        return getattr(sys.modules["__main__"], name)
    if "<" in name or module == "__main__":
        raise ReverieError(
            f"This run's {place}, {address!r}, was not defined at the top level of a file, so it cannot be imported. "
            "Give it again, as it was given to train or fit."
        )
    _being_imported.append(module)
    try:
        return function_named(address)
    finally:
        _being_imported.pop()
