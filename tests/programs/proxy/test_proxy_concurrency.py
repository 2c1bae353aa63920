"""--concurrency: requests wait for their turn, and are refused when it does not come."""
import select
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from proxied import MIB, PROXY, WEBSOCKET, answer_on, head_on, is_silent, log_lines, response_on
from scripted import (
    EVENTS,
    LAST_CHUNK,
    after,
    chunk,
    close,
    echo_tunnel,
    hang,
    head,
    in_turn,
    pause,
    raw,
    reply,
)
from support import again, wait_until

ONE = "--concurrency", "1"


def gauge(front, name, route="default"):
    return front.metrics().get(f"route_concurrency_{name}{{route={route}}}")


def targets(server):
    return [request.target for request in server.seen]


@pytest.fixture
def sockets():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def go_on():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def occupy(server, sockets, go_on):
    """Begins a request that the upstream answers at `go_on`. Later ones take `steps`."""

    def begin(front, *steps, target="/first"):
        server.script(after(go_on, reply()), *(steps or [reply()]))
        first = sockets(front.begin("GET", target))
        wait_until(lambda: server.seen)
        return first

    return begin


@pytest.fixture
def enqueue(sockets):
    def begin(front, *request, **parts):
        before = gauge(front, "queued")
        connection = sockets(front.begin(*request, **parts))
        wait_until(lambda: gauge(front, "queued") == before + 1)
        return connection

    return begin


@pytest.mark.parametrize("workers", [1, 3])
def test_requests_are_sent_in_order_of_arrival(server, proxy, occupy, enqueue, go_on, workers):
    front = proxy(*ONE, "--workers", workers)
    waiting = [occupy(front), *(enqueue(front, "GET", f"/{n}") for n in range(6))]
    assert (gauge(front, "limit"), gauge(front, "in_flight"), len(server.seen)) == (1, 1, 1)
    go_on.set()
    assert [answer_on(one).status for one in waiting] == [200] * 7
    assert targets(server) == ["/first", *(f"/{n}" for n in range(6))]
    assert gauge(front, "in_flight") == 0


def test_the_limit_holds_over_all_workers_with_retries_and_keys(server, proxy):
    at_work, counts = set(), []

    def work(request):
        at_work.add(id(request))
        counts.append(len(at_work))
        pause(0.002)(request)
        at_work.remove(id(request))
        return reply(200 if request.method == "POST" or len(counts) % 5 else 502)(request)

    server.script(work)
    front = proxy("--concurrency", "3", "--workers", "4", "--store", "keys.db", "--attempts", "20")
    with ThreadPoolExecutor(24) as pool:
        answers = pool.map(lambda n: front.post(f"k{n // 4}") if n % 2 else front.ask(), range(400))
        assert {answer.status for answer in answers} == {200}
    assert max(counts) == 3
    assert sum(request.method == "POST" for request in server.seen) == 100
    assert (gauge(front, "in_flight"), gauge(front, "queued")) == (0, 0)


@pytest.mark.parametrize(
    "wait", [["--queue-timeout", "0"], ["--queue-timeout", "50ms"], ["--deadline", "1s"]]
)
def test_a_refusal_says_when_to_come_back_and_claims_no_key(server, proxy, occupy, go_on, wait):
    Path("routes.yaml").write_text("routes: [{name: slow, match: /first, deadline: unlimited}]")
    front = proxy(*ONE, *wait, "--store", "keys.db", "--config", "routes.yaml")
    first = occupy(front)
    for refused in front.ask(), front.post():
        assert (refused.status, refused.problem) == (503, "overloaded")
        assert int(refused.headers["Retry-After"]) >= 1
        assert "X-Should-Retry" not in refused.headers
    # A request is counted after its answer is sent.
    wait_until(lambda: front.metrics().get("problems_total{type=overloaded}") == 2)
    go_on.set()
    assert answer_on(first).status == 200
    # On a busy machine the write that follows could miss the short deadline.
    Path("routes.yaml").write_text("routes: [{name: slow, match: /orders, deadline: unlimited}]")
    front.reload()
    later = front.post()
    assert (later.status, later.is_replay, targets(server)) == (200, False, ["/first", "/orders"])


def test_a_replay_is_served_whatever_the_limit(server, proxy, occupy):
    front = proxy(*ONE, "--queue-timeout", "0", "--store", "keys.db")
    front.post()
    occupy(front)
    assert front.post().is_replay
    assert front.post(body=b"another").problem == "key-mismatch"


def test_a_duplicate_that_waits_holds_no_place(server, proxy, sockets, go_on):
    server.script(after(go_on, reply(201)), reply())
    front = proxy("--concurrency", "2", "--store", "keys.db")
    both = [sockets(front.begin("POST", body=b"", key="k")) for _ in range(2)]
    wait_until(lambda: server.seen)
    assert front.ask().status == 200
    go_on.set()
    assert sorted(answer_on(one).is_replay for one in both) == [False, True]


@pytest.mark.parametrize("key", [None, "k"])
def test_a_request_whose_client_left_is_never_sent(server, proxy, occupy, enqueue, go_on, key):
    front = proxy(*ONE, "--store", "keys.db")
    occupy(front)
    gone = enqueue(front, "POST", "/gone", body=b"", key=key)
    staying = enqueue(front, "GET", "/next")
    gone.close()
    go_on.set()
    assert (answer_on(staying).status, targets(server)) == (200, ["/first", "/next"])
    assert not front.post(body=b"", target="/gone").is_replay


def test_an_abandoned_attempt_keeps_its_place_until_it_is_answered(
    server, proxy, occupy, enqueue, go_on
):
    front = proxy(*ONE)
    occupy(front).close()
    wait_until(lambda: front.metrics().get("problems_total{type=client-left}") == 1)
    waiting = enqueue(front)
    go_on.set()
    assert answer_on(waiting).status == 200


def test_an_abandoned_attempt_loses_its_place_when_it_is_overtaken(server, proxy, occupy):
    front = proxy("--concurrency", "2")
    occupy(front).close()
    wait_until(lambda: front.metrics().get("problems_total{type=client-left}") == 1)
    assert gauge(front, "in_flight") == 1
    assert front.ask().status == 200
    assert gauge(front, "in_flight") == 0


def test_a_retry_waits_its_turn(server, proxy, sockets, enqueue, go_on):
    server.script(after(go_on, reply(502)), reply())
    front = proxy(*ONE)
    first = sockets(front.begin("GET", "/first"))
    wait_until(lambda: server.seen)
    second = enqueue(front, "GET", "/second")
    go_on.set()
    assert (answer_on(first).status, answer_on(second).status) == (200, 200)
    assert targets(server) == ["/first", "/second", "/first"]


def test_the_timeout_begins_when_an_attempt_is_sent(server, proxy, occupy, enqueue, go_on):
    Path("routes.yaml").write_text(
        "routes: [{name: brief, match: /brief, timeout: 1s, attempts: 1}]"
    )
    front = proxy(*ONE, "--config", "routes.yaml")
    occupy(front)
    waiting = enqueue(front, "GET", "/brief")
    assert is_silent(waiting, 1.2)
    go_on.set()
    assert answer_on(waiting).status == 200


def test_a_body_is_not_asked_for_until_its_turn(server, proxy, occupy, enqueue, go_on):
    front = proxy(*ONE)
    occupy(front)
    upload = enqueue(front, "PUT", headers={"Expect": "100-continue", "Content-Length": 4})
    assert is_silent(upload, 0)
    go_on.set()
    assert head_on(upload).startswith(b"HTTP/1.1 100")
    upload.sendall(b"data")
    assert (answer_on(upload).status, server.seen[1].body) == (200, b"data")


def test_a_stream_gives_up_its_place_once_it_begins(server, proxy, sockets):
    begun = head(200, {**EVENTS, "Transfer-Encoding": "chunked"}) + chunk(b"data: 1\n\n")
    server.script(in_turn(raw(begun), hang), reply(204))
    front = proxy(*ONE, "--queue-timeout", "0")
    head_on(sockets(front.begin()))
    assert front.ask().status == 204


def test_a_route_has_its_own_limit_or_none(server, proxy, occupy):
    Path("routes.yaml").write_text(
        "concurrency: 1\nqueue-timeout: 0\nroutes:\n"
        "- {name: own, match: /own, concurrency: Auto}\n"
        "- {name: free, match: /free, concurrency: off}\n"
        "- {name: shared, match: /shared}\n"
    )
    front = proxy("--config", "routes.yaml")
    occupy(front)
    statuses = [front.ask("GET", path).status for path in ("/own", "/free", "/shared")]
    assert statuses == [200, 200, 503]
    assert [gauge(front, "limit", name) for name in ("own", "free", "shared")] == [None, None, 1]
    assert gauge(front, "refused_total") == 1
    front.reload()
    assert front.ask().problem == "overloaded"


def test_a_route_that_shares_the_queue_may_wait_less(server, proxy, occupy, enqueue, go_on):
    Path("routes.yaml").write_text("routes: [{name: brief, match: /brief, queue-timeout: 20ms}]")
    front = proxy(*ONE, "--config", "routes.yaml")
    occupy(front)
    waiting = enqueue(front)
    assert front.ask("GET", "/brief").problem == "overloaded"
    assert gauge(front, "refused_total") == 1
    go_on.set()
    assert answer_on(waiting).status == 200


def order_of_turns(server, calls, go_on):
    go_on.set()
    assert {answer_on(one).status for one in calls} == {200}
    return targets(server)[1:]


@pytest.fixture
def occupy_two(server, sockets, occupy):
    """Of two places, one is free at `go_on`, and a request with `headers` keeps the other."""
    end = threading.Event()

    def begin(front, headers):
        first = occupy(front, after(end, reply()), reply())
        sockets(front.begin("GET", "/kept", headers))
        wait_until(lambda: len(server.seen) == 2)
        return first

    yield begin
    end.set()


@pytest.mark.parametrize(
    "flags, busy, quiet",
    [
        ([], {"Authorization": "Bearer a"}, {"Authorization": "Bearer b"}),
        ([], {"X-API-Key": "a"}, {}),
        (
            ["--caller-header", " x-TENANT"],
            {"X-Tenant": "a", "Authorization": "Bearer {n}"},
            {"X-Tenant": "b"},
        ),
        (
            ["--store", "keys.db", "--scope-cookie", "user"],
            {"Cookie": "n={n}; user=a", "Authorization": "Bearer {n}"},
            {"Cookie": "user=b"},
        ),
    ],
)
def test_a_quiet_caller_passes_a_busy_one(
    server, proxy, occupy_two, enqueue, go_on, flags, busy, quiet
):
    front = proxy("--concurrency", "2", *flags)
    kept, *others = ({name: value.format(n=n) for name, value in busy.items()} for n in range(7))
    calls = [occupy_two(front, kept), *(enqueue(front, "GET", "/busy", one) for one in others)]
    calls.append(enqueue(front, "GET", "/quiet", quiet))
    assert order_of_turns(server, calls, go_on) == ["/kept", "/quiet"] + ["/busy"] * 6


def test_routes_share_one_queue_in_which_a_request_can_only_yield(
    server, proxy, occupy, enqueue, go_on
):
    Path("routes.yaml").write_text(
        "routes:\n- {name: pay, match: /pay/*, priority: 0}\n"
        "- {name: batch, match: /*, match-header: 'X-Job: nightly*', priority: 5}\n"
    )
    front = proxy(*ONE, "--config", "routes.yaml", "--access-log", "access.log")
    asked = {
        "/yields": {"Priority": "i, u=7"},
        "/job": {"X-Job": "nightly-7", "Priority": "u=0"},
        "/usual": {},
        "/pushes": {"Priority": "u=0"},
        "/invalid": {"Priority": "u=70"},
        "/pay/yields": {"Priority": "u=1;x"},
        "/pay/1": {},
    }
    calls = [occupy(front), *(enqueue(front, "GET", *one) for one in asked.items())]
    expected = "/pay/1 /pay/yields /usual /pushes /invalid /job /yields"
    assert order_of_turns(server, calls, go_on) == expected.split()
    assert Counter(line.get("waited_for") for line in log_lines(8)) == {None: 1, "limit": 7}


def test_a_full_queue_leaves_room_for_another_caller(
    server, proxy, sockets, occupy_two, enqueue, go_on
):
    front, busy = proxy("--concurrency", "2", "--max-connections", "24"), {"X-API-Key": "busy"}
    calls = [occupy_two(front, busy), *(enqueue(front, headers=busy) for _ in range(21))]
    quiet = sockets(front.begin("GET", "/quiet"))
    (refused,) = select.select(calls, [], [], 5)[0]
    assert answer_on(refused).problem == "overloaded"
    calls.remove(refused)
    assert order_of_turns(server, [*calls, quiet], go_on)[:2] == ["/kept", "/quiet"]


def test_by_default_a_growing_queue_at_the_upstream_begins_a_limit(server, proxy, sockets):
    one_worker = ThreadPoolExecutor(1)

    def work(request):
        one_worker.submit(pause(0.005), request).result()
        return reply()(request)

    server.script(work)
    Path("proxy.yaml").write_text("access-log: access.log")
    front = proxy("--config", "proxy.yaml")
    for _ in range(40):
        front.ask()
    calls = []
    while not gauge(front, "queued"):
        assert len(calls) < 600
        calls += [sockets(front.begin(headers={"X-API-Key": "busy"})) for _ in range(6)]
        is_silent(calls[-1], 0.01)  # paces the arrivals, at three times the capacity
    assert gauge(front, "limit") and front.said().count("an overload has begun") == 1
    assert front.metrics()["route_concurrency_state{route=default,state=overloaded}"] == 1
    assert {answer_on(one).status for one in calls} == {200}
    assert "overload" in {line.get("waited_for") for line in log_lines(40 + len(calls))}
    Path("proxy.yaml").write_text("access-log: access.log\nconcurrency: 1")
    front.reload()  # ends the automatic limit, which would otherwise take ten calm seconds
    assert front.said().count("the overload is over") == 1


def test_by_default_a_slow_download_holds_no_place(server, proxy, sockets):
    server.script(in_turn(raw(head(200, {"Content-Length": 100}) + bytes(50)), hang))
    front = proxy("--drain-timeout", "0")
    download = sockets(front.begin())
    wait_until(lambda: server.seen and gauge(front, "in_flight") == 0)
    assert is_silent(download, 0)


def test_by_default_a_slow_upload_holds_no_place(server, proxy, sockets):
    front = proxy("--stream", "on")
    upload = sockets(front.begin("PUT", headers={"Content-Length": 4}))
    upload.sendall(b"da")
    wait_until(lambda: front.total("endpoint_in_flight") == 1 and gauge(front, "in_flight") == 0)
    upload.sendall(b"ta")
    assert (answer_on(upload).status, server.seen[0].body) == (200, b"data")


def test_by_default_a_tunnel_holds_no_place(server, proxy, sockets):
    server.script(echo_tunnel)
    front = proxy()
    assert head_on(sockets(front.begin(headers=WEBSOCKET))).startswith(b"HTTP/1.1 101")
    assert gauge(front, "in_flight") == 0


def test_a_drain_serves_the_queue(server, proxy, occupy, enqueue, go_on):
    front = proxy(*ONE)
    both = occupy(front), enqueue(front)
    front.process.terminate()
    wait_until(lambda: front.admin("/readyz").status != 200)
    go_on.set()
    assert [answer_on(one).status for one in both] == [200, 200]


def test_calls_that_wait_to_retry_take_at_most_half_of_the_connections(server, proxy, sockets):
    server.script(reply(503, headers={"Retry-After": 30}))
    front = proxy("--max-connections", "4", "--drain-timeout", "0")
    first, second = sockets(front.begin()), sockets(front.begin())
    wait_until(lambda: len(server.seen) == 2)
    third = sockets(front.begin())
    wait_until(lambda: front.metrics()["stops_total{reason=budget}"] == 1)
    refused = select.select([first, second, third], [], [], 5)[0]
    assert [answer_on(one).status for one in refused] == [503]


def test_the_reserve_follows_the_traffic_unless_it_is_a_number(server, proxy):
    def available(*flags):
        front = proxy(*flags)
        with front.send() as connection:
            for _ in range(1100):
                connection.sendall(b"GET / HTTP/1.1\r\nHost: front\r\n\r\n")
                answer_on(connection)
        return front.metrics()["budget_available"]

    assert available() > 500
    assert available("--budget-policy", "reserve=500") == 500
    assert available("--budget", "./new") > 500


def test_a_budget_file_keeps_its_reserve_for_whoever_names_none(server, proxy):
    policy = "--budget-policy", "percent=10"
    assert again("--budget", "./commands", *policy, "true").returncode == 0
    assert proxy("--budget", "./commands", *policy).metrics()["budget_available"] == 500
    proxy("--budget", "./proxies", *policy)
    assert again("--budget", "./proxies", *policy, "true").returncode == 0
    for other in "percent=20", "percent=10,reserve=500":
        assert again("--budget", "./proxies", "--budget-policy", other, "true").returncode == 125


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("concurrency: lots", "needs auto, off or a number from 1"),
        ("concurrency: 0", "needs auto, off or a number from 1"),
        ("budget-policy: reserve=1M", "could be millions or minutes"),
        ("concurrency: 5,max-queued=1", "needs auto, off or a number from 1"),
        ("concurrency: -3", "needs auto, off or a number from 1"),
        ("match-header: X-Job", "match-header belongs in a route"),
        ("routes: [{name: a, match-header: X-Job}]", 'needs a match, such as "match: /*"'),
        ("routes: [{name: a, match: /a, match-header: X Job}]", "one header's whole name"),
        ("routes: [{name: a, match: /a, match-header: X-*}]", "one header's whole name"),
        ("routes: [{name: a, match: /a, match-header: 'X-Job:'}]", "give the name alone"),
        ("routes: [{name: a, match: /a, match-header: {X-Job: b}}]", "with its quotes"),
        ("routes:\n- name: a\n  match-header: X-Job: b", "a colon and a space in quotes"),
        (
            "routes: [{name: a, match: /*, match-header: X-Job},"
            " {name: b, match: /b, match-header: 'x-job: b'}]",
            "route b can never match",
        ),
        ("priority: 8", "priority needs a whole number from 0 to 7"),
        ("priority: high", "priority needs a whole number from 0 to 7"),
        ("caller-header: X-A, X-B", "caller-header needs one header's name, or none"),
        ("budget-policy: reserve=2d", "from 1s to 1h"),
    ],
)
def test_a_bad_setting_is_named(text, complaint):
    Path("bad.yaml").write_text(text)
    ran = subprocess.run(
        [PROXY, "--upstream", "http://127.0.0.1:1", "--config", "bad.yaml", "--check"],
        capture_output=True,
        text=True,
    )
    assert ran.returncode != 0 and complaint in ran.stderr


@pytest.mark.parametrize("has_length", [True, False])
def test_a_download_keeps_its_place_until_it_ends(
    server, proxy, sockets, enqueue, go_on, has_length
):
    half = bytes(MIB + 1)
    if has_length:
        start, end = head(200, {"Content-Length": 2 * len(half)}) + half, half
    else:
        start = head(200, {"Transfer-Encoding": "chunked"}) + chunk(half)
        end = chunk(half) + LAST_CHUNK
    server.script(in_turn(raw(start), after(go_on, raw(end))), reply(204))
    front = proxy(*ONE, "--stream", "auto" if has_length else "off")
    download = response_on(sockets(front.begin()))
    waiting = enqueue(front)
    assert len(server.seen) == 1
    go_on.set()
    assert (download.read(), answer_on(waiting).status) == (2 * half, 204)


@pytest.mark.parametrize("ending", [hang, close])
def test_a_download_that_is_left_or_cut_frees_its_place(server, proxy, ending):
    server.script(in_turn(raw(head(200, {"Content-Length": 2 * MIB}) + bytes(MIB + 1)), ending))
    front = proxy(*ONE)
    with front.begin() as connection:
        head_on(connection)
    wait_until(lambda: gauge(front, "in_flight") == 0)


def test_requests_in_progress_count_against_a_limit_that_a_reload_changes(
    server, proxy, occupy, enqueue, go_on
):
    Path("limit.yaml").write_text("concurrency: 1")
    front = proxy("--config", "limit.yaml")
    calls = [occupy(front, after(go_on, reply())), enqueue(front)]
    Path("limit.yaml").write_text("concurrency: 2")
    front.reload()
    wait_until(lambda: len(server.seen) == 2)
    calls.append(enqueue(front))
    assert (gauge(front, "limit"), gauge(front, "in_flight")) == (2, 2)
    go_on.set()
    assert [answer_on(one).status for one in calls] == [200] * 3
