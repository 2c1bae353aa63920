"""`again`: attempts, policy flags and exit statuses."""
import json
import re
import shutil
import time
import uuid
from datetime import datetime
from pathlib import Path

import pytest
from support import AGAIN, SANITIZERS, again, output_of, run, runs, script, start, text_of


def test_a_flaky_command_heals_with_a_line_for_each_retry():
    done = again(*script('[ "$n" = 3 ] || exit 7'))
    assert (done.returncode, runs()) == (0, 3)
    assert len(re.findall(r"(?m)^again: attempt \d.*exit 7.*retrying in", done.stderr)) == 2
    assert len(done.stderr.splitlines()) == 2


def test_giving_up_keeps_the_status_and_is_loud_even_when_quiet():
    done = again("-q", "-a", "3", *script("exit 7"))
    assert (done.returncode, runs()) == (7, 3)
    assert re.fullmatch(r"again: gave up after 3 attempts in .*out of attempts.*\n", done.stderr)


def test_there_is_no_wait_after_the_last_attempt():
    assert again("-a", "1", "-b", "fixed", "-d", "1h", "false").returncode == 1


@pytest.mark.parametrize("command, status", [("no-such-command", 127), ("./plain", 126)])
def test_a_command_that_cannot_start_is_tried_once(command, status):
    Path("plain").touch()
    done = again(command)
    assert done.returncode == status
    assert command in done.stderr and "retrying" not in done.stderr


def test_options_end_at_the_command_and_no_shell_is_involved():
    assert again("printf", "%s|", "-a", "$HOME; *", "--help").stdout == "-a|$HOME; *|--help|"


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ([], "no command"),
        (["--bogus=secret", "true"], "unknown option --bogus;"),
        (["-z", "true"], "unknown option -z"),
        (["--delay"], "--delay needs a value"),
        (["--quiet=1", "true"], "--quiet takes no value"),
        (["-c", "secret", "-\N{EN DASH}quiet"], "not ASCII"),
        (["--help=1"], "--help takes no value"),
        (["-a", "0", "true"], "at least 1"),
        (["-d", "1,5", "true"], "comma"),
        (["-d", "1s attempts=9", "true"], "not a duration"),
        (["-d", "5s", "--max-delay", "1s", "true"], "below delay"),
        (["-p", "tries=3", "true"], "unknown setting"),
        (["-t", "5", "true"], "-a for attempts, or -T"),
        (["-m5", "true"], "--max-delay"),
        (["--retry-on", "9-5", "true"], '"9-5" is not'),
        (["--retry-on", "1,256", "true"], '"256" is not'),
        (["--stop-on", "", "true"], "is not a status"),
        (["--stop-on", "1x", "true"], '"1x" is not'),
        (["--success", "timeout", "true"], "has failed"),
        (["--retry-if", "(", "true"], "regular expression"),
        (["--retry-after", "wait", "true"], "needs a group"),
        (["-s", "NOPE", "true"], "needs a signal"),
        (["--max-spool", "1,5G", "true"], "needs a size"),
        (["--stdout", "live", "true"], "auto|hold|stream"),
        (["-o", "out", "--stdout", "stream", "true"], "cannot go with"),
        (["-o", "missing/out", "true"], "No such file"),
        (["-o", ".", "true"], "Is a directory"),
        (["--report", "missing/out", "true"], "No such file"),
        (["--seed", "-1", "true"], "whole number"),
    ],
)
def test_bad_usage_exits_125_with_its_cause(arguments, cause):
    done = again(*arguments)
    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        ["-d", "10ms", "-p", "delay=20ms,max-delay=100ms"],
        ["-p", "max-delay=100ms", "-d", "10ms"],
        ["--max-delay", "100ms", "-p", "delay=10ms"],
        ["-p", "delay=5s", "--max-delay", "100ms", "-d", "10ms"],
    ],
)
def test_flags_override_the_policy_text_in_any_order(arguments):
    assert "delay=10ms,max-delay=100ms" in output_of(AGAIN, "--dry-run", *arguments)


def test_a_dry_run_shows_each_range_and_the_total():
    assert output_of(AGAIN, "--dry-run", "-j", "equal", *script("true")).splitlines()[1:] == [
        "retry  1: 500ms to 1s",
        "retry  2: 1s to 2s",
        "retry  3: 2s to 4s",
        "retry  4: 4s to 8s",
        "worst case: 15s of waiting in total",
    ]
    assert runs() == 0


@pytest.mark.parametrize(
    "policy, total",
    [
        ("attempts=86401,backoff=fixed", "1d"),
        ("attempts=9000000000000000000,delay=0", "0s"),
        ("attempts=unlimited", "unlimited"),
        ("attempts=unlimited,deadline=5m", "5m"),
    ],
)
def test_a_long_dry_run_is_cut_at_20_rows(policy, total):
    text = output_of(AGAIN, "--dry-run", "-p", policy)
    assert len(re.findall("(?m)^retry", text)) == 20
    assert f"worst case: {total} " in text


def waits_in(messages):
    return tuple(re.findall(r"retrying in (\S+)", messages))


def test_a_seed_repeats_the_waits():
    first, second, other = (
        waits_in(again("-d", "1ms", "--seed", seed, "false").stderr) for seed in (0, 0, 2)
    )
    assert len(first) == 4 and first == second != other


def test_100_processes_started_together_wait_differently():
    started = [start("-d", "1ms", "false") for _ in range(100)]
    assert len({waits_in(one.communicate(timeout=60)[1]) for one in started}) == 100


def test_the_command_learns_its_attempt_and_one_key_for_the_run():
    show = script("echo $AGAIN_ATTEMPT/$AGAIN_ATTEMPTS $AGAIN_KEY >>seen; false")
    again("-a", "2", *show)
    again("-a", "1", *show)
    counts, keys = zip(*map(str.split, text_of("seen").splitlines()))
    assert counts == ("1/2", "2/2", "1/1")
    assert keys[0] == keys[1] != keys[2] and uuid.UUID(keys[0]).version == 4


def test_the_report_has_each_attempt_and_the_reason():
    again("-a", "2", "-b", "fixed", "-d", "10ms", "--report", "report", *script("exit 7"))
    first, second, last = map(json.loads, text_of("report").splitlines())
    assert (first["attempt"], first["status"], first["wait"]) == (1, 7, 0.01)
    assert (second["attempt"], second["wait"]) == (2, 0) and second["elapsed"] > 0
    assert (last["reason"], last["attempts"], last["status"]) == ("attempts", 2, 7)
    assert again("--report", "/dev/full", "true").returncode == 125


@pytest.mark.parametrize("command", [["false", "secret"], ["absent", "secret"], ["curl -u secret"]])
def test_messages_never_show_arguments(command):
    done = again("--report", "report", *command)
    assert done.stderr and "secret" not in done.stderr + text_of("report")


def test_stagger_waits_what_a_first_retry_would():
    (wait,) = waits_in(again("-a", "2", "-d", "500ms", "--seed", "4", "false").stderr)
    began = time.monotonic()
    assert again("--stagger", "500ms", "--seed", "4", "true").returncode == 0
    assert time.monotonic() - began > float(wait.removesuffix("ms")) / 1000 - 0.001


def test_help_and_version():
    assert output_of(AGAIN, "--help").startswith("Usage: again ")
    assert "--stdout stream" in " ".join(output_of(AGAIN, "--help").splitlines()[:24])
    assert re.fullmatch(r"again \d+\.\d+\.\d+\n", output_of(AGAIN, "--version"))
    with open("/dev/full", "w") as full:
        assert run(AGAIN, "--help", stdout=full).returncode == 125


def test_shell_text_takes_the_place_of_a_command():
    done = again("-c", "read word; echo $word $AGAIN_ATTEMPT; [ $AGAIN_ATTEMPT = 2 ]", input="hi\n")
    assert (done.returncode, done.stdout) == (0, "hi 2\n")


@pytest.mark.parametrize(
    "arguments, advice",
    [
        (["-n", "3", "true"], "use -a 3"),
        (["--retries", "3", "true"], "use -a N"),
        (["--tries=3", "true"], "use -a N"),
        (["--sleep", "1", "true"], "use -d TIME"),
        (["--interval", "1", "true"], "use -d TIME"),
        (["--max-time", "1", "true"], "--deadline TIME"),
        (["-a", "inf", "true"], "use -a unlimited"),
        (["--deadline", "1m", "false"], "add -a unlimited"),
        (["-c", "echo hi; false"], "--stdout stream"),
        (["-c", "echo", "hi"], "one quoted word"),
        (["-c", " "], "empty"),
        (["-c", "true", "-c", "false"], "only once"),
        (["--successes", "3", "-a", "2", "true"], "raise -a"),
        (["--successes", "0", "true"], "from 1"),
        (["--stall", "0", "true"], "at least 1ms"),
    ],
)
def test_a_mistake_gets_advice(arguments, advice):
    done = again(*arguments)
    assert done.returncode != 0 and advice in done.stderr


def test_an_abbreviation_works_unless_it_is_ambiguous():
    assert "factor=3" in output_of(AGAIN, "--dry-run", "--fac", "3")
    done = again("--succ=secret", "true")
    assert done.returncode == 125
    assert done.stderr == "again: option --succ is ambiguous; it could be --successes, --success\n"


def test_a_report_to_a_dash_goes_to_stdout():
    lines = again("--report", "-", "true").stdout.splitlines()
    assert [json.loads(line)["status"] for line in lines] == [0, 0] and not Path("-").exists()


def test_each_report_line_has_the_time_of_day(monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    began = time.time()
    again("-a", "2", "--report", "report", "false")
    lines = [json.loads(line) for line in text_of("report").splitlines()]
    times = [datetime.strptime(line["time"], "%Y-%m-%dT%H:%M:%S.%f%z") for line in lines]
    assert len(times) == 3 and all(began - 0.002 < at.timestamp() < time.time() for at in times)


def test_a_program_that_is_still_being_written_is_retried():
    shutil.copy(shutil.which("true"), "true")
    with open("true", "ab"):
        process = start("-a", "unlimited", "-d", "10ms", "-b", "fixed", "./true")
        assert "busy" in process.stderr.readline()
    process.communicate(timeout=20)
    assert process.returncode == 0


@pytest.mark.skipif(SANITIZERS != "", reason="a sanitizer keeps freed memory")
def test_memory_stays_flat_over_many_attempts():
    heap = "grep -h '^RssAnon' /proc/$PPID/status"
    body = f"case $AGAIN_ATTEMPT in 100|1500) {heap} >>memory;; esac; false"
    again("-q", "-a", "1500", "-c", body)
    early, late = [int(line.split()[1]) for line in text_of("memory").splitlines()]
    assert late - early <= 8
