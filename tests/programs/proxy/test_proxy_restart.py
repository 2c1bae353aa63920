"""A new proxy takes over from an old one, and no request is dropped."""
import re
import socket
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from proxied import WEBSOCKET, answer_on, head_on, rest_of
from scripted import EVENTS, after, chunked, echo_tunnel, hang, in_turn, reply
from support import ROOT, output_of, wait_until

OPEN_STREAM = in_turn(chunked([b"data: 1\n\n"], EVENTS, ends=False), hang)


def test_with_reuse_port_the_successor_serves_while_a_stream_holds_the_old_one(server, proxy):
    server.script(OPEN_STREAM, reply())
    old = proxy("--reuse-port", "--drain-timeout", "30s")
    with old.begin() as stream:
        head_on(stream)
        new = proxy("--reuse-port", port=old.port, admin_port=old.admin_port)
        wait_until(lambda: "listening on" in new.said())
        waiting = [old.begin() for _ in range(30)]
        old.process.terminate()
        assert {answer_on(connection).status for connection in waiting} == {200}
        assert {new.ask().status for _ in range(30)} == {200}
        assert old.process.poll() is None
    assert old.process.wait(20) == 0
    assert new.admin("/healthz").status == 200


@pytest.fixture
def activated(proxy):
    """Starts proxies as systemd does, each on the same socket, which stays open between them."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number, port = listener.fileno(), listener.getsockname()[1]
        wrapper = ["bash", "-c", f'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&{number}', "bash"]
        yield lambda *flags: proxy(*flags, port=port, wrapper=wrapper, pass_fds=[number])


def test_a_request_that_comes_between_two_activated_proxies_waits_for_the_second(activated):
    old = activated()
    assert old.ask().status == 200
    old.stop()
    between = old.begin()
    activated("--workers", 2)
    assert answer_on(between).status == 200


def test_an_activated_proxy_ends_streams_and_tunnels_but_lets_a_write_finish(server, activated):
    go_on = threading.Event()
    server.script(OPEN_STREAM, echo_tunnel, after(go_on, reply(201)))
    front, endless = activated("--drain-timeout", "60s"), []
    for headers in ({}, WEBSOCKET):
        endless.append(front.begin("GET", "/", headers))
        head_on(endless[-1])
    write = front.begin("POST", body=b"x")
    wait_until(lambda: len(server.seen) == 3)
    front.process.terminate()
    for connection in endless:
        with connection, suppress(ConnectionResetError):
            rest_of(connection)
    go_on.set()
    with write:
        assert answer_on(write).status == 201
    assert front.process.wait(20) == 0


def test_sockets_that_were_meant_for_another_process_are_ignored(proxy):
    assert proxy(wrapper=["env", "LISTEN_FDS=1", "LISTEN_PID=1"]).ask().status == 200


def test_the_installed_units_name_the_installed_program_and_a_socket(installation):
    service = next(installation.rglob("again-proxy.service")).read_text()
    program = Path(re.search(r"(?m)^ExecStart=(\S+)", service)[1].strip('"'))
    assert program == installation / "bin/again-proxy"
    assert output_of(program, "--version").startswith("again-proxy")
    assert "\nListenStream=" in next(installation.rglob("again-proxy.socket")).read_text()


def test_under_the_unit_only_the_services_group_may_connect_to_a_unix_socket(proxy):
    unit = (ROOT / "tools/again-proxy/systemd/again-proxy.service.in").read_text()
    proxy(listen="unix:front.sock", umask=int(re.search(r"(?m)^UMask=(\d+)", unit)[1], 8))
    assert Path("front.sock").stat().st_mode & 0o222 == 0o220
