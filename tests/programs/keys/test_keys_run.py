"""`again-keys run`."""
import json
import os
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pexpect
import psycopg2
import pytest
from relay import Relay
from servers import free_port
from support import BUILD, again, is_alive, output_of, run, runs, script, text_of, wait_until

TOOL = str(BUILD / "bin/again-keys")
# It ends by itself too, so that a test which fails leaves nothing behind.
AWAIT_GO = "for i in $(seq 3000); do [ -e go ] && break; sleep 0.02; done"
YEARS = 20 * 365 * 86400


@pytest.fixture(autouse=True)
def default_store(own_directory, monkeypatch):
    monkeypatch.setenv("AGAIN_STORE", "keys.db")


@pytest.fixture
def either(default_store, store, monkeypatch):
    monkeypatch.setenv("AGAIN_STORE", store.place)
    return store


def line(body, *flags):
    return [TOOL, "run", *flags, "k", "--", *script(body)]


def once(body, *flags, **options):
    return run(*line(body, *flags), **options)


@pytest.fixture
def start():
    started = []

    def start_one(body, *flags, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(line(body, *flags), **pipes, **options))
        return started[-1]

    yield start_one
    for process in started:
        process.kill()
        process.communicate(timeout=30)


def ending(process):
    stdout = process.communicate(timeout=60)[0]
    return process.returncode, stdout


def shown():
    return json.loads(output_of(TOOL, "show", "k", "--json"))


def test_a_repeat_gets_the_output_and_status_even_years_later(either):
    body = r"printf '\0\377a'; printf 'b\0' >&2; cat; echo $AGAIN_KEY"
    first = once(body, input=b"in ", text=False)
    either.pass_time(YEARS), output_of(TOOL, "purge")
    notice = b"again-keys: key 'k' is done; this is the output of its earlier run\n"
    for done, said in (first, b""), (once(body, text=False), notice):
        assert (done.returncode, done.stdout, done.stderr) == (0, b"\0\xffain k\n", said + b"b\0")
    assert runs() == 1
    assert "expires:  never" in (text := output_of(TOOL, "show", "k")) and "stderr:   b" in text


def test_a_key_outlives_its_output_unless_it_has_a_time_of_its_own(sqlite_store):
    once("echo a", "--retention", "1h"), sqlite_store.pass_time(YEARS)
    repeat = once("echo a")
    assert (repeat.returncode, repeat.stdout, runs()) == (0, "", 1) and "expired" in repeat.stderr
    flags = ["--scope", "other", "--keep-keys", "1h"]
    once("echo a", *flags), sqlite_store.pass_time(3601)
    assert once("echo a", *flags).stdout == "a\n" and runs() == 3


def test_a_failure_is_stored_unless_it_says_that_nothing_was_done(either):
    body = "echo $n; [ $n = 2 ] && exit 3; exit 75"
    done = [once(body, "--release-on", "75") for _ in range(3)]
    assert [(one.returncode, one.stdout) for one in done] == [(75, "1\n"), (3, "2\n"), (3, "2\n")]
    assert "release --reopen" in done[2].stderr


def test_other_words_are_a_mismatch_that_again_does_not_retry(either):
    assert output_of(TOOL, "run", "k", "--", "echo", "--json", "b") == "--json b\n"
    done = again(TOOL, "run", "k", "--", "echo", "--json b")
    assert (done.returncode, done.stdout) == (126, "")
    assert "mismatch" in done.stderr and "after 1 attempt " in done.stderr


@pytest.mark.parametrize("body", ["kill -9 $$", "sh -c 'kill -9 $$'; exit $?"])
def test_a_kill_leaves_a_doubt_that_again_does_not_retry(body):
    assert once(body, "--release-on", "1-255").returncode == 137
    done = again(*line(body))
    assert (done.returncode, runs()) == (126, 1)
    assert "in doubt (killed)" in done.stderr and "after 1 attempt " in done.stderr


def test_a_time_limit_within_the_command_leaves_a_doubt():
    assert once("timeout 0.01 sleep 60").returncode == 124 and shown()["cause"] == "killed"


def test_the_repeat_of_a_silent_command_is_silent():
    assert [(done.stdout, done.stderr) for done in (once("true"), once("true"))] == [("", "")] * 2


@pytest.mark.parametrize("place", ["keys.db\r", "keys.db ", " keys.db"])
def test_a_stray_space_does_not_make_a_second_store(place):
    once("true")
    done = once("true", "--store", place)
    assert (done.returncode, runs()) == (125, 1) and "begins or ends with a space" in done.stderr


def test_a_script_with_crlf_line_ends_is_named_as_such():
    Path("script").write_bytes(b"#!/bin/sh\r\necho ran\r\n")
    Path("script").chmod(0o755)
    assert "CRLF" in run(TOOL, "run", "k", "--", "./script").stderr


def test_a_time_limit_of_again_leaves_a_doubt():
    body = "trap 'exit 0' TERM; " + AWAIT_GO
    done = again("-a", "unlimited", "--deadline", "50s", "-T", "500ms", *line(body))
    assert done.returncode == 126 and runs() <= 1 and shown()["cause"] == "interrupted"


@pytest.mark.parametrize("key", ["it's $a key", "-k"])
def test_the_advice_for_a_doubt_works_as_written(key, monkeypatch):
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}")
    words = [TOOL, "run", "--", key] if key == "-k" else [TOOL, "run", key]
    words += ["--", *script("kill -9 $$")]
    run(*words)
    complete, release = [one.split(": ", 2)[2] for one in run(*words).stderr.splitlines()[-2:]]
    output_of("sh", "-c", f"unset AGAIN_STORE; {release}")
    assert (run(*words).returncode, runs()) == (137, 2)
    output_of("sh", "-c", complete)
    assert (run(*words).returncode, runs()) == (0, 2)


def test_a_key_that_is_completed_by_hand_gives_that_result_for_good(either):
    once("kill -9 $$")
    assert "from 0 to 255" in run(TOOL, "complete", "k", "--code", "256").stderr
    assert "warning" not in run(TOOL, "complete", "k", "--code", "3", "--result", "by hand").stderr
    either.pass_time(YEARS)
    done = once("kill -9 $$")
    assert (done.returncode, done.stdout, runs()) == (3, "by hand", 1)


def test_a_command_that_cannot_start_leaves_the_key_free():
    assert run(TOOL, "run", "k", "--", "./late").returncode == 127
    Path("late").write_text("#!/bin/sh\necho ran")
    assert run(TOOL, "run", "k", "--", "./late").returncode == 126
    Path("late").chmod(0o755)
    assert output_of(TOOL, "run", "k", "--", "./late") == "ran\n"


@pytest.mark.parametrize("size", [1 << 20, (1 << 20) + 1, 9 << 20])
def test_large_output_is_passed_on_whole_and_a_repeat_says_if_it_was_not_kept(size):
    first, repeat = [once(f"head -c {size} /dev/zero") for _ in range(2)]
    assert (len(first.stdout), repeat.returncode, runs()) == (size, 0, 1)
    is_kept = size == 1 << 20
    assert (len(repeat.stdout), "too large" in repeat.stderr) == (size * is_kept, not is_kept)
    assert ("too large" in first.stderr) == (not is_kept)


def test_a_damaged_record_is_neither_replayed_nor_run(sqlite_store):
    once("echo a >&2")
    sqlite_store.sql("UPDATE again_keys SET result = substr(result, 1, length(result) - 1)")
    done = once("echo a >&2")
    assert (done.returncode, runs()) == (126, 1) and "damaged" in done.stderr


def test_a_reader_that_leaves_ends_only_an_endless_command(start):
    body = f"{AWAIT_GO}; seq 20000"
    first = start(body)
    first.stdout.close(), Path("go").touch()
    assert first.wait(60) == -signal.SIGPIPE
    assert len(once(body).stdout.split()) == 20000 and runs() == 1
    endless = start("yes | head -c 1G", "--scope", "other")
    endless.stdout.close()
    assert endless.wait(60) == -signal.SIGPIPE
    assert once("yes | head -c 1G", "--scope", "other").returncode == 126


def test_a_full_disk_under_stdout_loses_no_result():
    with open("/dev/full", "w") as full:
        assert once("echo a", stdout=full).returncode == 125
    assert (once("echo a").stdout, runs()) == ("a\n", 1)


def test_a_daemon_is_not_waited_for_and_can_still_write():
    body = f"({AWAIT_GO}; echo late) & echo early"
    with open("out", "w") as out:
        assert once(body, stdout=out, stderr=out).returncode == 0
    assert once(body).stdout == "early\n"
    Path("go").touch()
    wait_until(lambda: text_of("out") == "early\nlate\n")


def test_what_a_failed_command_leaves_is_ended():
    assert once("sleep 60 & echo $! >pid; exit 75", "--release-on", "75").returncode == 75
    assert not is_alive(text_of("pid"))


def test_secrets_reach_the_command_and_not_the_store():
    words = [TOOL, "run", "k", "--", "sh", "-c", 'echo "$0" >seen; kill -9 $$', "a://u:hunter2@h"]
    said = run(*words).stderr + run(*words).stderr + output_of(TOOL, "show", "k")
    assert text_of("seen") == "a://u:hunter2@h\n" and "hunter2" not in said
    assert not any(b"hunter2" in path.read_bytes() for path in Path().glob("keys.db*"))


def test_a_duplicate_waits_past_the_lease_even_for_a_suspended_runner(either, start):
    body = f"{AWAIT_GO}; echo done"
    first = start(body, "--lease", "400ms")
    wait_until(runs), first.send_signal(signal.SIGSTOP)
    either.pass_time(3600)  # as after an outage of the store
    second = start(body)
    claimed = either.sql("SELECT claimed FROM again_keys")[0][0]
    wait_until(lambda: either.sql("SELECT expires FROM again_keys")[0][0] > claimed + 900_000)
    first.send_signal(signal.SIGCONT), Path("go").touch()
    assert [ending(first), ending(second)] == [(0, "done\n")] * 2 and runs() == 1


def test_a_key_whose_machine_died_is_in_doubt_after_its_lease(start):
    first = start(AWAIT_GO, "--lease", "200ms")
    wait_until(runs), first.send_signal(signal.SIGSTOP)
    for child in text_of(f"/proc/{first.pid}/task/{first.pid}/children").split():
        os.kill(int(child), signal.SIGKILL)
    first.kill()
    done = once(AWAIT_GO, "--lease", "200ms")
    assert (done.returncode, runs()) == (126, 1)
    assert "in doubt (lease)" in done.stderr and "may still be running" in done.stderr


@pytest.mark.parametrize("kills_the_holder", [False, True])
def test_fifty_racing_runners_with_kills_among_them_run_a_command_once(
    either, start, kills_the_holder
):
    body = f"echo $PPID >holder; {AWAIT_GO}; echo done"
    runners = [start(body) for _ in range(50)]
    holder = int(wait_until(lambda: text_of("holder"), 60))
    killed = [one for one in runners if one.pid != holder][::3]
    killed += [one for one in runners if one.pid == holder and kills_the_holder]
    for one in killed:
        one.kill(), one.wait()
    if not kills_the_holder:
        Path("go").touch()
    endings = {ending(one) for one in runners if one not in killed}
    assert endings == {(126, "") if kills_the_holder else (0, "done\n")} and runs() == 1
    assert shown().get("cause") == ("runner-died" if kills_the_holder else None)


def test_again_retries_a_store_that_is_down():
    place = f"postgresql://u:hunter2@127.0.0.1:{free_port()}/db"
    done = again("-a", "2", *line("true", "--store", place))
    assert (done.returncode, runs()) == (125, 0)
    assert "after 2 attempts" in done.stderr and "hunter2" not in done.stderr


def test_a_store_that_is_down_at_the_end_loses_no_result(postgres_store, start):
    body, flags = f"{AWAIT_GO}; echo done", ["--store", postgres_store.place]
    first = start(body, *flags)
    wait_until(runs), postgres_store.server.stop()
    try:
        Path("go").touch()
        assert "cannot record" in first.stderr.readline()
    finally:
        postgres_store.server.start()
    assert ending(first) == (0, "done\n")
    assert (once(body, *flags).stdout, runs()) == ("done\n", 1)


def test_a_duplicate_gives_up_its_connection_if_the_holder_has_none_to_renew(postgres_store, start):
    role = postgres_store.place.rsplit("/", 1)[1].split("?")[0]
    postgres_store.sql(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 2")
    postgres_store.sql(f"GRANT ALL ON SCHEMA public TO {role}")
    place = f"postgresql://{role}@127.0.0.1:{postgres_store.server.port}/{role}"
    body = f"{AWAIT_GO}; echo done"
    connections = f"SELECT count(*) FROM pg_stat_activity WHERE usename = '{role}'"
    # The last connection is kept from the renewer until the duplicate has it.
    with closing(psycopg2.connect(place)):
        first = start(body, "--store", place, "--lease", "3s")
        wait_until(runs)
        renewer = int(text_of(f"/proc/{first.pid}/task/{first.pid}/children").split()[0])
        os.kill(renewer, signal.SIGSTOP)
    try:
        wait_until(lambda: postgres_store.sql(connections) == [(1,)])
        second = start(body, "--store", place)
        wait_until(lambda: postgres_store.sql(connections) == [(2,)])
        lease_end = "SELECT expires FROM again_keys"
        before = postgres_store.sql(lease_end)
    finally:
        os.kill(renewer, signal.SIGCONT)
    wait_until(lambda: postgres_store.sql(lease_end) > before)
    Path("go").touch()
    assert [ending(first), ending(second)] == [(0, "done\n")] * 2


def test_a_claim_whose_answer_is_lost_still_runs_the_command(postgres_store):
    with Relay(postgres_store.server.port) as relay:
        relay.lose("reply", b"again-keys run, ")
        done = once("echo done", "--store", relay.before(postgres_store.place))
    assert (done.returncode, done.stdout, runs(), relay.lost) == (0, "done\n", 1, ["reply"])


def test_the_command_has_the_terminal_and_ctrl_c_leaves_a_doubt():
    words = line('read -r name; echo "got<$name>"; exec sleep 60')
    terminal = pexpect.spawn(words[0], words[1:], encoding="utf-8", timeout=30)
    try:
        terminal.sendline("a"), terminal.expect("got<a>")
        terminal.sendintr(), terminal.expect(pexpect.EOF), terminal.wait()
    finally:
        terminal.close(force=True)
    assert (terminal.signalstatus, shown()["cause"]) == (signal.SIGINT, "interrupted")


@pytest.mark.parametrize(
    "words, why",
    [
        (["", "--", "touch", "ran"], "is a variable unset?"),
        (["--", "touch", "ran"], "takes one key"),
        (["--", "env", "--", "touch", "ran"], "takes one key"),
        (["k", "touch", "ran"], "then --"),
        (["k", "--"], "then a command"),
        (["a", "b", "--", "touch", "ran"], "takes one key"),
        (["a\nb", "--", "touch", "ran"], "control character"),
        (["k", "--scope", "", "--", "touch", "ran"], "scope must be"),
        (["k", "--release-on", "0", "--", "touch", "ran"], "from 1 to 255"),
        (["k", "--release-on", "KILL", "--", "touch", "ran"], "from 1 to 255"),
        (["k", "--code", "1", "--", "touch", "ran"], "does not apply"),
        (["k", "--json", "--", "touch", "ran"], "does not apply"),
    ],
)
def test_bad_usage_runs_nothing(words, why):
    done = run(TOOL, "run", *words)
    assert done.returncode == 125 and why in done.stderr and not Path("ran").exists()
