"""What the probes say, --shutdown-delay, and --stall."""
import os
import resource
import signal
import threading
import time

import pytest
from grpc_peers import PUSHBACK, PythonServer, channel_to, grpc
from proxied import MIB, WEBSOCKET, answer_on, head_on, log_lines, request_bytes, response_on
from scripted import EVENTS, chunk, chunked, hang, head, in_turn, pause, raw
from support import run, wait_until

STALL = "--stall", "300ms", "--access-log", "access.log"
CURL_STREAM_ERROR = 92
GAP, GAPS = 0.05, 8  # together longer than that


def test_during_the_delay_it_serves_but_is_not_ready(proxy):
    front = proxy("--shutdown-delay", "1h")
    assert front.admin("/readyz").status == 200
    front.process.terminate()
    wait_until(lambda: front.admin("/readyz").status == 503)
    assert front.admin("/readyz").problem == "shutting-down"
    assert front.admin("/healthz").status == front.ask().status == 200
    front.process.terminate()
    assert front.process.wait(10) == 0


@pytest.mark.parametrize("number, delay, least", [("SIGTERM", "200ms", 0.2), ("SIGINT", "1h", 0)])
def test_only_sigterm_waits_for_the_delay(proxy, number, delay, least):
    front = proxy("--shutdown-delay", delay)
    began = time.monotonic()
    front.process.send_signal(signal.Signals[number])
    assert front.process.wait(10) == 0 and time.monotonic() - began >= least


def test_it_is_not_ready_while_it_can_take_no_client(proxy):
    front = proxy("--max-connections", 1)
    with front.begin() as only:
        assert answer_on(only).status == 200
        answer = front.admin("/readyz")
        assert answer.problem == "not-ready" and b"--max-connections" in answer.body
        assert front.admin("/healthz").status == 200
    wait_until(lambda: front.admin("/readyz").status == 200)


def test_it_is_not_ready_while_it_is_out_of_descriptors(proxy):
    front = proxy()
    pid = front.process.pid
    with front.send(request_bytes("GET", "/readyz"), front.admin_port) as probe:
        assert answer_on(probe).status == 200
        assert len(os.listdir(f"/proc/{pid}/fd")) > 8
        before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (8, before[1]))
        probe.sendall(request_bytes("GET", "/readyz"))
        answer = answer_on(probe)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, before)
    assert answer.problem == "not-ready" and b"open files" in answer.body


def read_until_cut(connection):
    got = b""
    try:
        while piece := connection.recv(MIB):
            got += piece
    except ConnectionResetError:
        pass
    return got


def test_a_stream_is_cut_only_once_it_falls_silent(server, proxy):
    ticks = [pause(GAP), raw(chunk(b"tick"))] * GAPS
    server.script(in_turn(chunked([], EVENTS, ends=False), *ticks, hang))
    with proxy(*STALL).begin() as stream:
        head_on(stream)
        assert read_until_cut(stream) == chunk(b"tick") * GAPS
    assert log_lines(1)[0]["problem"] == "stalled"
    wait_until(lambda: not server.open_connections())


def test_a_slow_reader_does_not_make_a_stream_silent(server, proxy):
    server.script(chunked([bytes(MIB)] * 24, EVENTS))
    with proxy(*STALL).begin() as stream:
        response = response_on(stream)
        time.sleep(0.5)
        assert len(response.read()) == 24 * MIB


def test_a_tunnel_is_cut_once_both_sides_are_silent(server, proxy):
    def listen(request):
        heard.extend(iter(lambda: request.connection.recv(1), b""))

    heard = []
    agree = raw(head(101, {"Connection": "Upgrade", "Upgrade": "websocket"}))
    server.script(in_turn(agree, listen))
    with proxy(*STALL).begin(headers=WEBSOCKET) as tunnel:
        head_on(tunnel)
        for _ in range(GAPS):
            time.sleep(GAP)
            tunnel.sendall(b"x")
        assert read_until_cut(tunnel) == b""
    assert len(heard) == GAPS and log_lines(1)[0]["problem"] == "stalled"


def test_a_silent_http2_stream_is_reset(server, proxy):
    server.script(in_turn(chunked([b"tick"], EVENTS, ends=False), hang))
    front = proxy(*STALL)
    done = run("curl", "-s", "-m10", "--http2-prior-knowledge", front.url)
    assert (done.stdout, done.returncode) == ("tick", CURL_STREAM_ERROR)


@pytest.mark.parametrize("sends_head", [True, False])
def test_a_grpc_stream_lasts_while_its_client_speaks(proxy, sends_head):
    def messages():
        for _ in range(GAPS):
            time.sleep(GAP)
            sent.append(1)
            yield b"x"
        ended.wait(10)

    sent, ended = [], threading.Event()
    with PythonServer() as shop:
        if not sends_head:
            shop.methods["Upload"] = grpc.stream_unary_rpc_method_handler(lambda m, _: b"".join(m))
        front = proxy(*STALL, upstream=shop.url)
        with channel_to(front) as channel:
            with pytest.raises(grpc.RpcError) as caught:
                channel.stream_unary("/test.Shop/Upload")(messages(), timeout=10)
            ended.set()
            assert caught.value.code() == grpc.StatusCode.UNAVAILABLE and len(sent) == GAPS
            assert sends_head or dict(caught.value.trailing_metadata())[PUSHBACK] == "-1"
            assert channel.unary_unary("/test.Shop/Unary")(b"next", timeout=10) == b"next"
    assert log_lines(2)[0]["problem"] == "stalled"
