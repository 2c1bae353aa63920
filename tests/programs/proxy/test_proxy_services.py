"""One proxy serves several services, and keeps them apart."""
import os
import signal
import socket
import ssl
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from proxied import PROXY, answer_on, log_lines, request_bytes, rest_of
from scripted import ScriptedServer, after, reply, serving_tls
from servers import free_port, redis
from support import output_of, run, wait_until


@pytest.fixture
def other():
    with ScriptedServer() as running:
        running.script(reply(body=b"other"))
        yield running


def write_services(*services, top=""):
    """Each is the inside of a YAML mapping, and takes one line."""
    lines = "".join(f"  - {{{service}}}\n" for service in services)
    Path("proxy.yaml").write_text(f"services:\n{lines}{top}")


def for_host(host, *request, **parts):
    return request_bytes(*request, **parts).replace(b"Host: front", f"Host: {host}".encode(), 1)


def ask(front, host, *request, port=None, **parts):
    with front.send(for_host(host, *request, **parts), port) as connection:
        return answer_on(connection)


def post(front, host, key="k"):
    return ask(front, host, "POST", "/orders", body=b"order", key=key)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def pair(proxy, other):
    """Starts a proxy with the services a and b on one listener. Only a inherits `server`."""

    def start(*flags, a="", b="", top=""):
        second = f"name: b, host: b.internal, upstream: '{other.url}', {b}"
        write_services(f"name: a, host: [a.internal, '[::1]'], {a}", second, top=top)
        return proxy("--config", "proxy.yaml", *flags)

    return start


def test_a_service_is_chosen_by_its_listener_and_then_by_host(proxy, server, other):
    port = free_port()
    write_services(
        "name: rest",
        f"name: named, host: b.internal, upstream: '{other.url}'",
        f"name: apart, listen: {port}, upstream: '{other.url}/base'",
    )
    front = proxy("--config", "proxy.yaml", "--workers", 2)
    for host in ["b.internal", "B.Internal.:8081"]:
        assert ask(front, host).body == b"other"
    for host in ["b.internal.example", "b", "front"]:
        assert ask(front, host).body == b""
    assert ask(front, "b.internal", port=port).body == b"other"
    assert [seen.target for seen in other.seen] == ["/", "/", "/base/"] and len(server.seen) == 3


def test_one_http2_connection_reaches_each_service_by_its_authority(pair, connect):
    client = connect(pair())

    def ask_for(host):
        fields = [(":method", "GET"), (":scheme", "http"), (":path", "/"), (":authority", host)]
        return client.open(fields, ends=True).answer()

    assert [ask_for(host).body for host in ["b.internal", "[::1]:80"]] == [b"other", b""]
    assert ask_for("c.internal").status == 421


def test_an_unknown_host_is_refused_counted_and_logged(pair, server, other):
    front = pair("--access-log", "access.log")
    refused = post(front, "c.internal")
    assert (refused.status, refused.problem) == (421, "unknown-host")
    with front.send(b"nonsense\r\n\r\n") as connection:
        assert answer_on(connection).problem == "bad-request"
    assert front.metrics()["problems_total{type=unknown-host}"] == 1
    line = log_lines(2)[0]
    assert line["problem"] == "unknown-host" and "service" not in line
    assert not server.seen and not other.seen


def test_each_service_has_its_own_settings_routes_guards_and_labels(pair, server, other):
    front = pair(
        *["--attempts", 2, "--access-log", "access.log", "--budget", "./shared"],
        a="breaker-policy: 'failures=1,cooldown=1h', attempts: 1",
        b="budget-policy: hold=off, routes: [{name: hard, match: /hard, attempts: 3}]",
    )
    server.script(reply(503))
    other.script(reply(503))
    assert [ask(front, "a.internal", "GET", "/hard").status for _ in range(2)] == [503, 502]
    assert [ask(front, "b.internal", "GET", path).status for path in ["/", "/hard"]] == [503, 503]
    assert [(line["service"], line["route"], line["attempts"]) for line in log_lines(4)] == [
        ("a", "default", 1),
        ("a", "default", 0),
        ("b", "default", 2),
        ("b", "hard", 3),
    ]
    counts = front.metrics()
    assert counts["attempts_total{service=a}"] == counts["breaker_open{service=a}"] == 1
    assert counts["route_attempts_total{service=b,route=hard}"] == 3
    assert counts["reloads_total"] == 0 and "attempts_total" not in counts
    assert Path("shared.a").exists() and Path("shared.b").exists() and not Path("shared").exists()
    metric = None
    headings = []
    for line in front.admin("/metrics").body.decode().splitlines():
        if line.startswith("# TYPE"):
            headings.append(metric := line.split()[2])
        assert line.startswith("#") or line.startswith(metric)
    assert len(headings) == len(set(headings))


def test_only_the_top_levels_upstream_is_taken_to_be_idempotent(pair, server, other):
    front = pair("--idempotent", "--attempts", 2)
    server.script(reply(503))
    other.script(reply(503))
    assert [post(front, host).status for host in ["a.internal", "b.internal"]] == [503, 503]
    assert (len(server.seen), len(other.seen)) == (2, 1)


def variable_for(name):
    return "AGAIN_PROXY_" + name.upper().replace("-", "_")


def check_with(source, name, value, *services):
    """Runs --check with one setting in the file's top level, a flag or a variable."""
    top = "upstream: http://127.0.0.1:9\nstore: keys.db\n"
    write_services(*services, top=top + (f"{name}: {value}" if source == "file" else ""))
    flags = [f"--{name}" + ("" if value == "true" else f"={value}")] if source == "flag" else []
    variables = {**os.environ, **({variable_for(name): value} if source == "variable" else {})}
    return run(PROXY, "--config", "proxy.yaml", "--check", *flags, env=variables)


STRANGER = "name: b, host: b, upstream: 'http://127.0.0.1:10'"


@pytest.mark.parametrize(
    "source, name, value, default",
    [
        ("file", "idempotent", "true", "false"),
        ("flag", "upstream-dedupes", "true", "false"),
        ("variable", "resend-on", "503", "none"),
        ("file", "release-on", "500", "401,403,429  # and a 503"),
        ("flag", "forwarded", "on", "auto"),
        ("variable", "preserve-host", "on", "auto"),
        ("file", "health-path", "/ok", "none"),
        ("flag", "upstream-name", "api.internal", "none"),
    ],
)
def test_what_is_said_of_the_top_levels_upstream_reaches_no_other(source, name, value, default):
    done = check_with(source, name, value, "name: a", STRANGER)
    _, heir, stranger = done.stdout.split("\n  - name: ")
    assert f" {name}: {value}\n" in heir and f" {name}: {default}" in stranger
    assert f"b has its own upstream, so it does not get the top level's {name}\n" in done.stderr
    done = check_with(source, name, value, STRANGER)
    place = {"file": "proxy.yaml:5: ", "flag": "--", "variable": variable_for(name) + ": "}[source]
    assert done.returncode == 2 and f"{place}{name} is only for the top level's" in done.stderr


@pytest.mark.parametrize("name, value", [("forwarded", "off"), ("release-on", "none")])
def test_a_caution_at_the_top_level_reaches_every_upstream(name, value):
    done = check_with("file", name, value, STRANGER)
    assert f" {name}: {value}\n" in done.stdout and not done.stderr


def test_a_service_that_speaks_for_its_own_upstream_gets_no_notice():
    done = check_with("file", "resend-on", "503", "name: a", f"{STRANGER}, resend-on: 429")
    assert " resend-on: 429\n" in done.stdout and not done.stderr


def test_the_same_key_at_two_services_is_two_keys(pair, server, other):
    front = pair("--store", "keys.db", "--access-log", "access.log")
    answers = [post(front, host) for host in ["a.internal", "b.internal"] * 2]
    assert [answer.is_replay for answer in answers] == [False, False, True, True]
    assert [answer.body for answer in answers] == [b"", b"other"] * 2
    assert {line["scope"] for line in log_lines(4)} == {"a:anonymous", "b:anonymous"}


def test_a_connection_that_is_logged_in_at_one_service_carries_nothing_for_another(pair, server):
    login = {"Authorization": "NTLM abc"}
    with pair().send(for_host("a.internal", "GET", "/", login)) as connection:
        assert answer_on(connection).status == 200
        connection.sendall(for_host("b.internal"))
        assert answer_on(connection).body == b"other"
    assert len(server.seen) == 1


def test_a_service_keeps_the_keys_from_before_services_or_from_its_old_name(proxy, pair, server):
    before = proxy("--store", "keys.db")
    post(before, "a.internal")
    before.stop()
    front = pair("--store", "keys.db", a="key-space: none")
    assert post(front, "a.internal").is_replay and not post(front, "b.internal").is_replay
    write_services("name: renamed, host: b.internal, key-space: B")
    front.reload()
    assert post(front, "b.internal").is_replay and len(server.seen) == 1


def test_a_stuck_service_takes_only_its_share_of_connections_and_memory(pair, server):
    front = pair("--max-connections", 16, "--max-memory", "2M")
    server.script(after(go_on := threading.Event(), reply()))
    with ExitStack() as waiting:
        upload = for_host("a.internal", "PUT", body=bytes(200_000))
        stuck = [waiting.enter_context(front.send(upload)) for _ in range(8)]
        wait_until(lambda: len(server.seen) == 8)
        assert 500_000 < front.metrics()["service_buffered_bytes{service=a}"] <= 768 << 10
        for _ in range(20):
            with front.send(for_host("a.internal")) as refused:
                assert answer_on(refused).problem == "too-many-connections"
                assert rest_of(refused) == b""
        assert ask(front, "b.internal").status == front.admin("/readyz").status == 200
        go_on.set()
        assert [answer_on(connection).status for connection in stuck] == [200] * 8
    wait_until(lambda: front.total("service_requests") == front.total("buffered_bytes") == 0)


def test_readiness_follows_only_the_inbound_services(proxy):
    dead = f"name: dead, host: dead, attempts: 9, upstream: 'http://127.0.0.1:{free_port()}'"
    write_services("name: shop, inbound: true", dead)
    front = proxy("--config", "proxy.yaml")
    assert ask(front, "dead").status == 502
    wait_until(lambda: front.total("endpoint_in_service") == 1)
    assert front.admin("/readyz").status == 200
    write_services("name: shop", f"{dead}, inbound: true")
    front.reload()
    assert front.admin("/readyz").problem == "no-endpoint"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_reload_adds_moves_and_removes_a_service_beside_another(proxy, other, workers):
    first, second = free_port(), free_port()
    write_services("name: stays")
    front = proxy("--config", "proxy.yaml", "--workers", workers)
    with front.send() as kept:

        def reload(*more):
            write_services("name: stays", *more)
            front.reload()
            kept.sendall(request_bytes())
            assert answer_on(kept).status == 200

        reload(f"name: new, listen: {first}, upstream: '{other.url}'")
        assert ask(front, "any", port=first).body == b"other"
        reload(f"name: new, listen: {second}, upstream: '{other.url}'")
        wait_until(lambda: not is_listening(first))
        other.script(after(go_on := threading.Event(), reply(body=b"late")))
        with front.send(request_bytes(), second) as running:
            wait_until(lambda: other.seen)
            reload()
            wait_until(lambda: not is_listening(second))
            go_on.set()
            assert answer_on(running).body == b"late" and rest_of(running) == b""
        wait_until(lambda: not other.open_connections())
    counts = front.metrics()
    assert counts["attempts_total{service=stays}"] == 3 and "service=new" not in str(counts)


def test_a_removed_services_requests_end_at_the_drain_timeout(pair, other):
    front = pair("--drain-timeout", "100ms")
    other.script(after(go_on := threading.Event(), reply()))
    with front.send(for_host("b.internal")) as running:
        wait_until(lambda: other.seen)
        write_services("name: a, host: a.internal")
        front.reload()
        assert answer_on(running).status == 502
    go_on.set()
    assert ask(front, "b.internal").problem == "unknown-host"


def test_a_removed_services_host_does_not_fall_to_the_service_for_any_host(proxy, server, other):
    named = f"name: b, upstream: '{other.url}'"
    write_services("name: rest", f"{named}, host: b.internal")
    front = proxy("--config", "proxy.yaml")
    write_services("name: rest")
    for _ in range(2):
        front.reload()
        assert ask(front, "B.internal:80").problem == "unknown-host" and not server.seen
    assert front.said().count("the host b.internal gets 421") == 1
    assert ask(front, "any").status == 200
    write_services("name: rest", f"{named}, host: b.internal")
    front.reload()
    assert ask(front, "b.internal").body == b"other"
    write_services(named)
    front.reload()
    assert ask(front, "b.internal").body == b"other"


def test_a_reload_that_cannot_listen_changes_nothing(pair, server):
    front = pair(a="concurrency: 5")
    write_services(
        "name: a, concurrency: 1",
        f"name: c, listen: {(port := free_port())}",
        f"name: d, listen: {server.port}",
    )
    front.process.send_signal(signal.SIGHUP)
    wait_until(lambda: front.metrics()["last_reload_ok"] == 0)
    assert f"service d cannot listen on 127.0.0.1:{server.port}" in front.said()
    assert front.metrics()["route_concurrency_limit{service=a,route=default}"] == 5
    assert ask(front, "b.internal").body == b"other" and not is_listening(port)


def test_to_stop_using_services_takes_a_restart(pair):
    front = pair()
    Path("proxy.yaml").write_text("attempts: 1")
    front.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "a restart is needed to begin or stop using services" in front.said())
    assert ask(front, "b.internal").body == b"other"


def test_a_service_takes_the_socket_that_systemd_passes_for_its_address(proxy, other):
    with socket.create_server(("127.0.0.1", 0)) as passed:
        number, port = passed.fileno(), passed.getsockname()[1]
        write_services("name: a", f"name: b, listen: {port}, upstream: '{other.url}'")
        wrapper = ["bash", "-c", f'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&{number}', "bash"]
        front = proxy("--config", "proxy.yaml", wrapper=wrapper, pass_fds=[number])
        assert [ask(front, "any", port=at).body for at in [front.port, port]] == [b"", b"other"]


def test_a_fleet_shares_each_services_budget_with_that_service_only(pair, server):
    with redis(port := free_port()):
        flags = "--fleet", f"redis://127.0.0.1:{port}", "--fleet-name", "shop"
        front = pair(*flags)
        with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:

            def has_both():
                connection.sendall(b"KEYS *\r\n")
                names = connection.recv(1 << 16)
                return b"a.default" in names and b"b.default" in names

            wait_until(has_both)
        assert "cannot join" not in front.said()
        front.stop()


def test_check_shows_each_service_with_its_shares():
    write_services(
        "name: shop, listen: '0.0.0.0:8080', max-connections: 40",
        "name: Pay, host: pay.internal, routes: [{name: refunds, match: /refunds}]",
        "name: git, key-space: none",
        top="upstream: http://127.0.0.1:9000\nmax-connections: 100\n",
    )
    report = output_of(PROXY, "--config", "proxy.yaml", "--check")
    top, shop, pay, git = report.split("\n  - name: ")
    assert "max-connections: 100\n" in top and "upstream" not in top and "workers" not in shop
    assert "inbound: true\n" in shop and "max-connections: 40\n" in shop
    assert "host: pay.internal\n    inbound: false\n    key-space: pay\n" in pay
    assert "      - name: refunds\n        match: /refunds\n" in pay
    assert "key-space: none\n" in git and "max-connections: 30\n" in git


@pytest.mark.parametrize(
    "second, cause",
    [
        ("host: b", "needs a name"),
        ("name: b.c", "a service's name has up to 32"),
        ("name: A", "an earlier service has the name a"),
        ("name: b, host: A.", "service a already has the host A"),
        ("name: b, host: 'b:80'", "no scheme, port"),
        ("name: b, hots: b", "the nearest is host"),
        ("name: b, store: b.db", "store is for the whole proxy"),
        ("name: b, services: []", "services is for the whole proxy"),
        ("name: b, key-space: a", "the same key-space"),
        ("name: b, budget: ours", "service a has the budget ours too"),
        ("name: b, idle-timeout: 1s", "need the same idle-timeout"),
        ("name: b, max-memory: 256M", "leaves too little for service b"),
        ("name: b, require-key: true", "in service b, with --require-key"),
        ("name: b, inbound: perhaps", "inbound"),
    ],
)
def test_a_mistake_in_a_service_names_its_line(second, cause):
    write_services("name: a, host: a, budget: ours", second, top="upstream: http://127.0.0.1:9\n")
    done = run(PROXY, "--config", "proxy.yaml", "--check")
    assert done.returncode == 2 and "proxy.yaml:3: " in done.stderr and cause in done.stderr


@pytest.mark.parametrize(
    "text, cause",
    [
        ("services: []", "1: services must be a list of at least one"),
        ("services:\n- name: a", "2: service a needs an upstream"),
        ("host: a", "1: host belongs in a service"),
        ("services: [name: a]\nroutes: [name: r]", "2: a file with services has its routes in"),
        ("upstream: unix:a\nservices:\n- name: a\n- name: b", "4: services a and b both take"),
    ],
)
def test_a_mistake_in_the_form_of_services_names_its_line(text, cause):
    Path("proxy.yaml").write_text(text)
    assert f"proxy.yaml:{cause}" in run(PROXY, "--config", "proxy.yaml", "--check").stderr


def test_a_keyed_write_whose_client_has_left_can_call_out_during_a_drain(proxy, server, other):
    outbound, go_on = free_port(), threading.Event()
    write_services(
        "name: shop, inbound: true", f"name: pay, listen: {outbound}, upstream: '{other.url}'"
    )
    server.script(after(go_on, reply()))
    front = proxy("--config", "proxy.yaml", "--store", "keys.db")
    try:
        with front.send(for_host("shop", "POST", body=b"", key="k")) as leaving:
            wait_until(lambda: server.seen)
            leaving.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        wait_until(lambda: front.metrics()["connections"] == 0)
        front.process.terminate()
        wait_until(lambda: not is_listening(front.port))
        time.sleep(0.1)  # nothing shows that the proxy has chosen to keep the other listener
        assert ask(front, "pay", port=outbound).body == b"other"
    finally:
        go_on.set()
    assert front.process.wait(20) == 0


def test_a_sidecar_for_three_services_stops_under_load_with_no_failed_request(
    proxy, server, other, certificate
):
    """The shop calls both of its dependencies through the proxy, even while that drains."""
    demanding = serving_tls(certificate)
    demanding.verify_mode = ssl.CERT_REQUIRED
    demanding.load_verify_locations(certificate)
    outbound, enough, go_on = free_port(), threading.Event(), threading.Event()
    Path("proxy.yaml").write_text(
        """
services:
  - name: shop
    inbound: true
    upstream: ${SHOP_URL}
  - name: payments
    listen: ${OUTBOUND}
    host: payments.internal
    upstream: ${PAYMENTS_URL}
    upstream-cert: ${CERTIFICATE}
    cacert: ${CERTIFICATE}
  - name: github
    listen: ${OUTBOUND}
    host: github.internal
    upstream: ${GITHUB_URL}
"""
    )

    def sell(request):
        key = request.headers["Idempotency-Key"]
        if key == "slow":
            go_on.wait(20)
        paid = ask(front, "payments.internal", "POST", body=b"", key=key, port=outbound)
        told = ask(front, "github.internal", port=outbound)
        return reply(max(paid.status, told.status))(request)

    def keep_buying(name):
        for count in range(100_000):
            assert front.post(f"{name}-{count}").status == 200
            if enough.is_set():
                break
        return count + 1

    with ScriptedServer(tls=demanding) as payments, ThreadPoolExecutor(4) as pool:
        variables = {
            "AGAIN_PROXY_CONFIG": "proxy.yaml",
            "AGAIN_PROXY_STORE": "keys.db",
            "AGAIN_PROXY_SHUTDOWN_DELAY": "1h",
            "AGAIN_PROXY_WORKERS": "2",
            "SHOP_URL": server.script(sell),
            "PAYMENTS_URL": payments.url,
            "GITHUB_URL": other.url,
            "OUTBOUND": str(outbound),
            "CERTIFICATE": str(certificate),
        }
        front = proxy(upstream=None, env={**os.environ, **variables})
        slow = pool.submit(front.post, "slow")
        buyers = [pool.submit(keep_buying, name) for name in "abc"]
        try:
            wait_until(lambda: len(payments.seen) >= 20)
            front.process.terminate()
            wait_until(lambda: front.admin("/readyz").status == 503)
            seen = len(payments.seen)
            wait_until(lambda: len(payments.seen) >= seen + 20)
            enough.set()  # as a load balancer would, now that the proxy is not ready
            bought = sum(buyer.result() for buyer in buyers)
            front.process.terminate()  # in place of waiting for the delay to end
            wait_until(lambda: not is_listening(front.port))
            assert front.admin("/healthz").status == 200
        finally:
            enough.set()
            go_on.set()
        assert slow.result().status == 200 and front.process.wait(20) == 0
        assert len(payments.seen) == len(other.seen) == len(server.seen) == bought + 1


def test_a_duplicate_at_a_service_waits_for_the_first_requests_reply(pair, server):
    server.script(after(go_on := threading.Event(), reply(201)), reply())
    front = pair("--store", "keys.db")
    order = for_host("a.internal", "POST", "/orders", body=b"order", key="k")
    with front.send(order) as first:
        wait_until(lambda: server.seen)
        with front.send(order) as second, front.send(order) as third:
            post(front, "b.internal")  # claims run in order, so the duplicates are waiting
            go_on.set()
            assert [answer_on(each).status for each in (first, second, third)] == [201] * 3
    assert len(server.seen) == 1
