"""Finding a call's devices, and joining its other processes through `jax.distributed`."""

import atexit
import contextlib
import ctypes
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reverie.errors import ReverieError
from reverie.settings.mesh import MeshPlan
from reverie.settings.options import checked_number

if TYPE_CHECKING:
    from reverie.distributed.process_group import ProcessGroup

_JOINING_SECONDS, _HEARTBEAT_SECONDS = 300, 30
# A process that ends its script waits for the others, which would be aborted if it gave up.
_LEAVING_SECONDS = 7 * 24 * 3600
_THREADS_PER_DEVICE = 8
# More than C's struct takes on any system.
_SIGACTION_BYTES = 512
_LOST = "Another process of this run has stopped; its output may say why. Run the same commands again to resume."
_ALONE = (
    f"The processes did not all meet within {_JOINING_SECONDS // 60} minutes. Give each the same coordinator and "
    "num_processes, and its own process_id."
)
# For each launcher: a variable that it sets only for what it starts, the count of processes, and the rank.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID"),
)
_handlers: list[Any] = []


@dataclass(frozen=True)
class Cluster:
    mesh: MeshPlan
    coordinator: str | None = None
    rank: int = 0
    is_launched: bool = False

    @staticmethod
    def checked(mesh: Any, layout: Any, coordinator: Any, processes: Any, rank: Any) -> "Cluster":
        """A launcher's processes join only if they are given a mesh or a coordinator, as they may be a sweep."""
        plan, launched = MeshPlan.checked(mesh, layout), None
        if (plan.axes or coordinator is not None) and processes is None and rank is None:
            processes, rank = launched = _from_launcher() or _from_jax() or (None, None)
        if coordinator is None and processes is None and rank is None:
            return Cluster(plan)
        if processes is None or rank is None or (coordinator is None and not launched):
            raise ReverieError(
                "Processes that are started by hand each need coordinator, num_processes and process_id."
            )
        processes = checked_number("num_processes", processes, whole=True, least=1)
        rank = checked_number("process_id", rank, whole=True, least=0, below=processes)
        address = re.fullmatch(r".+:(\d+)", coordinator) if isinstance(coordinator, str) else None
        if coordinator is not None and not (address and 0 < int(address[1]) < 2**16):
            raise ReverieError(f"coordinator cannot be {coordinator!r}. Give process 0's host and a port: node1:7777.")
        if plan.axes and plan.devices % processes:
            raise ReverieError(
                f"The mesh {plan} has {plan.devices} devices, which do not divide among {processes} processes. "
                f"Count those of all the processes, as in data={processes}."
            )
        return Cluster(plan._replace(processes=processes), coordinator, rank, bool(launched))

    @contextlib.contextmanager
    def join(self, out: object) -> Iterator["ProcessGroup"]:
        with _environment_defaults(_room_for_virtual_devices(self.mesh.devices_per_process)):
            if self.mesh.processes == 1:
                yield self._process_group()
                return
            if out is None:
                raise ReverieError("Several processes need the same out. Give a folder that all of them can reach.")
            # XLA reports a lost process with a stack trace. The message here replaces it.
            with _environment_defaults({"TF_CPP_MIN_LOG_LEVEL": "4"}), _restoring_abort_handler():
                try:
                    with _without_preempting():
                        self._initialise()
                        process_group = self._process_group()
                        process_group.check_agrees("the mesh", process_group.mesh)
                    atexit.unregister(_leave_at_once)
                    yield process_group
                except BaseException as error:
                    # JAX would wait at exit for the others, which are waiting for this one.
                    atexit.register(_leave_at_once)
                    if not isinstance(error, ReverieError) and re.search("Gloo|NCCL", str(error)):
                        raise ReverieError(_LOST) from error
                    raise

    def _initialise(self) -> None:
        import jax

        from reverie.runs.progress import say

        if not jax.distributed.is_initialized():
            coordinator = self.coordinator or _coordinator_of_launcher()
            # Given none, JAX would listen on all of the machine's addresses.
            bound = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator
            if self.rank == 0:
                _check_can_listen(bound)
            _say_on_abort(_ALONE)
            say(f"Process {self.rank} of {self.mesh.processes} is waiting for the others")
            # That service would take SIGTERM, which here saves the run.
            had_service = jax.config.values["jax_enable_preemption_service"]
            jax.config.update("jax_enable_preemption_service", False)
            # Python's own handler would not run until the wait is over.
            is_main = threading.current_thread() is threading.main_thread()
            handler = signal.signal(signal.SIGINT, signal.SIG_DFL) if is_main else None
            try:
                jax.distributed.initialize(
                    coordinator,
                    self.mesh.processes,
                    self.rank,
                    cluster_detection_method=None if self.is_launched else "deactivate",
                    initialization_timeout=_JOINING_SECONDS,
                    heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
                    shutdown_timeout_seconds=_LEAVING_SECONDS,
                    coordinator_bind_address=bound,
                )
            except (RuntimeError, ValueError) as error:
                raise ReverieError(
                    f"The processes cannot join: {str(error).splitlines()[0].rstrip('.')}. Give a coordinator, "
                    "and start the run before anything else uses JAX."
                ) from error
            finally:
                jax.config.update("jax_enable_preemption_service", had_service)
                if handler is not None:
                    signal.signal(signal.SIGINT, handler)
        _say_on_abort(_LOST)
        if (jax.process_count(), jax.process_index()) != (self.mesh.processes, self.rank):
            raise ReverieError(
                f"JAX already has this as process {jax.process_index()} of {jax.process_count()}. "
                "Leave num_processes and process_id out."
            )

    def _process_group(self) -> "ProcessGroup":
        import jax

        from reverie.distributed.process_group import ProcessGroup

        mesh, processes = self.mesh, self.mesh.processes
        if not mesh.axes and processes == 1:
            return ProcessGroup()
        found = min(len([each for each in jax.devices() if each.process_index == rank]) for rank in range(processes))
        found = found if processes > 1 else jax.local_device_count()
        if not mesh.axes:
            mesh = MeshPlan.checked({"data": found * processes}, None)._replace(processes=processes)
        if mesh.devices_per_process > found:
            where = " in each process" if processes > 1 else ""
            virtual = f", or make virtual ones with JAX_NUM_CPU_DEVICES={mesh.devices_per_process}"
            raise ReverieError(
                f"The mesh {mesh} needs {mesh.devices_per_process} devices{where}, and JAX sees {found}. "
                f"Choose a smaller mesh{virtual if jax.default_backend() == 'cpu' else ''}."
            )
        return ProcessGroup(mesh, self.rank)


def make_room_for_virtual_devices(count: int = 1) -> None:
    """For the rest of the process. It works only before JAX's first computation, which may be the caller's."""
    for name, value in _room_for_virtual_devices(count).items():
        os.environ.setdefault(name, value)


def _room_for_virtual_devices(count: int) -> dict[str, str]:
    """A virtual device may block several of XLA's threads while it waits for the others, so each gets many."""
    asked = f"{os.environ.get('XLA_FLAGS', '')} device_count={os.environ.get('JAX_NUM_CPU_DEVICES', '')}"
    count = max(count, 1, *map(int, re.findall(r"device_count=(\d+)", asked)))
    return {"PJRT_NPROC": str(max(_THREADS_PER_DEVICE * count, os.cpu_count() or 1))} if count > 1 else {}


@contextlib.contextmanager
def _environment_defaults(values: dict[str, str]) -> Iterator[None]:
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _coordinator_of_launcher() -> str:
    """The address that JAX would choose. It has no public way to tell it before it listens."""
    from jax._src.clusters import OmpiCluster, SlurmCluster

    if address := os.environ.get("JAX_COORDINATOR_ADDRESS"):
        return address
    for launcher in (OmpiCluster, SlurmCluster):
        if launcher.is_env_present():
            return launcher.get_coordinator_address(None, os.environ.get("JAX_COORDINATOR_PORT"))
    raise ReverieError("The launcher does not say where process 0 runs. Give a coordinator, such as node1:7777.")


def _check_can_listen(address: str) -> None:
    """gRPC would share a port that is taken, or crash."""
    host, _, port = address.rpartition(":")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except (OSError, ValueError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise ReverieError(
            f"Process 0 cannot listen on port {port} of {host}: {cause.partition(' (')[0]}. "
            "Give as the coordinator an address of its own machine, and a free port."
        ) from error


def _from_launcher() -> tuple[int, int] | None:
    for names in _LAUNCHERS:
        if all(name in os.environ for name in names):
            return int(os.environ[names[1]]), int(os.environ[names[2]])
    return None


def _from_jax() -> tuple[int, int] | None:
    jax = sys.modules.get("jax")
    return (jax.process_count(), jax.process_index()) if jax and jax.distributed.is_initialized() else None


@contextlib.contextmanager
def _without_preempting() -> Iterator[None]:
    """Threads that start meanwhile get batch scheduling. Gloo's would preempt a lock's holder, and spin for 4 ms."""
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    try:
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        yield
    finally:
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextlib.contextmanager
def _restoring_abort_handler() -> Iterator[None]:
    """After an error our handler stays, as the other processes then leave too, and JAX aborts this one."""
    if os.name != "posix":
        yield
        return
    libc, previous = ctypes.CDLL(None), ctypes.create_string_buffer(_SIGACTION_BYTES)
    libc.sigaction(signal.SIGABRT, None, previous)
    yield
    libc.sigaction(signal.SIGABRT, previous, None)


def _say_on_abort(message: str) -> None:
    """JAX aborts when it loses another process. A handler of Python's own would never get its turn."""

    def leave(_: int) -> None:
        os.write(2, f"\nError: {message} For XLA's own account, set TF_CPP_MIN_LOG_LEVEL=1.\n".encode())
        os._exit(1)

    if os.name == "posix":
        _handlers.append(ctypes.CFUNCTYPE(None, ctypes.c_int)(leave))
        ctypes.CDLL(None).signal(signal.SIGABRT, _handlers[-1])


def _leave_at_once() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(1)
