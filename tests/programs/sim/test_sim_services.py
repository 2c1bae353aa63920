"""The scenarios of a service, and a part of the concurrency guard's targets.

bench/simulator.py checks all of them.
"""
import math
from xml.etree import ElementTree

import pytest
from support import output_of, run
from test_sim import SIM, figures

OVERLOADS = {"stall": 90, "pool": 93, "small-pool": 83, "wide-pool": 82, "mixed": 88, "threads": 93}
WITHOUT_A_QUEUE = """slower long-tail longer-tail hanging cancels polls slow-fifth hung-fifth pause
    cold-start surge lost""".split()


def with_limit(limit, *arguments):
    (row,) = figures("--concurrency", limit, *arguments).values()
    return row


@pytest.mark.parametrize("scenario, target", OVERLOADS.items())
def test_auto_ends_a_retry_storm(scenario, target):
    row = with_limit("auto", scenario, "--runs", 5)
    assert row["goodput_percent"] >= target
    # What waits in the queue still has to be served, and some callers wait for 5 s.
    assert row["recovery_s"] <= {"small-pool": 15, "mixed": 6}.get(scenario, 2)


@pytest.mark.parametrize("scenario", ["stall", "threads"])
def test_without_a_limit_the_storm_never_ends(scenario):
    row = with_limit("off", scenario)
    assert row["goodput_percent"] < 20 and row["recovery_s"] == math.inf and row["refused"] == 0


@pytest.mark.parametrize("scenario, workers", [("stall", 10), ("small-pool", 4)])
def test_a_limit_of_the_number_of_workers_wastes_next_to_nothing(scenario, workers):
    row = with_limit(workers, scenario, "--runs", 5)
    assert row["goodput_percent"] >= 95 and row["recovery_s"] <= 5


@pytest.mark.parametrize("scale", [0.25, 4])
def test_auto_holds_at_other_scales(scale):
    row = with_limit("auto", "pool", "--scale", scale, "--runs", 5)
    assert row["goodput_percent"] >= 85 and row["recovery_s"] <= 2


# Few calls make runs of slow answers by chance, so the small scale is the hard one.
@pytest.mark.parametrize("scenario", WITHOUT_A_QUEUE)
def test_auto_does_no_harm_where_nothing_queues(scenario):
    rows = figures(scenario, "--scale", 0.25, "--runs", 5)
    assert rows["auto"]["success_percent"] >= rows["no limit"]["success_percent"] - 2 > 15
    assert rows["auto"]["recovery_s"] <= 2


@pytest.mark.parametrize(
    "scenario, least_success, most_attempts",
    [("read-blip", 99.5, 1.1), ("write-blip", 97, 1), ("write-blip --rate 20", 85, 1),
     ("down", 0, 0.1)],
)
def test_requests_wait_out_an_outage(scenario, least_success, most_attempts):
    row = with_limit("auto", *scenario.split(), "--runs", 5)
    assert row["success_percent"] >= least_success and row["attempts_per_call"] <= most_attempts


def test_random_errors_are_no_outage():
    flaky = "down --errors 30%".split()
    assert with_limit("auto", *flaky)["success_percent"] >= 99
    assert with_limit("auto", *flaky)["p99_s"] <= 1.1 * with_limit("off", *flaky)["p99_s"]


def test_one_broken_path_does_not_hold_up_another():
    row = with_limit("auto", "bad-path", "--runs", 5)
    assert row["success_percent"] == 100 and row["p99_s"] <= 0.15


@pytest.mark.parametrize(
    "scenario, quiet, busy", [("tenants", 97, 30), ("patient", 90, 100), ("priority", 90, 100)]
)
def test_a_busy_caller_does_not_crowd_out_quiet_ones(scenario, quiet, busy):
    row = with_limit("auto", scenario, "--runs", 5)
    assert row["success_percent"] >= quiet and row["neighbour_percent"] >= busy
    assert with_limit("off", scenario)["success_percent"] < 5


def test_it_compares_no_limit_auto_and_a_fixed_one():
    rows = figures("stall", "--workers", 12)
    assert list(rows) == ["no limit", "auto", "limit 12"]
    assert list(rows["auto"]) == [
        "goodput_percent",
        "success_percent",
        "attempts_per_call",
        "refused",
        "recovery_s",
        "p99_s",
    ]
    assert "goodput_percent" not in with_limit("auto", "stall", "--workers", "Unlimited")
    assert list(figures("stall", "-p", "attempts=1", "--concurrency", 5)) == ["limit 5: attempts=1"]


# Single attempts at a service with no queue, so that the share that succeeds can be worked out.
@pytest.mark.parametrize(
    "flags, percent",
    [
        ("--errors 25%", 75),
        ("--patience 500ms", 0),
        ("--time 40ms", 0),
        ("--fault-time 1s --spread narrow --patience 875ms", 25),
        ("--fault-time 1s --spread uniform --patience 1250ms", 75),
        ("--fault-time 1s --spread exponential", 100 * (1 - math.exp(-1))),
        ("--fault-time 1649ms --spread lognormal", 50),
        ("--fault-time 1s --spread mixed", 90),
    ],
)
def test_users_describe_their_own_service(flags, percent):
    row = with_limit("off", "slower", "-p", "attempts=1", *flags.split())
    assert row["success_percent"] == pytest.approx(percent, abs=1.5)


# With few calls, chance lets the workers finish more than their mean capacity.
@pytest.mark.parametrize("seed", range(1, 9))
def test_workers_that_waste_nothing_have_a_goodput_of_all_but_no_more(seed):
    busy = "pool --workers 4 --rate 10 --time 300ms --patience 1m --queue-timeout 5s".split()
    assert 94 <= with_limit(4, *busy, "--seed", seed)["goodput_percent"] <= 100


def test_goodput_counts_idle_workers():
    row = with_limit("off", "pool", "--fault-time", "40ms", "--rate", 125)
    assert row["goodput_percent"] == pytest.approx(50, abs=2)


def test_a_surge_overloads_a_healthy_pool():
    surge = ["pool", "--fault-time", "40ms", "--fault-rate", 500, "-p", "attempts=1"]
    assert with_limit(10, *surge)["success_percent"] == pytest.approx(50, abs=3)


def test_without_a_queue_the_refusals_follow_erlangs_loss_formula():
    healthy = ["pool", "--fault-time", "40ms", "-p", "attempts=1", "--queue-timeout", 0]
    terms = [8**busy / math.factorial(busy) for busy in range(11)]
    expected = 100 * (1 - terms[-1] / sum(terms))
    assert with_limit(10, *healthy)["success_percent"] == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize("scenario", ["stall", "lost"])
def test_callers_that_never_hang_up_still_end(scenario):
    rows = figures(scenario, "-p", "timeout=unlimited", "--rate", 20)
    assert len(rows) == 3 and rows["no limit: timeout=unlimited"]["success_percent"] == 100


def test_every_format_shows_a_service():
    assert "10 workers, 40ms a request then 133ms" in output_of(SIM, "stall")
    assert 'line "limit 10" [' in output_of(SIM, "stall", "--format", "mermaid")
    svg = ElementTree.fromstring(output_of(SIM, "stall", "--format", "svg"))
    assert {"no limit", "auto", "limit 10", "capacity"} <= set(svg.itertext())


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("blip --concurrency auto", "--concurrency does not apply to blip"),
        ("blip --workers 4", "--workers does not apply"),
        ("pool --burst 4", "--burst does not apply"),
        ("pool --capacity 4", "--capacity does not apply"),
        ("pool --concurrency 0", "auto, off or a number"),
        ("pool --errors 101", "from 0 to 100"),
        ("pool --errors nan", "from 0 to 100"),
        ("pool --spread wide", "none|narrow"),
        ("pool --time 2m", "at most 1m"),
        ("pool --rate 50000 --scale 2", "the limit is 50000"),
        ("pool --workers 1 --time 1m --rate 5000", "use smaller sizes"),
        ("pool" + " -p attempts=1" * 11, "more than 32"),
    ],
)
def test_bad_descriptions_are_refused(arguments, cause):
    done = run(SIM, *arguments.split())
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr
