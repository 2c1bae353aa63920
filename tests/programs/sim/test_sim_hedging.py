"""Hedging in `again-sim`. bench/simulator.py checks its targets with more seeds."""
from xml.etree import ElementTree

import pytest
from support import output_of, run
from test_sim import SIM, figures


def with_hedge(delay, *arguments):
    (row,) = figures("--hedge", delay, *arguments).values()
    return row


@pytest.mark.parametrize("scale", [0.25, 1, 4])
def test_a_hedge_cuts_the_tail_for_the_price_of_its_slow_requests(scale):
    rows = figures("tail", "--scale", scale)
    assert list(rows) == ["no hedge", "hedge 50ms", "hedge auto"]
    free, fixed, auto = rows.values()
    assert (free["attempts_per_call"], free["p99_s"]) == (1, 0.6)
    assert 0.04 < auto["p99_s"] < fixed["p99_s"] <= 0.08
    for row in fixed, auto:
        assert row["attempts_per_call"] == pytest.approx(1.02, abs=0.007)
        assert row["p50_s"] == pytest.approx(0.02, abs=0.001) and row["success_percent"] == 100


@pytest.mark.parametrize("slowdown", ["--tail=100%", "--fault-time=600ms"])
def test_a_general_slowdown_is_hedged_no_more_than_the_account_allows(slowdown):
    rows = figures("tail", slowdown)
    assert 1.045 <= rows["hedge 50ms"]["attempts_per_call"] <= 1.06
    assert rows["hedge auto"]["attempts_per_call"] <= 1.06


def test_the_first_attempt_can_still_win():
    row = with_hedge("590ms", "tail", "--spread", "none")
    assert row["p99_s"] == 0.6 and row["attempts_per_call"] > 1.01


def test_a_hedge_is_one_of_the_policys_attempts():
    assert with_hedge("auto", "tail", "-p", "attempts=1")["attempts_per_call"] == 1


def test_a_call_whose_attempts_both_time_out_goes_on_to_its_retry():
    row = with_hedge("50ms", "tail", "--tail=100%", "--tail-time=2s", "--fault=10s", "--rate=20")
    assert 2.7 < row["attempts_per_call"] <= 3 and 0 < row["success_percent"] < 30


def test_none_is_sent_while_requests_wait_for_the_concurrency_guard():
    full = ["stall", "-p", "attempts=2,timeout=1m", "--queue-timeout=1h", "--rate=300"]
    rows = figures(*full, "--hedge=50ms", "--concurrency=10", "--concurrency=off")
    limited, free = (row["attempts_per_call"] for row in rows.values())
    assert limited == 1 and free > 1.01


def test_users_hedge_their_own_service():
    own = "pool --workers 40 --fault-time 40ms --spread narrow --tail 3% --tail-time 900ms".split()
    rows = figures(*own, "--hedge", "OFF", "--hedge", "0.1s")
    assert rows["no hedge"]["p99_s"] == 0.9 and 0.13 <= rows["hedge 100ms"]["p99_s"] <= 0.15


def test_the_usual_delay_is_one_that_the_guard_accepts():
    assert "hedge 1ms" in figures("tail", "--time", "10us")


def test_every_format_shows_the_tail():
    assert "2% take 600ms" in " ".join(output_of(SIM, "tail").split())
    assert 'line "hedge auto" [' in output_of(SIM, "tail", "--format", "mermaid")
    svg = ElementTree.fromstring(output_of(SIM, "tail", "--format", "svg"))
    assert {"no hedge", "hedge 50ms", "hedge auto"} <= set(svg.itertext())


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("blip --hedge auto", "--hedge does not apply to blip"),
        ("batch --tail 2%", "--tail does not apply to batch"),
        ("tail --hedge 0", "at least 1ms"),
        ("tail --hedge 50", "with its unit"),
        ("tail --hedge soon", "--hedge"),
        ("tail --tail 101%", "from 0 to 100"),
        ("tail --queue-timeout 1s", "--queue-timeout does not apply"),
        ("pool --tail 2%", "--tail needs --tail-time"),
        ("pool --tail-time 1s", "--tail-time needs --tail"),
    ],
)
def test_bad_descriptions_are_refused(arguments, cause):
    done = run(SIM, *arguments.split())
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr
