"""`again`: stdout carries exactly one attempt."""
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import again, runs, script, shell, start, text_of, wait_until

THIRD_TIME = script('echo out$n; [ "$n" = 3 ]')
MATCHING = pytest.mark.parametrize("matching", [[], ["--stop-if", "never"]], ids=["", "matching"])


@MATCHING
def test_failed_output_is_dropped_and_counted(matching):
    done = again(*matching, *script('[ "$n" = 2 ] || { echo secret; exit 1; }; echo ok'))
    assert done.stdout == "ok\n"
    assert "secret" not in done.stderr and "dropped 7 bytes" in done.stderr


def test_the_last_attempt_appears_even_if_it_failed():
    assert again("-a", "2", *THIRD_TIME).stdout == "out2\n"


@MATCHING
def test_a_log_streams_in_order(matching):
    done = again(
        "-q",
        *matching,
        *script('echo a; echo b >&2; echo c; [ "$n" = 2 ]'),
        stderr=subprocess.STDOUT,
    )
    assert done.stdout.split() == list("abcabc")


def test_the_mode_can_be_chosen():
    assert again("--stdout", "stream", *THIRD_TIME).stdout == "out1\nout2\nout3\n"
    os.remove("runs")
    assert again("-q", "--stdout", "HOLD", *THIRD_TIME, stderr=subprocess.STDOUT).stdout == "out3\n"


@MATCHING
def test_stderr_is_live(matching):
    with open("log", "w") as log:
        process = start(*matching, "sh", "-c", "printf early >&2; exec sleep 30", stderr=log)
    wait_until(lambda: text_of("log") == "early")
    process.terminate()
    assert process.wait(20) == -signal.SIGTERM


def test_writing_to_dev_stdout_or_appending_loses_nothing():
    Path("file").write_text("old\n")
    shell("again sh -c 'echo a; echo b >/dev/stdout; echo c' >>file")
    assert text_of("file").split() == ["old", "a", "b", "c"]


def test_a_stdout_that_does_not_block_gets_everything():
    done = again("head", "-c", "3000000", "/dev/zero", preexec_fn=lambda: os.set_blocking(1, False))
    assert (done.returncode, len(done.stdout)) == (0, 3_000_000)


@pytest.mark.parametrize(
    "line, cause",
    [
        ("again echo hi >/dev/full", "No space left"),
        ("again --stdout stream --stop-if x echo hi >/dev/full", "No space left"),
        ("again -o /dev/full echo hi", "No space left"),
        ("again --max-spool 1M yes", "--max-spool"),
        ("ulimit -f 100; again yes", "File too large"),
        ("trap '' PIPE; set -o pipefail; again seq 1000000 | true", "Broken pipe"),
    ],
)
def test_output_that_cannot_be_delivered_gives_125(line, cause):
    done = shell(line)
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr


def test_the_spool_limit_is_exact_and_for_one_attempt():
    assert again("--max-spool", "1 KiB", *script("head -c 1024 /dev/zero; false")).returncode == 1
    assert again("--max-spool", "1k", "head", "-c", "1025", "/dev/zero").returncode == 125


@MATCHING
@pytest.mark.parametrize("mode", ["hold", "stream"])
def test_a_reader_that_leaves_ends_it_by_sigpipe(mode, matching):
    process = start("--stdout", mode, *matching, *script("exec yes"))
    process.stdout.close()
    assert (process.wait(20), process.stderr.read(), runs()) == (-signal.SIGPIPE, "", 1)


def test_output_replaces_a_file_only_on_success():
    Path("real").write_text("old")
    os.chmod("real", 0o640)
    os.symlink("real", "link")
    done = again("-a", "2", "-o", "link", *THIRD_TIME)
    assert (done.returncode, done.stdout, text_of("real")) == (1, "", "old")
    with open("real") as reader:
        assert again("-o", "link", *THIRD_TIME).stdout == ""
        assert reader.read() == "old"
    assert (text_of("real"), os.stat("real").st_mode & 0o777) == ("out3\n", 0o640)
    assert os.path.islink("link") and sorted(os.listdir()) == ["link", "real", "runs"]


def test_output_creates_a_file_as_a_shell_would():
    os.mkdir("folder")
    os.symlink("new", "folder/link")
    shell("umask 027; again -o folder/link echo hi")
    assert (text_of("folder/new"), os.stat("folder/new").st_mode & 0o777) == ("hi\n", 0o640)


def test_output_to_a_fifo_or_a_stream_is_just_written():
    assert shell("mkfifo fifo; again -o fifo echo hi & cat fifo; [ -p fifo ]").stdout == "hi\n"
    shell("{ echo a; again -o /dev/stdout echo b; again -o - sh -c 'echo c; false'; } >file")
    assert text_of("file") == "a\nb\n"


def test_an_interrupted_run_leaves_no_draft():
    process = start("-o", "file", *script("echo part; exec sleep 30"))
    wait_until(runs)
    process.terminate()
    assert (process.wait(20), os.listdir()) == (-signal.SIGTERM, ["runs"])


@pytest.mark.parametrize("status", [0, 1])
def test_output_that_is_still_in_a_filter_when_the_command_ends_is_not_lost(status):
    filtered = f"exec > >(sleep 0.02; cat); echo all; exit {status}"
    assert again("-a", "1", "bash", "-c", filtered).stdout == "all\n"


def test_output_for_dev_null_is_not_spooled():
    assert shell("again --max-spool 1K head -c 100000 /dev/zero >/dev/null").returncode == 0


def test_output_waits_for_a_slow_filter():
    Path("out").write_text("old\n")
    done = again("-o", "out", "bash", "-c", "echo new > >(sleep .5; cat)")
    assert (done.returncode, text_of("out")) == (0, "new\n")


@pytest.mark.parametrize("limit", ["--timeout", "--deadline", "--stall"])
def test_output_that_does_not_end_in_time_replaces_nothing(limit):
    Path("out").write_text("old")
    done = again("-a", "1", limit, "200ms", "-o", "out", "-c", "echo part; sleep 30 &")
    assert (done.returncode, text_of("out")) == (124, "old")


@pytest.mark.parametrize(
    "body",
    [
        "(while kill -0 $$; do sleep 0.01; done; touch ready; exec sleep 30) &",
        "trap 'exit 0' TERM; sleep 30 >/dev/null & touch ready; wait",
    ],
    ids=["in a filter", "with status 0"],
)
def test_output_that_a_signal_cut_short_replaces_nothing(body):
    Path("out").write_text("old")
    process = start("-o", "out", "-c", f"echo part; {body}")
    wait_until(Path("ready").exists)
    process.terminate()
    assert (process.wait(20), text_of("out")) == (-signal.SIGTERM, "old")


def test_output_of_a_run_that_failed_is_shown_on_stderr():
    done = again("-q", "-a", "2", "-o", "out", *script("printf cause$n; false"))
    assert (done.returncode, done.stdout, os.listdir()) == (1, "", ["runs"])
    assert done.stderr.splitlines()[:2] == ["again: not written to out:", "cause2"]


def test_half_a_download_does_not_flood_stderr():
    text = again("-a", "1", "-o", "out", "-c", "seq 100000; false").stderr
    assert "the last 65536 of 588895 bytes" in text and "\n100000\n" in text and len(text) < 66000
    text = again("-a", "1", "-o", "out", "-c", "head -c 99 /dev/zero; false").stderr
    assert "dropped 99 bytes of binary output" in text and "\0" not in text
