"""How fast again-sim simulates."""
import subprocess
import time
from pathlib import Path

from measure import medians, show_figure

COUNTED_CALLS = 300_000  # overload counts 300 s of calls at 1,000 a second, and simulates 315 s


def attempts_per_second(build: Path) -> float:
    began = time.monotonic()
    table = subprocess.check_output([build / "bin/again-sim", "overload", "--format", "csv"])
    seconds = time.monotonic() - began
    attempts_per_call = sum(float(row.split(b",")[2]) for row in table.splitlines()[1:])
    return attempts_per_call * COUNTED_CALLS / seconds


def run(build: Path) -> None:
    (rate,) = medians(lambda: attempts_per_second(build), rounds=3)
    show_figure("again-sim overload", rate / 1e6, "million attempts/s", at_least=2)
