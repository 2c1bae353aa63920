"""By default, requests wait unsent through an outage while one at a time probes the service."""
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from proxied import MIB, answer_on, log_lines
from scripted import ScriptedServer, after, hang, reply
from servers import free_port
from support import BUILD, output_of, wait_until

PATIENT = "--delay", "1s"  # the tests' proxies otherwise have no backoff, and so hold nothing


def state(front, route="default"):
    start = f"route_concurrency_state{{route={route},state="
    (found,) = [name for name, on in front.metrics().items() if name.startswith(start) and on]
    return found.removeprefix(start).removesuffix("}")


def queued(front):
    return front.metrics()["route_concurrency_queued{route=default}"]


@pytest.fixture
def sockets():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def is_up(server):
    """The server says 503 until this is set, except on /other."""
    event = threading.Event()

    def work(request):
        return reply(200 if event.is_set() or request.target == "/other" else 503)(request)

    server.script(work)
    return event


def order(front, number, **parts):
    return front.begin("POST", f"/orders/{number}", body=b"", **parts)


def begin_outage(front):
    for number in range(5):
        with order(front, number) as connection:
            assert answer_on(connection).status == 503
    assert state(front) == "down"


@pytest.mark.parametrize("workers", [1, 3])
def test_writes_without_keys_survive_a_blip_and_none_runs_twice(
    server, proxy, sockets, is_up, workers
):
    front = proxy(*PATIENT, "--workers", workers)
    begin_outage(front)
    waiting = [sockets(order(front, number)) for number in range(100, 140)]
    wait_until(lambda: queued(front) + len(server.seen) - 5 == 40)
    is_up.set()
    probes = len(server.seen) - 5
    statuses = [answer_on(one).status for one in waiting]
    assert statuses.count(200) >= 40 - probes >= 35
    targets = [request.target for request in server.seen[5:]]
    assert sorted(targets) == [f"/orders/{number}" for number in range(100, 140)]
    assert state(front) == "well"


def test_a_wait_uses_no_attempt_and_is_logged_and_counted(server, proxy, sockets, is_up):
    front = proxy(*PATIENT, "--access-log", "access.log")
    begin_outage(front)
    is_up.set()
    both = [sockets(order(front, number)) for number in (10, 11)]
    assert [answer_on(one).status for one in both] == [200, 200]
    lines = log_lines(7)
    assert not any("waited" in line for line in lines[:5])
    waiters = [line for line in lines if "waited" in line]
    assert {(line["waited_for"], line["attempts"]) for line in waiters} == {("outage", 1)}
    assert all(0 < line["waited"] <= line["seconds"] for line in waiters)
    metrics = front.metrics()
    assert metrics["route_waits_total{route=default,cause=outage}"] == len(waiters)
    assert metrics["route_wait_seconds_total{route=default,cause=outage}"] == pytest.approx(
        sum(line["waited"] for line in waiters), abs=1e-4
    )
    assert metrics["retries_total"] == 0


def test_a_service_that_flaps_is_announced_once(server, proxy):
    server.script(lambda request: reply(200 if request.target == "/other" else 503)(request))
    front = proxy()
    outages = 0
    for _ in range(3):
        for number in range(200):
            front.ask("POST", "/orders", body=b"")
            if state(front) == "down":
                outages += 1
                break
        assert front.ask("GET", "/other").status == 200
    assert outages == 3
    assert front.said().count("an outage has begun") == 1
    assert front.said().count("the outage seems over") == 1


def test_one_broken_path_does_not_hold_up_another(server, proxy, sockets, is_up):
    front = proxy(*PATIENT)
    begin_outage(front)
    for number in range(100, 120):
        sockets(order(front, number))
    wait_until(lambda: queued(front) + len(server.seen) - 5 == 20)
    assert front.ask("POST", "/other", body=b"").status == 200
    assert [request.target for request in server.seen].index("/other") < 12


def test_a_request_that_cannot_wait_longer_is_refused_unsent_and_claims_no_key(
    server, proxy, sockets, is_up
):
    Path("wait.yaml").write_text("routes: [{name: a, match: /orders/10*, queue-timeout: 50ms}]")
    front = proxy(*PATIENT, "--store", "keys.db", "--config", "wait.yaml")
    begin_outage(front)
    calls = {n: sockets(order(front, n, key=f"k{n}" if n % 2 else None)) for n in range(100, 110)}
    answers = {number: answer_on(one) for number, one in calls.items()}
    sent = {request.target for request in server.seen}
    refused = [number for number in answers if f"/orders/{number}" not in sent]
    assert {number % 2 for number in refused} == {0, 1}
    for number in refused:
        assert (answers[number].status, answers[number].problem) == (503, "upstream-down")
        assert int(answers[number].headers["Retry-After"]) >= 1
    is_up.set()
    keyed = next(number for number in refused if number % 2)
    later = front.post(f"k{keyed}", b"", "/other")
    assert (later.status, later.is_replay) == (200, False)


def test_a_replay_does_not_wait_out_an_outage(server, proxy, is_up):
    front = proxy(*PATIENT, "--store", "keys.db", "--access-log", "access.log")
    is_up.set()
    front.post(target="/orders/7")
    is_up.clear()
    begin_outage(front)
    assert front.post(target="/orders/7").is_replay
    assert "waited" not in log_lines(7)[-1]
    assert (state(front), len(server.seen)) == ("down", 6)


@pytest.mark.parametrize(
    "flags", [["--attempts", "1"], ["--breaker-policy", "failures=100"], ["--concurrency", "off"]]
)
def test_nothing_is_held_for_a_policy_that_would_not_wait(server, proxy, is_up, flags):
    front = proxy(*PATIENT, *flags)
    for number in range(20):
        front.ask("POST", f"/orders/{number}", body=b"")
    assert (len(server.seen), front.total("route_waits_total")) == (20, 0)


def test_throttles_are_no_outage(server, proxy):
    server.script(reply(429))
    front = proxy(*PATIENT)
    assert {front.ask("POST", body=b"").status for _ in range(10)} == {429}
    assert state(front) == "well"


def test_the_retries_of_one_call_are_no_outage(server, proxy, is_up):
    front = proxy("--attempts", "10")
    assert (front.ask().status, len(server.seen), state(front)) == (503, 10, "well")


def test_one_bad_replica_is_no_outage_but_all_are(server, proxy, sockets):
    go_on = threading.Event()
    sockets(ExitStack()).callback(go_on.set)
    server.script(after(go_on, reply()))
    bad = sockets(ScriptedServer())
    bad.script(reply(503))
    front = proxy(*PATIENT, "--upstream", bad.url)
    calls = []
    while len(bad.seen) < 8:
        assert len(calls) < 40
        calls.append(sockets(order(front, len(calls))))
        wait_until(lambda: len(server.seen) + len(bad.seen) == len(calls))
    wait_until(lambda: front.metrics().get("requests_total{status=503}") == 8)
    assert (state(front), front.total("route_waits_total")) == ("well", 0)
    go_on.set()
    for one in calls:
        answer_on(one)
    server.script(reply(503))
    wait_until(lambda: front.ask("POST", body=b"") and state(front) == "down")


def test_a_hang_up_reaches_the_upstream_at_once_while_there_is_no_limit(server, proxy):
    server.script(hang)
    front = proxy()
    with front.begin():
        wait_until(lambda: server.seen)
    wait_until(lambda: not server.open_connections())
    assert front.metrics()["route_concurrency_in_flight{route=default}"] == 0


def test_waiting_requests_stay_within_the_memory_limit(server, proxy, sockets, is_up):
    front = proxy(*PATIENT, "--max-memory", "1M", "--drain-timeout", "0")
    begin_outage(front)
    for number in range(100, 200):
        sockets(front.begin("POST", f"/orders/{number}", body=bytes(30_000)))
    wait_until(lambda: front.metrics()["problems_total{type=upstream-down}"] > 0)
    assert 0 < queued(front) <= 64
    assert front.metrics()["buffered_bytes"] <= MIB


def hold_orders(server, front, sockets, count=12):
    """Begins an outage and some orders. Returns their connections, by their targets."""
    begin_outage(front)
    calls = {f"/orders/{n}": sockets(order(front, n)) for n in range(100, 100 + count)}
    wait_until(lambda: queued(front) + len(server.seen) - 5 == count)
    return calls


def statuses_of(calls):
    return Counter(answer_on(one).status for one in calls.values())


def test_a_write_that_waits_has_not_claimed_its_key(server, proxy, sockets, is_up):
    front = proxy(*PATIENT, "--store", "keys.db")
    begin_outage(front)
    calls = {n: sockets(order(front, n, key=f"k{n}")) for n in range(100, 112)}
    wait_until(lambda: queued(front) + len(server.seen) - 5 == 12)
    listed = output_of(BUILD / "bin/again-keys", "--store", "keys.db", "list")
    assert len(re.findall(r"\bk1\d\d\b", listed)) <= len(server.seen) - 5 + 1 < 8
    is_up.set()
    assert statuses_of(calls)[200] >= 6
    assert len(server.seen) == 5 + 12


@pytest.mark.parametrize("workers", [1, 3])
def test_probes_go_on_when_others_leave_the_queue_unsent(server, proxy, sockets, is_up, workers):
    front = proxy(*PATIENT, "--workers", workers)
    calls = hold_orders(server, front, sockets)
    staying = calls.pop("/orders/108")
    for one in calls.values():
        one.close()
    front.await_idle()  # no scrape moves the queue from here on
    probes = len(server.seen)
    is_up.set()
    assert answer_on(staying).status == 200
    assert [request.target for request in server.seen[probes:]] == ["/orders/108"]
    assert probes < 5 + 6


@pytest.mark.parametrize("setting", ["auto", "2", "off"])
def test_a_reload_loses_no_request_that_waits(server, proxy, sockets, is_up, setting):
    Path("proxy.yaml").write_text("workers: 2")
    front = proxy(*PATIENT, "--config", "proxy.yaml")
    calls = hold_orders(server, front, sockets)
    Path("proxy.yaml").write_text(f"workers: 2\nconcurrency: {setting}")
    front.reload()
    is_up.set()
    probes = len(server.seen) - 5
    assert statuses_of(calls)[200] >= 12 - probes >= 6
    assert sorted(request.target for request in server.seen[5:]) == list(calls)


def test_a_drain_waits_for_the_outage_to_end(server, proxy, sockets, is_up):
    front = proxy(*PATIENT, "--workers", 2)
    calls = hold_orders(server, front, sockets)
    front.process.terminate()
    wait_until(lambda: "draining" in front.said())
    is_up.set()
    probes = len(server.seen) - 5
    assert statuses_of(calls)[200] >= 12 - probes >= 6
    assert front.process.wait(10) == 0


def test_a_drain_that_runs_out_refuses_the_queue_unsent(server, proxy, sockets, is_up):
    front = proxy(*PATIENT, "--workers", 2, "--drain-timeout", "50ms")
    calls = hold_orders(server, front, sockets)
    front.process.terminate()
    answers = {target: answer_on(one) for target, one in calls.items()}
    assert front.process.wait(10) == 0
    unsent = calls.keys() - {request.target for request in server.seen}
    assert len(unsent) >= 6
    assert {answers[target].problem for target in unsent} == {"shutting-down"}


def test_an_old_outage_refuses_new_requests_at_once(server, proxy, sockets, is_up):
    front = proxy("-p", "attempts=2,delay=200ms", "--access-log", "access.log")
    statuses_of(hold_orders(server, front, sockets))
    calls = {n: sockets(order(front, n)) for n in range(200, 212)}
    assert statuses_of(calls) == {503: 12}
    at_once = [line for line in log_lines(29)[17:] if "waited" not in line and not line["attempts"]]
    assert len(at_once) >= 6
    assert {line["problem"] for line in at_once} == {"upstream-down"}


def test_writes_wait_for_a_service_that_restarts(proxy, sockets):
    port = free_port()
    front = proxy(*PATIENT, upstream=f"http://127.0.0.1:{port}")
    calls = {n: sockets(order(front, n)) for n in range(10, 16)}
    wait_until(lambda: state(front) == "down")
    calls |= {n: sockets(order(front, n)) for n in range(16, 30)}
    wait_until(lambda: queued(front) >= 10)
    restarted = sockets(ScriptedServer(port))
    restarted.script(reply())
    assert statuses_of(calls) == {200: 20}
    assert len(restarted.seen) == 20


def test_the_queue_of_an_outage_drains_within_the_rate(server, proxy, sockets, is_up):
    front = proxy(*PATIENT, "--rate", "50/s")
    calls = hold_orders(server, front, sockets, 20)
    is_up.set()
    left, began = 25 - len(server.seen), time.monotonic()
    assert statuses_of(calls)[200] >= left >= 14
    assert time.monotonic() - began >= (left - 2) / 50
