"""Starting a worker without pickling anything, and without running the user's script again.

An environment that can be named is made in a new interpreter. Any other is reached by forking this one.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import IO, Any, Protocol

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from reverie.envs.rendering import opengl
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.worker import serve
from reverie.quiet import ignoring_warnings

# The system libraries of macOS crash in a fork of a process that has threads, as one with JAX does.
CAN_FORK = hasattr(os, "fork") and sys.platform != "darwin"
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[1:]; from reverie.envs.stepping.worker import serve_afresh; serve_afresh()"
)


class Process(Protocol):
    """The part of `subprocess.Popen` that a forked process shares."""

    stdin: Any
    stdout: Any

    def wait(self, timeout: float | None = None) -> int: ...

    def kill(self) -> None: ...


def recipe_for(source: EnvSource, env_spec: EnvironmentSpec) -> dict[str, Any] | None:
    """What a new interpreter needs to make the same environment, or None if JSON cannot say it."""
    name = source.id or (None if CAN_FORK else source.import_path)
    if name is None or name.startswith("__main__:"):
        return None
    spec = None
    try:
        if json.loads(json.dumps(source.kwargs)) != source.kwargs:
            return None
        if ":" not in name and not source.suite_domain:
            # The id may have been registered by the user's script, which the worker does not run.
            registered = gymnasium.spec(name)
            spec = registered.to_json()
            if EnvSpec.from_json(spec) != registered or str(registered.entry_point).startswith("__main__:"):
                return None
    except (TypeError, ValueError, gymnasium.error.Error):
        return None
    return {
        "id": name,
        "kwargs": source.kwargs,
        "tasks": source.tasks[:1],
        "spec": spec,
        "env_spec": env_spec.to_json(),
        "backends": sorted(opengl.proven_backends),
    }


def start_afresh() -> Process:
    # In a session of its own, Ctrl-C cannot reach it while it is still importing.
    command = [sys.executable, "-c", _BOOTSTRAP, *map(str, sys.path)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)


class Fork:
    def __init__(self, source: EnvSource, env_spec: EnvironmentSpec, siblings: Sequence[Process]) -> None:
        (orders, to_worker), (from_worker, replies) = os.pipe(), os.pipe()
        for stream in (sys.stdout, sys.stderr):
            # Whatever is buffered would be written twice.
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
        # JAX and Python warn that their threads do not survive a fork. A worker uses none of them.
        with ignoring_warnings():
            self._pid = os.fork()
        if self._pid == 0:
            try:
                os.setsid()
                inherited = [pipe.fileno() for each in siblings for pipe in (each.stdin, each.stdout)]
                for descriptor in (to_worker, from_worker, *inherited):
                    os.close(descriptor)
                np.random.seed()
                source.disown()
                serve(source, env_spec, os.fdopen(orders, "rb"), os.fdopen(replies, "wb"))
            finally:
                os._exit(1)
        os.close(orders)
        os.close(replies)
        self.stdin: IO[bytes] = os.fdopen(to_worker, "wb")
        self.stdout: IO[bytes] = os.fdopen(from_worker, "rb")
        self._status: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        started = time.monotonic()
        while (status := self._poll()) is None:
            if timeout is not None and time.monotonic() - started > timeout:
                raise subprocess.TimeoutExpired("worker", timeout)
            time.sleep(0.002)
        return status

    def kill(self) -> None:
        if self._status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def _poll(self) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self._pid, os.WNOHANG)
            except ChildProcessError:  # The program ignores SIGCHLD, so the system has reaped it.
                pid, status = self._pid, 0
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status
