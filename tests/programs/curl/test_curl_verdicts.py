"""What libagain-curl tells its caller, its hook and its guards about each kind of failure."""
import socket
import socketserver
import threading
import time

import pytest
from scripted import close, hang, head, in_turn, pause, raw, reply
from support import Driver, wait_until

TWO_LENGTHS = raw(head(201, [("Content-Length", 2), ("Content-Length", 5)]) + b"hello")
NOT_HTTP = raw(b"SSH-2.0-server\r\n\r\n")


@pytest.mark.parametrize("step", [TWO_LENGTHS, NOT_HTTP, close, reply(201, b"x" * 101)])
def test_the_hook_and_the_response_agree_that_a_write_may_have_applied(call, server, step):
    got = call(url=server.script(step), method="POST", max_size=100)
    assert (got.hook_reason, got.hook_maybe_applied, got.maybe_applied) == (got.reason, 1, 1)


def test_they_agree_too_that_a_cancelled_write_was_never_sent(call):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}"
        got = call(url=url, method="POST", cancel=1, policy="timeout=2s")
    assert (got.reason, got.hook_maybe_applied, got.maybe_applied) == ("cancelled", 0, 0)


@pytest.mark.parametrize("step, order", [(NOT_HTTP, {}), (TWO_LENGTHS, {}), (hang, {"cancel": 1})])
def test_a_server_that_gives_no_real_answer_opens_the_breaker(call, server, step, order):
    call(url=server.url, guarded=1)
    url = server.script(step)
    assert [call(url=url, guarded=1, **order).attempts for _ in range(6)] == [1] * 5 + [0]


def test_cancels_that_come_before_the_usual_answer_do_not_open_it(server):
    slow = in_turn(pause(0.5), reply())
    with Driver("curl_driver", multi=1, guarded=1, url=server.script(slow)) as call:
        assert call().reason == "succeeded"
        assert {call(cancel=1).reason for _ in range(5)} == {"cancelled"}
        assert call(url=server.script(reply())).reason == "succeeded"


def test_a_fault_of_the_caller_does_not_open_it(call):
    assert {call(url="nope://127.0.0.1/", guarded=1).reason for _ in range(6)} == {"permanent"}


@pytest.mark.parametrize("status", [403, 429])
def test_a_spent_quota_is_waited_for(call, server, status):
    reset = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3600}
    got = call(url=server.script(reply(status, b"", reset)))
    assert got.reason == "retry-after" and 3500 < got.retry_after <= 3600
    lines = [("RateLimit", '"day";r=9;t=900'), ("RateLimit", '"api";r=0;t=0.2')]
    got = call(url=server.script(reply(status, b"", lines), reply()))
    assert (got.reason, got.wait) == ("succeeded", 0.2)


@pytest.mark.parametrize("method", ["QUERY", "PROPFIND", "REPORT", "SEARCH", "GET"])
def test_a_read_is_retried_and_never_said_to_have_taken_effect(call, server, method):
    got = call(url=server.script(reply(503)), method=method)
    assert (got.reason, got.maybe_applied, len(server.seen)) == ("attempts", 0, 5)


def test_a_put_that_timed_out_is_resent_only_if_it_is_conditional(call, server):
    order = {"method": "PUT", "body": "x", "policy": "timeout=300ms"}
    assert call(url=server.script(hang, reply()), **order).reason == "unsafe"
    got = call(url=server.script(reply(504), reply()), **order)
    assert (got.reason, got.status) == ("unsafe", 504)
    assert call(url=server.script(hang, reply()), header="If-Match: *", **order).reason == "unsafe"
    got = call(url=server.script(hang, reply()), header='If-Match: "1"', **order)
    assert got.reason == "succeeded"


@pytest.mark.parametrize("refusal", [409, 412])
def test_a_conditional_write_is_not_told_that_it_lost_to_itself(call, server, refusal):
    order = {"method": "PUT", "body": "x", "header": "If-None-Match: *"}
    got = call(url=server.script(close, reply(refusal)), **order)
    assert (got.reason, got.maybe_applied, got.status, got.code) == ("unsafe", 1, 0, refusal)
    got = call(url=server.script(reply(refusal)), **order)
    assert (got.reason, got.maybe_applied, got.status) == ("permanent", 0, refusal)
    assert call(url=server.script(close, reply(201)), **order).reason == "succeeded"


@pytest.mark.parametrize("method", ["POST", "GET"])
def test_a_connection_that_the_server_has_just_closed_is_not_used(call, server, method):
    call(url=server.script(raw(head(200, {"Content-Length": 0}))))
    wait_until(lambda: server.seen[0].connection.fileno() < 0)
    got = call(url=server.script(reply(201)), method=method)
    assert (got.reason, got.attempts, got.maybe_applied) == ("succeeded", 1, 0)
    assert len(server.seen) == 1


# SOCKS 5 replies: connection refused, host unreachable, and not allowed.
@pytest.mark.parametrize("code, attempts", [(5, 5), (4, 5), (2, 1)])
def test_a_socks_proxy_is_retried_by_its_reply(call, code, attempts):
    class Socks(socketserver.BaseRequestHandler):
        def handle(self):
            for answer in (b"\5\0", bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0])):
                self.request.recv(100)
                self.request.sendall(answer)

    with socketserver.TCPServer(("127.0.0.1", 0), Socks) as socks:
        threading.Thread(target=socks.serve_forever, args=[0.02], daemon=True).start()
        tunnel = f"socks5://127.0.0.1:{socks.server_address[1]}"
        got = call(url="http://127.0.0.1:9/", method="POST", tunnel=tunnel)
        socks.shutdown()
    assert (got.attempts, got.maybe_applied) == (attempts, 0)


def test_one_huge_header_is_too_large(call, server):
    got = call(url=server.script(reply(200, b"", {"A": "x" * (150 << 10)})))
    assert (got.reason, got.attempts) == ("too-large", 1)
