"""Spans as a collector gets them, and the attempts and waits in the access log."""
import json
import os
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc_peers import NPM_FOLDER, PythonServer, call, echo, fail
from proxied import answer_on, log_lines, rest_of
from scripted import EVENTS, ScriptedServer, after, chunked, hang, reply, reset, serving_tls
from servers import free_port
from support import ROOT, wait_until

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CALLER = {"traceparent": f"00-{TRACE}-{PARENT}-03", "tracestate": "shop=1"}
SERVER, CLIENT, ERROR = 2, 3, {"code": 2}
LOG = "--access-log", "access.log"


@pytest.fixture
def collector():
    with ScriptedServer() as running:
        yield running


@pytest.fixture
def traced(proxy, server, collector):
    """Starts proxies that export to `collector`. A keyword in capitals is an OTEL_ variable."""

    def start(*flags, upstream=server.url, **variables):
        chosen = {"EXPORTER_OTLP_ENDPOINT": collector.url, **variables}
        environment = {**os.environ, **{f"OTEL_{name}": value for name, value in chosen.items()}}
        return proxy(*flags, upstream=upstream, env=environment)

    return start


def node(script, *arguments, text=""):
    command = ["node", ROOT / "tests/support/clients" / script, *map(str, arguments)]
    environment = {**os.environ, "NODE_PATH": f"{NPM_FOLDER}/node_modules"}
    return json.loads(
        subprocess.check_output(command, input=text.encode(), env=environment, timeout=60)
    )


def exports(collector):
    return [json.loads(one.body.decode()) for one in collector.seen]


def assert_otlp_decodes(collector):
    assert node("decode_otlp.js", text=json.dumps(exports(collector))) == exports(collector) != []


def attributes(holder):
    return {one["key"]: next(iter(one["value"].values())) for one in holder["attributes"]}


def spans_in(export):
    return export["resourceSpans"][0]["scopeSpans"][0]["spans"]


def spans_at_stop(front, collector):
    """Each has its attributes among its own fields."""
    front.stop()
    return [{**one, **attributes(one)} for each in exports(collector) for one in spans_in(each)]


def waits_in(span):
    return [attributes(event)["again.wait.reason"] for event in span.get("events", [])]


def parent_told(request):
    return request.headers["traceparent"].split("-")[2]


# ---- Spans ----


def test_a_request_has_a_span_and_so_has_each_attempt(traced, server, collector):
    server.script(reset, reply(503, headers={"Retry-After-Ms": "20"}), reply(200))
    front = traced(*LOG, "-p", "backoff=fixed,delay=10ms")
    headers = {**CALLER, "Authorization": "Bearer secret", "Cookie": "id=secret"}
    began = time.time_ns()
    assert front.ask("GET", '/a"b;id=secret?token=secret', headers).status == 200
    whole, *tries = spans = spans_at_stop(front, collector)
    assert_otlp_decodes(collector)
    assert b"secret" not in collector.seen[0].body
    assert {(one["traceId"], one["name"], one["traceState"]) for one in spans} == {
        (TRACE, "GET", "shop=1")
    }
    assert (whole["kind"], whole["parentSpanId"], whole["url.path"]) == (SERVER, PARENT, '/a"b')
    assert whole["http.response.status_code"] == "200" and "status" not in whole
    assert waits_in(whole) == ["backoff", "retry-after"]
    assert {(one["kind"], one["parentSpanId"]) for one in tries} == {(CLIENT, whole["spanId"])}
    assert [one.get("error.type") for one in tries] == ["reset", "503", None]
    assert [one.get("status") for one in tries] == [ERROR, ERROR, None]
    assert [one.get("http.request.resend_count") for one in tries] == [None, "1", "2"]
    told = [(one.headers.get_all("traceparent"), one.headers["tracestate"]) for one in server.seen]
    assert told == [([f"00-{TRACE}-{one['spanId']}-03"], "shop=1") for one in tries]
    inner = [int(one[end]) for one in tries for end in ("startTimeUnixNano", "endTimeUnixNano")]
    times = [began - 10**8, int(whole["startTimeUnixNano"]), *inner, int(whole["endTimeUnixNano"])]
    assert times == sorted(times) and times[-1] < time.time_ns()
    assert log_lines(1)[0]["trace_id"] == TRACE


def test_the_spans_join_a_caller_and_a_service_that_use_the_sdk(traced, collector):
    port = free_port()
    front = traced(upstream=f"http://127.0.0.1:{port}")
    theirs = node("traced_call.js", port, front.url)
    whole, *tries = ours = spans_at_stop(front, collector)
    [caller] = [one for one in theirs if "parentSpanId" not in one]
    assert {one["traceId"] for one in ours + theirs} == {caller["traceId"]}
    assert whole["parentSpanId"] == caller["spanId"] and len(tries) == 2
    served = [one["parentSpanId"] for one in theirs if one is not caller]
    assert served == [one["spanId"] for one in tries]


def test_a_hedge_has_its_own_span_and_the_loser_is_no_error(traced, server, collector):
    server.script(hang, reply(200))
    front = traced("--hedge", "100ms")
    assert front.ask().status == 200
    _, *tries = spans = spans_at_stop(front, collector)
    assert [one.get("again.hedge") for one in tries] == [None, True]
    results = {one["spanId"]: one["again.result"] for one in tries}
    assert [results[parent_told(one)] for one in server.seen] == ["lost", "200"]
    assert not any("status" in one for one in spans)
    assert_otlp_decodes(collector)


def test_grpc_spans_have_its_statuses(traced, collector):
    with PythonServer() as service:
        service.script(fail("UNAVAILABLE"), echo)
        front = traced("--idempotent", upstream=service.url)
        for method in "Get", "Missing", "Download":
            call(front, method)
        spans = spans_at_stop(front, collector)
    assert (spans[0]["name"], spans[0]["rpc.method"]) == ("grpc", "test.Shop/Get")
    assert [(one["kind"], one["rpc.response.status_code"], "status" in one) for one in spans] == [
        (SERVER, "OK", False),
        (CLIENT, "UNAVAILABLE", True),
        (CLIENT, "OK", False),
        (SERVER, "NOT_FOUND", False),
        (CLIENT, "NOT_FOUND", True),
        (SERVER, "OK", False),
        (CLIENT, "OK", False),
    ]


def test_a_broken_stream_is_an_error_and_a_bad_request_is_not(traced, server, collector):
    server.script(chunked([b"data: 1\n\n"], EVENTS, ends=False))
    front = traced()
    with front.begin() as connection:
        assert b"data: 1" in rest_of(connection)
    with front.send(b"\xff\xfe\r\n\r\n") as connection:
        assert answer_on(connection).status == 400
    spans = spans_at_stop(front, collector)
    assert sorted((one["name"], one.get("error.type")) for one in spans) == [
        ("GET", "reset"),
        ("GET", "reset"),
        ("HTTP", None),
    ]


def test_attempts_past_the_32nd_name_the_span_of_the_request(traced, server, collector):
    server.script(reply(503))
    front = traced("-p", "attempts=34", "--budget-policy", "off", "--concurrency", "off")
    assert front.ask().status == 503
    whole, *tries = spans_at_stop(front, collector)
    assert (whole["again.attempts"], whole["status"]) == ("34", ERROR)
    assert list(map(parent_told, server.seen)) == [one["spanId"] for one in [*tries, whole, whole]]


def test_the_log_has_each_attempt_and_the_waits_without_tracing(proxy, server):
    server.script(reply(503), reply(404))
    proxy(*LOG, "-p", "backoff=fixed,delay=30ms").ask()
    [line] = log_lines(1)
    first, second = line["tries"]
    assert (first["result"], second["result"]) == ("503", "404")
    assert first["endpoint"] == second["endpoint"] == f"127.0.0.1:{server.port}"
    assert 0.025 < line["waits"]["backoff"] == line["waits"]["total"] < line["seconds"]
    assert first["at"] + first["seconds"] + 0.025 < second["at"] < line["seconds"]
    assert "trace_id" not in line


def test_waits_for_a_rate_and_for_a_key_are_named(proxy, server):
    front = proxy(*LOG, "--rate", "20/s", "--store", "keys.db")
    for _ in range(7):
        front.ask()
    assert any("rate" in line.get("waits", {}) for line in log_lines(7))
    may_answer = threading.Event()
    server.script(after(may_answer, reply(201)))
    with front.begin("POST", "/", {}, b"", "k") as first:
        wait_until(lambda: server.seen)
        with front.begin("POST", "/", {}, b"", "k") as second:
            time.sleep(0.2)  # nothing shows that a duplicate has begun to wait
            may_answer.set()
            assert answer_on(first).status == answer_on(second).status == 201
    [replay] = [line for line in log_lines(9) if line.get("key_state") == "replayed"]
    assert replay["waits"]["key"] > 0 and "tries" not in replay


# ---- The headers ----


def test_an_invalid_or_repeated_traceparent_begins_a_new_trace(traced, server, collector):
    front = traced(*LOG)
    front.ask("GET", "/", {**CALLER, "traceparent": f"00-{TRACE}-{'0' * 16}-01"})
    front.ask("GET", "/", {**CALLER, "Traceparent": CALLER["traceparent"]})
    roots = [one for one in spans_at_stop(front, collector) if one["kind"] == SERVER]
    assert not any("parentSpanId" in one or "traceState" in one for one in roots)
    assert not any("tracestate" in one.headers for one in server.seen)
    told = {one.headers["traceparent"].split("-")[1] for one in server.seen} - {TRACE}
    assert len(told) == 2 and told == {one["traceId"] for one in roots}
    assert told == {line["trace_id"] for line in log_lines(2)}


@pytest.mark.parametrize(
    "flags, headers",
    [
        (["--forwarded", "off"], {}),
        (["--forwarded", "off"], CALLER),
        ([], {**CALLER, "Authorization": "AWS4-HMAC-SHA256 SignedHeaders=host;traceparent"}),
    ],
)
def test_a_stranger_or_a_signature_leaves_the_headers_alone(
    traced, server, collector, flags, headers
):
    front = traced(*flags)
    front.ask("GET", "/", headers)
    assert all(server.seen[0].headers[name] == headers.get(name) for name in CALLER)
    assert len(spans_at_stop(front, collector)) == 2


@pytest.mark.parametrize(
    "name, value, warns",
    [
        ("EXPORTER_OTLP_ENDPOINT", "", False),
        ("SDK_DISABLED", " True", False),
        ("TRACES_EXPORTER", "none", False),
        ("TRACES_EXPORTER", "zipkin", True),
        ("EXPORTER_OTLP_PROTOCOL", "grpc", True),
        ("EXPORTER_OTLP_TRACES_ENDPOINT", "http://ann:secret@127.0.0.1", True),
    ],
)
def test_with_tracing_off_nothing_is_touched(traced, server, collector, name, value, warns):
    front = traced(**{name: value})
    front.ask("GET", "/", {"traceparent": "wrong", "tracestate": "a=1"})
    assert [server.seen[0].headers[name] for name in CALLER] == ["wrong", "a=1"]
    assert "spans_dropped_total" not in front.metrics()
    assert spans_at_stop(front, collector) == []
    assert (f"OTEL_{name}" in front.said()) == warns and "secret" not in front.said()


@pytest.mark.parametrize(
    "sampler, expected",
    [
        ("", "10101"),
        ("misspelt", "10101"),
        ("ALWAYS_ON", "11111"),
        ("always_off", "00000"),
        ("parentbased_always_off", "10100"),
        ("traceidratio", "1100."),
        ("parentbased_traceidratio", "1010."),
    ],
)
def test_the_sampler_decides_and_tells_the_upstream(traced, server, collector, sampler, expected):
    front = traced(TRACES_SAMPLER=sampler, TRACES_SAMPLER_ARG="0.25")
    for ending in "c" + "0" * 13, "b" + "f" * 13:
        for flags in "01", "00":
            front.ask("GET", "/", {"traceparent": f"00-{'1' * 18}{ending}-{PARENT}-{flags}"})
    front.ask()
    told = "".join(one.headers["traceparent"][-1] for one in server.seen)
    assert told.startswith(expected.rstrip("."))
    assert len(spans_at_stop(front, collector)) == 2 * told.count("1")
    assert ("OTEL_TRACES_SAMPLER" in front.said()) == (sampler == "misspelt")


# ---- The export ----


def test_the_variables_give_the_path_the_headers_and_the_resource(traced, collector):
    front = traced(
        EXPORTER_OTLP_ENDPOINT=f"{collector.url}/base/",
        EXPORTER_OTLP_HEADERS="Authorization = Basic%20YQ==, x-team=a%2Cb,",
        RESOURCE_ATTRIBUTES="service.name=other,zone=m%C3%BCnchen%22",
        SERVICE_NAME="shop",
    )
    front.ask()
    front.stop()
    [sent] = collector.seen
    assert (sent.method, sent.target) == ("POST", "/base/v1/traces")
    names = "Authorization", "X-Team", "Content-Type", "traceparent"
    assert [sent.headers[name] for name in names] == ["Basic YQ==", "a,b", "application/json", None]
    resource = exports(collector)[0]["resourceSpans"][0]["resource"]
    assert attributes(resource) == {"service.name": "shop", "zone": 'münchen"'}


def test_a_whole_endpoint_over_mutual_tls_and_headers_that_are_wrong(traced, certificate):
    demanding = serving_tls(certificate)
    demanding.load_verify_locations(certificate)
    demanding.verify_mode = ssl.CERT_REQUIRED
    with ScriptedServer(tls=demanding) as secure:
        front = traced(
            EXPORTER_OTLP_TRACES_ENDPOINT=f"{secure.url}/spans/",
            EXPORTER_OTLP_CERTIFICATE=str(certificate),
            EXPORTER_OTLP_CLIENT_CERTIFICATE=str(certificate),
            EXPORTER_OTLP_HEADERS="a=secret%0D%0Ab: 1",
        )
        front.ask()
        assert len(spans_at_stop(front, secure)) == 2
    assert secure.seen[0].target == "/spans/" and "b" not in secure.seen[0].headers
    assert "OTEL_EXPORTER_OTLP_HEADERS is ignored" in front.said() and "secret" not in front.said()


def test_an_export_is_retried_after_503_and_what_is_refused_is_counted(traced, collector):
    partly = reply(200, b'{"partialSuccess":{"rejectedSpans":"1"}}')
    collector.script(reply(500), reply(503), partly)
    front = traced(BSP_SCHEDULE_DELAY="10")
    for dropped in 2, 3:
        front.ask()
        wait_until(lambda: front.metrics()["spans_dropped_total"] == dropped)
    refused, first, again = (one.body for one in collector.seen)
    assert refused != first == again
    assert "cannot export spans to the collector: status 500" in front.said()


def test_several_workers_lose_no_span_and_share_no_id(traced, collector):
    front = traced("--workers", "2", BSP_SCHEDULE_DELAY="5")
    with ThreadPoolExecutor(4) as clients:
        assert set(clients.map(lambda _: front.ask().status, range(200))) == {200}
    spans = spans_at_stop(front, collector)
    assert len(spans) == len({one["spanId"] for one in spans}) == 400
    assert len({one["traceId"] for one in spans}) == 200


def test_a_collector_that_refuses_connections_costs_only_its_spans(traced):
    front = traced(
        EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}",
        EXPORTER_OTLP_TIMEOUT="50",
        BSP_SCHEDULE_DELAY="10",
    )
    assert front.ask().status == 200
    wait_until(lambda: front.metrics()["spans_dropped_total"] == 2)


def test_a_silent_collector_holds_up_no_request_and_hardly_a_stop(traced, server, collector):
    collector.script(hang)
    front = traced(EXPORTER_OTLP_TIMEOUT="0", BSP_SCHEDULE_DELAY="600000")
    requests = 1300
    with front.send() as connection:
        for _ in range(requests):
            connection.sendall(b"GET / HTTP/1.1\r\nHost: shop\r\n\r\n")
            assert answer_on(connection).status == 200
    wait_until(lambda: front.metrics()["spans_dropped_total"] == 2 * requests - 512 - 2048)
    assert [len(spans_in(one)) for one in exports(collector)] == [512]
    began = time.monotonic()
    front.stop()
    assert time.monotonic() - began < 5
