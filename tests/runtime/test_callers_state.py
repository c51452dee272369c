"""What belongs to the whole process is left as the caller had it."""

import ctypes
import os
import signal
import socket
import threading
import warnings

import jax
import matplotlib
import pytest

from reverie import ReverieError
from reverie.distributed import cluster
from reverie.distributed.cluster import Cluster
from reverie.distributed.process_group import ProcessGroup
from reverie.report.charts import report_style


def test_two_reports_at_once_leave_matplotlib_and_the_warnings_alone():
    before, filters = dict(matplotlib.rcParams.copy()), list(warnings.filters)
    second_is_drawing, first_is_done = threading.Event(), threading.Event()

    def second():
        with report_style():
            second_is_drawing.set()
            first_is_done.wait()

    thread = threading.Thread(target=second)
    with report_style():
        thread.start()
        second_is_drawing.wait(0.1)
    first_is_done.set()
    thread.join()
    assert dict(matplotlib.rcParams.copy()) == before
    assert warnings.filters == filters


def test_what_the_caller_sets_during_a_report_stays():
    with matplotlib.rc_context(), warnings.catch_warnings():
        with report_style():
            matplotlib.rcParams["font.size"] = 31
            warnings.simplefilter("error", BytesWarning)
        assert matplotlib.rcParams["font.size"] == 31
        assert warnings.filters[0] == ("error", None, BytesWarning, None, 0)


@pytest.fixture
def joins(monkeypatch):
    """The addresses that JAX is told to reach and to listen on. No process is started."""
    calls = []

    def initialize(coordinator, *_, coordinator_bind_address, **__):
        calls.append((coordinator, coordinator_bind_address))

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(Cluster, "_process_group", lambda _: ProcessGroup())
    monkeypatch.setattr(cluster.atexit, "register", lambda _: None)
    return calls


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def abort_handler():
    libc = ctypes.CDLL(None)
    action = ctypes.create_string_buffer(512)
    libc.sigaction(signal.SIGABRT, None, action)
    return action.raw[:8]


@pytest.mark.parametrize("launcher", ["hand", "slurm", "mpi"])
def test_a_coordinator_listens_only_on_its_address(launcher, joins, monkeypatch):
    port = free_port()
    variables = {
        "hand": {},
        "slurm": {f"SLURM_{name}": "0" for name in ("JOB_ID", "PROCID", "LOCALID")}
        | {"SLURM_NTASKS": "2", "SLURM_STEP_NODELIST": "127.0.0.1"},
        "mpi": {
            "OMPI_COMM_WORLD_RANK": "0",
            "OMPI_COMM_WORLD_SIZE": "2",
            "OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:1",
        },
    }
    for name, value in (variables[launcher] | {"JAX_COORDINATOR_PORT": str(port)}).items():
        monkeypatch.setenv(name, value)
    # The same loopback address, spelled so that it does not look like one.
    address = f"0x7f.0.0.1:{port}" if launcher == "hand" else f"127.0.0.1:{port}"
    by_hand = (address, 2, 0) if launcher == "hand" else (None, None, None)
    with Cluster.checked("data=2", None, *by_hand).join("out"):
        assert joins == [(address, address)]


def test_a_port_that_is_taken_is_named_under_a_launcher_too(joins, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "0")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", f"127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(ReverieError, match="cannot listen"), Cluster.checked("data=2", *[None] * 4).join("out"):
            pass


def test_joining_leaves_the_process_as_it_was(joins, monkeypatch):
    for name in ("TF_CPP_MIN_LOG_LEVEL", "PJRT_NPROC"):
        monkeypatch.delenv(name, raising=False)

    def state():
        return dict(os.environ), dict(jax.config.values), abort_handler(), signal.getsignal(signal.SIGINT)

    before = state()
    with Cluster.checked("data=4", None, f"127.0.0.1:{free_port()}", 2, 0).join("out"):
        assert "PJRT_NPROC" in os.environ
    assert state() == before
