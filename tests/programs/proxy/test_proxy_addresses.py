"""Unix sockets, a base path, and TLS for clients."""
import random
import socket
import ssl

import pytest
from proxied import MIB, WEBSOCKET, answer_on, head_on, request_bytes
from scripted import ScriptedServer, echo_tunnel, reply


def ask_at(path, **parts):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(30)
        connection.connect(path)
        connection.sendall(request_bytes(**parts))
        return answer_on(connection)


def test_the_upstream_may_be_a_unix_socket_that_appears_later(proxy):
    front = proxy("--budget-policy", "hold=off", upstream="unix:App.sock")
    assert front.post(None).problem == "upstream-unreachable"
    with ScriptedServer(path="App.sock") as local:
        local.script(reply(503), reply(200, b"hello"))
        assert front.ask().body == b"hello"
    assert local.seen[1].headers["Host"] == "front"


def test_a_client_on_a_unix_socket_adds_no_address(server, proxy):
    proxy(listen="unix:front.sock")
    for headers in ({}, {"X-Forwarded-For": "192.0.2.1"}):
        assert ask_at("front.sock", headers=headers).status == 200
    assert [seen.headers["X-Forwarded-For"] for seen in server.seen] == [None, "192.0.2.1"]


def test_the_socket_that_a_killed_proxy_left_does_not_stop_the_next(proxy):
    proxy(listen="unix:front.sock").kill()
    proxy(listen="unix:front.sock")
    assert ask_at("front.sock").status == 200


@pytest.mark.parametrize("base", ["/Api/v1", "/Api/v1/"])
def test_a_base_path_goes_before_each_target(server, proxy, base):
    front = proxy(upstream=server.url + base)
    for method, target in [("GET", "/"), ("GET", "/a?b"), ("OPTIONS", "*")]:
        front.ask(method, target)
    assert [seen.target for seen in server.seen] == ["/Api/v1/", "/Api/v1/a?b", "*"]


@pytest.fixture
def secure(proxy, certificate):
    return proxy("--tls-cert", certificate.parent / "crt", "--tls-key", certificate.parent / "key")


def over_tls(front, certificate, data):
    context = ssl.create_default_context(cafile=certificate)
    connection = context.wrap_socket(front.send(), server_hostname="127.0.0.1")
    connection.sendall(data)
    return connection


def test_tls_carries_large_bodies_and_the_upstream_is_told_of_it(server, secure, certificate):
    server.script(lambda request: reply(200, request.body)(request))
    body = random.Random(1).randbytes(3 * MIB)
    assert answer_on(over_tls(secure, certificate, request_bytes("PUT", body=body))).body == body
    assert server.seen[0].headers["X-Forwarded-Proto"] == "https"


def test_tls_carries_a_tunnel(server, secure, certificate):
    server.script(echo_tunnel)
    with over_tls(secure, certificate, request_bytes(headers=WEBSOCKET)) as connection:
        assert head_on(connection).startswith(b"HTTP/1.1 101")
        connection.sendall(b"x")
        assert connection.recv(1) == b"x"


def test_plain_http_on_the_tls_port_harms_nobody(server, secure, certificate):
    with secure.begin("GET", "/plain"):
        assert answer_on(over_tls(secure, certificate, request_bytes())).status == 200
    assert [seen.target for seen in server.seen] == ["/"]
