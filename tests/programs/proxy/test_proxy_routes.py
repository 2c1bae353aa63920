"""Each part of a service has its own rules, as the example file gives them."""
import threading
from pathlib import Path

import pytest
from proxied import PROXY, edit_shop, log_lines, response_on, shop_flags
from scripted import LAST_CHUNK, ScriptedServer, after, chunked, hang, in_turn, pause, raw, reply
from scripted import reset
from servers import free_port
from support import output_of, wait_until


@pytest.fixture
def shop(proxy):
    return proxy(*shop_flags())


def test_only_a_payment_needs_a_key(server, shop):
    assert shop.post(None, target="/payments/7").problem == "key-missing"
    assert [shop.post(None, target=path).status for path in ("/search", "/orders")] == [200, 200]
    assert shop.ask("GET", "/payments/7").status == 200
    assert [shop.post(target="/payments/7").is_replay for _ in range(2)] == [False, True]
    assert len(server.seen) == 4


def test_no_spelling_of_a_path_gets_round_its_route(server, shop):
    spellings = ["//payments/7", "/%70ayments/7", "/x/../payments/7", "/./payments//7?a=b"]
    spellings += ["/x/%2e%2E/payments/7", "/payments%2F7", "/../payments/7"]
    for target in [*spellings, "http://front/payments/7"]:
        assert shop.post(None, target=target).status == 400, target
    for number, target in enumerate(spellings):
        shop.post(number, target=target)
    assert [request.target for request in server.seen] == spellings


@pytest.mark.parametrize(
    "method, target, failure, attempts, reason",
    [
        ("POST", "/search", reply(503), 2, "succeeded"),
        ("POST", "/graphql?q=1", reset, 2, "succeeded"),
        ("POST", "/search", reply(500), 1, "permanent"),
        ("POST", "/orders", reply(503), 1, "unsafe"),
        ("GET", "/orders", reply(500), 2, "succeeded"),
        ("GET", "/reports/year", reply(503), 1, "attempts"),
        ("GET", "/health", reply(503), 1, "permanent"),
        ("GET", "/health", reset, 1, "permanent"),
    ],
)
def test_a_failure_is_retried_by_its_route(server, shop, method, target, failure, attempts, reason):
    server.script(failure, reply())
    shop.ask(method, target)
    assert (log_lines(1)[0]["reason"], len(server.seen)) == (reason, attempts)


def test_a_slow_report_runs_once_while_another_request_times_out(server, shop):
    go_on = threading.Event()
    server.script(after(go_on, reply(201)), hang, reply())
    with shop.begin("GET", "/reports/year") as report:
        wait_until(lambda: server.seen)
        assert shop.ask("GET", "/orders").status == 200
        go_on.set()
        assert response_on(report).status == 201
    assert [request.target for request in server.seen] == ["/reports/year", "/orders", "/orders"]


def test_only_the_feed_is_passed_on_before_it_is_whole(server, shop):
    go_on = threading.Event()
    server.script(in_turn(reply(200, b"ab", cut_after=1), after(go_on, raw(b"b"))))
    with shop.begin("GET", "/feed") as connection:
        feed = response_on(connection)
        assert feed.read(1) == b"a"
        go_on.set()
        assert feed.read() == b"b"
    server.script(reply(200, b"ab", cut_after=1), reply(200, b"whole"))
    assert shop.ask("GET", "/orders").body == b"whole"


def test_the_feed_outlasts_the_timeout(server, proxy):
    flags = shop_flags()
    edit_shop("timeout: 3s", "timeout: 1s")
    server.script(in_turn(chunked([b"a"], ends=False), pause(1.5), raw(LAST_CHUNK)))
    assert (proxy(*flags).ask("GET", "/feed").body, len(server.seen)) == (b"a", 1)


def test_a_broken_route_leaves_the_success_of_the_others_unchanged(server, shop):
    def others(name):
        """Each fails once, so it succeeds only if it can be retried."""
        statuses = []
        for number in range(30):
            server.script(reply(503), reply(), reply(429), reply())
            statuses.append(shop.ask("GET", "/orders").status)
            statuses.append(shop.post(f"{name}{number}", target="/payments/7").status)
        return statuses

    before = others("before")
    server.script(reply(503))
    searches = [shop.post(None, target="/search") for _ in range(300)]
    assert searches[-1].problem == "breaker-open"
    assert others("after") == before == [200] * 60
    assert shop.metrics()["route_breaker_open{route=search}"] == 1


def test_a_route_spends_only_its_own_budget_and_one_without_shares(server, proxy):
    flags = shop_flags()
    edit_shop("reserve=50", "reserve=2,hold=off,refill=1h")
    shop = proxy(*flags)
    server.script(reply(503))
    shop.post(None, target="/search"), shop.post(None, target="/search")
    assert [line["reason"] for line in log_lines(2)] == ["attempts", "budget"]
    assert shop.metrics()["budget_available"] == 500
    shop.ask("GET", "/feed")
    assert shop.metrics()["budget_available"] < 500


def test_the_first_route_that_matches_applies(proxy):
    flags = shop_flags()
    edit_shop("routes:\n", "routes:\n  - name: tables\n    match: GET /*.csv\n")
    shop = proxy(*flags)
    for target in ("/reports/a.csv", "/reports/a.pdf?as=.csv", "/reports"):
        shop.ask("GET", target)
    assert [line["route"] for line in log_lines(3)] == ["tables", "reports", "default"]


def test_retry_on_does_not_make_a_write_safe(server, proxy):
    front = proxy("--retry-on", "404,500-502", "--access-log", "access.log")
    for method, status in [("GET", 404), ("GET", 501), ("GET", 503), ("POST", 404)]:
        server.script(reply(status), reply())
        front.ask(method)
    reasons = [line["reason"] for line in log_lines(4)]
    assert reasons == ["succeeded", "succeeded", "permanent", "unsafe"]


def test_retry_on_none_retries_what_was_never_sent(proxy):
    port = free_port()
    shop = proxy(*shop_flags(), upstream=f"http://127.0.0.1:{port}")
    assert shop.ask("GET", "/health").headers["Again-Attempts"] == "3"
    with ScriptedServer(port) as late:
        late.script(reply(503))
        assert (shop.ask("GET", "/health").status, len(late.seen)) == (503, 1)


def test_a_payment_is_resent_only_after_a_status_in_resend_on(server, shop):
    server.script(reply(429), reply(201))
    assert (shop.post("a", target="/payments/7").status, len(server.seen)) == (201, 2)
    server.script(reply(502), reply(201))
    assert (shop.post("b", target="/payments/7").status, len(server.seen)) == (502, 1)


def test_resend_on_overrules_retry_on_and_frees_the_key(server, proxy):
    front = proxy("--store", "keys.db", "--resend-on", "423", "--retry-on", "none")
    server.script(reply(423))
    assert (front.post().status, len(server.seen)) == (423, 5)
    server.script(reply(201))
    assert [front.post().is_replay for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    "listed, headers, status",
    [
        (429, {"Retry-After": "0"}, 201),
        (429, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "0"}, 201),
        (429, {"X-RateLimit-Remaining": "9", "X-RateLimit-Reset": "0"}, 403),
        (503, {"Retry-After": "0"}, 403),
    ],
)
def test_resend_on_429_covers_a_403_that_is_a_throttle(server, proxy, listed, headers, status):
    server.script(reply(403, headers=headers), reply(201))
    assert proxy("--resend-on", listed).post(None).status == status


def test_the_breaker_counts_requests_and_not_their_attempts(server, proxy):
    server.script(reply(503))
    front = proxy(
        "--breaker", "--breaker-policy", "failures=2,cooldown=1h", "--budget-policy", "hold=off"
    )
    assert (front.ask().status, len(server.seen), front.metrics()["breaker_open"]) == (503, 5, 0)
    assert front.ask().status == 503 and front.ask().problem == "breaker-open"


def test_a_route_may_also_need_a_header(server, proxy):
    Path("routes.yaml").write_text(
        "trusted-proxies: none\nroutes:\n"
        "- {name: nightly, match: /*, match-header: ' x-JOB :  Nightly*-eu '}\n"
        "- {name: job, match: /reports/*, match-header: X-Job}\n"
        "- {name: user, match: /*, match-header: X-Forwarded-User}\n"
        "- {name: reports, match: /reports/*}\n"
    )
    front = proxy("--config", "routes.yaml", "--access-log", "access.log")
    cases = [
        ("/a", [("X-Job", "nightly-eu-7-EU")], "nightly"),
        ("/a", [("X-Job", "hourly"), ("x-job", "nightly-eu")], "nightly"),
        ("/a", [("X-Job", "nightly-eu-7")], "default"),
        ("/reports/1", [("X-Job", "")], "job"),
        ("/reports/1", [("X-Jobs", "nightly-eu")], "reports"),
        ("/a", [("X-Forwarded-User", "not believed")], "default"),
    ]
    for count, (target, headers, route) in enumerate(cases, 1):
        front.ask("GET", target, headers)
        assert log_lines(count)[-1]["route"] == route, headers


def test_check_prints_a_header_pattern_so_that_it_can_be_read_again():
    Path("routes.yaml").write_text("routes: [{name: a, match: /a, match-header: \"X-Job: it's*\"}]")
    flags = "--upstream", "http://127.0.0.1:1", "--config", "routes.yaml"
    shown = output_of(PROXY, *flags, "--check")
    assert "    match-header: 'x-job: it''s*'\n" in shown
