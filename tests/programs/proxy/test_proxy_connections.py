"""Whom an upstream connection serves, how many are kept, and how TLS ends or is refused."""
import os
import socket
import ssl
import threading
import time
from contextlib import ExitStack

import pytest
from proxied import MIB, answer_on, log_lines, request_bytes, rest_of
from scripted import ScriptedServer, chunked, hang, head, in_turn, pause, raw, reply, serving_tls
from support import BUILD, wait_until


def ask_on(connection, *request, **parts):
    connection.sendall(request_bytes(*request, **parts))
    return answer_on(connection)


def still_open(*servers):
    return [connection for server in servers for connection in server.open_connections()]


# ---- Logins that belong to a connection ----


def windows_login():
    """As in NTLM, an answer counts only on the connection that was challenged."""
    challenged, users = set(), {}

    def step(request):
        token = request.headers.get("Authorization", "none none").split()[1]
        if token == "hello":
            challenged.add(request.connection)
        elif token != "none" and request.connection in challenged:
            users[request.connection] = token.encode()
        user = users.get(request.connection)
        return (reply(200, user) if user else reply(401))(request)

    return step


def log_in(front, user, scheme="NTLM"):
    connection = front.send()
    assert ask_on(connection, headers={"Authorization": f"{scheme} hello"}).status == 401
    assert ask_on(connection, headers={"authorization": f"{scheme} {user}"}).body == user.encode()
    return connection


@pytest.mark.parametrize("scheme", ["NTLM", "Negotiate", "ntlm"])
def test_a_connection_that_is_logged_in_serves_only_its_client(server, proxy, scheme):
    server.script(windows_login())
    front = proxy("--workers", "1")
    with log_in(front, "ann", scheme) as ann, log_in(front, "bob", scheme) as bob:
        assert front.ask().status == 401
        assert [ask_on(one).body for one in (ann, bob, ann)] == [b"ann", b"bob", b"ann"]
    wait_until(lambda: len(still_open(server)) == 1)
    assert front.ask().status == 401


def test_a_logged_in_connection_is_a_credential_for_its_keys(server, proxy):
    server.script(windows_login())
    front = proxy("--store", "keys.db")
    with log_in(front, "ann") as ann, log_in(front, "bob") as bob:
        first, repeat, stranger = (ask_on(it, "POST", body=b"", key="k") for it in (ann, ann, bob))
    assert (first.body, repeat.body, repeat.is_replay) == (b"ann", b"ann", True)
    assert stranger.problem == front.ask("POST", body=b"", key="k").problem == "key-used"


def test_a_login_keeps_to_one_replica_and_is_never_hedged(server, proxy):
    with ScriptedServer() as other:
        login = windows_login()
        for one in (server, other):
            one.script(in_turn(pause(0.03), login))
        front = proxy("--upstream", other.url, "--hedge", "5ms")
        with log_in(front, "ann") as ann:
            assert [ask_on(ann).body for _ in range(4)] == [b"ann"] * 4
        assert sorted([len(server.seen), len(other.seen)]) == [0, 6]


def test_a_client_whose_own_connection_was_closed_gets_another(server, proxy):
    server.script(windows_login())
    with log_in(proxy(), "ann") as ann:
        server.seen[0].connection.shutdown(socket.SHUT_RDWR)
        assert ask_on(ann, "POST", body=b"order").status == 401


def test_other_credentials_share_connections(server, proxy):
    front = proxy("--workers", "1")
    for credentials in ("Bearer NTLM", "Basic YTpi", "Bearer other"):
        front.ask(headers={"Authorization": credentials})
    assert len({request.connection for request in server.seen}) == 1


# ---- The size of the pool ----


def burst(front, server, size):
    """Has that many writes at the upstream at once."""
    together = threading.Barrier(size, timeout=30)
    server.steps = [in_turn(lambda _: together.wait(), reply(201))]
    with ExitStack() as stack:
        clients = [stack.enter_context(front.begin("POST", body=b"x")) for _ in range(size)]
        assert [answer_on(client).status for client in clients] == [201] * size


def test_bursts_of_writes_do_not_grow_the_pool(server, proxy):
    front = proxy("--workers", "1")
    burst(front, server, 20)
    for _ in range(2):
        time.sleep(1.05)  # a write takes no connection that has been idle for a second
        burst(front, server, 20)
    wait_until(lambda: len(still_open(server)) <= 21)


def test_the_pools_of_all_replicas_share_one_limit(proxy):
    with ExitStack() as stack:
        servers = [stack.enter_context(ScriptedServer()) for _ in range(6)]
        flags = [word for one in servers for word in ("--upstream", one.url)]
        front = proxy("--workers", "1", "--max-connections", "2", *flags, upstream=None)
        with front.send() as client:
            wait_until(lambda: ask_on(client).status == 200 and all(one.seen for one in servers))
        wait_until(lambda: len(still_open(*servers)) == 3)


def test_the_limit_on_open_files_has_room_for_the_pool(proxy):
    front = proxy("--workers", "1", wrapper=["prlimit", "--nofile=256"])
    assert "allows only 32 connections" in front.said()


# ---- Names ----


def test_a_name_that_hangs_delays_neither_other_names_nor_the_exit(server, proxy):
    environment = {
        **os.environ,
        "LD_PRELOAD": str(BUILD / "tests/libhanging_names.so"),
        "ASAN_OPTIONS": "verify_asan_link_order=0:" + os.environ.get("ASAN_OPTIONS", ""),
    }
    assert os.path.exists(environment["LD_PRELOAD"])
    # A label of 64 bytes fits in no DNS query, so no packet could leave even without the library.
    first, second, healthy = (
        f"http://{name.ljust(64, 'a')}.test:{server.port}" for name in ("hangs1", "hangs2", "well")
    )
    flags = ["--upstream", second, "--upstream", healthy, "-p", "attempts=1,timeout=5s"]
    front = proxy("--workers", "2", *flags, upstream=first, env=environment)
    assert [front.ask().status for _ in range(4)] == [200] * 4
    front.process.terminate()
    assert front.process.wait(20) == 0


# ---- The end of TLS ----


def close_notify(request):
    request.connection.unwrap()


@pytest.fixture
def secure(certificate):
    with ScriptedServer(tls=serving_tls(certificate)) as running:
        yield running


def test_a_tls_reply_without_a_length_is_whole_only_with_close_notify(secure, proxy, certificate):
    cut, whole = raw(head(200, {}) + b"ha"), in_turn(raw(head(200, {}) + b"half"), close_notify)
    front = proxy("--cacert", certificate, "--store", "keys.db", upstream=secure.url)
    secure.script(cut, whole)
    assert front.ask().body == b"half"
    secure.script(cut)
    assert front.post().status == 502
    assert not front.post().is_replay and len(secure.seen) == 1


def test_a_tls_reply_with_a_length_or_chunks_needs_no_close_notify(secure, proxy, certificate):
    front = proxy("--cacert", certificate, "-p", "attempts=1", upstream=secure.url)
    closing = {"Connection": "close"}
    for step in (reply(200, b"all", closing), chunked([b"all"], closing)):
        secure.script(in_turn(step, lambda _: False))
        assert front.ask().body == b"all"


def strictly(context):
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    return context


def strict_client(front, certificate, data):
    """Reading from it fails if TLS ends without close_notify."""
    connection = strictly(ssl.create_default_context(cafile=certificate)).wrap_socket(
        front.send(), server_hostname="127.0.0.1", suppress_ragged_eofs=False
    )
    connection.sendall(data)
    return connection


def test_a_client_gets_close_notify_only_after_a_whole_reply(server, proxy, certificate):
    front = proxy("--tls-cert", certificate, "-p", "attempts=1")
    hasty = proxy("--tls-cert", certificate, "--idle-timeout", "300ms")
    old_request, body = b"GET / HTTP/1.0\r\n\r\n", bytes(2 * MIB)
    server.script(chunked([body]))
    assert rest_of(strict_client(front, certificate, old_request)).endswith(body)
    server.script(reply(200, b"then idle"))
    assert rest_of(strict_client(hasty, certificate, request_bytes())).endswith(b"then idle")
    server.script(chunked([body], ends=False))
    for request in (old_request, request_bytes()):
        with pytest.raises((ssl.SSLError, ConnectionResetError)):
            rest_of(strict_client(front, certificate, request))


def test_the_upstream_gets_close_notify(proxy, certificate):
    ends = []

    def await_close_notify(request):
        request.connection.suppress_ragged_eofs = False
        ends.append(hang(request))

    with ScriptedServer(tls=strictly(serving_tls(certificate))) as secure:
        secure.script(in_turn(reply(200, b"", {"Connection": "close"}), await_close_notify))
        assert proxy("--cacert", certificate, upstream=secure.url).ask().status == 200
        wait_until(lambda: ends)


# ---- A server that wants a client certificate ----


@pytest.mark.parametrize("size", [5, 4 * MIB])
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_3, ssl.TLSVersion.TLSv1_2])
def test_a_refusal_for_want_of_a_certificate_sent_nothing(proxy, certificate, version, size):
    context = serving_tls(certificate)
    context.maximum_version, context.verify_mode = version, ssl.CERT_REQUIRED
    with ScriptedServer(tls=context) as secure:
        flags = ["--cacert", certificate, "--store", "keys.db", "--access-log", "access.log"]
        front = proxy(*flags, upstream=secure.url)
        for answer in (front.post(body=bytes(size)), front.ask()):
            assert answer.problem == "upstream-unreachable"
            assert b"client certificate" in answer.body
        assert [line["failures"] for line in log_lines(2)] == [["tls"]] * 2
        context.verify_mode = ssl.CERT_OPTIONAL
        wait_until(lambda: front.post(body=bytes(size)).status == 200)
        assert len(secure.seen) == 1
