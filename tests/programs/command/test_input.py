"""`again`: every attempt sees the same input."""
import os
import random
import resource
import signal
import socket
from pathlib import Path

import pytest
from support import AGAIN, BUILD, SANITIZERS, again, peak_kib, run, runs, script, shell, start
from support import text_of, wait_until

COPY_AND_FAIL_TWICE = script('tee in$n; [ "$n" = 3 ]')
POSIX_AGAIN = BUILD / "tools/again-posix"


@pytest.mark.parametrize("program", [AGAIN, POSIX_AGAIN], ids=["native", "posix"])
@pytest.mark.parametrize("size", [0, 3, 4096, 65537, 3_000_000])
def test_a_pipe_is_replayed_and_only_the_last_output_appears(program, size):
    data = random.Random(size).randbytes(size)
    done = run(program, "-d", "0", *COPY_AND_FAIL_TWICE, input=data, text=False)
    assert (done.returncode, done.stdout) == (0, data)
    assert [Path(f"in{n}").read_bytes() == data for n in (1, 2, 3)] == [True] * 3


@pytest.mark.parametrize("first_reads", [0, 1, 5000, 100_000])
def test_input_that_an_attempt_left_unread_is_not_lost(first_reads):
    data = random.Random(1).randbytes(2_000_000)
    body = f'[ "$n" = 2 ] && exec cat; head -c {first_reads} >/dev/null; false'
    done = again(*script(body), input=data, text=False)
    assert (done.returncode, done.stdout) == (0, data)


def test_a_socket_is_replayed():
    ours, theirs = socket.socketpair()
    ours.sendall(b"x" * 100_000)
    ours.close()
    assert again(*COPY_AND_FAIL_TWICE, stdin=theirs).stdout == text_of("in2") == "x" * 100_000


def test_a_file_is_rewound_to_where_it_stood():
    Path("file").write_text("header\nbody\n")
    with open("file", "rb", buffering=0) as file:
        file.seek(7)
        done = again(*script('[ -f /dev/stdin ] && cat && [ "$n" = 3 ]'), stdin=file)
    assert (done.returncode, done.stdout) == (0, "body\n")


def test_a_silent_pipe_does_not_hold_it_up():
    assert again("true", stdin=os.pipe()[0]).returncode == 0


def test_input_flows_before_it_ends_and_is_spooled_privately(monkeypatch):
    os.mkdir("spool")
    monkeypatch.setenv("TMPDIR", "spool")
    theirs, ours = os.pipe()
    process = start("sh", "-c", "cat >got", stdin=theirs)
    for line in ("one\n", "two\n"):
        os.write(ours, line.encode())
        wait_until(lambda: text_of("got").endswith(line))
    (spool,) = (
        fd for fd in Path(f"/proc/{process.pid}/fd").iterdir() if "spool" in os.readlink(fd)
    )
    assert (spool.stat().st_mode & 0o777, os.listdir("spool")) == (0o600, [])
    os.close(ours)
    assert process.wait(20) == 0


@pytest.mark.parametrize("feed", ["<lines", "< <(cat lines)"])
@pytest.mark.parametrize(
    "command, expected",
    [
        ('echo "$h"', "1 2 3 4 5 6"),
        ("sh -c 'sleep 0.02; echo $0' \"$h\"", "1 2 3 4 5 6"),
        ("sh -c 'read -r x; echo $x; [ $AGAIN_ATTEMPT = 2 ]'", "2 4 6"),
    ],
)
def test_a_while_read_loop_keeps_what_the_command_does_not_read(feed, command, expected):
    Path("lines").write_text("1\n2\n3\n4\n5\n6\n")
    assert (
        shell(f"while read -r h; do again {command}; done {feed}").stdout.split()
        == expected.split()
    )


@pytest.mark.parametrize("fd", [0, 1, 2])
def test_a_closed_descriptor_stays_closed(fd):
    assert shell(f"again -a 1 --stop-if x test ! -e /dev/fd/{fd} {fd}>&-").returncode == 0


def test_the_other_modes():
    assert shell("echo abc | { again -n cat; echo then; cat; }").stdout == "then\nabc\n"
    again("--stdin", "inherit", *COPY_AND_FAIL_TWICE, input="abc")
    assert (text_of("in1"), text_of("in2")) == ("abc", "")


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))


@pytest.mark.parametrize(
    "arguments, limit, cause",
    [
        (["--max-spool", "100K"], None, "--max-spool"),
        ([], limit_file_size, "File too large"),
    ],
)
def test_when_the_spool_fails_nobody_sees_a_false_end_of_input(arguments, limit, cause):
    done = again(
        *arguments,
        *script("(cat >/dev/null; touch ended); true"),
        input="x" * 2_000_000,
        preexec_fn=limit,
    )
    assert (done.returncode, runs(), os.path.exists("ended")) == (125, 1, False)
    assert cause in done.stderr


def test_tmpdir_matters_only_when_there_is_something_to_keep(monkeypatch):
    monkeypatch.setenv("TMPDIR", "missing")
    assert again("true", input="abc").returncode == 0
    done = again("cat", input="abc")
    assert done.returncode == 125 and "TMPDIR" in done.stderr


def test_memory_stays_flat():
    done, peak = peak_kib(AGAIN, "--stop-if", "never", "cat", input=bytes(100_000_000), text=False)
    assert len(done.stdout) == 100_000_000
    assert SANITIZERS or peak < 8192


SECOND_TIME = "[ $AGAIN_ATTEMPT = 2 ]"


@pytest.mark.parametrize("program", [AGAIN, POSIX_AGAIN], ids=["native", "posix"])
@pytest.mark.parametrize("lines", [3, 100_000])
def test_process_substitutions_are_replayed(program, lines):
    body = f"cat $0 $1; {SECOND_TIME}"
    done = shell(f"'{program}' -d 0 sh -c '{body}' <(seq {lines}) <(echo end)")
    assert done.returncode == 0
    assert done.stdout.split() == [*map(str, range(1, lines + 1)), "end"]


@pytest.mark.parametrize("fd", [3, 200])
@pytest.mark.parametrize("source", ["<lines", "<>lines", "< <(cat lines)"])
def test_each_attempt_reads_the_same_from_an_inherited_descriptor(fd, source):
    Path("lines").write_text("1\n2\n3\n4\n")
    body = f"read -u {fd} x; echo $x; {SECOND_TIME}"
    done = shell(f"while read -u {fd}; do again bash -c '{body}'; done {fd}{source}")
    assert done.stdout.split() == ["2", "4"]


@pytest.mark.parametrize("fd", [0, 3])
@pytest.mark.parametrize("source", ["<lines", "< <(cat lines)"])
def test_a_retry_in_the_background_leaves_a_loops_list_alone(fd, source):
    Path("lines").write_text("1\n2\n3\n")
    body = f"{SECOND_TIME} || {{ echo >began; read x <go; false; }}"
    done = shell(
        f"""mkfifo began go; {{ again -c '{body}' <&0 & read <began; read -u {fd}
            echo >go; wait $! && cat <&{fd}; }} {fd}{source}"""
    )
    assert (done.returncode, done.stdout) == (0, "2\n3\n")


def test_a_copy_of_stdin_stays_the_same_pipe():
    done = shell(f"seq 3 | again -c 'read x; cat <&3; {SECOND_TIME}' 3<&0")
    assert (done.returncode, done.stdout) == (0, "2\n3\n")


@pytest.mark.parametrize("fd", [3, 64, 255, 256, 257, 900])
def test_an_input_is_replayed_whatever_its_number(fd):
    done = shell(f"again bash -c 'cat <&{fd}; {SECOND_TIME}' {fd}< <(echo x)")
    assert (done.returncode, done.stdout) == (0, "x\n")


def test_a_log_that_is_open_both_ways_is_not_rewound():
    shell("again -a 3 -c 'echo $AGAIN_ATTEMPT >&3; false' 3<>log")
    assert text_of("log") == "1\n2\n3\n"


def test_there_is_no_retry_once_an_input_that_cannot_be_replayed_was_read():
    ours, theirs = socket.socketpair()
    ours.sendall(b"one\ntwo\n")
    fd = theirs.fileno()
    assert again("-c", SECOND_TIME, pass_fds=[fd]).returncode == 0
    done = again("bash", "-c", f"read -u {fd}; {SECOND_TIME}", pass_fds=[fd])
    assert done.returncode == 1 and f"descriptor {fd} has been read" in done.stderr
    done = shell(f"'{POSIX_AGAIN}' -c 'cat <&3; {SECOND_TIME}' 3< <(echo x)")
    assert done.returncode == 1 and "descriptor 3 has been read" in done.stderr


def test_makes_job_server_is_no_input(monkeypatch):
    take, give = os.pipe()
    os.write(give, b"abc")
    monkeypatch.setenv("MAKEFLAGS", f" -j4 --jobserver-auth={take},{give}")
    body = f"read -n 1 -u {take} token; echo $token; {SECOND_TIME}"
    done = again("bash", "-c", body, pass_fds=[take, give])
    assert (done.returncode, done.stdout, os.read(take, 9)) == (0, "b\n", b"c")


@pytest.mark.parametrize("lines", [3, 100_000])
def test_a_daemon_gets_the_rest_of_its_input(lines):
    body = "read x <&3; (read x <go; cat <&3 >got; touch ended) >/dev/null 2>&1 &"
    assert shell(f"mkfifo go; again -c '{body}' 3< <(exec seq {lines} 2>&-)").returncode == 0
    Path("go").write_text("\n")
    wait_until(Path("ended").exists)
    assert text_of("got").split() == list(map(str, range(2, lines + 1)))


def test_a_daemon_that_reads_nothing_takes_nothing():
    body = "sleep 20 & echo $! >>pids"
    line = f"while read -u 3 x; do again -c '{body}' >/dev/null 2>&1; echo $x; done 3< <(seq 3)"
    assert shell(line).stdout == "1\n2\n3\n"
    for pid in text_of("pids").split():
        os.kill(int(pid), signal.SIGTERM)
