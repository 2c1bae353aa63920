"""Starting, watching and stopping the proxy."""
import json
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from proxied import MIB, PROXY, answer_on, rest_of
from scripted import after, chunked, hang, reply
from support import run, text_of, wait_until

UPSTREAM = ["--upstream", "http://127.0.0.1:9"]


@pytest.mark.parametrize(
    "flags, cause",
    [
        ([], "--upstream"),
        (["--upstream", "127.0.0.1:9"], "such as http://"),
        (["--upstream", "ftp://127.0.0.1"], "such as http://"),
        (["--upstream", "http://me:secret@127.0.0.1"], "no user or password"),
        ([*UPSTREAM, "--listen", "::1:80"], "HOST:PORT"),
        ([*UPSTREAM, "--listen", "127.0.0.1:65536"], "HOST:PORT"),
        ([*UPSTREAM, "--policy", "tries=3"], "tries"),
        ([*UPSTREAM, "--lease", "1s"], "needs --store"),
        ([*UPSTREAM, "--require-key"], "--store or --upstream-dedupes"),
        ([*UPSTREAM, "--store", "k", "--release-on", "5xx"], "statuses"),
        ([*UPSTREAM, "--store", "k", "--release-on", "201"], "statuses"),
        ([*UPSTREAM, "--store", "k", "--release-on", ""], "statuses"),
        ([*UPSTREAM, "--store", "k", "--scope-header", "A, B"], "one header's name"),
        ([*UPSTREAM, "--store", "no/such/folder"], "No such file"),
        ([*UPSTREAM, "--store", "postgresql://me:sec@ret@127.0.0.1/x"], "malformed"),
        ([*UPSTREAM, "--cacert", "missing"], "cannot read missing"),
        ([*UPSTREAM, "--stream", "sometimes"], "--stream"),
        ([*UPSTREAM, "--max-memory", "1023K"], "--max-memory"),
        ([*UPSTREAM, "--tls-cert", __file__], "--tls-key"),
        ([*UPSTREAM, "--tls-cert", "missing", "--tls-key", "missing"], "missing"),
        ([*UPSTREAM, "--access-log", "no/such/folder"], "access log"),
    ],
)
def test_a_mistake_in_the_flags_is_named(flags, cause):
    done = run(PROXY, "--listen", "0", *flags)
    assert done.returncode == 2 and cause in done.stderr and "secret" not in done.stderr


@pytest.mark.parametrize("place", ["0", ":0", " LocalHost:0\n"])
def test_a_port_alone_means_loopback(place):
    command = [PROXY, "--upstream", " HTTP://127.0.0.1:9/ ", "--listen", place]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.terminate()
    assert line.startswith("again-proxy: listening on 127.0.0.1:") and process.returncode == 0


def test_it_says_at_the_start_that_keys_do_nothing_without_a_store(proxy):
    assert re.search(r"(?s)listening on.*\n.*no --store.*keys do nothing", proxy().said())
    assert "do nothing" not in proxy("--store", "keys.db").said()


def test_a_port_that_is_taken_is_an_error(proxy):
    done = run(PROXY, *UPSTREAM, "--listen", proxy().port)
    assert done.returncode == 2 and "Address already in use" in done.stderr


def test_metrics_and_health(server, proxy):
    server.script(reply(503), reply())
    front = proxy("--store", "keys.db")
    front.ask(), front.post(), front.post(), front.post(body=b"other")
    expected = {
        "requests_total{status=200}": 3,
        "requests_total{status=422}": 1,
        "attempts_total": 3,
        "retries_total": 1,
        "stops_total{reason=succeeded}": 2,
        "keys_total{state=completed}": 1,
        "keys_total{state=replayed}": 1,
        "problems_total{type=key-mismatch}": 1,
        "latency_seconds_bucket{le=60}": 4,
        "latency_seconds_count": 4,
    }
    wait_until(lambda: expected.items() <= front.metrics().items())
    assert 499 <= front.metrics()["budget_available"] <= 500
    assert json.loads(front.admin("/healthz").body) == {"status": "ok", "store": "up"}
    assert front.admin("/other").problem == "no-such-page"


def test_the_access_log_is_json_and_can_be_rotated(server, proxy):
    front = proxy("--store", "keys.db", "--access-log", "log")
    front.post('a"\xff', target='/"\\\xff?token=1')
    line = json.loads(wait_until(lambda: text_of("log")))
    assert line.pop("time").endswith("Z") and line.pop("seconds") > 0
    assert [one["result"] for one in line.pop("tries")] == ["200"]
    assert line == {
        "client": "127.0.0.1",
        "method": "POST",
        "path": '/"\\\xff',
        "status": 200,
        "attempts": 1,
        "reason": "succeeded",
        "scope": "anonymous",
        "key": 'a"\xff',
        "key_state": "completed",
        "route": "default",
        "endpoint": f"127.0.0.1:{server.port}",
    }
    Path("log").rename("old")
    front.process.send_signal(signal.SIGHUP)
    wait_until(lambda: front.ask() and text_of("log"))


def test_sigterm_lets_running_requests_finish(server, proxy):
    go_on = threading.Event()
    server.script(reply(), after(go_on, reply(201)))
    front = proxy("--store", "keys.db", "--workers", 2)
    idle = front.begin()
    answer_on(idle)
    running = front.begin("POST", body=b"", key="k")
    wait_until(lambda: len(server.seen) == 2)
    front.process.terminate()
    assert rest_of(idle) == b"" and front.admin("/readyz").problem == "shutting-down"
    assert front.admin("/healthz").status == 200
    with pytest.raises(ConnectionRefusedError):
        front.send()
    go_on.set()
    answer = answer_on(running)
    assert (answer.status, answer.headers["Connection"]) == (201, "close")
    assert front.process.wait(20) == 0


def test_a_drain_has_an_end(server, proxy):
    begin = chunked([bytes(2 * MIB)], ends=False)
    server.script(lambda request: begin(request) or hang(request), hang)
    front = proxy("--store", "keys.db", "--drain-timeout", "300ms")
    stream = front.send(b"GET / HTTP/1.0\r\n\r\n")
    stream.recv(1)
    stuck = [front.begin("POST", "/orders", body=b"order", key="k") for _ in range(2)]
    stuck.append(front.begin("PUT", "/", {"Content-Length": 5}))
    wait_until(lambda: len(server.seen) == 2)
    front.process.terminate()
    told = [answer_on(one).problem for one in stuck]
    assert told.count("upstream-failed") == 1 and told[2] == "shutting-down"
    assert set(told) <= {"upstream-failed", "shutting-down", "key-in-doubt"}
    assert front.process.wait(20) == 0
    with pytest.raises(ConnectionResetError):
        rest_of(stream)
    assert proxy("--store", "keys.db").post().problem == "key-in-doubt"


def test_a_log_that_nobody_reads_does_not_stop_the_traffic(proxy):
    front = proxy("--access-log", "-", stdout=subprocess.PIPE)
    assert {front.ask("GET", "/" + "a" * 5000).status for _ in range(2500)} == {200}
    assert front.metrics()["log_lines_lost_total"] > 0


def test_a_slow_reader_of_the_log_loses_whole_lines_and_each_is_counted(proxy):
    front = proxy("--access-log", "-", stdout=subprocess.PIPE)
    log, hurry = front.process.stdout, threading.Event()

    def read_slowly():
        pieces = iter(lambda: log.read1(4096), b"")
        return b"".join(piece for piece in pieces if hurry.wait(0.08) or piece)

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_slowly)
        try:
            assert {front.ask("GET", "/" + "a" * 2000).status for _ in range(2500)} == {200}
            wait_until(lambda: front.metrics()["requests_total{status=200}"] == 2500)
            lost = front.metrics()["log_lines_lost_total"]
        finally:
            hurry.set()
            front.stop()
    lines = [json.loads(line) for line in reading.result().splitlines()]
    assert lost > 0 and len(lines) + lost == 2500
