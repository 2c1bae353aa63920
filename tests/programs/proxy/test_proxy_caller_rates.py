"""--rate: what a throttle teaches belongs to its caller, its bucket and its kind of request."""
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from scripted import reply
from support import wait_until

AUTO = "--rate", "auto", "--attempts", 1
AN_HOUR = reply(429, headers={"Retry-After": 3600})


def ask_as(front, key, path="/"):
    return front.ask("GET", path, {"X-Api-Key": key})


def gauge(front, name):
    return front.metrics()[f"route_rate_{name}{{route=default}}"]


def by_key(**steps):
    return lambda request: steps.get(request.headers["X-Api-Key"], reply())(request)


def quota(remaining, bucket=None):
    named = {"X-RateLimit-Resource": bucket} if bucket else {}
    return {"X-RateLimit-Remaining": remaining, "X-RateLimit-Reset": 900, **named}


def test_a_busy_tenant_queues_while_the_others_do_not(server, proxy):
    server.script(by_key(busy=reply(429, headers={"Retry-After": 20})))
    front = proxy(*AUTO)
    assert ask_as(front, "busy").status == 429
    with front.begin("GET", "/", {"X-Api-Key": "busy"}):
        wait_until(lambda: gauge(front, "queued") == 1)
        assert [ask_as(front, key).status for key in ["one", "two"] * 10] == [200] * 20
        assert gauge(front, "queued") == 1


def test_an_hours_pause_stops_only_its_tenant_and_no_metric_names_it(server, proxy):
    server.script(by_key(secret=AN_HOUR))
    front = proxy(*AUTO)
    assert ask_as(front, "secret").status == 429
    assert ask_as(front, "secret").problem == "rate-limited"
    assert [ask_as(front, f"key{n}").status for n in range(20)] == [200] * 20
    assert gauge(front, "callers_paused") == gauge(front, "callers_limited") == 1
    assert b"secret" not in front.admin("/metrics").body


@pytest.mark.parametrize(
    "login", [reply(429, headers={"Retry-After": 900}), reply(200, headers=quota(0))]
)
def test_a_limit_on_logins_leaves_other_paths_alone(server, proxy, login):
    server.script(lambda request: (login if request.target == "/login" else reply())(request))
    front = proxy(*AUTO)
    front.ask("POST", "/login", body=b"")
    with ThreadPoolExecutor(8) as pool:
        paths = ["/", "/cart", "/items/12", "/about"] * 5
        assert list(pool.map(lambda path: front.ask("GET", path).status, paths)) == [200] * 20
    assert "rate-limited" in [front.ask("POST", "/login", body=b"").problem for _ in range(2)]


def test_a_spent_search_bucket_does_not_hold_up_core(server, proxy):
    def github(request):
        is_search = request.target.startswith("/search")
        return reply(headers=quota(0, "search") if is_search else quota(4000, "core"))(request)

    server.script(github)
    front = proxy(*AUTO)
    paths = "/user", "/search/code", "/user", "/repos/a/b", "/repos/c/d", "/user"
    assert [ask_as(front, "token", path).status for path in paths] == [200] * 6
    assert ask_as(front, "token", "/search/code").problem == "rate-limited"
    assert ask_as(front, "other", "/search/code").status == 200


def test_a_pause_that_the_server_has_lifted_ends_with_one_test(server, proxy):
    server.script(AN_HOUR, reply())
    front = proxy(*AUTO)
    began = time.monotonic()
    assert front.ask().status == 429
    wait_until(lambda: front.ask().status == 200)
    assert time.monotonic() - began >= 1 and len(server.seen) == 2
    assert gauge(front, "callers_paused") == 0


def test_a_given_rate_is_one_limit_for_all_callers(server, proxy):
    front = proxy("--rate", "1/h")
    assert [ask_as(front, key).status for key in "ab"] == [200, 429] and len(server.seen) == 1


@pytest.mark.parametrize("rate", ["off", "auto"])
def test_one_tenants_throttles_leave_the_breaker_and_the_budget_to_the_others(server, proxy, rate):
    server.script(reply(429))
    flags = "--breaker-policy", "failures=2", "--budget-policy", "reserve=20,refill=1h"
    front = proxy(*flags, "--rate", rate, "--delay", "1ms", "--queue-timeout", "10ms")
    assert {ask_as(front, "busy").status for _ in range(12)} == {429}
    server.script(reply(502), reply())
    assert ask_as(front, "quiet").status == 200
