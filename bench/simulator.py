"""How fast again-sim simulates, and whether the guards meet their targets in its scenarios."""
import csv
import subprocess
import time
from pathlib import Path
from statistics import mean

from measure import medians, show_figure

COUNTED_CALLS = 300_000  # overload counts 300 s of calls at 1,000 a second, and simulates 315 s
SEEDS = range(1, 6)
OTHER_SCALES = (0.25, 4)

# The percentage of the capacity that `auto` has to answer in time during the fault.
OVERLOADS = {"stall": 90, "pool": 93, "small-pool": 83, "wide-pool": 82, "mixed": 88, "threads": 93}
WITH_A_FIXED_TARGET = ("stall", "pool", "small-pool", "mixed")
WITHOUT_A_QUEUE = """slower long-tail longer-tail hanging cancels polls slow-fifth hung-fifth pause
    cold-start surge lost""".split()
# The least percentage of calls that succeed, and the most attempts that the service gets for each.
OUTAGES = {
    "read-blip": (99.5, 1.1),
    "write-blip": (97, 1),
    "write-blip --rate=20": (85, 1),
    "down": (0, 0.1),
}
# The least percentage of the quiet callers' calls that succeed.
SHARING = {"tenants": 97, "patient": 90, "priority": 90}

# The extra attempts and the extra time that `auto` may take, in percent.
BATCHES = {
    "batch": (15, 30),
    "long-batch": (5, 15),
    "bare-429": (5, 30),
    "big-burst": (6, 5),
    "window": (6, 5),
    "quota": (2, 2),
    "limit-rises": (5, 30),
    "limit-falls": (5, 30),
}
TRUE_RATE_TARGET = (1, 5)
WITHOUT_A_TRUE_RATE = ("limit-rises", "limit-falls")

HEDGED_ATTEMPTS = 1.06
# Every request is slow: all by the same amount, or in a spread about their mean.
SLOWDOWNS = ("--tail=100%", "--fault-time=600ms")

Figures = dict[str, list[float]]  # for each column, its value with each seed


def attempts_per_second(build: Path) -> float:
    began = time.monotonic()
    table = subprocess.check_output([build / "bin/again-sim", "overload", "--format", "csv"])
    seconds = time.monotonic() - began
    attempts_per_call = sum(float(row.split(b",")[2]) for row in table.splitlines()[1:])
    return attempts_per_call * COUNTED_CALLS / seconds


def simulate(build: Path, *arguments: object) -> list[Figures]:
    """The figures of each row of the table."""
    command = [str(word) for word in (build / "bin/again-sim", "--format", "csv", *arguments)]
    tables = [
        csv.DictReader(subprocess.check_output([*command, f"--seed={seed}"], text=True).split("\n"))
        for seed in SEEDS
    ]
    return [
        {
            column: [float(row[column].replace("never", "inf")) for row in rows]
            for column in rows[0]
            if column != "policy"
        }
        for rows in zip(*tables)
    ]


def show_recovery(what: str, row: Figures, at_most: float = 2) -> None:
    show_figure(what, max(row["recovery_s"]), "s to recover at worst", at_most=at_most)


def check_overload(build: Path, name: str) -> None:
    _, auto, fixed = simulate(build, name)
    goodput = mean(auto["goodput_percent"])
    show_figure(f"{name}, auto", goodput, "% of capacity", at_least=OVERLOADS[name])
    show_recovery(f"{name}, auto", auto, at_most=15)
    if name in WITH_A_FIXED_TARGET:
        show_figure(f"{name}, fixed", mean(fixed["goodput_percent"]), "% of capacity", at_least=95)
    for scale in OTHER_SCALES:
        what = f"{name} x{scale}, auto"
        (auto,) = simulate(build, name, "--scale", scale, "--concurrency", "auto")
        # A collapse leaves a fifth of the capacity at best.
        show_figure(what, mean(auto["goodput_percent"]), "% of capacity", at_least=40)


def check_no_harm(build: Path, name: str, scale: float) -> None:
    free, auto = simulate(build, name, "--scale", scale, "--concurrency=off", "--concurrency=auto")
    loss = max(a - b for a, b in zip(free["success_percent"], auto["success_percent"]))
    show_figure(f"{name} x{scale}, auto", loss, "points of success lost at worst", at_most=2)
    show_recovery(f"{name} x{scale}, auto", auto)


def check_concurrency(build: Path) -> None:
    for name in OVERLOADS:
        check_overload(build, name)
    for scale in (1, *OTHER_SCALES):
        for name in WITHOUT_A_QUEUE:
            check_no_harm(build, name, scale)
    for name, (succeed, attempts) in OUTAGES.items():
        (auto,) = simulate(build, *name.split(), "--concurrency=auto")
        show_figure(name, mean(auto["success_percent"]), "% succeed", at_least=succeed)
        show_figure(name, mean(auto["attempts_per_call"]), "attempts a call", at_most=attempts)
    (auto,) = simulate(build, "bad-path", "--concurrency=auto")
    show_successes("bad-path", auto)
    show_figure("bad-path", 1000 * max(auto["p99_s"]), "ms p99 at worst", at_most=150)
    for name, quiet in SHARING.items():
        (auto,) = simulate(build, name, "--concurrency=auto")
        show_figure(name, mean(auto["success_percent"]), "% of quiet calls succeed", at_least=quiet)


def show_successes(what: str, row: Figures, at_least: float = 100) -> None:
    show_figure(what, min(row["success_percent"]), "% succeed at worst", at_least=at_least)


def show_extra(what: str, ratios: list[float], of: str, at_most: float) -> None:
    show_figure(what, round(100 * (max(ratios) - 1), 1), f"% extra {of} at worst", at_most=at_most)


def show_batch(what: str, row: Figures, target: tuple[int, int]) -> None:
    show_successes(what, row)
    show_extra(what, row["attempts_per_success"], "attempts", target[0])
    show_extra(what, row["time_over_least"], "time", target[1])


def check_rate(build: Path) -> None:
    for name, target in BATCHES.items():
        _, auto, given = simulate(build, name)
        show_batch(f"{name}, auto", auto, target)
        given_target = target if name in WITHOUT_A_TRUE_RATE else TRUE_RATE_TARGET
        show_batch(f"{name}, rate given", given, given_target)
        for scale in OTHER_SCALES:
            (auto,) = simulate(build, name, "--scale", scale, "--rate-guard", "auto")
            show_successes(f"{name} x{scale}, auto", auto)
    guards = ["--rate-guard=auto", "--rate-guard=700/s,burst=35"]
    auto, given = simulate(build, "brownout", "--policy", "deadline=2s", *guards)
    for what, row, extra in ("brownout, auto", auto, 3), ("brownout, rate given", given, 1):
        show_successes(what, row, at_least=65)
        show_extra(what, row["attempts_per_success"], "attempts", extra)


def show_hedged_attempts(what: str, row: Figures) -> None:
    attempts = max(row["attempts_per_call"])
    show_figure(what, attempts, "attempts a call at worst", at_most=HEDGED_ATTEMPTS)


def check_hedging(build: Path, scale: float) -> None:
    what = f"tail x{scale}"
    (auto,) = simulate(build, "tail", "--scale", scale, "--hedge", "auto")
    show_figure(f"{what}, auto", 1000 * max(auto["p99_s"]), "ms p99 at worst", at_most=99)
    show_hedged_attempts(f"{what}, auto", auto)
    for slowdown in SLOWDOWNS:
        _, fixed, auto = simulate(build, "tail", "--scale", scale, slowdown)
        show_hedged_attempts(f"{what} {slowdown}, auto", auto)
        show_hedged_attempts(f"{what} {slowdown}, fixed", fixed)


def run(build: Path) -> None:
    (rate,) = medians(lambda: attempts_per_second(build), rounds=3)
    show_figure("again-sim overload", rate / 1e6, "million attempts/s", at_least=2)
    check_concurrency(build)
    check_rate(build)
    for scale in (1, *OTHER_SCALES):
        check_hedging(build, scale)
