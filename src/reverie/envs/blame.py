"""Turning an error in the user's code into one line that says where it was raised."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

from reverie.errors import ReverieError


@contextlib.contextmanager
def blaming_the_environment(action: str) -> Iterator[None]:
    try:
        yield
    except ReverieError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise ReverieError(
            f"The environment failed to {action}: {type(error).__name__}: {str(error).rstrip('.')} "
            f"({Path(place.filename).name}, line {place.lineno}). Fix that and run again; saved work is kept."
        ) from error
