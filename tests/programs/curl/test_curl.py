"""libagain-curl, blocking and on a multi loop, against a scripted server."""
import hashlib
import os
import random
import threading
from collections import Counter
from pathlib import Path

import pytest
from downgrading import DowngradingServer
from scripted import ScriptedServer, chunked, close, hang, head, in_turn, pause, raw, reply, reset
from servers import free_port
from support import BUILD, SANITIZERS, Driver, output_of, peak_kib_of, run, text_of

FOLLOW, HTTPS_ONLY = 1, 2
TAG = {"ETag": '"v1"'}
CUT = reply(200, b"0123456789", TAG, cut_after=4)


def part(first, body, total=10, headers=TAG, **options):
    span = f"bytes {first}-{first + len(body) - 1}/{total}"
    return reply(206, body, {**headers, "Content-Range": span}, **options)


def test_the_caller_sees_the_final_response_only(call, server):
    got = call(
        url=server.script(
            reply(503, b"busy", {"X-Old": 1}),
            reply(200, b"hello", cut_after=3),
            raw(b"HTTP/1.1 200 OK\r\nX-Half: 1\r\n"),
            raw(head(103, {"Link": "x"}) + head(200, {"A": "1\r\n 2"}) + b"hello"),
        )
    )
    assert (got.reason, got.body, got.headers) == ("succeeded", "hello", ["A: 1 2"])
    assert (got.attempts, got.events) == (4, "ARARARAD")


def test_a_blocking_call_on_a_fake_clock_does_not_sleep(server):
    url = server.script(reply(503), reply(503), reply(200, b"hello"))
    policy = "delay=1h,max-delay=1h,jitter=none,timeout=30s,deadline="
    with Driver("curl_driver", fake_clock=1, url=url) as call:
        assert call(policy=policy + "3h").body == "hello"
        server.script(reply(503))
        got = call(policy=policy + "90m")
    assert (got.reason, got.attempts) == ("deadline", 2)


def test_giving_up_leaves_the_last_real_response(call, server):
    got = call(url=server.script(reply(503, b"busy", {"Why": "load"}), reset))
    assert (got.reason, got.status, got.body, got.headers[0]) == (
        "attempts",
        503,
        "busy",
        "Why: load",
    )
    assert got.result != 0 and not got.maybe_applied


@pytest.mark.parametrize(
    "status, attempts",
    [(302, 1), (400, 1), (404, 1), (408, 5), (409, 1), (429, 5), (500, 5), (501, 1), (503, 5)],
)
def test_which_statuses_are_retried(call, server, status, attempts):
    assert call(url=server.script(reply(status))).attempts == len(server.seen) == attempts


@pytest.mark.parametrize(
    "fault", [close, reset, hang, reply(503), reply(201, b"made", cut_after=1)]
)
@pytest.mark.parametrize("method", ["POST", "PATCH"])
def test_an_unkeyed_write_on_a_warm_connection_is_sent_once(call, server, method, fault):
    call(url=server.url)
    got = call(url=server.script(fault, reply()), method=method, body="pay", policy="timeout=500ms")
    assert (got.reason, got.maybe_applied, len(server.seen)) == ("unsafe", 1, 1)
    assert "Idempotency-Key" not in server.seen[0].headers


def test_libcurls_own_resend_never_goes_uncounted(call, server):
    call(url=server.url)
    assert call(url=server.script(close, reply())).attempts == len(server.seen) == 2


def test_a_write_that_was_never_sent_is_retried(call):
    port, servers = free_port(), []
    assert not call(url=f"http://127.0.0.1:{port}", method="POST").maybe_applied
    starter = threading.Timer(0.3, lambda: servers.append(ScriptedServer(port)))
    starter.start()
    got = call(
        url=f"http://127.0.0.1:{port}",
        method="POST",
        body="pay",
        policy="attempts=200,backoff=fixed,delay=50ms",
    )
    starter.join()
    with servers[0] as server:
        assert (got.reason, got.maybe_applied, len(server.seen)) == ("succeeded", 0, 1)


def test_a_permanent_fault_after_sending_may_have_applied(call, server):
    got = call(url=server.script(raw(b"not HTTP\r\n\r\n")), method="POST")
    assert (got.reason, got.maybe_applied) == ("permanent", 1)


@pytest.mark.parametrize("key", [{"key": "k 1"}, {"header": "idempotency-key: k 1"}])
def test_a_keyed_write_goes_on_through_a_timeout_and_a_409(call, server, key):
    url = server.script(hang, reply(409), reply(201, b"made", {"Idempotent-Replayed": "true"}))
    got = call(url=url, method="POST", body="pay", policy="timeout=500ms", **key)
    assert (got.reason, got.status) == ("succeeded", 201)
    assert [(seen.headers.get_all("Idempotency-Key"), seen.body) for seen in server.seen] == [
        (["k 1"], b"pay")
    ] * 3


@pytest.mark.parametrize(
    "order, status, headers, reason",
    [
        ({"key": "k"}, 409, {"Idempotent-Replayed": "true"}, "nested"),
        ({"key": "k"}, 500, {"X-Should-Retry": "False"}, "nested"),
        ({"key": "k"}, 500, {"Stripe-Should-Retry": "false"}, "nested"),
        ({"key": "k"}, 400, {"X-Should-Retry": "true"}, "attempts"),
        ({"key": "k"}, 200, {"X-Should-Retry": "true"}, "succeeded"),
        ({}, 400, {"X-Should-Retry": "true"}, "unsafe"),
        ({"context_flags": 1}, 503, {}, "attempts"),
        ({"header": "Idempotency-Key: k", "key_untrusted": 1}, 503, {}, "unsafe"),
        ({"header": "Idempotency-Key: "}, 503, {}, "unsafe"),
        ({"judge": 1}, 403, {"X-Verdict": 2}, "attempts"),
        ({"judge": 1}, 200, {"X-Verdict": 4}, "permanent"),
        ({"judge": 1}, 503, {"X-Verdict": 1}, "succeeded"),
    ],
)
def test_who_decides_on_a_retry(call, server, order, status, headers, reason):
    assert (
        call(url=server.script(reply(status, b"", headers)), method="POST", **order).reason
        == reason
    )


@pytest.mark.parametrize(
    "headers, wait",
    [
        ({"Retry-After": "7200"}, 7200),
        ({"Retry-After": "7200", "retry-after-ms": "150"}, 0.15),
        ({"Retry-After": "0.1", "retry-after-ms": "soon"}, 0.1),
        (
            {
                "Retry-After": "Sat, 01 Jan 2000 00:05:00 GMT",
                "Date": "Sat, 01 Jan 2000 00:00:00 GMT",
            },
            300,
        ),
        ({"Retry-After": "Sat, 01 Jan 2000 00:05:00 GMT"}, 0),
        ({"Retry-After": "2027-01-01T00:00:00Z"}, 0),
    ],
)
def test_retry_after_is_obeyed(call, server, headers, wait):
    got = call(url=server.script(reply(429, b"", headers)), policy="attempts=2")
    assert got.retry_after == wait
    assert got.reason == "retry-after" if wait > 60 else got.wait == wait


def test_a_waiting_transfer_does_not_spin(call, server):
    got = call(url=server.script(reply(503), reply()), policy="backoff=fixed,delay=300ms")
    assert got.reason == "succeeded" and got.turns < 30


def test_an_upload_is_whole_on_every_attempt_and_auth_round(call, server):
    Path("body").write_bytes(data := random.Random(1).randbytes(1 << 20))
    url = server.script(
        reply(401, b"", {"WWW-Authenticate": 'Basic realm="x"'}), reply(503), reply()
    )
    got = call(url=url, method="PUT", source="body", size=len(data), login="a:b")
    assert (got.attempts, got.progress) == (2, [len(data)] * 2)
    assert [(seen.method, seen.body == data) for seen in server.seen] == [("PUT", True)] * 3
    assert not {"Expect", "Content-Type"} & set(server.seen[0].headers)


def test_a_failing_source_or_sink_is_a_local_fault(call, server):
    Path("body").write_text("short")
    assert call(url=server.url, method="PUT", source="body", size=9).reason == "local"
    assert call(url=server.script(reply(200, b"x")), sink="/dev/full").reason == "local"


def test_a_cut_download_resumes(call, server):
    url = server.script(
        reply(500, b"oops"),
        CUT,
        reply(503, b"busy"),
        part(4, b"456789", cut_after=2),
        part(6, b"67"),
        part(8, b"89"),
    )
    got = call(url=url, sink="out", policy="attempts=6")
    assert (got.reason, got.status, got.body, text_of("out")) == (
        "succeeded",
        200,
        "",
        "0123456789",
    )
    assert got.progress == [10, 10] and "Content-Length: 10" in got.headers
    assert [(seen.headers["Range"], seen.headers["If-Range"]) for seen in server.seen[2:]] == [
        (f"bytes={first}-", '"v1"') for first in (4, 4, 6, 8)
    ]


def test_a_download_that_lacked_only_its_end_mark_is_whole(call, server):
    url = server.script(
        chunked([b"0123"], TAG, ends=False), reply(416, b"", {"Content-Range": "bytes */4"})
    )
    got = call(url=url, sink="out")
    assert (got.reason, got.status, text_of("out")) == ("succeeded", 200, "0123")


@pytest.mark.parametrize(
    "second",
    [
        reply(200, b"abcdefghij", TAG),
        reply(200, b"abc", {"ETag": '"v2"'}),
        reply(204),
        reply(404),
        reply(304),
        reply(416, b"", {"Content-Range": "bytes */4"}),
        reply(206, b"456789", TAG),
        part(3, b"3456789"),
        part(5, b"56789"),
        part(4, b"abcdef", headers={}),
        part(4, b"4567890", total=11),
        part(4, b"abcdef", headers={"ETag": '"v2"'}),
        part(4, b"abcdef", headers={**TAG, "Content-Encoding": "gzip"}),
        raw(head(206, {"Content-Range": "bytes 4-9/10"}) + b"456789 and more"),
    ],
)
def test_other_bytes_are_never_appended(call, server, second):
    got = call(url=server.script(CUT, second), sink="out")
    assert (got.reason, text_of("out")) == ("changed", "0123")


@pytest.mark.parametrize(
    "headers", [{}, {"ETag": 'W/"v1"'}, {**TAG, "Content-Encoding": "gzip"}]
)
def test_without_a_strong_validator_a_sink_gets_the_rest_of_a_second_copy(call, server, headers):
    cut, whole = (reply(200, b"0123456789", headers, cut_after=size) for size in (4, None))
    got = call(url=server.script(cut, whole), sink="out")
    assert (got.reason, text_of("out")) == ("succeeded", "0123456789")
    assert "Range" not in server.seen[1].headers


@pytest.mark.parametrize(
    "order", [{"no_resume": 1}, {"method": "PUT"}, {"header": "Range: bytes=0-"}]
)
def test_some_downloads_cannot_resume(call, server, order):
    got = call(url=server.script(CUT), sink="out", **order)
    assert (got.reason, got.attempts, text_of("out")) == ("changed", 1, "0123")


def test_redirects_are_followed_on_request_but_not_for_ever_or_anywhere(call, server):
    hop = reply(302, b"moved", {"Location": "/next"})
    got = call(url=server.script(hop, reply(200, b"here")), flags=FOLLOW, sink="out")
    assert (got.attempts, got.status, text_of("out")) == (1, 200, "here")
    for step in (hop, reply(302, b"", {"Location": server.url.replace("http", "ftp")})):
        got = call(url=server.script(step), flags=FOLLOW)
        assert (got.reason, got.attempts) == ("permanent", 1)


def test_a_redirect_that_leaves_the_sink_empty_is_no_success(call, server):
    got = call(url=server.script(reply(302, b"moved", {"Location": "/next"})), sink="out")
    assert (got.reason, got.status, text_of("out")) == ("permanent", 302, "")
    got = call(url=server.script(reply(304)), sink="out", header='If-None-Match: "v1"')
    assert (got.reason, got.status) == ("succeeded", 304)


@pytest.mark.parametrize("secret", ["X-API-Key", "Idempotency-Key"])
def test_the_callers_headers_stay_with_their_origin(call, server, secret):
    with ScriptedServer() as other:
        near = reply(302, b"", {"Location": "/near"})
        away = reply(302, b"", {"Location": other.script(CUT, part(4, b"456789"))})
        url = server.script(near, away, near, away)
        got = call(url=url, flags=FOLLOW, sink="out", header=f"{secret}: s3cret")
        assert (got.reason, text_of("out")) == ("succeeded", "0123456789")
        assert [seen.headers[secret] for seen in server.seen] == ["s3cret"] * 4
        assert [seen.headers[secret] for seen in other.seen] == [None] * 2


def test_only_public_headers_follow_a_redirect_away_and_back(call, server):
    public = {"Accept": "text/csv", "Accept-Language": "fi", "If-None-Match": '"v0"'}
    lines = ["X-API-Key: s3cret"] + [f"{name}: {value}" for name, value in public.items()]
    with ScriptedServer() as other:
        hops = [reply(302, b"", {"Location": to}) for to in ("/further", server.url)]
        url = server.script(reply(302, b"", {"Location": other.script(*hops)}), reply(200))
        assert call(url=url, flags=FOLLOW, header=lines).status == 200
        requests = [seen.headers for seen in server.seen + other.seen]
    assert [headers["X-API-Key"] for headers in requests] == ["s3cret", None, None, None]
    assert [{name: headers[name] for name in public} for headers in requests] == [public] * 4


@pytest.mark.parametrize(
    "span, step, delivered",
    [
        ("4-", reply(200, b"0123456789"), None),
        ("0-3", reply(200, b"0123456789"), None),
        ("-3", reply(200, b"0123456789"), None),
        ("4-", part(2, b"23456789"), None),
        ("4-", part(4, b"45"), None),
        ("4-", part(4, b"456789"), "456789"),
        ("4-5", part(4, b"45"), "45"),
        ("8-99", part(8, b"89"), "89"),
        ("0-", reply(200, b"0123456789"), "0123456789"),
    ],
)
def test_only_the_callers_own_range_is_a_success(call, server, span, step, delivered):
    order = {"url": server.script(step), "header": f"Range: bytes={span}"}
    reasons = call(sink="out", **order).reason, call(**order).reason
    assert reasons == (("succeeded", "succeeded") if delivered else ("changed", "permanent"))
    assert text_of("out") == (delivered or "")


def test_a_minute_of_silence_ends_an_attempt(call, server):
    got = call(url=server.script(hang, reply()), leap=60)
    assert (got.reason, got.attempts) == ("succeeded", 2)


@pytest.mark.parametrize("order", [{"leap": 55}, {"leap": 61, "policy": "timeout=unlimited"}])
def test_a_shorter_silence_or_one_that_the_policy_allows_does_not(server, order):
    with Driver("curl_driver", multi=1) as call:
        got = call(url=server.script(in_turn(pause(0.6), reply())), **order)
    assert (got.reason, got.attempts) == ("succeeded", 1)


@pytest.mark.parametrize("url", ["file:///dev/null", "nope://127.0.0.1/", "http://", "http://[/"])
def test_a_bad_url_is_permanent(call, url):
    got = call(url=url)
    assert (got.reason, got.attempts, got.maybe_applied) == ("permanent", 1, 0)


@pytest.mark.parametrize(
    "order",
    [
        {"method": "GET /x HTTP/1.1\r\nA: b"},
        {"method": ""},
        {"key": "a\nb"},
        {"key": " "},
        {"header": "A: b\rC: d"},
        {"key": "a", "header": "Idempotency-Key: a"},
        {"flags": 1 << 20},
        {"method": "POST", "flags": FOLLOW},
        {"method": "HEAD", "body": "x"},
        {"size": 5},
        {"body": "x", "source": "/dev/null"},
    ],
)
def test_an_invalid_request_is_not_sent(call, server, order):
    got = call(url=server.url, **order)
    assert (got.reason, server.seen) == ("invalid", []) and got.error


@pytest.mark.parametrize(
    "step",
    [reply(200, b"x" * 101), chunked([b"x" * 60] * 2), reply(200, b"", [("A", "x" * 9000)] * 30)],
)
def test_a_response_past_the_limit_stops_the_call(call, server, step):
    assert call(url=server.script(reply(200, b"x" * 100)), max_size=100).reason == "succeeded"
    got = call(url=server.script(step), max_size=100)
    assert (got.reason, got.attempts) == ("too-large", 1)


def test_the_deadline_bounds_a_transfer(call, server):
    assert call(url=server.script(hang), policy="deadline=300ms").reason == "deadline"


@pytest.mark.parametrize("step", [hang, reply(503)], ids=["transfer", "wait"])
def test_cancelling(call, server, step):
    got = call(url=server.script(step), method="PUT", cancel=1, policy="backoff=fixed,delay=20m")
    assert (got.reason, got.attempts, got.maybe_applied) == ("cancelled", 1, 1)


def test_the_budget_and_breaker_apply(call, server):
    url = server.script(reply(503))
    assert [(got.reason, got.attempts) for got in (call(url=url, guarded=1) for _ in range(4))] == [
        ("budget", 3),
        ("budget", 1),
        ("breaker", 1),
        ("breaker", 0),
    ]


@pytest.mark.parametrize(
    "answer",
    [
        reply(429, headers={"Retry-After": 500}),
        reply(200, headers={"X-RateLimit-Remaining": 0, "X-RateLimit-Reset-After": 500}),
        reply(
            200,
            headers={
                "x-ratelimit-limit-tokens": 90000,
                "x-ratelimit-remaining-tokens": 20,
                "x-ratelimit-reset-tokens": "23h59m",
            },
        ),
    ],
)
def test_a_throttle_or_a_spent_quota_pauses_the_calls_that_share_a_rate(server, answer):
    url = server.script(answer)
    with Driver("curl_driver") as call:
        call(url=url, paced=1)
        later = call(url=url, paced=1)
    assert (later.reason, later.attempts, len(server.seen)) == ("rate", 0, 1)


def test_githubs_secondary_limit_is_told_from_a_plain_403_by_its_body(server):
    limited = reply(403, b'{"message": "You have exceeded a secondary rate limit"}')
    url = server.script(reply(403, b'{"message": "Forbidden"}'), limited)
    with Driver("curl_driver") as call:
        reasons = [call(url=url, paced=1, policy="deadline=30s").reason for _ in range(3)]
    assert (reasons[0], reasons[2], len(server.seen)) == ("permanent", "rate", 2)


def test_the_handle_keeps_its_connection_and_options_and_is_left_clean(server):
    url = server.script(
        reply(503),
        reply(),
        raw(head(200, {"Content-Length": 9}), keep_open=True),
        reply(200, b'{"on": "stdout"}\n'),
    )
    with Driver("curl_driver") as call:
        call(url=url, method="PATCH", body="x", key="k", header="A: b")
        assert call(url=url, method="HEAD").reason == "succeeded"
        assert call(plain=url).on == "stdout"
    assert [seen.method for seen in server.seen] == ["PATCH", "PATCH", "HEAD", "GET"]
    assert sorted(server.seen[3].headers) == ["Accept", "Host", "User-Agent"]
    assert len({(seen.connection, seen.headers["User-Agent"]) for seen in server.seen}) == 1


def test_memory_stays_flat_for_a_gibibyte_each_way(server):
    size = 1 << 30
    with open("big", "wb") as file:
        file.truncate(size)

    def send_big(request):
        request.connection.sendall(head(200, {"Content-Length": size}))
        request.connection.sendfile(open("big", "rb"))

    with Driver("curl_driver") as call:
        call(url=server.url)
        before = peak_kib_of(call.process)
        got = call(url=server.script(reply(), send_big), method="PUT", source="big", size=size)
        assert got.progress == call(url=server.url, sink="/dev/null").progress == [size, size]
        assert SANITIZERS or peak_kib_of(call.process) - before < 2048


def content_of(target):
    return random.Random(target).randbytes(random.Random(target).choice([10, 3000, 70_000]))


def misbehaving(chance):
    def step(request):
        whole = content_of(request.target)
        first = int((request.headers["Range"] or "bytes=0-")[6:-1])

        def honest(**options):
            if first:
                return part(first, whole[first:], len(whole), **options)
            return reply(200, whole, TAG, **options)

        if chance.random() >= 0.3:
            return honest()(request)
        if chance.random() < 0.02:
            return hang(request)
        cut = honest(cut_after=chance.randrange(len(whole) - first))
        return chance.choice(
            [
                close,
                reset,
                cut,
                cut,
                raw(b"HTTP/1.1 200 OK\r\nContent-"),
                reply(500, b"wrong"),
                reply(408),
                reply(409),
                reply(429, b"wrong", {"retry-after-ms": 1}),
                reply(503, b"wrong", {"X-Should-Retry": "false"}),
                reply(503, b"wrong", cut_after=2),
                part(first + 1, b"wrong", len(whole)) if first else close,
                reply(200, b"wrong", {"ETag": '"v2"'}) if first else reset,
            ]
        )(request)

    return step


@pytest.mark.exhaustive
def test_2000_mixed_requests_against_a_server_that_misbehaves(call, server):
    chance, reasons = random.Random(1), Counter()
    server.script(misbehaving(random.Random(2)))
    for number in range(2000):
        target, upload = f"/{number}", chance.randbytes(chance.choice([5, 100_000]))
        Path("body").write_bytes(upload)
        source = {"source": "body", "size": len(upload)}
        order = chance.choice(
            [
                {},
                {"sink": "out"},
                {"sink": "out"},
                {"method": "PUT", **source},
                {"method": "POST", "key": number, **source},
                {"method": "POST", **source},
                {"method": "PATCH", "body": "text"},
            ]
        )
        server.seen.clear()
        got = call(url=server.url + target, policy="timeout=300ms", **order)
        reasons[got.reason] += 1

        delivered = Path("out").read_bytes() if "sink" in order else got.body.encode("latin-1")
        if got.reason == "succeeded":
            assert delivered == content_of(target)
        elif "sink" in order:
            assert content_of(target).startswith(delivered)
        sent = upload if "source" in order else order.get("body", "").encode()
        seen = [one for one in server.seen if one.target == target]
        assert all(one.digest == hashlib.sha1(sent).hexdigest() for one in seen)
        unkeyed = order.get("method") in ("POST", "PATCH") and "key" not in order
        assert len(seen) <= (1 if unkeyed else got.attempts)
    assert reasons["succeeded"] > 1600 and min(reasons[name] for name in ("unsafe", "changed")) > 0


def test_the_fetch_example_resumes_and_renames_only_a_whole_file(server):
    fetch = BUILD / "examples/fetch"
    assert run(fetch, server.script(CUT, reply(404)), "file").returncode == 1
    assert "file" not in os.listdir()
    output_of(fetch, server.script(part(4, b"456789")), "file")
    assert (os.listdir(), text_of("file")) == (["file"], "0123456789")


def test_the_multi_example_heals_every_transfer(server):
    url = server.script(reply(503), reset, reply(200, b"fine"))
    assert output_of(BUILD / "examples/fetch_many", *[url] * 20).count("200, 4 bytes") == 20


def test_a_commit_needs_a_multi_loop_and_ends_all_retrying(server):
    early_cut = reply(200, b"abcdefghij", TAG, cut_after=2)
    with Driver("curl_driver", multi=1, commit=3, sink="out") as call:
        got = call(url=server.script(early_cut, reply(503, b"no"), CUT, reply()))
        assert (got.reason, got.attempts, text_of("out")) == ("changed", 3, "0123")
        got = call(url=server.script(reply(404, b"long enough")))
        assert (got.reason, got.body, text_of("out")) == ("permanent", "", "long enough")
        got = call(url=server.script(reply(200, b"ok")))
        assert (got.reason, got.body, text_of("out")) == ("succeeded", "ok", "")
        assert call(url=server.url, multi=0).reason == "invalid"
        assert call(url=server.url, flags=FOLLOW).reason == "invalid"


def test_plain_http_can_be_forbidden(call, server):
    assert (call(url=server.url, flags=HTTPS_ONLY).reason, server.seen) == ("permanent", [])


@pytest.mark.parametrize(
    "lengths, reason",
    [
        (["5", "2"], "permanent"),
        (["2, 5"], "permanent"),
        (["9" * 30], "permanent"),
        (["5, 5", "5"], "succeeded"),
    ],
)
def test_a_response_needs_one_length(call, server, lengths, reason):
    step = raw(head(200, [("Content-Length", length) for length in lengths]) + b"hello")
    assert call(url=server.script(step)).reason == reason


def test_a_download_that_cannot_go_on_has_its_last_outcome(call, server):
    got = call(url=server.script(CUT, reply(404)), sink="out")
    assert (got.reason, got.code) == ("changed", 404)


def test_a_refused_tunnel_is_retried_by_its_status(call, server):
    got = call(url="https://127.0.0.1:9/", tunnel=server.script(reply(503), reply(407)))
    assert (got.reason, got.attempts, got.maybe_applied) == ("permanent", 2, 0)


def test_a_server_that_demands_http_1_1_is_reached(call, certificate):
    with DowngradingServer(certificate) as server:
        got = call(url=server.url, cacert=certificate)
        assert (got.reason, got.attempts) == ("succeeded", 1)
        got = call(url=server.url, cacert=certificate, method="POST")
        assert (got.reason, len(server.seen)) == ("unsafe", 1)
