"""SIGHUP gives a running proxy new settings."""
import signal
import socket
import sqlite3
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from proxied import PROXY, answer_on, edit_shop, log_lines, request_bytes, shop_flags
from scripted import ScriptedServer, after, reply
from servers import await_port, free_port
from support import output_of, text_of, wait_until


@pytest.fixture
def shop(proxy):
    return proxy(*shop_flags(), "--workers", 2)


def test_a_hundred_reloads_under_load_fail_no_request(server, shop):
    enough = threading.Event()

    def keep_asking(name):
        """On one connection, which no reload may close."""
        with shop.send() as connection:
            for count in range(200_000):
                payment = request_bytes("POST", "/payments/7", body=b"", key=f"{name}-{count}")
                connection.sendall(request_bytes("GET", "/reports/a") if count % 2 else payment)
                assert answer_on(connection).status == 200
                if enough.is_set():
                    break
        return count + 1

    names = ["reports", "exports"]
    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(keep_asking, name) for name in "abcd"]
        try:
            for number in range(100):
                seen = len(server.seen)
                edit_shop(f"name: {names[number % 2]}", f"name: {names[1 - number % 2]}")
                edit_shop(f"reserve={50 + number}", f"reserve={51 + number}")
                shop.reload()
                wait_until(lambda: len(server.seen) > seen)
        finally:
            enough.set()
    asked = sum(client.result() for client in clients)
    assert len(server.seen) == asked and shop.metrics()["reloads_total"] == 100
    assert {line["route"] for line in log_lines(asked)} == {"payments", *names}


def test_a_running_request_keeps_its_settings_and_the_next_gets_the_new(server, shop):
    go_on = threading.Event()
    server.script(after(go_on, reply(429)))
    with shop.begin("POST", "/payments/7", body=b"", key="a") as connection:
        wait_until(lambda: server.seen)
        edit_shop("    resend-on: 429\n", "")
        shop.reload()
        go_on.set()
        assert (answer_on(connection).status, len(server.seen)) == (429, 3)
        connection.sendall(request_bytes("POST", "/payments/7", body=b"", key="b"))
        assert (answer_on(connection).status, len(server.seen)) == (429, 4)


def test_a_guard_keeps_its_state_until_its_own_settings_change(server, proxy):
    flags = shop_flags()
    edit_shop("failures=10,cooldown=30s", "failures=2,cooldown=1h")
    edit_shop("reserve=50", "reserve=50,refill=24h")  # or the clock may earn it a retry
    shop = proxy(*flags)
    server.script(reply(503))
    assert [shop.post(None, target="/search").status for _ in range(3)] == [503, 503, 502]
    edit_shop("routes:\n", "routes:\n  - name: new\n    match: /new\n    breaker: true\n")
    edit_shop("POST /graphql", "POST /query")
    shop.reload()
    assert shop.post(None, target="/query").problem == "breaker-open"
    wait_until(lambda: shop.metrics()["route_latency_seconds_count{route=search}"] == 4)
    edit_shop("failures=2", "failures=3")
    shop.reload()
    assert shop.post(None, target="/query").status == 503
    assert shop.metrics()["route_budget_available{route=search}"] < 48


def test_editing_the_routes_never_makes_a_key_run_again(server, shop):
    shop.post(target="/payments/7")
    for old, new in [("name: payments", "name: money"), ("POST /payments/*", "/elsewhere")]:
        edit_shop(old, new)
        shop.reload()
        assert shop.post(target="/payments/7").is_replay
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda: edit_shop("attempts: 1", "atempts: 1"), "attempts"),
        (lambda: edit_shop("/graphql]", "/graphql"), "shop.yaml:"),
        (lambda: edit_shop("routes:", "tls-cert: shop.yaml\nroutes:"), "shop.yaml"),
        (lambda: edit_shop("budget-policy: reserve=50", "budget: shop.yaml/x"), "shop.yaml/x"),
        (lambda: Path("shop.yaml").unlink(), "No such file"),
    ],
)
def test_a_bad_file_is_reported_and_changes_nothing(shop, spoil, cause):
    assert shop.metrics()["last_reload_ok"] == 1
    edit_shop("require-key: true", "require-key: false")
    spoil()
    shop.process.send_signal(signal.SIGHUP)
    wait_until(lambda: shop.metrics()["last_reload_ok"] == 0)
    assert cause in shop.said()
    assert shop.post(None, target="/payments/7").problem == "key-missing"
    shop_flags()
    shop.reload()
    assert shop.metrics()["last_reload_ok"] == 1


@pytest.mark.parametrize(
    "name, old, new",
    [
        ("workers", "routes:", "workers: 3\nroutes:"),
        ("reuse-port", "routes:", "reuse-port: true\nroutes:"),
        ("lease", "routes:", "lease: 5s\nroutes:"),
        ("retention", "routes:", "retention: 1h\nroutes:"),
        ("store", "keys.db", "other.db"),
        ("access-log", "access.log", "other.log"),
    ],
)
def test_a_setting_that_needs_a_restart_is_named_and_the_rest_applies(proxy, name, old, new):
    shop_flags()
    shop = proxy("--config", "shop.yaml")
    edit_shop(old, new)
    edit_shop("require-key: true", "require-key: false")
    (line,) = [line for line in shop.reload().splitlines() if "restart" in line]
    assert name in line and not list(Path().glob("other.*"))
    assert shop.post(None, target="/payments/7").status == 200


def test_a_flag_still_wins_after_a_reload(shop):
    edit_shop("127.0.0.1:8080", "127.0.0.1:0")
    edit_shop("store: keys.db", "store: other.db")
    assert "restart" not in shop.reload() and shop.ask().status == 200


def test_the_upstream_and_the_limits_reload(server, proxy):
    flags = shop_flags()
    edit_shop("http://127.0.0.1:9000", server.url)
    shop = proxy(*flags, upstream=None)
    large = {"Cookie": "a" * 20_000}
    assert shop.ask("GET", "/", large).status == 200
    with ScriptedServer() as other:
        edit_shop(server.url, other.script(reply(201)))
        edit_shop("routes:", "max-headers: 8K\nmax-body: 3\nroutes:")
        shop.reload()
        assert [shop.ask().status, shop.ask("GET", "/", large).status] == [201, 431]
        assert shop.post().problem == "body-too-large"


def test_a_renewed_certificate_is_served_even_without_a_file_of_settings(proxy):
    def renew():
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key"]
        output_of("openssl", "req", "-x509", *key, "-subj", "/CN=test", "-out", "crt")

    def served():
        return ssl.get_server_certificate(("127.0.0.1", front.port), timeout=30)

    renew()
    front = proxy("--tls-cert", "crt", "--tls-key", "key")
    trust = ssl.create_default_context(cafile="crt")
    trust.check_hostname = False
    with trust.wrap_socket(socket.create_connection(("127.0.0.1", front.port), 30)) as old:
        assert served() == (first := text_of("crt"))
        renew()
        front.reload()
        assert served() == text_of("crt") != first
        old.sendall(request_bytes())
        assert answer_on(old).status == 200


def test_the_log_is_reopened_even_if_the_file_is_bad(shop):
    edit_shop("attempts: 1", "attempts: many")
    Path("access.log").rename("old.log")
    shop.process.send_signal(signal.SIGHUP)
    wait_until(lambda: shop.ask() and text_of("access.log"))
    wait_until(lambda: shop.metrics()["last_reload_ok"] == 0)


def test_a_sighup_during_start_up_becomes_a_reload(server):
    port = free_port()
    command = [PROXY, "--store", "keys.db", "--upstream", server.url, "--listen", str(port)]
    with closing(sqlite3.connect("keys.db")) as store, open("said", "w") as said:
        store.execute("BEGIN EXCLUSIVE")  # The proxy opens its port, and then waits for the store.
        with subprocess.Popen(command, stderr=said) as starting:
            try:
                await_port(port, starting)
                starting.send_signal(signal.SIGHUP)
                store.rollback()
                wait_until(lambda: "reloaded" in text_of("said"))
            finally:
                starting.terminate()
    assert starting.returncode == 0
