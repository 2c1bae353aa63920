"""`again --budget`."""
import stat
import time
from pathlib import Path

import pytest
from support import again, runs, script, start


def test_200_processes_against_a_dead_service_make_at_most_250_attempts():
    started = [start("-d", "750ms", "--budget", "api", *script("exit 7")) for _ in range(200)]
    messages = "".join(one.communicate(timeout=120)[1] for one in started)
    assert {one.returncode for one in started} == {7}
    assert 200 < runs() <= 250
    assert "retry held" in messages and "still down" in messages


def test_a_batch_of_commands_that_each_fail_twice_all_succeed():
    third_time = 'echo >>"$0"; [ "$(wc -l <"$0")" -eq 3 ]'
    flags = "--budget", "./b", "-a", "3", "-d", "200ms"
    started = [start(*flags, "sh", "-c", third_time, f"tries{i}") for i in range(20)]
    for one in started:
        one.communicate(timeout=60)
    assert [one.returncode for one in started] == [0] * 20


def test_a_name_lives_in_the_state_directory(monkeypatch):
    assert again("--budget", "api", "true").returncode == 0
    assert stat.S_IMODE(Path(".local/state/again/api.budget").stat().st_mode) == 0o600
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("elsewhere").resolve()))
    assert again("--budget", "api", "true").returncode == 0
    assert Path("elsewhere/again/api.budget").exists()


def test_a_spent_budget_stops_later_runs_too():
    first = again(
        "--budget", "./b", "--budget-policy", "reserve=2,refill=unlimited", *script("false")
    )
    assert runs() == 3 and "budget is spent" in first.stderr
    again("--budget", "./b", *script("false"))
    assert runs() == 4


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["--budget", "./notes"], "not a budget file"),
        (["--budget", "./b", "--budget-policy", "reserve=9"], "reserve=500"),
        (["--budget", "./b", "--budget-policy", "percent=200"], "below 100"),
        (["--budget", "missing/b"], "No such file"),
        (["--budget", ""], "needs a name"),
        (["--budget-policy", "reserve=9"], "needs --budget"),
    ],
)
def test_a_bad_budget_runs_nothing(arguments, cause):
    Path("notes").write_text("mine")
    again("--budget", "./b", "true")
    done = again(*arguments, *script("true"))
    assert (done.returncode, runs(), Path("notes").read_text()) == (125, 0, "mine")
    assert cause in done.stderr


def test_a_timeout_costs_more_and_a_stop_rule_earns():
    budget = ["--budget", "./b", "--budget-policy", "percent=50,reserve=3,refill=1d,hold=off"]
    assert "after 2 attempts" in again(*budget, "-T", "50ms", "sleep", "9").stderr
    assert "after 1 attempt " in again(*budget, "false").stderr
    again(*budget, "--stop-on", "1", "false")
    assert "after 2 attempts" in again(*budget, "false").stderr


def test_a_held_retry_without_a_delay_does_not_spin():
    again("--budget", "./b", "-a", "2", "false")
    time.sleep(0.5)
    done = again("--budget", "./b", "-a", "unlimited", "--deadline", "500ms", "false")
    assert 0 < done.stderr.count("retry held") < 30
