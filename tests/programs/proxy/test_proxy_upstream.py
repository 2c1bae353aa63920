"""Finding the upstream, and keeping connections to it."""
import os
import random
import socket
import threading
import time
from pathlib import Path

import pytest
from proxied import MIB
from scripted import ScriptedServer, after, close, hang, in_turn, reply, serving_tls
from support import output_of, wait_until

# nss_wrapper hands a name that it lacks to libc. A label of 64 bytes fits in no DNS query, so
# that lookup fails without a packet.
NAME = "a" * 64 + ".test"
CLOSING = {"Connection": "close"}


@pytest.fixture
def point_name_at(monkeypatch, tmp_path):
    hosts = tmp_path / "hosts"

    def point(*addresses):
        Path("next").write_text("".join(f"{address} {NAME}\n" for address in addresses))
        # nss_wrapper notices a change by the file's time, in whole seconds.
        os.utime("next", (0, hosts.stat().st_mtime + 1 if hosts.exists() else 1))
        os.replace("next", hosts)

    monkeypatch.setenv("LD_PRELOAD", "libnss_wrapper.so")
    monkeypatch.setenv("NSS_WRAPPER_HOSTS", str(hosts))
    # AddressSanitizer wants to be loaded first, and cannot work with RTLD_DEEPBIND.
    monkeypatch.setenv("NSS_WRAPPER_DISABLE_DEEPBIND", "1")
    monkeypatch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0", prepend=":")
    return point


def test_a_retry_finds_a_name_that_has_moved(proxy, point_name_at):
    point_name_at("127.0.0.2")
    with ScriptedServer(host="127.0.0.2") as old:
        old.script(reply(200, b"old", CLOSING))
        front = proxy(upstream=f"http://{NAME}:{old.port}")
        assert front.ask().body == b"old"
    with ScriptedServer(old.port, "127.0.0.3") as new:
        new.script(reply(200, b"new"))
        point_name_at("127.0.0.3")
        assert front.post(None).body == b"new"


def test_every_address_of_a_name_is_tried(server, proxy, point_name_at):
    point_name_at("127.0.0.2", "127.0.0.1", "127.0.0.3")
    server.script(reply(200, b"", CLOSING))
    front = proxy(upstream=f"http://{NAME}:{server.port}")
    assert [front.post(None).status for _ in range(6)] == [200] * 6


def test_an_old_answer_is_renewed_and_outlasts_a_resolver_that_is_down(
    server, proxy, point_name_at
):
    server.script(reply(200, b"old", CLOSING))
    point_name_at("127.0.0.1")
    stranded, renewed = (proxy(upstream=f"http://{NAME}:{server.port}") for _ in range(2))
    assert (stranded.ask().body, renewed.ask().body) == (b"old", b"old")
    point_name_at()
    time.sleep(5.1)  # an answer is renewed after five seconds
    for _ in range(3):
        assert stranded.ask().body == b"old"
        stranded.await_idle()  # its lookup has failed
    with ScriptedServer(server.port, "127.0.0.2") as new:
        new.script(reply(200, b"new"))
        point_name_at("127.0.0.2")
        wait_until(lambda: renewed.ask().body == b"new", 4)


def test_a_name_that_is_unknown_at_the_start_is_found_later(server, proxy, point_name_at):
    point_name_at()
    front = proxy(upstream=f"http://{NAME}:{server.port}")
    assert front.post(None).problem == "upstream-unreachable"
    point_name_at("127.0.0.1")
    wait_until(lambda: front.post(None).status == 200)


def test_an_answer_that_comes_before_the_body_is_read_always_arrives(server, proxy):
    server.reads_bodies = False
    server.script(in_turn(reply(413, b"too large", CLOSING), close))
    front = proxy("--store", "keys.db")
    answers = [front.post(str(key), bytes(MIB)) for key in range(30)]
    assert {(answer.status, answer.body) for answer in answers} == {(413, b"too large")}


def test_an_early_answer_passes_while_the_upstream_reads_nothing(server, proxy):
    server.reads_bodies = False
    server.script(in_turn(reply(413), after(done := threading.Event(), close)), reply())
    front = proxy("-p", "timeout=10s")
    assert front.post(None, bytes(20 * MIB)).status == 413
    assert front.ask().status == 200 and len(server.seen) == 2
    done.set()


def test_a_pooled_connection_that_the_upstream_closes_is_dropped_at_once(server, proxy):
    is_pooled, closed = threading.Event(), []

    def close_and_wait(request):
        request.connection.shutdown(socket.SHUT_WR)
        closed.append(hang(request))

    server.script(in_turn(reply(), after(is_pooled, close_and_wait)), reply(201))
    front = proxy("-p", "attempts=1")
    front.ask()
    is_pooled.set()
    wait_until(lambda: closed)
    assert front.post(None).status == 201


def test_a_write_avoids_a_connection_near_the_limit_that_keep_alive_names(server, proxy):
    server.script(reply(200, b"", {"Keep-Alive": "timeout=1, max=100"}))
    front = proxy()
    front.ask()
    time.sleep(0.85)
    front.post(None)
    assert server.seen[0].connection is not server.seen[1].connection


def test_writes_avoid_connections_near_the_age_at_which_the_upstream_closed_others(server, proxy):
    server.idle_timeout = 0.2
    front, chance = proxy("--store", "keys.db"), random.Random(1)
    for _ in range(3):
        front.ask()
        wait_until(lambda: not server.open_connections())
        front.await_idle()
    for key in range(8):
        assert front.post(str(key)).status == 200
        time.sleep(chance.uniform(0.18, 0.2))
    assert len({request.connection for request in server.seen[3:]}) == 8


@pytest.fixture
def localhost_pem():
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout -".split()
    names = "-subj /CN=other -addext subjectAltName=DNS:localhost".split()
    Path("localhost.pem").write_text(output_of("openssl", "req", "-x509", *new_key, *names))
    return "localhost.pem"


def test_tls_sends_the_name_and_resumes_sessions(proxy, localhost_pem):
    context, names, resumed = serving_tls(localhost_pem), [], []
    context.sni_callback = lambda connection, name, _: names.append(name)
    with ScriptedServer(tls=context) as secure:
        secure.script(
            in_turn(
                lambda request: resumed.append(request.connection.session_reused),
                reply(200, b"", CLOSING),
            )
        )
        front = proxy("--cacert", localhost_pem, upstream=f"https://localhost:{secure.port}")
        assert [front.ask().status for _ in range(3)] == [200] * 3
    assert (names, resumed) == (["localhost"] * 3, [False, True, True])


def test_a_trusted_certificate_for_another_name_is_refused(proxy, localhost_pem):
    with ScriptedServer(tls=serving_tls(localhost_pem)) as secure:
        answer = proxy("--cacert", localhost_pem, upstream=secure.url).ask()
    assert (answer.problem, secure.seen) == ("upstream-unreachable", [])


def test_cacert_replaces_the_systems_authorities(proxy, certificate, localhost_pem, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with ScriptedServer(tls=serving_tls(certificate)) as secure:
        assert proxy(upstream=secure.url).ask().status == 200
        refused = proxy("--cacert", localhost_pem, upstream=secure.url).ask()
    assert (refused.problem, len(secure.seen)) == ("upstream-unreachable", 1)
