"""All of the proxy works whichever version of HTTP each of its ends speaks."""
import itertools
import random
import re
import signal
import ssl
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import http2_peer as h2
import pytest
import scripted
from proxied import MIB, WEBSOCKET, answer_on, head_on
from scripted import ScriptedServer, in_turn, serving_tls
from servers import nginx
from support import output_of, text_of, wait_until

BULK = random.Random(1).randbytes(MIB)


def tls_flags(certificate):
    return "--tls-cert", certificate, "--tls-key", certificate


# ---- Real peers ----


@pytest.mark.parametrize("back_tls", [False, True])
@pytest.mark.parametrize("back", [1, 2])
def test_curl_and_nghttp_reach_nginx_in_every_pairing(proxy, certificate, tmp_path, back, back_tls):
    Path("bulk").write_bytes(BULK)
    site = f"""ssl_certificate {certificate}; ssl_certificate_key {certificate};
        add_header X-Version $server_protocol always; dav_methods PUT; client_max_body_size 0;"""
    with nginx(tmp_path, site, "ssl " * back_tls + "http2" * (back == 2)) as port:
        flags = ["--upstream-protocol", "http2"] * (back == 2 and not back_tls)
        upstream = f"http{'s' * back_tls}://127.0.0.1:{port}"
        clear = proxy(*flags, "--cacert", certificate, upstream=upstream)
        secure = proxy(*flags, "--cacert", certificate, *tls_flags(certificate), upstream=upstream)
        secure_url = f"https://127.0.0.1:{secure.port}"
        for name, (url, option, front) in enumerate(
            [
                (clear.url, "--http1.1", "1.1"),
                (clear.url, "--http2-prior-knowledge", "2"),
                (secure_url, "--http1.1", "1.1"),
                (secure_url, "--http2", "2"),
            ]
        ):
            told = "%{http_code} %{http_version} %header{x-version}"
            curl = ["curl", "-sSm20", option, "--cacert", certificate, "-w", told, "-o", "got"]
            versions = f"{front} HTTP/{'2.0' if back == 2 else '1.1'}"
            assert output_of(*curl, "-T", "bulk", f"{url}/{name}") == f"201 {versions}"
            assert output_of(*curl, f"{url}/{name}") == f"200 {versions}"
            assert Path("got").read_bytes() == BULK
            assert output_of(*curl, "-I", f"{url}/{name}") == f"200 {versions}"
            assert f"content-length: {len(BULK)}" in Path("got").read_text().lower()
        for url in clear.url, secure_url:
            table = output_of("nghttp", "-ns", "-m3", "-t20", f"{url}/bulk")
            assert len(re.findall(r" 200 +1M /bulk", table)) == 3


def test_no_write_fails_while_nginx_keeps_ending_its_connections(proxy, tmp_path):
    Path("order").write_text("order")
    site = f"keepalive_requests 50; access_log {tmp_path}/runs; return 200;"
    with nginx(tmp_path, site, "http2") as port:
        front = proxy("--upstream-protocol", "http2", upstream=f"http://127.0.0.1:{port}")
        assert " 1000 2xx" in output_of("h2load", "-n1000", "-c2", "-m10", "-d", "order", front.url)
    assert Path("runs").read_text().count("POST") == 1000


def test_every_write_that_runs_during_a_drain_gets_its_reply(proxy, tmp_path):
    Path("order").write_text("order")
    with nginx(tmp_path, f"access_log {tmp_path}/runs; return 200;", "http2") as port:
        front = proxy("--upstream-protocol", "http2", upstream=f"http://127.0.0.1:{port}")
        load = ["timeout", "20", "h2load", "-n1000000", "-c2", "-m20", "-d", "order", front.url]
        with subprocess.Popen(load, stdout=subprocess.PIPE, text=True) as running:
            wait_until(lambda: text_of("runs").count("POST") > 500)
            front.stop()
            told = running.stdout.read()
    assert f" {text_of('runs').count('POST')} 2xx, 0 3xx, 0 4xx, 0 5xx" in told


def test_curl_gets_a_refusal_that_comes_in_the_middle_of_its_upload(proxy):
    Path("bulk").write_bytes(BULK)
    curl = ["curl", "-sSm20", "--http2-prior-knowledge", "-T", "bulk"]
    assert "body-too-large" in output_of(*curl, proxy("--max-body", "1KiB").url)


def test_a_request_that_has_its_answer_is_stopped_after_a_while(proxy, connect):
    client = connect(proxy("--max-body", "1KiB", "--idle-timeout", "20s"))
    stream = client.open(h2.request_fields("PUT", "/", {"content-length": MIB}))
    assert stream.answer().problem == "body-too-large"
    client.read_until(lambda: stream.reset is not None)
    assert stream.reset == h2.NO_ERROR


# ---- The guards ----


class Pairing:
    def __init__(self, front, back, proxy, connect, running):
        self.front_version, self.back_version = front, back
        self.proxy, self.connect, self.running = proxy, connect, running
        self.steps = h2 if back == 2 else scripted
        self.server = self.new_server()

    def new_server(self):
        return self.running.enter_context((h2.Server if self.steps is h2 else ScriptedServer)())

    def start(self, *flags, servers=None):
        urls = ",".join(one.url for one in servers or [self.server])
        protocol = f"http{self.back_version}"
        self.front = self.proxy("--upstream-protocol", protocol, *flags, upstream=urls)
        self.client = self.connect(self.front) if self.front_version == 2 else self.front
        return self.client

    def answer_of(self, begun):
        return begun.answer() if self.front_version == 2 else answer_on(begun)


@pytest.fixture(params=[(2, 1), (1, 2), (2, 2)], ids=str)
def pair(request, proxy, connect):
    with ExitStack() as running:
        yield Pairing(*request.param, proxy, connect, running)


def test_a_read_is_retried_within_the_budget_and_a_write_is_not(pair):
    reply = pair.steps.reply
    client = pair.start("--budget-policy", "reserve=5,refill=unlimited,hold=off")
    pair.server.script(reply(502), reply(200, b"fine"))
    assert client.ask().body == b"fine" and len(pair.server.seen) == 2
    pair.server.script(reply(502))
    assert client.ask("POST", body=b"order").status == 502 and len(pair.server.seen) == 1
    pair.server.script(reply(502))
    assert {client.ask().status for _ in range(20)} == {502}
    assert 20 < len(pair.server.seen) < 30


def test_a_slow_read_is_hedged(pair):
    pair.server.script(pair.steps.hang, pair.steps.reply(200, b"second"))
    assert pair.start("--hedge", "20ms").ask().body == b"second"
    if pair.back_version == 2:
        wait_until(lambda: pair.server.seen[0].reset == h2.CANCEL)


def test_requests_keep_to_the_rate(pair):
    client = pair.start("--rate", "1/h", "--queue-timeout", "10ms")
    assert client.ask().status == 200
    assert client.ask().problem == "rate-limited" and len(pair.server.seen) == 1


def test_the_queue_counts_requests(pair):
    pair.server.script(pair.steps.hang)
    client = pair.start("--concurrency", "2", "--queue-timeout", "30ms")
    held = [client.begin() for _ in range(2)]
    wait_until(lambda: len(pair.server.seen) == 2)
    assert client.ask().problem == "overloaded" and len(pair.server.seen) == 2
    for one in pair.server.seen:
        pair.steps.reply()(one)
    assert {pair.answer_of(one).status for one in held} == {200}


def test_one_client_is_spread_over_all_replicas(pair):
    replicas = [pair.server, pair.new_server(), pair.new_server()]
    client = pair.start(servers=replicas)
    for _ in range(300):
        if all(len(one.seen) > 2 for one in replicas):
            return
        assert client.ask().status == 200
    pytest.fail(f"they got {[len(one.seen) for one in replicas]}")


def test_routes_and_a_reload_apply_to_a_connection_that_is_open(pair):
    def runs_of(target):
        pair.server.script(pair.steps.reply(502), pair.steps.reply())
        client.ask("POST", target, body=b"order")
        assert all(one.body == b"order" for one in pair.server.seen)
        return len(pair.server.seen)

    Path("proxy.yaml").write_text("routes: [{name: safe, match: /a, idempotent: true}]")
    client = pair.start("--config", "proxy.yaml")
    assert (runs_of("/a"), runs_of("/b")) == (2, 1)
    Path("proxy.yaml").write_text("routes: [{name: safe, match: /b, idempotent: true}]")
    pair.front.reload()
    pair.front.await_idle()
    assert (runs_of("/a"), runs_of("/b")) == (1, 2)


def test_a_key_that_was_used_over_one_version_replays_over_the_other(server2, proxy2, connect):
    server2.script(h2.reply(201, b"made"))
    front = proxy2("--store", "keys.db")
    for key, clients in enumerate(itertools.permutations([front, connect(front)])):
        first, second = (one.ask("POST", body=b"order", key=f"k{key}") for one in clients)
        assert (second.status, second.body) == (201, b"made")
        assert second.is_replay and not first.is_replay
    assert len(server2.seen) == 2


def test_a_keyed_write_goes_on_when_its_stream_is_cancelled(server2, proxy2, connect):
    server2.script(h2.hang)
    client = connect(proxy2("--store", "keys.db"))
    first = client.begin("POST", body=b"order", key="k")
    wait_until(lambda: server2.seen)
    first.send_reset()
    client.round_trip()
    h2.reply(201, b"made")(server2.seen[0])
    assert client.ask("POST", body=b"order", key="k").is_replay and len(server2.seen) == 1


@pytest.mark.parametrize("tls", [False, True])
def test_a_drain_warns_first_and_loses_no_request(server2, proxy2, connect, certificate, tls):
    server2.script(h2.hang, h2.reply(200, b"late"))
    front = proxy2(*tls_flags(certificate) * tls)
    client = connect(front, trusted=tls and certificate)
    client.answers_pings = False
    early = client.begin()
    wait_until(lambda: server2.seen)
    front.process.send_signal(signal.SIGTERM)
    client.read_until(lambda: h2.PING in client.kinds)
    assert client.goaways == [(h2.LARGEST, h2.NO_ERROR)]
    on_its_way = client.begin("POST", body=b"order")
    client.send(h2.frame(h2.PING, h2.ACK, 0, bytes(8)))
    assert on_its_way.answer().body == b"late"
    client.read_until(lambda: len(client.goaways) == 2)
    assert client.goaways[1] == (on_its_way.number, h2.NO_ERROR)
    h2.reply(200, b"early")(server2.seen[0])
    assert early.answer().body == b"early"
    client.read_to_end()
    assert front.process.wait(5) == 0


def test_a_drain_that_runs_out_of_time_still_answers(server2, proxy2, connect):
    server2.script(h2.hang)
    front = proxy2("--drain-timeout", "50ms")
    waiting = connect(front).begin()
    wait_until(lambda: server2.seen)
    front.process.send_signal(signal.SIGTERM)
    assert waiting.answer().problem == "upstream-failed"


# ---- Messages ----


def test_trailers_and_early_hints_pass_between_the_versions(
    server, server2, proxy, proxy2, connect
):
    hint = [(":status", "103"), ("link", "</a>")]
    server.script(
        scripted.raw(
            scripted.head(103, {"Link": "</a>"})
            + scripted.head(200, {"Transfer-Encoding": "chunked"})
            + b"2\r\nhi\r\n0\r\nX-Sum: 7\r\n\r\n"
        )
    )
    server2.script(in_turn(lambda s: s.send_head(hint), h2.reply(200, b"hi", (), {"x-sum": 7})))
    front = proxy2()
    for stream in connect(proxy()).begin(), connect(front).begin():
        assert stream.answer().body == b"hi"
        assert set(hint) <= set(stream.heads[0]) and stream.heads[2] == [("x-sum", "7")]
    with front.begin("GET", "/", {"Connection": "close"}) as connection:
        assert head_on(connection).startswith(b"HTTP/1.1 103")
        assert b"chunked" in head_on(connection)
        assert head_on(connection) == b"2\r\nhi\r\n0\r\nx-sum: 7\r\n\r\n"


def test_a_requests_announced_trailers_pass(server2, proxy2, connect):
    stream = connect(proxy2()).open(h2.request_fields("POST", "/", {"trailer": "x-sum"}))
    stream.send_data(b"order", ends=False)
    stream.send_head([("x-sum", "7"), ("x-other", "8")], ends=True)
    assert stream.answer().status == 200
    assert server2.seen[0].body == b"order" and server2.seen[0].heads[1] == [("x-sum", "7")]


def test_a_client_that_expects_100_gets_it(server, proxy, connect):
    client = connect(proxy())
    stream = client.open(h2.request_fields("POST", "/", {"expect": "100-continue"}))
    client.read_until(lambda: stream.heads)
    assert stream.heads[0][0] == (":status", "100")
    stream.send_data(b"order")
    assert stream.answer().status == 200 and server.seen[0].body == b"order"


def test_fields_are_translated(server, server2, proxy, proxy2, connect):
    server.script(scripted.reply(200, b"", {"Keep-Alive": "timeout=5", "X-Folded": "\r\n a"}))
    answer = connect(proxy()).ask(headers=[("cookie", "a=1"), ("x", "y"), ("cookie", "b=2")])
    assert server.seen[0].headers.get_all("Cookie") == ["a=1; b=2"]
    assert server.seen[0].headers["Via"] == "2 again-proxy"
    assert answer.headers["x-folded"] == "a" and "keep-alive" not in answer.headers
    server2.script(h2.reply(200, b"", {"x-padded": " a "}))
    answer = proxy2().ask("GET", "/a?b", {"Connection": "X-Hop", "X-Hop": "1", "TE": "gzip"})
    assert answer.headers["x-padded"] == "a"
    seen = server2.seen[0].headers
    assert (seen[":path"], seen[":authority"]) == ("/a?b", "front")
    assert not {"host", "connection", "x-hop", "te"} & set(seen)


def test_a_replys_via_has_the_version_that_the_upstream_spoke(server, proxy, proxy2):
    server.script(scripted.raw(b"HTTP/1.0 200 OK\r\nVia: 1.1 a\r\nContent-Length: 0\r\n\r\n"))
    assert proxy().ask().headers["Via"] == "1.1 a, 1.0 again-proxy"
    assert proxy2().ask().headers["Via"] == "2 again-proxy"


def test_upgrade_and_ntlm_take_http_1(server, proxy, connect):
    front = proxy("--upstream-protocol", "http2")
    login = {"Authorization": "NTLM TlRMTVNTUAAB"}
    assert front.ask(headers=login).status == 200
    assert connect(front).begin(headers=login).wait().reset == h2.HTTP_1_1_REQUIRED
    server.script(scripted.echo_tunnel)
    with front.begin("GET", "/", WEBSOCKET) as connection:
        assert head_on(connection).startswith(b"HTTP/1.1 101")


def test_an_upstream_that_lacks_http_2_is_named_as_the_cause(proxy, certificate):
    with ScriptedServer(tls=serving_tls(certificate)) as old:
        front = proxy("--upstream-protocol", "http2", "--cacert", certificate, upstream=old.url)
        assert b"does not speak HTTP/2" in front.ask().body and not old.seen


def test_a_write_is_unsent_if_the_upstream_wants_a_client_certificate(proxy, certificate):
    strict = serving_tls(certificate)
    strict.load_verify_locations(certificate)
    strict.verify_mode = ssl.CERT_REQUIRED
    with h2.Server(strict) as guarded:
        answer = proxy("--cacert", certificate, upstream=guarded.url).post(None)
    assert answer.problem == "upstream-unreachable" and b"client certificate" in answer.body


# ---- Connections to the upstream ----


def test_streams_share_a_connection_and_a_full_one_gets_a_second(server2, proxy2, connect):
    server2.settings = {h2.MAX_CONCURRENT_STREAMS: 3}
    client = connect(proxy2())
    client.ask()
    server2.script(h2.hang)
    streams = []
    for connections in 1, 1, 1, 2, 2:
        streams.append(client.begin())
        wait_until(lambda: len(server2.seen) == len(streams))
        assert len(server2.links) == connections
    for one in server2.seen:
        h2.reply()(one)
    assert {one.answer().status for one in streams} == {200}


def test_connections_that_allow_no_stream_do_not_pile_up(server2, proxy2):
    server2.settings = {h2.MAX_CONCURRENT_STREAMS: 0}
    server2.script(h2.reset(h2.REFUSED_STREAM))
    assert proxy2().ask().status == 502
    wait_until(lambda: not server2.open_connections(), 5)


@pytest.mark.parametrize("refusal", [h2.reset(h2.REFUSED_STREAM), h2.go_away(0)])
def test_a_write_that_was_refused_is_sent_again_a_few_times(server2, proxy2, refusal):
    front = proxy2("--attempts", "1")
    server2.script(refusal, refusal, h2.reply(201))
    assert front.post(None).status == 201
    assert [one.body for one in server2.seen] == [b"order"] * 3
    server2.script(in_turn(h2.go_away(0), refusal))
    assert front.post(None).problem == "upstream-unreachable" and len(server2.seen) == 5


def test_a_write_that_may_have_run_is_never_sent_again(server2, proxy2):
    def goes_away_after_it(stream):
        h2.go_away(stream.number)(stream)

    refuse = h2.reset(h2.REFUSED_STREAM)
    endings = [
        *(h2.reset(code) for code in [*range(14), 99] if code != h2.REFUSED_STREAM),
        h2.close,
        in_turn(goes_away_after_it, h2.close),
        in_turn(h2.go_away(h2.LARGEST), h2.close),
        in_turn(lambda stream: stream.send_head([(":status", "100")]), refuse),
        in_turn(lambda stream: stream.send_head([(":status", "200")]), refuse),
        in_turn(lambda stream: stream.send_head([(":status", "200")]), h2.go_away(0)),
        in_turn(lambda stream: stream.send_head([(":status", "200"), ("A", "b")]), refuse),
        lambda stream: stream.link.send(h2.frame(h2.DATA, 0, 0, b"no stream")),
    ]
    front = proxy2("--breaker-policy", "off")
    for number, ending in enumerate(endings):
        server2.script(h2.reply(), ending, h2.reply())
        assert front.ask().status == 200
        assert front.post(None).problem == "upstream-failed", number
        assert len(server2.seen) == 2


def test_a_write_that_has_timed_out_is_not_sent_again_when_it_is_refused(server2, proxy2):
    server2.script(h2.hang)
    front = proxy2("--timeout", "100ms", "--store", "keys.db")
    assert front.post().problem == "upstream-timeout"
    server2.seen[0].send_reset(h2.REFUSED_STREAM)
    time.sleep(0.05)
    front.await_idle()
    assert len(server2.seen) == 1


def test_a_silent_connection_is_given_up(server2, proxy2):
    server2.script(h2.reply(), h2.hang, h2.reply())
    front = proxy2("--timeout", "600ms")
    assert front.ask().status == front.ask().status == 200
    assert server2.seen[1].link is not server2.seen[2].link
