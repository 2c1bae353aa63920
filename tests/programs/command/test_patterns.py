"""`again`: matching the output, and judging an attempt by it."""
import json
import random
import re
import sys
import time
from datetime import datetime, timezone

import pytest
from support import CC, again, is_alive, runs, script, text_of


@pytest.mark.parametrize(
    "arguments, body, attempts, status",
    [
        (["--fail-if", "^W: Failed"], "echo 'W: Failed' >&2", 3, 1),
        (["--fail-if", "Failed"], '[ "$n" = 2 ] || echo Failed', 2, 0),
        (["--fail-if", "Failed"], "printf Failed", 3, 1),
        (["--fail-if", "Failed"], "echo Failed; exit 7", 3, 7),
        (["--fail-if", "Failed", "--retry-on", "9"], "echo Failed", 3, 1),
        (["--fail-if", "Failed", "--retry-on", "9"], "echo Failed; exit 7", 3, 7),
        (["--fail-if", "Failed", "--retry-on", "9"], "exit 7", 1, 7),
        (["--fail-if", "Failed", "--stop-if", "denied"], "echo Failed: denied", 1, 1),
        (["--fail-if", "Failed", "--success", "3"], "echo Failed; exit 3", 3, 1),
        (["--fail-if", "a", "--fail-if", "b"], "echo b", 3, 1),
        (["--until", "Running"], '[ "$n" = 3 ] && echo Running || echo Pending', 3, 0),
        (["--until", "Running"], "true", 3, 1),
        (["--until", "Running"], "echo Running; exit 7", 3, 7),
        (["--until", "Running"], "seq 100000; printf Running", 1, 0),
        (["--until", "Running", "--retry-if", "busy"], "echo Pending", 3, 1),
        (["--until", "Running", "--stop-on", "1"], "echo Pending", 3, 1),
        (["--until", "Running", "--stop-if", "Failed"], "echo Failed", 1, 1),
        (["--until", "Running", "--until", "Done"], "echo Done", 1, 0),
        (["--until", "Running", "--fail-if", "warning"], "echo Running; echo warning", 3, 1),
    ],
)
def test_the_output_can_make_a_failure_of_a_good_status(arguments, body, attempts, status):
    done = again("-a", "3", *arguments, *script(body))
    assert (done.returncode, runs()) == (status, attempts)


def test_the_message_says_what_was_wrong_with_the_output():
    assert "(exit 0, but its output does not match --until)" in again("--until", "x", "true").stderr
    assert "but its output matches --fail-if" in again("--fail-if", "^", "echo").stderr


def test_rejected_output_replaces_no_file_and_leaves_no_process():
    body = "sleep 60 & echo $! >>pids; echo Failed"
    assert again("-a", "2", "--fail-if", "Failed", "-o", "out", *script(body)).returncode == 1
    pids = text_of("pids").split()
    assert text_of("out") == "" and len(pids) == 2 and not any(map(is_alive, pids))


def matches(pattern, text):
    done = again("-a", "1", "--until", pattern, "cat", input=text)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode == 0


@pytest.mark.parametrize(
    "pattern, yes, no",
    [
        (r"4\d\d", "error 404", "4dd"),
        (r"^\w+\s\S\D\W$", "a_1\t!x-", "a_1\t!1-"),
        (r"^[\d.]+$", "1.5", "d"),
        (r"^[^\s]+$", "s", "a b"),
        (r"^[\w-]+$", "a-_1", "a.b"),
        (r"a\tb", "a\tb", "atb"),
        (r"C:\\data", r"C:\data", r"C:\1ata"),
        (r"^[/\]d$", r"\d", "1"),
        (r"^[]\d[:upper:]]+$", "]1A", "a"),
        (r"(?i)time.?out", "TimeOut", "time"),
        ("^error: timed out$", "\x1b[1;31merror:\x1b(B\x1b[m timed out\r\x1b[K\r\n", "error"),
        ("^see docs$", "see \x1b]8;;http://a\x1b\\docs\x1b]8;;\x07", "see \x1b[docs"),
        ("^error: RPC", "objects: 45%\rerror: RPC failed\n", "objects: 45% error: RPC failed\n"),
        ("^Running$", "Pending\r\x1b[KRunning\rPending", "Pending\rRunning late\r"),
        ("^a.b$", "a\rb", "a\r\rb"),
        ("^$", "\r\n", "\ra\r\rb\n"),
        ("\x1b\\[31m", "\x1b[31mred", "red"),
    ],
)
def test_patterns_as_people_type_them_match_the_text_that_they_see(pattern, yes, no):
    assert matches(pattern, yes) and not matches(pattern, no)


def test_an_unknown_escape_gets_a_warning():
    done = again("--until", r"a\nb", "echo", "anb")
    assert done.returncode == 0 and r"--until does not know \n" in done.stderr
    assert matches(r"\x41\e", "x41e") and not matches(r"\x41\e", "A\x1b")
    assert again("--until", r"\ba\.\\n\d", "printf", "%s", r"a.\n1").stderr == ""


def test_a_shorthand_that_brackets_cannot_hold_is_refused():
    done = again("--until", r"[\S]", "true")
    assert done.returncode == 125 and r"write [^\s]" in done.stderr


@pytest.mark.parametrize(
    "pattern", ["a.*b", "^a+b", "b+c$", "^c|a+cb", "(a|b)x*c", r"(a+)b\1", "ab{2,}c", "x{20}a+b"]
)
def test_a_long_line_matches_as_a_short_one_would(pattern):
    # The extended patterns of musl have no back-references, and read \1 as 1.
    meaning = pattern.replace(r"\1", "1") if CC[0].endswith("musl-gcc") else pattern
    draw = random.Random(pattern)
    for length in [300, 12287, 12288, 16383, 16384, 40000] * 3:
        word = "".join(draw.choices("abc", k=draw.randrange(1, 7)))
        line = "x" * draw.choice([0, length]) + word + "x" * draw.choice([0, length])
        assert matches(pattern, line) == bool(re.search(meaning, line)), (length, word)


def test_a_match_is_found_at_the_end_of_megabytes_of_near_misses():
    line = '{"level": "error"}, ' * 100_000
    assert matches("error.*timeout", line + "timeout") and not matches("error.*timeout", line)


def wait_for(value):
    """Ends the run at its first wait, and returns that wait with what was said."""
    flags = ["--retry-after", "again in (.*)", "--max-retry-after", "1d", "--report", "report"]
    say = [sys.executable, "-c", "import sys; sys.exit('Try again in ' + sys.argv[1])", value]
    done = again(*flags, "--between", "false", *say)
    return json.loads(text_of("report").splitlines()[0])["wait"], done.stderr


@pytest.mark.parametrize(
    "value, seconds",
    [
        ("1.5s", 1.5),
        ("6m0s", 360),
        ("20ms.", 0.02),
        ("5s\rTry again in 4s\r", 5),
        ("2 Seconds", 2),
        ("\x1b[1m7\x1b[0m", 7),
        ("1700000000", 0),
        ("1700000000000", 0),
    ],
)
def test_retry_after_reads_a_duration(value, seconds):
    wait, said = wait_for(value)
    assert wait == seconds and "ignoring" not in said


@pytest.mark.parametrize(
    "write",
    [
        lambda at: str(at),
        lambda at: str(at * 1000),
        lambda at: datetime.fromtimestamp(at, timezone.utc).isoformat(),
    ],
)
def test_retry_after_reads_an_instant(write):
    assert 540 < wait_for(write(int(time.time()) + 600))[0] <= 600


@pytest.mark.parametrize("value", ["a while", "1700000000 bytes", "1.5e9", "0x60000000"])
def test_a_wait_that_cannot_be_read_gets_one_warning(value):
    done = again("-q", "--retry-after", "in (.*)", "-c", f"echo in {value}; false")
    assert done.stderr.count(f'--retry-after found "{value}"') == 1


@pytest.mark.parametrize("flag", ["--until", "--stop-if", "--fail-if", "--retry-if"])
def test_an_empty_pattern_is_taken_for_a_variable_that_is_unset(flag):
    done = again(flag, "", "echo", "pending")
    assert (done.returncode, done.stdout) == (125, "") and "unset" in done.stderr
