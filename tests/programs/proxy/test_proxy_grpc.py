"""gRPC's own clients and servers, in Python and in Node, on both sides of the proxy."""
import queue
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from faulty_http2 import CANCEL, FaultyServer, answer, begin_answer, die, reset_with
from grpc_peers import (
    GZIP,
    PUSHBACK,
    RETRYING,
    NodePeer,
    PythonServer,
    call,
    channel_to,
    echo,
    fail,
    grpc,
    hang,
    once_set,
    problem_of,
)
from proxied import MIB, PROXY, log_lines
from scripted import ScriptedServer
from servers import free_port
from support import ROOT, SANITIZERS, output_of, peak_kib_of, run, wait_until

NOTES = {"note": "plain text", "note-bin": "\x00\xff\r\n"}
STORE = "--store", "keys.db"
LOG = "--access-log", "access.log"
ATTEMPTS = "grpc-previous-rpc-attempts"


@pytest.fixture
def server():
    with PythonServer() as running:
        yield running


@pytest.fixture
def faulty():
    with FaultyServer() as running:
        yield running


@pytest.fixture(scope="module")
def node():
    with NodePeer() as running:
        yield running


@pytest.fixture(params=["python", "node"])
def client(request):
    return call if request.param == "python" else request.getfixturevalue("node").call


@pytest.fixture(params=["server", "node"], ids=["to_python", "to_node"])
def either_server(request):
    return request.getfixturevalue(request.param)


def nobody():
    return f"http://127.0.0.1:{free_port()}"


# ---- Passing through ----


def assert_all_kinds_pass(client, front, text="order", **options):
    for method, messages, replies in [
        ("Unary", [text], [text]),
        ("Download", [text], [text] * 3),
        ("Upload", [text, "", "b"], [text + "b"]),
        ("Chat", [text, "b"], ["hello", text, "b"]),
    ]:
        got = client(front, method, *messages, metadata=NOTES, **options)
        assert (got.status, got.replies == replies) == ("OK", True), (method, got.details)
        assert NOTES.items() <= got.head.items() and NOTES.items() <= got.trailers.items()


def test_all_four_kinds_of_call_pass_with_their_metadata(proxy, client, either_server):
    front = proxy(upstream=either_server.url)
    assert_all_kinds_pass(client, front)
    assert_all_kinds_pass(client, front, "large " * 200_000)
    assert_all_kinds_pass(client, front, "packed " * 1000, options=GZIP)


def test_a_failure_keeps_its_status_message_and_trailers(proxy, client, either_server):
    got = client(proxy(upstream=either_server.url), "Missing", metadata=NOTES)
    assert (got.status, got.details, got.head) == ("NOT_FOUND", "100% göne", {})
    assert NOTES.items() <= got.trailers.items() and PUSHBACK not in got.trailers


def test_calls_pass_with_tls_at_both_ends_and_compressed_replies(proxy, client, certificate):
    with PythonServer(certificate=certificate, compression=grpc.Compression.Gzip) as secure:
        front = proxy("--tls-cert", certificate, "--cacert", certificate, upstream=secure.url)
        options = {"grpc.ssl_target_name_override": "test"} if client is not call else {}
        trusted = certificate.parent / "crt"
        assert_all_kinds_pass(client, front, "packed " * 1000, trusted=trusted, options=options)


def test_a_deadline_ends_a_call_as_it_would_without_the_proxy(proxy, client, either_server):
    front = proxy(*LOG, upstream=either_server.url)
    client(front, "Unary")  # a client's first call may take longer than the deadline to connect
    assert client(front, "Hang", timeout=0.4).status == "DEADLINE_EXCEEDED"
    assert log_lines(2)[1]["grpc_status"] in ("DEADLINE_EXCEEDED", "CANCELLED")


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_reset_at_the_deadline_is_reported_as_the_deadline(proxy, faulty, has_begun):
    """Some servers reset a stream by their own timer, which may be the first to fire."""

    def reset_in_time(stream):
        if has_begun:
            begin_answer(stream)
        left = stream.headers["grpc-timeout"]
        time.sleep(int(left[:-1]) * {"m": 1e-3, "u": 1e-6, "n": 1e-9}[left[-1]] - 0.003)
        reset_with(CANCEL)(stream)

    faulty.script(reset_in_time)
    assert call(proxy("--deadline", "200ms", upstream=faulty.url)).status == "DEADLINE_EXCEEDED"


@pytest.mark.parametrize("forwarded", ["on", "off"])
def test_each_attempt_is_told_the_time_that_is_left(proxy, server, forwarded):
    server.script(fail("UNAVAILABLE", 200), echo)
    assert call(proxy("--idempotent", "--forwarded", forwarded), timeout=5).status == "OK"
    first, second = server.seen
    assert 0 < second.seconds_left < first.seconds_left - 0.15 < 5


def test_a_cancellation_reaches_the_server(proxy, server):
    server.script(hang)
    with channel_to(proxy(*LOG)) as channel:
        made = channel.unary_unary("/test.Shop/Pay").future(b"order")
        wait_until(lambda: server.seen)
        made.cancel()
        wait_until(lambda: not server.seen[0].is_active())
    assert log_lines(1)[0]["grpc_status"] == "CANCELLED"


def test_a_long_upload_passes_max_body_and_timeout_in_bounded_memory(proxy, server):
    def count_after_a_while(requests, context):
        time.sleep(0.5)
        return b"%d" % sum(map(len, requests))

    server.methods["Upload"] = grpc.stream_unary_rpc_method_handler(count_after_a_while)
    front = proxy("--max-body", "1M", "--timeout", "200ms", "--idempotent")
    before = peak_kib_of(front.process)
    with channel_to(front) as channel:
        upload = channel.stream_unary("/test.Shop/Upload")
        assert int(upload((bytes(MIB) for _ in range(64)), timeout=30)) == 64 * MIB
    assert SANITIZERS or peak_kib_of(front.process) - before < 8 << 10


def test_a_silent_stream_outlasts_the_time_limits(proxy):
    limits = "--timeout", "200ms", "--client-timeout", "200ms", "--idle-timeout", "200ms"
    with channel_to(proxy(*limits)) as channel:
        said = queue.Queue()
        replies = channel.stream_stream("/test.Shop/Chat")(iter(said.get, None), timeout=20)
        assert next(replies) == b"hello"
        time.sleep(0.6)
        said.put(b"still here")
        said.put(None)
        assert list(replies) == [b"still here"]


@pytest.mark.parametrize("by_proxy", [False, True])
def test_a_stream_that_is_cut_ends_as_unavailable_and_is_not_retried(proxy, server, by_proxy):
    front = proxy("--idempotent", "--drain-timeout", "100ms", *LOG)
    with channel_to(front) as channel:
        said = queue.Queue()
        replies = channel.stream_stream("/test.Shop/Chat")(iter(said.get, None), timeout=20)
        assert next(replies) == b"hello"
        (front if by_proxy else server).stop()
        assert replies.code().name == "UNAVAILABLE"
        said.put(None)
    assert (log_lines(1)[0]["grpc_status"], log_lines(1)[0]["attempts"]) == ("UNAVAILABLE", 1)


# ---- Retries ----


def test_a_call_is_retried_only_on_an_idempotent_route(proxy, server, client):
    Path("routes.yaml").write_text("routes: [{name: a, match: /test.Shop/Get*, idempotent: true}]")
    front = proxy("--config", "routes.yaml")
    server.script(fail("UNAVAILABLE"), fail("UNAVAILABLE"), echo)
    assert client(front, "GetPrice").replies == ["order"]
    assert [one.message for one in server.seen] == [b"order"] * 3
    server.script(fail("UNAVAILABLE"), echo)
    assert (client(front, "Pay").status, len(server.seen)) == ("UNAVAILABLE", 1)


def test_an_idempotent_call_survives_a_reset_and_a_dead_connection(proxy, faulty):
    faulty.script(reset_with(CANCEL), die, answer)
    assert call(proxy("--idempotent", upstream=faulty.url)).replies == ["order"]
    assert len(faulty.seen) == 3


def test_which_statuses_are_retried(proxy, server):
    front = proxy("--idempotent", "--concurrency", "off")
    names = [code.name for code in list(grpc.StatusCode)[1:]]
    cases = [(name, None, name in ("UNAVAILABLE", "CANCELLED")) for name in names]
    cases += [("RESOURCE_EXHAUSTED", 1, True), ("INTERNAL", 1, False)]
    cases += [("UNAVAILABLE", 0, True), ("UNAVAILABLE", -1, False)]
    for status, pushback, is_retried in cases:
        server.script(fail(status, pushback), echo)
        assert call(front).status == ("OK" if is_retried else status), (status, pushback)


def test_a_call_whose_head_has_reached_the_client_is_not_retried(proxy, server):
    server.script(fail("UNAVAILABLE", after_head=True), echo)
    got = call(proxy("--idempotent"))
    assert (got.status, got.head["note"], len(server.seen)) == ("UNAVAILABLE", "begun", 1)


@pytest.mark.parametrize("size, attempts", [(1000, 2), (MIB, 1)])
def test_an_upload_is_retried_while_all_of_it_is_kept(proxy, server, size, attempts):
    sizes = []

    def fail_once(requests, context):
        sizes.append(sum(map(len, requests)))
        return b"" if sizes[1:] else fail("UNAVAILABLE")(None, context)

    server.methods["Upload"] = grpc.stream_unary_rpc_method_handler(fail_once)
    got = call(proxy("--idempotent"), "Upload", "a" * size, "b" * size)
    assert (sizes, got.status == "OK") == ([2 * size] * attempts, attempts == 2)


def test_a_stream_is_retried_while_its_client_is_still_sending(proxy, server):
    def fail_once_then_chat(requests, context):
        server.methods["Chat"] = usual
        fail("UNAVAILABLE")(None, context)

    usual = server.methods["Chat"]
    server.methods["Chat"] = grpc.stream_stream_rpc_method_handler(fail_once_then_chat)
    assert call(proxy("--idempotent"), "Chat", "a", "b").replies == ["hello", "a", "b"]


def test_a_server_may_refuse_an_upload_before_its_end(proxy, server):
    server.methods["Upload"] = grpc.stream_unary_rpc_method_handler(fail("PERMISSION_DENIED"))
    assert call(proxy(), "Upload", *["a" * MIB] * 8).status == "PERMISSION_DENIED"


def test_an_upload_that_outgrows_its_copy_during_a_slow_503_is_not_retried(proxy, faulty):
    faulty.at_head = lambda stream: stream.frames.send_headers(stream.id, [(":status", "503")])
    faulty.script(lambda stream: stream.frames.end_stream(stream.id))
    got = call(proxy("--idempotent", upstream=faulty.url), "Upload", "a" * MIB)
    assert (got.status, [len(one.body) for one in faulty.seen]) == ("UNAVAILABLE", [MIB + 5])


def test_a_reply_that_is_cut_inside_a_message_gives_none(proxy, faulty, client):
    def half_a_message(stream):
        begin_answer(stream)
        stream.frames.send_data(stream.id, stream.body[:-1])
        stream.socket.sendall(stream.frames.data_to_send())
        time.sleep(0.05)
        die(stream)

    faulty.script(half_a_message)
    got = client(proxy(upstream=faulty.url))
    assert (got.status, got.replies) == ("UNAVAILABLE", [])


def test_a_pushback_is_waited_for_unless_it_is_too_long(proxy, server):
    front = proxy("--idempotent", "--max-retry-after", "1s")
    server.script(fail("RESOURCE_EXHAUSTED", 200), echo)
    began = time.monotonic()
    assert call(front).status == "OK" and time.monotonic() - began >= 0.2
    server.script(fail("RESOURCE_EXHAUSTED", 5000), echo)
    got = call(front)
    assert (got.status, got.trailers[PUSHBACK]) == ("RESOURCE_EXHAUSTED", "5000")


def test_attempts_are_counted_for_the_server_and_a_clients_retry_gets_one(proxy, server):
    front = proxy("--idempotent")
    server.script(fail("UNAVAILABLE"), fail("UNAVAILABLE"), echo)
    assert call(front).status == "OK"
    assert [one.metadata.get(ATTEMPTS) for one in server.seen] == [None, "1", "2"]
    server.script(fail("UNAVAILABLE"), echo)
    by_hand = {"metadata": {ATTEMPTS: "2"}, "options": {"grpc.enable_retries": 0}}
    assert call(front, **by_hand).status == "UNAVAILABLE"
    assert [one.metadata.get(ATTEMPTS) for one in server.seen] == ["2"]


def test_retry_on_takes_the_names_of_statuses(proxy, server):
    front = proxy("--idempotent", "--retry-on", "aborted, Internal")
    for status, result in ("ABORTED", "OK"), ("INTERNAL", "OK"), ("UNAVAILABLE", "UNAVAILABLE"):
        server.script(fail(status), echo)
        assert call(front).status == result
    server.script(fail("ABORTED"), echo)
    assert call(proxy("--retry-on", "ABORTED")).status == "ABORTED"


def test_the_names_are_read_as_each_language_spells_them():
    check = PROXY, "--check", "--upstream", nobody(), "--retry-on"
    printed = output_of(*check, "503, DeadlineExceeded,resource-exhausted, Canceled, data loss")
    assert "503,CANCELLED,DEADLINE_EXCEEDED,RESOURCE_EXHAUSTED,DATA_LOSS" in printed
    for wrong in "OK", "UNAVAILABLES", "UNAVAIL":
        refused = run(*check, wrong)
        assert refused.returncode != 0 and "UNAVAILABLE" in refused.stderr


def test_a_slow_call_is_hedged_only_on_an_idempotent_route(proxy, server, client):
    server.script(hang, echo)
    assert client(proxy("--idempotent", "--hedge", "50ms"), timeout=3).replies == ["order"]
    assert server.seen[1].metadata[ATTEMPTS] == "1"
    wait_until(lambda: not server.seen[0].is_active())
    server.script(lambda request, context: time.sleep(0.15) or request)
    assert (client(proxy("--hedge", "50ms")).status, len(server.seen)) == ("OK", 1)


@pytest.mark.parametrize("pause, attempts", [(0.02, 2), (0.5, 1)])
def test_a_call_is_hedged_only_if_it_is_whole_by_then(proxy, server, pause, attempts):
    def late_message():
        time.sleep(pause)
        yield b"order"

    server.script(lambda request, context: time.sleep(0.3) or request)
    with channel_to(proxy("--idempotent", "--hedge", "200ms")) as channel:
        assert channel.stream_unary("/test.Shop/Get")(late_message(), timeout=20) == b"order"
    assert len(server.seen) == attempts


# ---- The proxy's own errors ----


def test_a_retrying_client_does_not_rerun_a_call_that_may_have_run(proxy, faulty, client):
    front = proxy("--timeout", "200ms", upstream=faulty.url)
    for step, status, name in [
        (reset_with(CANCEL), "UNAVAILABLE", "upstream-failed"),
        (die, "UNAVAILABLE", "upstream-failed"),
        (lambda stream: None, "DEADLINE_EXCEEDED", "upstream-timeout"),
    ]:
        faulty.script(step, answer)
        got = client(front, options=RETRYING)
        assert (problem_of(got), got.trailers[PUSHBACK]) == ((status, name), "-1")
        assert len(faulty.seen) == 1 and "it may have taken effect" in got.details


def test_a_retrying_client_does_not_multiply_the_proxys_retries(proxy, server, client):
    server.script(fail("UNAVAILABLE"))
    got = client(proxy("--idempotent", "--attempts", "2"), options=RETRYING)
    assert (got.status, got.details, len(server.seen)) == ("UNAVAILABLE", "as scripted", 2)


def test_a_client_may_retry_a_call_that_was_never_sent(proxy, client):
    front = proxy("--attempts", "1", upstream=nobody())
    got = client(front, options=RETRYING)
    assert problem_of(got) == ("UNAVAILABLE", "upstream-unreachable")
    assert "connection refused" in got.details
    wait_until(lambda: front.total("route_grpc_calls_total") == 3)


def test_an_upstream_that_speaks_no_grpc_gives_a_status(proxy):
    with ScriptedServer() as plain:
        got = call(proxy("--upstream-protocol", "http1", upstream=plain.url))
    assert got.status == "UNKNOWN" and "HTTP 200" in got.details


def test_a_call_for_no_service_is_refused_and_logged_with_a_status(proxy):
    Path("proxy.yaml").write_text("services: [{name: shop, host: shop.internal}]")
    front = proxy("--config", "proxy.yaml", *LOG)
    assert problem_of(call(front)) == ("UNIMPLEMENTED", "unknown-host")
    assert log_lines(1)[0]["grpc_status"] == "UNIMPLEMENTED"


def test_a_call_over_the_rate_is_told_when_to_come_back(proxy, server):
    front = proxy("--rate", "1/m,burst=1", "--queue-timeout", "0")
    assert call(front).status == "OK"
    got = call(front)
    assert problem_of(got) == ("RESOURCE_EXHAUSTED", "rate-limited") and len(server.seen) == 1
    assert 30_000 < int(got.trailers[PUSHBACK]) <= 61_000


def test_a_throttle_pauses_the_calls_that_follow(proxy, server):
    front = proxy("--rate", "auto", "--queue-timeout", "0")
    server.script(fail("RESOURCE_EXHAUSTED", 20_000), echo)
    assert call(front).details == "as scripted"
    assert problem_of(call(front)) == ("RESOURCE_EXHAUSTED", "rate-limited")
    assert len(server.seen) == 1


def test_calls_wait_out_an_outage_and_run_once(proxy):
    port = free_port()
    front = proxy("-p", "delay=200ms,attempts=8", upstream=f"http://127.0.0.1:{port}")
    with channel_to(front) as channel:
        pay = channel.unary_unary("/test.Shop/Pay")
        made = [pay.future(b"%d" % number, timeout=20) for number in range(20)]
        wait_until(lambda: "outage" in front.said())
        with PythonServer(port) as back:
            replies = [one.result() for one in made]
    assert sorted(one.message for one in back.seen) == sorted(replies)


# ---- Keys ----


def test_a_keyed_call_runs_once_and_is_replayed_with_its_trailers(proxy, server, client):
    front = proxy(*STORE)
    for method, messages in ("Unary", ["a"]), ("Upload", ["a", "b"]):
        first, second = (
            client(front, method, *messages, key=method, metadata=NOTES, timeout=seconds)
            for seconds in (20, 10)
        )
        assert first.replies == second.replies == ["".join(messages)] and second.status == "OK"
        assert NOTES.items() <= second.trailers.items() and NOTES.items() <= second.head.items()
        assert "idempotent-replayed" in second.head.keys() - first.head.keys()
    traced = [{"grpc-trace-bin": f"span {number}"} for number in (1, 2)]
    assert [client(front, key="k", metadata=one).replies for one in traced] == [["order"]] * 2
    other = client(front, "Pay", "other", key="k")
    assert problem_of(other) == ("INVALID_ARGUMENT", "key-mismatch") and len(server.seen) == 1


@pytest.mark.parametrize("after_head", [False, True])
def test_what_each_status_does_to_a_key(proxy, server, after_head):
    front = proxy(*STORE, "--concurrency", "off")
    freed = [("UNAUTHENTICATED", None), ("PERMISSION_DENIED", None)]
    freed += [("UNAVAILABLE", 0), ("RESOURCE_EXHAUSTED", 1)]
    doubted = [(name, None) for name in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")]
    doubted += [("UNAVAILABLE", -1)]
    stored = [(name, None) for name in ("INTERNAL", "NOT_FOUND", "RESOURCE_EXHAUSTED")]
    for case in freed + doubted + stored:
        server.script(fail(*case, after_head), echo)
        first, second = call(front, key=str(case)), call(front, key=str(case))
        assert (first.status, len(server.seen)) == (case[0], 2 if case in freed else 1), case
        if case in doubted:
            assert problem_of(second) == ("FAILED_PRECONDITION", "key-in-doubt")
        else:
            assert second.status == ("OK" if case in freed else case[0])
    listed = output_of(PROXY.with_name("again-keys"), *STORE, "list", "--cause", "CANCELLED")
    assert "CANCELLED" in listed and "UNAVAILABLE" not in listed


def test_a_keyed_call_outlasts_its_deadline_and_a_repeat_gets_its_reply(proxy, server, client):
    front, go_on = proxy(*STORE), threading.Event()
    server.script(once_set(go_on))
    assert client(front, key="k", timeout=0.3).status == "DEADLINE_EXCEEDED"
    time.sleep(0.05)
    go_on.set()
    assert (client(front, key="k").replies, len(server.seen)) == (["order"], 1)


def test_a_late_reply_settles_a_key(proxy, server):
    front, go_on = proxy(*STORE, "--timeout", "100ms"), threading.Event()
    server.script(once_set(go_on))
    assert problem_of(call(front, key="k")) == ("DEADLINE_EXCEEDED", "upstream-timeout")
    go_on.set()
    wait_until(lambda: call(front, key="k").replies == ["order"])
    assert len(server.seen) == 1


def test_duplicates_that_come_together_share_one_run(proxy, server):
    front, go_on = proxy(*STORE), threading.Event()
    server.script(once_set(go_on))
    with ThreadPoolExecutor(4) as pool:
        made = [pool.submit(call, front, key="k") for _ in range(4)]
        wait_until(lambda: server.seen)
        go_on.set()
    assert [one.result().replies for one in made] == [["order"]] * 4 and len(server.seen) == 1


def test_an_outer_proxy_frees_the_key_of_a_call_that_an_inner_one_never_sent(proxy):
    port = free_port()
    inner = proxy("--attempts", "1", upstream=f"http://127.0.0.1:{port}")
    outer = proxy(*STORE, upstream=inner.url)
    assert problem_of(call(outer, key="k")) == ("UNAVAILABLE", "upstream-unreachable")
    with PythonServer(port):
        assert call(outer, key="k").status == "OK"


def test_a_missing_key_is_an_invalid_argument(proxy, server):
    front = proxy(*STORE, "--require-key")
    for method in "Pay", "Chat":
        assert problem_of(call(front, method, timeout=5)) == ("INVALID_ARGUMENT", "key-missing")
    assert not server.seen


# ---- Observing ----


def test_the_health_service_takes_a_replica_out_and_back(proxy, server):
    server.is_serving = False
    with PythonServer() as other:
        front = proxy("--upstream", other.url, "--health-path", "gRPC")
        wait_until(lambda: "it is not serving" in front.said())
        assert {call(front).status for _ in range(6)} == {"OK"} and not server.seen
        server.is_serving = True
        wait_until(lambda: call(front).status == "OK" and server.seen)


def test_metrics_and_the_log_have_the_status(proxy, server):
    front = proxy("--idempotent", *LOG)
    server.script(fail("UNAVAILABLE"), echo)
    for method in "Get", "Missing", "Download":
        call(front, method)
    lines = log_lines(3)
    assert [line["grpc_status"] for line in lines] == ["OK", "NOT_FOUND", "OK"]
    assert (lines[0]["status"], lines[0]["failures"]) == (200, ["UNAVAILABLE"])
    counts = front.metrics()
    assert counts["route_grpc_calls_total{route=default,status=OK}"] == 2
    assert counts["route_grpc_calls_total{route=default,status=NOT_FOUND}"] == 1
    assert counts["route_retries_total{route=default,cause=UNAVAILABLE}"] == 1


def test_the_metrics_have_each_series_of_the_alerts(proxy, server):
    alerts = (ROOT / "tools/again-proxy/prometheus/again-proxy-alerts.yaml").read_text()
    name = "route_grpc_calls_total"
    statuses = "|".join(re.findall(rf'again_proxy_{name}\{{status=~?"(.*?)"', alerts))
    front = proxy()
    for status in statuses.split("|"):
        server.script(fail(status))
        call(front)
        wait_until(lambda: f"{name}{{route=default,status={status}}}" in front.metrics())
    output_of("promtool", "check", "metrics", input=front.admin("/metrics").body.decode())
