"""Turning an error in the user's code into one line that says where it was raised."""

import traceback
from pathlib import Path

from reverie.errors import ReverieError


class environment_errors:
    """A class, as a generator would cost a tenth of a quick step."""

    def __init__(self, action: str) -> None:
        self._action = action

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, ReverieError):
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise ReverieError(
                f"The environment failed to {self._action}: {type(error).__name__}: {str(error).rstrip('.')} "
                f"({Path(place.filename).name}, line {place.lineno}). Fix that and run again; saved work is kept."
            ) from error
