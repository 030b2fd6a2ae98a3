"""One lock for each device, so that two tuners on a machine never disturb each other's timings."""

import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock


def device_lock(device: str) -> BaseFileLock:
    """The system releases it when its holder dies. Every user of the machine may take it."""
    return FileLock(Path(tempfile.gettempdir()) / f"autotune-{device}.lock", mode=0o666)
