"""What the soaks share."""

import contextlib
import time
from pathlib import Path

PATIENCE = 60


def processes():
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (entry / "stat").read_text().rpartition(") ")[2][0] != "Z":
                found[int(entry.name)] = (entry / "comm").read_text() + (entry / "cmdline").read_text().replace(
                    "\0", " "
                )
    return found


def until(condition, complaint):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, complaint()
        time.sleep(0.002)
