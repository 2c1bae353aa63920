"""A user's own case: its description, layers, budgets and breakers, and the closing lines."""
import math
import re
from xml.etree import ElementTree

import pytest
from support import output_of, run
from test_sim import SIM, figures

BARE = "--budget-policy off"
# The fault is so much longer than a call that next to none outlasts it.
DEAD = f"--rate 2 --time 1ms --fault 10m --runs 1 {BARE}"


def rows(command):
    return figures(*command.split())


def verdict(command):
    return " ".join(output_of(SIM, *command.split()).split("\n\n")[-1].split())


def layers(row):
    return [figure for name, figure in row.items() if name.startswith("layer_")]


def test_options_alone_describe_a_case_in_which_every_attempt_fails():
    found = rows("--rate 20")
    assert list(found) == ["no retry", "no budget", "default", "with breaker"]
    assert found["no retry"]["success_percent"] == 0 < found["default"]["success_percent"]


def test_a_gap_that_may_be_chance_is_not_called_no_difference():
    case = "--rate 5 --fault 2m --errors 30"
    assert re.match("Too close to call: .* differ in success", verdict(case))
    assert '"with breaker" lost on success' in verdict(f"{case} --runs 30")


@pytest.mark.parametrize("rate, is_full", [(50, True), (30, False)])
def test_traffic_that_is_too_much_for_a_healthy_server_is_named_first(rate, is_full):
    said = verdict(f"--rate {rate} --capacity 40 --fault 5s")
    assert said.startswith("The traffic fills the server") == is_full


def test_a_single_budget_names_its_row():
    assert list(rows(f"--rate 1 {BARE}")) == ["no budget"]


def test_a_fault_of_your_own_replaces_the_errors():
    assert rows("--fault-time 100ms -p attempts=1")["attempts=1"]["success_percent"] == 100


@pytest.mark.parametrize("capacity", [30, 100])
def test_the_server_has_the_capacity_that_was_given(capacity):
    case = f"--rate {2 * capacity} --capacity {capacity} --errors 0 --fault 2m -p attempts=1"
    (row,) = rows(f"{case} --concurrency 5 --queue-timeout 300ms --runs 1").values()
    assert row["success_percent"] == pytest.approx(50, abs=2)


@pytest.mark.parametrize("count, attempts", [(2, 2), (3, 3), (4, 2), (8, 2)])
def test_the_load_at_each_layer_follows_the_closed_forms(count, attempts):
    policy = f"attempts={attempts},delay=0"
    found = rows(f"{DEAD} --layers {count} -p {policy} --patience 1m")
    depths = range(1, count + 1)
    expected = {
        "all retry": [attempts**depth for depth in depths],
        "first retries": [attempts] * count,
        "last retries": [1] * (count - 1) + [attempts],
        "signals": [depth * (attempts - 1) + 1 for depth in depths],
    }
    assert list(found) == [f"{name}: {policy}" for name in expected]
    for row, loads in zip(found.values(), expected.values()):
        assert layers(row) == pytest.approx(loads, rel=0.01)


def test_a_chain_fails_only_if_every_attempt_at_the_server_does():
    found = rows(f"{DEAD} --rate 20 --errors 70% --layers 3 -p attempts=2,delay=0")
    for row, attempts in zip(found.values(), [8, 2, 2, 4]):
        assert row["success_percent"] == pytest.approx(100 * (1 - 0.7**attempts), abs=1.5)


def test_only_a_deadline_that_is_passed_on_stops_work_for_a_caller_who_has_left():
    slow = f"{DEAD} --fault-time 5s --layers 2 -p attempts=3,delay=0 --chain all --chain signals"
    plain, signalled = map(layers, rows(slow).values())
    assert plain == pytest.approx([3, 9], rel=0.01)
    assert signalled == pytest.approx([3, 3], rel=0.01)


def test_a_budget_at_each_layer_keeps_to_its_bound():
    case = "--layers 3 --chain all --rate 20 --errors 60% --fault 5m --runs 1"
    (row,) = rows(f"{case} --budget-policy percent=10,reserve=10,hold=off").values()
    loads = [1, *layers(row)]
    assert all(1.01 < sent / got <= 1 / 0.9 for got, sent in zip(loads, loads[1:]))


def test_breakers_stop_nearly_all_the_load_of_a_chain():
    (row,) = rows(f"{DEAD} --layers 2 --chain all -p attempts=1 --breaker").values()
    assert 0 < layers(row)[1] <= layers(row)[0] < 0.06


def test_every_combination_is_a_row_that_is_named_for_its_settings():
    policies, budgets = "-p attempts=2 -p attempts=3", f"{BARE} --budget-policy reserve=5"
    found = rows(f"--rate 20 {policies} {budgets} --breaker-policy OFF --breaker-policy on")
    assert list(found) == [
        f"{breaker}: {budget}: attempts={attempts}"
        for attempts in (2, 3)
        for budget in ("no budget", "budget reserve=5")
        for breaker in ("no breaker", "breaker")
    ]
    alone = rows("--rate 20 -p attempts=3 --budget-policy reserve=5")["attempts=3"]
    assert found["no breaker: budget reserve=5: attempts=3"] == alone
    assert alone["attempts_per_call"] < 1.1
    assert found["no breaker: no budget: attempts=3"]["attempts_per_call"] > 2.5


def test_an_open_breaker_sends_one_probe_in_each_cooldown_and_delays_the_recovery():
    case = "--time 1ms --fault 10s -p attempts=1 --breaker-policy failures=5,cooldown=4s"
    (row,) = rows(case).values()
    assert row["attempts_per_call"] == pytest.approx((5 + 2) / 1000, abs=0.005)
    assert row["recovery_s"] == pytest.approx(3 * 4 - 10, abs=0.2)


def test_the_best_its_cost_and_the_loss_are_the_figures_of_the_table():
    case = f"--errors 50% -p attempts=1 -p attempts=4,delay=10ms {BARE}"
    once, often = rows(case).values()
    text = verdict(case)
    assert text.startswith(f'Best: "attempts=4,delay=10ms". {often["success_percent"]}% of calls')
    assert f'The cost: {often["attempts_per_call"]:.2f} attempts a call, against 1.00' in text
    assert f'"attempts=1" lost on success: {once["success_percent"]}% of calls' in text
    assert "out of attempts" in text and "Give --capacity" in text


def test_the_same_policies_rank_the_other_way_when_retries_keep_the_server_down():
    policies = "-p attempts=1 -p attempts=4,delay=10ms"
    text = verdict(f"--capacity 150 --fault-time 200ms {policies} {BARE}")
    assert text.startswith('Best: "attempts=1".')
    assert re.search(r"lost on recovery: 100.0% .* a timeout, then out of attempts", text)
    assert f"load stayed at {4 * 100 / 150:.1f} times the capacity" in text


@pytest.mark.parametrize(
    "flags, cause",
    [
        (f"{BARE} --budget-policy reserve=1,percent=1", "budget is spent"),
        ("--breaker-policy off --breaker-policy failures=2", "breaker is open"),
    ],
)
def test_a_loser_is_told_what_stopped_its_calls(flags, cause):
    assert re.search(f"lost on success: .*{cause}", verdict(f"--errors 40% --rate 20 {flags}"))


def test_settings_that_do_the_same_make_no_real_difference():
    text = verdict("--errors 10% -p attempts=8 -p attempts=9")
    assert text.startswith("No real difference") and "lost" not in text


def test_a_difference_within_the_noise_of_the_seeds_is_none_until_there_are_enough_calls():
    case = f"--errors 50% --time 1ms -p attempts=2,delay=0 -p attempts=3,delay=0 {BARE} --runs 2"
    few = f"{case} --rate 1"
    two, three = (row["success_percent"] for row in rows(few).values())
    assert abs(three - two) > 1 and "lost on success" not in verdict(few)
    assert "lost on success" in verdict(f"{case} --rate 1000")


def test_it_says_when_it_cannot_tell():
    assert "one run" in verdict("--rate 10 --runs 1") and "one run" not in verdict("--rate 10")
    assert verdict("-p attempts=1").startswith("Nothing to compare")
    assert verdict("--rate 1 --fault 1ms").startswith("No call was counted")
    assert "never fully recovered" in verdict("--capacity 50 -p attempts=1")


def test_in_the_chain_scenario_retries_at_every_layer_keep_the_server_down():
    found = rows("chain --runs 1")
    assert found["all retry: no budget"]["recovery_s"] == math.inf
    assert found["all retry: budget"]["recovery_s"] < 2


def test_charts_end_with_the_same_lines():
    case = "--rate 10 --layers 2 -p attempts=2 --format"
    svg = ElementTree.fromstring(output_of(SIM, *case.split(), "svg"))
    said = verdict(f"{case} text").replace(" ", "")
    assert "".join("".join(svg.itertext()).split()).endswith(said)
    bullets = verdict(f"{case} mermaid").replace("- ", "")
    assert bullets.replace("`", '"').replace(" ", "") == said


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("--layers 9", "from 1 to 8"),
        ("batch --layers 2", "--layers does not apply to batch"),
        ("--chain all", "--chain needs --layers"),
        ("chain --chain middle", "all|first|last|signals"),
        ("chain --hedge auto", "do not apply to a chain"),
        ("--breaker-policy failures=many", "--breaker-policy: "),
        ("--breaker-policy </text>", "--breaker-policy: "),
        ("--budget-policy on --budget-policy percent=200", "--budget-policy: "),
        ("--capacity 100 --workers 4", "not both"),
        ("--capacity 50000000", "the limit is 100000"),
        ("chain" + " -p attempts=2" * 3 + " --breaker" * 3, "more than 32"),
        ("--all blip", "no other arguments"),
    ],
)
def test_a_bad_description_is_refused_with_its_cause(arguments, cause):
    done = run(SIM, *arguments.split())
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr
