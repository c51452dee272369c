"""The flags that spread a run over devices and processes."""

from dataclasses import dataclass
from typing import Annotated

import tyro

from reverie.cli.setting_flags import NO_HINT


@dataclass(frozen=True)
class Devices:
    """These hold for one call, and are not stored."""

    mesh: Annotated[str | None, tyro.conf.arg(metavar="AXIS=SIZE,...", help_behavior_hint="")] = None
    """Axes of devices to learn on, over all processes, such as data=2,model=2."""
    layout: Annotated[str | None, tyro.conf.arg(metavar="DIMENSION=AXIS,...", help_behavior_hint="")] = None
    """What is split over which axis. By default, batch=data,units=model,members=model,candidates=data."""
    coordinator: Annotated[str | None, tyro.conf.arg(metavar="HOST:PORT", help_behavior_hint="")] = None
    """For several processes: where process 0 listens. SLURM and Open MPI need none."""
    num_processes: Annotated[int | None, NO_HINT] = None
    """How many were started by hand."""
    process_id: Annotated[int | None, NO_HINT] = None
    """Which of them this is, from 0."""
