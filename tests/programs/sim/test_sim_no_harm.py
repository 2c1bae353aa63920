"""The default guard must not hurt a healthy service: one that keeps up with its traffic."""
import math
import os
import random

import pytest
from test_sim import figures

# Raise it to search further after a change to the guard.
SERVICES = int(os.environ.get("AGAIN_RANDOM_SERVICES", 120))
GROUPS = 4
SPREADS = ["none", "narrow", "uniform", "exponential", "lognormal", "mixed"]


def healthy_service(seed):
    """The flags for a service with any latency, which shifts, and with callers of any habit."""
    draw = random.Random(seed)

    def between(least, most):
        return math.exp(draw.uniform(math.log(least), math.log(most)))

    def milliseconds(time):
        return f"{min(max(round(time), 1), 60000)}ms"

    time, rate = between(2, 2000), round(between(10, 300))
    shifted = min(time * draw.choice([1, between(0.3, 3), between(3, 50)]), 5000)
    patience, attempts = max(time, shifted) * between(1.3, 20), draw.choice([1, 3])
    flags = {
        "seed": seed + 1,
        "rate": rate,
        "clients": draw.choice([1, 5, 100]),
        "time": milliseconds(time),
        "fault-time": milliseconds(shifted),
        "fault": "30s",
        "spread": draw.choice(SPREADS),
        "shape": draw.choice(["step", "step", "rising", "falling"]),
        "patience": milliseconds(patience),
        "policy": f"attempts={attempts},delay=100ms",
        "budget": "off",
    }
    if draw.random() < 0.3:
        flags["cancels"] = draw.randint(5, 50)
        flags["cancel-time"] = milliseconds(shifted * between(0.1, 1))
    if draw.random() < 0.3:
        flags["clump"] = round(between(2, rate))
    if draw.random() < 0.2:
        flags["fault-rate"] = round(min(rate * between(2, 10), 600))
    if draw.random() < 0.3:  # a slow path, or streams
        flags["tail"] = draw.randint(1, 40)
        flags["tail-time"] = milliseconds(shifted * between(3, 100))
    if draw.random() < 0.2:
        flags["errors"] = draw.randint(1, 40)
    if draw.random() < 0.3:  # a pool, which is busy at the worst time but keeps up
        tail = flags.get("tail", 0) / 100 * int(flags.get("tail-time", "0ms")[:-2])
        at_work = flags.get("fault-rate", rate) * (max(time, shifted) + tail) / 1000
        flags["workers"] = math.ceil(at_work / draw.uniform(0.3, 0.85))
    if draw.random() < 0.1:  # a pause, which a call can outlast
        spare = max(patience * attempts - 3 * time, patience - time)
        flags |= {"shape": "pause", "fault": milliseconds(spare * draw.uniform(0.1, 0.9))}
    return [f"--{name}={value}" for name, value in flags.items()]


def successes(*flags):
    """The percentage of calls that succeed without the guard, and with it."""
    compared = figures(*flags, "--concurrency=off", "--concurrency=auto", "--hedge=off")
    return [row["success_percent"] for row in compared.values()]


@pytest.mark.parametrize("group", range(GROUPS))
def test_no_random_healthy_service_loses_two_points_to_the_guard(group):
    harmed = []
    for seed in range(group, SERVICES, GROUPS):
        flags = healthy_service(seed)
        alone, guarded = successes("slower", *flags)
        if guarded < alone - 2:
            harmed.append(f"{alone}% became {guarded}%: again-sim slower {' '.join(flags)}")
    assert not harmed, "\n".join(harmed)
