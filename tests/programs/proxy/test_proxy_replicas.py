"""Several endpoints: choosing, failing over, ejecting, probing and reloading."""
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from proxied import PROXY, is_silent, log_lines
from scripted import ScriptedServer, close, hang, in_turn, pause, reply, serving_tls
from servers import free_port
from support import output_of, wait_until


@pytest.fixture
def other():
    with ScriptedServer() as running:
        yield running


def gauge(front, name, port):
    place = f"127.0.0.1:{port}"
    return front.metrics()[f"endpoint_{name}{{upstream=http://{place},endpoint={place}}}"]


def with_health_page(status, page="/health"):
    return lambda request: reply(status if request.target == page else 200)(request)


def test_replicas_share_the_requests_and_the_log_names_the_one_that_answered(server, other, proxy):
    for one in (server, other):
        one.script(reply(200, f"127.0.0.1:{one.port}".encode()))
    front = proxy("--upstream", other.url, "--access-log", "access.log")
    bodies = [front.ask().body.decode() for _ in range(40)]
    assert len(set(bodies)) == 2
    assert [line["endpoint"] for line in log_lines(40)] == bodies
    assert gauge(front, "attempts_total", other.port) == len(other.seen)
    assert gauge(front, "in_flight", other.port) == 0


def test_each_replica_gets_its_own_host_and_base_path(server, other, proxy):
    front = proxy("--upstream", other.url + "/v2", "--forwarded", "off")
    wait_until(lambda: front.ask(target="/a") and server.seen and other.seen)
    assert (server.seen[0].target, other.seen[0].target) == ("/a", "/v2/a")
    assert other.seen[0].headers["Host"] == f"127.0.0.1:{other.port}"


def test_a_write_that_was_never_sent_moves_on_at_once_and_uses_no_attempt(server, proxy):
    dead = free_port()
    front = proxy("--upstream", f"http://127.0.0.1:{dead}", "--attempts", "1", "--workers", "2")
    assert [front.post(None).status for _ in range(40)] == [200] * 40
    # A request is counted just after its reply is sent.
    wait_until(lambda: front.metrics()["attempts_total"] >= 40)
    assert len(server.seen) == front.metrics()["attempts_total"] == 40
    assert gauge(front, "in_service", dead) == 0 and gauge(front, "ejections_total", dead) == 1
    assert f"127.0.0.1:{dead} is out of service: cannot connect" in front.said()

    with ScriptedServer(dead) as revived:
        wait_until(lambda: front.ask() and revived.seen)
        wait_until(lambda: f"127.0.0.1:{dead} is back in service" in front.said())
        assert gauge(front, "in_service", dead) == 1


def test_an_endpoint_that_never_completes_a_connection_is_passed_over(server, proxy):
    with ExitStack() as held:
        full = held.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        held.enter_context(socket.create_connection(full.getsockname()))
        port = full.getsockname()[1]
        front = proxy("--upstream", f"http://127.0.0.1:{port}", "--attempts", "1")
        statuses = [front.post(None).status for _ in range(30)]
        assert statuses == [200] * 30 and gauge(front, "in_service", port) == 0

        alone = proxy("--timeout", "100ms", "--attempts", "1", upstream=f"http://127.0.0.1:{port}")
        wait_until(lambda: alone.ask().status == 504 and alone.admin("/readyz").status == 503)


@pytest.mark.parametrize("key", [None, "k"])
def test_a_write_that_was_sent_goes_to_no_other_replica(server, other, proxy, key):
    server.script(close)
    other.script(close)
    front = proxy("--upstream", other.url, "--store", "keys.db", "--access-log", "access.log")
    assert front.post(key).problem == "upstream-failed"
    [suspect] = [one for one in (server, other) for _ in one.seen]
    assert log_lines(1)[0]["endpoint"] == f"127.0.0.1:{suspect.port}"


def test_a_retry_goes_to_another_replica(server, other, proxy):
    server.script(reply(503))
    front = proxy("--upstream", other.url, "--attempts", "2")
    assert [front.ask().status for _ in range(40)] == [200] * 40
    assert server.seen and len(other.seen) == 40


def test_it_is_ready_while_any_endpoint_is_in_service_and_notices_a_return_without_traffic(proxy):
    ports = free_port(), free_port()
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    front = proxy("--upstream", urls[1], upstream=urls[0])
    assert front.ask().problem == "upstream-unreachable"
    assert front.admin("/readyz").problem == "no-endpoint"
    assert front.admin("/healthz").status == 200
    with ScriptedServer(ports[1]) as revived:
        wait_until(lambda: front.admin("/readyz").status == 200)
        assert revived.seen == []


def test_a_probe_takes_a_replica_out_and_brings_it_back(server, other, proxy):
    server.script(with_health_page(503, "/base/health?full"))
    front = proxy(
        "--upstream", other.url, "--health-path", "/health?full", upstream=server.url + "/base"
    )
    wait_until(lambda: "its health probe fails: status 503" in front.said())
    for _ in range(20):
        front.post(None)
    assert {seen.method for seen in server.seen} == {"GET"}
    server.script(reply())
    wait_until(lambda: "is back in service" in front.said())
    wait_until(lambda: front.post(None) and "POST" in {seen.method for seen in server.seen})


def test_if_all_fail_their_probes_it_is_not_ready_but_still_serves(server, proxy):
    server.script(with_health_page(500))
    front = proxy("--health-path", "/health")
    wait_until(lambda: front.admin("/readyz").status == 503)
    assert front.post(None).status == 200


def test_probes_of_https_replicas_check_the_certificate(server, proxy, certificate):
    with ScriptedServer(tls=serving_tls(certificate)) as secure:
        flags = "--upstream", secure.url, "--health-path", "/health"
        distrusting = proxy(*flags)
        wait_until(lambda: "probe fails: its certificate is not trusted" in distrusting.said())
        assert secure.seen == []
        trusting = proxy(*flags, "--cacert", certificate)
        wait_until(lambda: len(secure.seen) >= 2)
        assert secure.seen[0].target == "/health" and "out of service" not in trusting.said()


def test_a_probe_has_its_whole_time_to_connect(server, proxy):
    with ExitStack() as held:
        full = held.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        held.enter_context(socket.create_connection(full.getsockname()))
        url = f"http://127.0.0.1:{full.getsockname()[1]}"
        front = proxy("--upstream", url, "--health-path", "/health")
        wait_until(lambda: "its health probe fails" in front.said())
        assert "no answer in time" in front.said()


def test_a_name_that_does_not_resolve_holds_up_no_other(server, proxy):
    # A label of 64 bytes fits in no DNS query, so the look-up fails without a packet.
    front = proxy("--upstream", f"http://{'a' * 64}.test", "--attempts", "1")
    assert [front.post(None).status for _ in range(20)] == [200] * 20


def test_reloads_add_and_remove_replicas_without_failing_a_request(server, other, proxy):
    def point_at(*replicas):
        Path("proxy.yaml").write_text(f"upstream: [{', '.join(one.url for one in replicas)}]")

    def write_until_done():
        statuses = set()
        while not is_done.is_set():
            statuses.add(front.post(None).status)
        return statuses

    point_at(server)
    front = proxy("--config", "proxy.yaml", "--workers", "2", upstream=None)
    is_done = threading.Event()
    with ThreadPoolExecutor(4) as threads:
        writers = [threads.submit(write_until_done) for _ in range(4)]
        try:
            for replicas in [(server, other), (other,), (server,), (server, other), (other,)] * 2:
                point_at(*replicas)
                front.reload()
                before = len(replicas[-1].seen)
                wait_until(lambda: len(replicas[-1].seen) > before + 5)
        finally:
            is_done.set()
    assert [writer.result() for writer in writers] == [{200}] * 4
    before = len(server.seen)
    assert front.post(None).status == 200 and len(server.seen) == before
    assert not any(str(server.port) in name for name in front.metrics() if "endpoint" in name)


@pytest.mark.parametrize(
    "given, meant",
    [
        (["http://a:1", "HTTP://b:2/"], "http://a:1, http://b:2"),
        (["http://a:1,http://b:2"], "http://a:1, http://b:2"),
        ([" http://a:1 , unix:/b  https://c "], "http://a:1, unix:/b, https://c"),
        (["http://a:80", "http://a/"], "http://a"),
        (["http://a:1/x,http://b:2/x, "], "http://a:1/x, http://b:2/x"),
        (["http://a:1/;http://b:2;"], "http://a:1, http://b:2"),
        (["http://a/x;y"], "http://a/x;y"),
        (["http://a/x,y"], "http://a/x,y"),
    ],
)
def test_a_list_of_upstreams_is_read_as_people_write_it(given, meant):
    flags = [word for url in given for word in ("--upstream", url)]
    assert f"upstream: {meant}\n" in output_of(PROXY, *flags, "--check")


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--upstream", "b:9000"], "such as http://"),
        (["--upstream", "http://a:1,b:2"], "such as http://"),
        (["--upstream", " ".join(f"http://b:{port}" for port in range(1, 65))], "at most 64"),
        (["--health-path", "healthz"], "such as /healthz"),
        (["--health-path", "/a\r\nb: c"], "visible ASCII"),
        (["--hedge", "soon"], "auto or off"),
        (["--hedge", "50"], "with its unit"),
        (["--upstream", ","], "such as http://"),
        (["--hedge", "0"], "auto or off"),
    ],
)
def test_a_mistake_is_named(flags, cause):
    command = [PROXY, "--upstream", "http://a", *flags, "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.parametrize("flags", [[], ["--rate", "1000/s"], ["--rate", "auto"]])
def test_the_wait_in_a_503_is_for_the_replica_that_sent_it(server, other, proxy, flags):
    server.script(reply(503, headers={"Retry-After": 120}))
    front = proxy("--upstream", other.url, *flags)
    assert [front.ask().status for _ in range(40)] == [200] * 40
    assert len(server.seen) == 1


def test_a_write_that_meets_one_replicas_wait_pauses_no_other_call(server, other, proxy):
    server.script(reply(503, headers={"Retry-After": 120}))
    front = proxy("--upstream", other.url, "--rate", "1000/s")
    assert sorted(front.post(None).status for _ in range(40)) == [200] * 39 + [503]


@pytest.mark.parametrize("status, attempts", [(503, 2), (429, 1)])
def test_a_wait_that_holds_for_every_replica_reaches_the_client(
    server, other, proxy, status, attempts
):
    for one in (server, other):
        one.script(reply(status, headers={"Retry-After": 120}))
    answer = proxy("--upstream", other.url).ask()
    assert (answer.status, answer.headers["Retry-After"]) == (status, "120")
    assert len(server.seen) + len(other.seen) == attempts


@pytest.mark.parametrize("clients, calls", [(1, 32), (10, 200)])
def test_a_replica_that_says_404_at_once_attracts_no_requests(server, other, proxy, clients, calls):
    server.script(reply(404))
    other.script(in_turn(pause(0.05), reply()))
    front = proxy("--upstream", other.url)
    with ThreadPoolExecutor(clients) as pool:
        statuses = list(pool.map(lambda _: front.ask().status, range(calls)))
    assert statuses.count(404) <= calls / 2


def test_a_caller_that_is_throttled_counts_against_no_replica(server, other, proxy):
    for one in (server, other):
        one.script(lambda request: reply(429 if request.target == "/greedy" else 200)(request))
    front = proxy("--upstream", other.url, "--attempts", "1")
    for _ in range(3):
        assert {front.ask(target="/greedy").status for _ in range(12)} == {429}
        assert front.ask().status == 200
    assert front.total("endpoint_failures_total") == 0


def test_a_replica_that_alone_says_429_to_everyone_is_avoided(server, other, proxy):
    server.script(reply(429))
    front = proxy("--upstream", other.url, "--attempts", "1")
    statuses = [front.ask().status for _ in range(120)]
    assert statuses.count(429) <= 25


def test_a_replica_that_hangs_is_avoided_though_clients_leave_before_the_timeout(
    server, other, proxy
):
    server.script(hang)
    front = proxy("--upstream", other.url)
    for _ in range(40):
        patience = 0.5 * 0.85 ** len(server.seen)  # no client waits as long as the last did
        with front.begin() as connection:
            is_silent(connection, patience)
        wait_until(lambda: gauge(front, "in_flight", server.port) == 0)
    assert 3 <= len(server.seen) <= 6


def test_a_deadline_too_short_to_connect_ejects_no_replica(proxy):
    with socket.create_server(("127.0.0.1", 0)) as mute:  # it never answers the TLS handshake
        front = proxy("--deadline", "50ms", upstream=f"https://127.0.0.1:{mute.getsockname()[1]}")
        assert front.ask().status == 504 and front.admin("/readyz").status == 200
