"""`again`: --stall, --reset-after, --successes and --between."""
import json
import os
import signal
import subprocess

import pytest
from support import again, is_alive, runs, script, shell, start, text_of, wait_until


def report():
    return [json.loads(line) for line in text_of("report").splitlines()]


@pytest.mark.parametrize("stdout", [subprocess.PIPE, subprocess.STDOUT, subprocess.DEVNULL])
def test_a_silent_attempt_times_out(stdout):
    streams = {"stderr": stdout} if stdout == subprocess.STDOUT else {"stdout": stdout}
    flags = ["-a", "2", "--stall", "300ms", "--retry-on", "timeout", "--report", "report"]
    done = again(*flags, *script("echo begun; exec sleep 60"), **streams)
    assert (done.returncode, runs(), report()[0]["timed_out"]) == (124, 2, True)
    assert "no output for 300ms" in (done.stderr or done.stdout)


@pytest.mark.parametrize("stream", ["1", "2"])
def test_output_on_either_stream_keeps_an_attempt_alive(stream):
    body = f"for i in $(seq 15); do printf . >&{stream}; sleep 0.1; done"
    done = again("--stall", "1s", *script(body))
    assert (done.returncode, runs(), done.stdout + done.stderr) == (0, 1, "." * 15)


def test_waiting_for_a_slow_reader_is_no_stall():
    done = shell("again -a 1 --stall 500ms --stdout stream seq 200000 | { sleep 1.5; wc -l; }")
    assert (done.stdout, done.stderr) == ("200000\n", "")


def test_output_does_not_put_off_the_timeout():
    done = again("-a", "1", "--stall", "9s", "-T", "300ms", "-c", "while echo; do sleep 0.05; done")
    assert done.returncode == 124 and "(timed out)" in done.stderr


def test_a_long_attempt_counts_as_the_first_of_a_new_run():
    flags = ["-a", "3", "-d", "10ms", "-j", "none", "--reset-after", "1s", "--report", "report"]
    done = again(*flags, *script('echo $AGAIN_ATTEMPT; [ "$n" != 3 ] || sleep 1; false'))
    *attempts, last = report()
    assert done.stdout.split() == ["1", "2", "3", "2", "3"]
    assert [line["wait"] for line in attempts] == [0.01, 0.02, 0.01, 0.02, 0]
    assert (done.returncode, last["attempts"]) == (1, 5) and "after 5 attempts" in done.stderr
    assert done.stderr.count("so it counts as attempt 1") == 1


def test_a_dry_run_shows_the_waits_of_the_worst_run_that_needs_several_successes():
    flags = ["-a", "5", "--successes", "3", "-d", "1ms", "-j", "none"]
    assert again("--dry-run", *flags).stdout.splitlines()[1:] == [
        "retry  1: 1ms",
        "retry  2: 2ms",
        "between 3 successes in a row: 1ms each time",
        "worst case: 5ms of waiting in total",
    ]
    assert again(*flags, "--report", "report", *script('[ "$n" -gt 2 ]')).returncode == 0
    assert [line["wait"] for line in report()[:-1]] == [0.001, 0.002, 0.001, 0.001, 0]


def test_a_dry_run_promises_no_end_to_a_run_that_can_be_reset():
    flags = ["--dry-run", "-d", "1s", "--reset-after", "1m"]
    assert again(*flags).stdout.endswith("worst case: unlimited time of waiting in total\n")
    assert "1h in all, which is the deadline" in again(*flags, "--deadline", "1h").stdout
    assert "worst case: 0s of" in again(*flags, "-a", "1").stdout


def test_a_reset_leaves_the_deadline_and_held_output_as_they_were():
    # The deadline may end the last run too soon for a reset, and that run takes an attempt.
    flags = ["-a", "3", "--reset-after", "10ms", "--deadline", "1500ms", "--report", "report"]
    again(*flags, *script("sleep 0.05; false"))
    assert runs() > 3 and report()[-1]["reason"] == "deadline"
    for holding in (["--stdout", "hold"], ["-o", "-"]):
        body = "echo $AGAIN_ATTEMPT; [ $AGAIN_ATTEMPT = 2 ]"
        assert again("--reset-after", "1m", *holding, "-c", body).stdout == "2\n"


@pytest.mark.parametrize(
    "arguments, statuses, attempts, status",
    [
        (["--successes", "3"], "000", 3, 0),
        (["--successes", "3"], "0070700000", 8, 0),
        (["--successes", "8"], "0" * 9, 8, 0),
        (["--successes", "2"], "7" * 10, 9, 7),
        (["--successes", "2", "-a", "4"], "0700", 4, 0),
        (["--successes", "3", "-a", "4"], "0700", 2, 7),
        (["--successes", "2", "-a", "2"], "07", 2, 7),
        (["--successes", "2", "-a", "unlimited"], "07" * 9 + "00", 20, 0),
        (["--successes", "2", "--stop-on", "9"], "0900", 2, 9),
    ],
)
def test_successes_must_come_in_a_row(arguments, statuses, attempts, status):
    body = f"echo $AGAIN_ATTEMPT; exit $(echo {statuses} | cut -c $n)"
    done = again(*arguments, *script(body))
    assert (done.returncode, runs(), done.stdout) == (status, attempts, f"{attempts}\n")


def test_the_delay_comes_between_successes_and_the_deadline_can_cut_a_streak_short():
    again("--successes", "3", "-d", "50ms", "--report", "report", "true")
    assert [line.get("wait") for line in report()] == [0.05, 0.05, 0, None]
    assert report()[-1]["elapsed"] >= 0.1
    done = again("--successes", "3", "-d", "1m", "--deadline", "30s", "true")
    assert done.returncode == 1 and "(1 of 3 in a row)" in done.stderr


@pytest.mark.parametrize("jitter", ["full", "equal", "decorrelated", "none"])
def test_jitter_does_not_change_the_delay_between_successes(jitter):
    again("--successes", "2", "-d", "10ms", "-j", jitter, "--report", "report", "true")
    assert report()[0]["wait"] == 0.01


def test_only_the_last_success_may_leave_a_process():
    again("--successes", "2", "-c", "sleep 60 >/dev/null 2>&1 & echo $! >>pids")
    first, last = text_of("pids").split()
    assert not is_alive(first) and is_alive(last)
    os.kill(int(last), signal.SIGKILL)


def test_between_runs_only_before_a_retry_and_keeps_out_of_the_data(monkeypatch):
    monkeypatch.setenv("AGAIN_LAST_STATUS", "outer")
    body = "echo attempt ${AGAIN_LAST_STATUS-none} >&2; cat; exit $((n + 5))"
    between = "cat; echo between $AGAIN_LAST_STATUS"
    done = again("-q", "-a", "3", "--between", between, *script(body), input="data")
    assert (done.returncode, done.stdout) == (8, "data")
    assert done.stderr.splitlines()[:-1] == [
        "attempt none",
        "between 6",
        "attempt 6",
        "between 7",
        "attempt 7",
    ]


@pytest.mark.parametrize(
    "arguments", [["true"], ["--successes", "2", "true"], ["--stop-on", "1", "false"]]
)
def test_between_does_not_run_without_a_retry(arguments):
    again("--between", "echo ran >between", *arguments)
    assert text_of("between") == ""


def test_the_last_status_of_rejected_output_is_1_and_of_a_timeout_124():
    body = 'echo $AGAIN_LAST_STATUS >>seen; [ "$n" != 2 ] || exec sleep 60'
    again("-a", "3", "-T", "1s", "--until", "ready", *script(body))
    assert text_of("seen").split() == ["1", "124"]


def test_a_failed_clean_up_ends_the_run():
    done = again("-q", "--between", "sleep 60 & echo $! >pid; exit 3", *script("echo out; exit 7"))
    assert (done.returncode, runs(), done.stdout) == (7, 1, "out\n")
    assert "--between failed (exit 3)" in done.stderr and not is_alive(text_of("pid"))


def test_the_deadline_ends_between():
    done = again("--deadline", "1s", "--between", "sleep 60 & echo $! >pid; wait", "false")
    assert done.returncode == 1 and "--between failed (timed out)" in done.stderr
    assert not is_alive(text_of("pid"))


def test_a_signal_ends_between():
    process = start("--between", "sleep 60 & echo $! >pid; wait", *script("false"))
    pid = wait_until(lambda: text_of("pid"))
    process.terminate()
    said = process.communicate(timeout=20)[1]
    assert (process.returncode, runs()) == (-signal.SIGTERM, 1)
    assert not is_alive(pid) and "--between failed" not in said


def test_a_service_that_between_starts_outlives_later_attempts():
    again("-a", "3", "--between", "sleep 60 >/dev/null 2>&1 & echo $! >>pids", "false")
    pids = text_of("pids").split()
    assert len(pids) == 2 and all(map(is_alive, pids))
    for pid in pids:
        os.kill(int(pid), signal.SIGKILL)


def test_the_wait_follows_between():
    flags = ["-a", "2", "-b", "fixed", "-d", "200ms", "--report", "report"]
    again(*flags, "--between", "sleep 0.2", "false")
    assert report()[-1]["elapsed"] >= 0.4
