"""One update and one decision of each preset on a GPU, with `planet` beside the same layers in eager PyTorch."""

import os
import sys
from functools import partial
from pathlib import Path

import jax
import tyro
from measuring import Result, run_missing
from one_core import settings_of
from presets import against_pytorch, time_reverie


def main(
    presets: tuple[str, ...] = ("fast", "ensemble", "planet"),
    torch_python: str = sys.executable,
    results: Path = Path(__file__).parent / "results/accelerator.json",
) -> None:
    """Each result is saved as it arrives and is not measured again.

    Args:
        torch_python: A Python that has PyTorch with CUDA.
    """
    # JAX would otherwise take most of the GPU's memory from PyTorch.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if jax.default_backend() != "gpu":
        sys.exit("JAX sees no GPU. Install its build for yours, or use presets.py.")
    device = jax.devices()[0].device_kind
    run_missing({f"{preset} on {device}": partial(timed, preset, torch_python) for preset in presets}, results)


def timed(preset: str, torch_python: str) -> Result:
    settings = settings_of(preset)
    result = time_reverie(settings)
    return result | (against_pytorch(torch_python, settings, result, "cuda") if settings.agent == "planet" else {})


if __name__ == "__main__":
    tyro.cli(main)
