"""With AGAIN_CURL_CHAIN, libagain-curl is a hop in a chain of services."""
import time

from scripted import ScriptedServer, in_turn, pause, reply

FOLLOW, CHAIN = 1, 4
IN_RETRY = 2


def baggage(server):
    return [request.headers.get_all("baggage") for request in server.seen]


def unix_ms():
    return time.time_ns() // 10**6


def test_a_server_is_told_nothing_by_default(call, server):
    assert call(url=server.script(reply(503), reply()), policy="deadline=20s").status == 200
    assert baggage(server) == [None, None]


def test_retries_are_marked_beside_the_callers_own_baggage(call, server):
    lines = ["Baggage: a=%20;p", "X-Other: 1", "baggage: b=2"]
    call(url=server.script(reply(503), reply()), flags=CHAIN, header=lines)
    assert baggage(server) == [["a=%20;p,b=2"], ["a=%20;p,b=2,again-retry=1"]]
    assert server.seen[1].headers["X-Other"] == "1"
    call(url=server.script(reply()), flags=CHAIN)
    assert baggage(server) == [None]
    call(url=server.script(reply(503)), flags=CHAIN, context_flags=IN_RETRY)
    assert baggage(server) == [["again-retry=1"]]


def test_each_attempt_is_told_the_time_that_is_left(call, server):
    before, envoy = unix_ms(), "x-envoy-expected-rq-timeout-ms"
    url = server.script(in_turn(pause(0.1), reply(503)), reply())
    call(url=url, flags=CHAIN, policy="deadline=20s", header=f"{envoy}: 50000")
    first, second = (int(request.headers[envoy]) for request in server.seen)
    assert 10000 < second <= first - 100 <= 19900
    told = int(baggage(server)[0][0].removeprefix("again-deadline="))
    assert before + 19990 <= told <= unix_ms() + 20010


def test_signals_in_the_given_headers_are_obeyed(call, server):
    url = server.script(reply(503))
    got = call(url=url, flags=CHAIN, header=f"baggage: again-deadline={unix_ms() - 5}")
    assert (got.reason, server.seen) == ("deadline", [])
    got = call(url=url, flags=CHAIN, header="baggage: again-retry=1")
    assert (got.reason, baggage(server)) == ("nested", [["again-retry=1"]])


def test_the_signals_do_not_follow_a_redirect_to_another_origin(call, server):
    with ScriptedServer() as other:
        url = server.script(reply(302, headers={"Location": other.url}))
        assert call(url=url, flags=CHAIN | FOLLOW, policy="deadline=20s").status == 200
        assert baggage(server) != [None] and baggage(other) == [None]
