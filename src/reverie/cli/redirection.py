"""Keeping standard output for results, while the user's code runs."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from typing import TextIO


@contextlib.contextmanager
def output_to_standard_error() -> Iterator[TextIO]:
    """Gives the real standard output. Simulators in C and child processes write beneath `sys.stdout`."""
    results = sys.stdout
    with contextlib.ExitStack() as cleanup:
        if results is sys.__stdout__ and results is not None:
            results.flush()
            results = cleanup.enter_context(os.fdopen(os.dup(1), "w", encoding=results.encoding, errors=results.errors))
            cleanup.callback(_restore, results.fileno())
            os.dup2(2, 1)
        cleanup.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield results


def _restore(descriptor: int) -> None:
    sys.stdout.flush()
    if os.name == "posix":
        # C holds back what is printed to a pipe, until the process ends.
        ctypes.CDLL(None).fflush(None)
    os.dup2(descriptor, 1)
