"""`again`: time limits, signals and descendants."""
import os
import signal
import sys
from pathlib import Path

import pytest
from support import AGAIN, BUILD, again, is_alive, output_of, run, runs, script, shell, start
from support import text_of, wait_until

ENDING_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT]
NOTHING_IS_LEFT = '[ "$n" = 2 ] && { for p in $(cat pids); do kill -0 $p && exit 9; done; exit 0; }'


@pytest.mark.parametrize("program", [AGAIN, BUILD / "tools/again-posix"], ids=["native", "posix"])
def test_an_attempt_that_timed_out_has_failed_whatever_its_status(program):
    done = run(
        program,
        "-a",
        "2",
        "-d",
        "0",
        "-T",
        "500ms",
        "-s",
        "usr1",
        *script("trap 'echo caught; exit 0' USR1; for i in $(seq 99); do sleep 0.1; done"),
    )
    assert (done.returncode, done.stdout, runs()) == (124, "caught\n", 2)


def test_the_deadline_ends_a_running_attempt():
    done = again("--deadline", "500ms", *script("exec sleep 100"))
    assert (done.returncode, runs()) == (124, 1) and "deadline" in done.stderr


def test_a_timeout_works_while_the_reader_stalls():
    process = start(
        "-a",
        "1",
        "-T",
        "500ms",
        "--stdout",
        "stream",
        "--stop-if",
        "x",
        "sh",
        "-c",
        "echo $$ >pid; exec yes",
    )
    wait_until(lambda: text_of("pid") and not is_alive(text_of("pid")))
    process.communicate(timeout=20)
    assert process.returncode == 124


@pytest.mark.parametrize("ending", ["wait", "exit 1", "kill -STOP $$"])
def test_nothing_of_a_failed_attempt_is_alive_when_the_next_starts(ending):
    body = f"""{NOTHING_IS_LEFT}; trap '' TERM; echo $$ >pids
        sleep 100 & echo $! >>pids
        (setsid sleep 100 & echo $! >>pids); {ending}"""
    assert again("-a", "2", "-T", "1s", "-k", "100ms", *script(body)).returncode == 0
    assert len(text_of("pids").split()) == 3


def test_a_child_that_was_there_before_is_spared():
    shell(f'sleep 100 >/dev/null 2>&1 & echo $! >pid; exec "{AGAIN}" -d 0 false')
    assert is_alive(text_of("pid"))
    os.kill(int(text_of("pid")), signal.SIGKILL)


DAEMON = """(for i in $(seq 2000); do [ -e go ] && break; sleep 0.01; done
             echo late; touch survived) 2>/dev/null & echo started"""


@pytest.mark.parametrize("arguments", [[], ["--stop-if", "never"]])
def test_a_daemon_is_not_waited_for_and_its_later_output_reaches_a_pipe(arguments):
    process = start(*arguments, "sh", "-c", DAEMON)
    assert (process.wait(15), process.stdout.readline()) == (0, "started\n")
    Path("go").touch()
    assert process.stdout.read() == "late\n"


def test_a_daemon_can_go_on_writing_when_the_reader_has_gone():
    process = start("sh", "-c", DAEMON.replace("echo late", "seq 100000 || exit"))
    assert process.wait(15) == 0
    process.stdout.close()
    Path("go").touch()
    wait_until(Path("survived").exists)


def test_a_daemons_later_output_reaches_a_file():
    with open("log", "w") as log:
        again("sh", "-c", DAEMON, stdout=log, timeout=15)
    Path("go").touch()
    wait_until(lambda: text_of("log") == "started\nlate\n")


@pytest.mark.parametrize("number", ENDING_SIGNALS)
def test_a_signal_reaches_the_command_once_and_then_ends_again(number):
    process = start(sys.executable, Path(__file__).with_name("count_signals.py"))
    wait_until(runs)
    process.send_signal(number)
    assert (process.wait(20), runs(), process.stdout.read()) == (-number, 1, f"[{number}]\n")


@pytest.mark.parametrize("number", ENDING_SIGNALS)
def test_a_signal_ends_a_wait(number):
    process = start("-b", "fixed", "-d", "1h", "--report", "report", *script("false"))
    assert "retrying in 1h" in process.stderr.readline()
    process.send_signal(number)
    assert (process.wait(20), runs()) == (-number, 1) and '"cancelled"' in text_of("report")


@pytest.mark.parametrize("number", ENDING_SIGNALS)
def test_as_a_containers_first_process_it_exits_with_the_signals_status(number):
    container = ["unshare", "--map-root-user", "--pid", "--fork"]
    if run(*container, "true").returncode != 0:
        pytest.skip("this user may not make namespaces")
    done = run(*container, AGAIN, "-c", f"kill -{int(number)} $PPID; exec sleep 30")
    assert (done.returncode, done.stderr) == (128 + number, "")


@pytest.mark.parametrize("then", ["exec sleep 100", "true"])
def test_a_stalled_reader_cannot_keep_it_from_ending(then):
    process = start("sh", "-c", f"head -c 3000000 /dev/zero; touch written; {then}")
    wait_until(Path("written").exists)
    process.terminate()
    assert process.wait(20) == -signal.SIGTERM


def test_a_signal_that_was_ignored_stays_ignored():
    done = again(
        *script('kill -HUP $PPID $$; [ "$n" = 2 ]'),
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    )
    assert (done.returncode, runs()) == (0, 2)


def test_usr1_is_passed_on_and_ends_nothing():
    done = again(*script('[ "$n" = 2 ] || { kill -USR1 $PPID; exec sleep 100; }'))
    assert done.returncode == 0 and "killed by SIGUSR1" in done.stderr


def test_killing_again_kills_the_command():
    process = start("sh", "-c", "echo $$ >pid; exec sleep 100")
    pid = wait_until(lambda: text_of("pid"))
    process.kill()
    wait_until(lambda: not is_alive(pid))


def odd_signals():
    for number in (signal.SIGCHLD, signal.SIGPIPE, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGUSR2})


@pytest.mark.parametrize("prepare", [None, odd_signals])
@pytest.mark.parametrize(
    "probe", [["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], ["ls", "/proc/self/fd"]]
)
def test_the_command_inherits_what_it_would_have_alone(prepare, probe):
    options = {"preexec_fn": prepare, "pass_fds": [os.dup(2)], "input": ""}
    busy = ["-T", "9", "--budget", "./b", "--report", "report", "--stop-if", "never"]
    assert again(*busy, *probe, **options).stdout == output_of(*probe, **options)
