"""The hardware that a figure was measured on."""

import os
import platform
import resource
import shutil
import subprocess
import sys
import timeit
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np


def describe() -> dict[str, Any]:
    """With the speed at which it multiplies float32 matrices now."""
    found = {"processor": _processor(), "cores": cores(), "gflops": round(_gflops()), "jax": version("jax")}
    # Asking JAX would take the GPU's memory from the commands that are measured.
    if shutil.which("nvidia-smi"):
        found["gpu"] = subprocess.getoutput("nvidia-smi --query-gpu=name --format=csv,noheader")
    return found


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def peak_megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _gflops(side: int = 2048) -> float:
    square = np.full((side, side), 0.5, np.float32)
    return 2 * side**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=12)) / 1e9


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())
