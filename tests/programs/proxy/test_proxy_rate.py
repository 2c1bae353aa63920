"""--rate: requests keep to a rate limit, and are refused when their turn would come too late."""
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from proxied import PROXY, answer_on
from scripted import reply
from support import again, wait_until


def gauge(front, name, route="default"):
    return front.metrics().get(f"route_rate_{name}{{route={route}}}")


def test_all_workers_keep_to_one_rate(server, proxy):
    front = proxy("--rate", "40/s", "--workers", 3)
    began = time.monotonic()
    with ThreadPoolExecutor(21) as pool:
        assert list(pool.map(lambda _: front.ask().status, range(21))) == [200] * 21
    assert time.monotonic() - began >= 0.5 and gauge(front, "limit") == 40


def test_a_turn_after_the_queue_timeout_gets_429_with_its_time(server, proxy):
    front = proxy("--rate", "1/h")
    assert front.ask().status == 200
    refusal = front.ask()
    assert (refusal.status, refusal.problem, len(server.seen)) == (429, "rate-limited", 1)
    assert 3500 < int(refusal.headers["Retry-After"]) <= 3600
    assert "X-Should-Retry" not in refusal.headers and gauge(front, "refused_total") == 1


def test_a_refused_write_keeps_its_key_free_and_a_replay_needs_no_turn(server, proxy):
    Path("rate.yaml").write_text("rate: 1/h")
    front = proxy("--config", "rate.yaml", "--store", "keys.db")
    assert front.post("first").status == 200 and front.post("first").is_replay
    assert front.post("second").problem == "rate-limited"
    Path("rate.yaml").write_text("rate: off")
    front.reload()
    answer = front.post("second")
    assert (answer.status, answer.is_replay, len(server.seen)) == (200, False, 2)


@pytest.mark.parametrize("key", [None, "k"])
def test_a_request_whose_client_has_left_the_queue_is_never_sent(server, proxy, key):
    front = proxy("--rate", "1/20s", "--store", "keys.db")
    front.ask()
    with front.begin("POST", "/gone", body=b"", key=key):
        wait_until(lambda: gauge(front, "queued") == 1)
    wait_until(lambda: gauge(front, "queued") == 0)
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    "answer",
    [
        reply(429, headers={"Retry-After": 50}),
        reply(200, headers={"x-ratelimit-remaining-tokens": 0, "x-ratelimit-reset-tokens": "50s"}),
        reply(200, headers={"RateLimit": '"default";r=0;t=50'}),
    ],
)
def test_a_throttle_or_a_spent_quota_pauses_its_caller(server, proxy, answer):
    server.script(answer)
    front = proxy("--rate", "auto", "--attempts", 1, "--queue-timeout", "20s")
    front.ask()
    assert front.ask().problem == "rate-limited"
    assert 20 < gauge(front, "pause_seconds") <= 50 and len(server.seen) == 1


def test_by_default_a_request_waits_out_a_pause_of_up_to_a_minute(server, proxy):
    server.script(reply(429, headers={"Retry-After": 59}))
    front = proxy("--rate", "auto", "--attempts", 1)
    front.ask()
    with front.begin():
        wait_until(lambda: gauge(front, "queued") == 1)


def test_a_throttled_post_is_resent_only_with_resend_on_and_costs_no_budget(server, proxy):
    flags = "--rate", "100/s", "--budget-policy", "reserve=0"
    server.script(reply(429), reply(429), reply())
    assert proxy(*flags).post(None).status == 429
    assert proxy(*flags, "--resend-on", 429).post(None).status == 200


def test_a_route_shares_the_top_levels_rate_unless_it_has_its_own(server, proxy):
    Path("routes.yaml").write_text(
        "rate: 1/h\nroutes:\n"
        "- {name: own, match: /own, rate: 2/h}\n"
        "- {name: free, match: /free, rate: off}\n"
        "- {name: shared, match: /shared, attempts: 2}\n"
    )
    front = proxy("--config", "routes.yaml")
    paths = "/", "/shared", "/own", "/free", "/free"
    assert [front.ask("GET", path).status for path in paths] == [200, 429, 200, 200, 200]
    front.reload()
    assert front.ask("GET", "/own").status == 429


def test_a_named_budget_shares_the_rate_with_commands(server, proxy):
    front = proxy("--budget", "./api", "--rate", "1/h")
    assert again("--budget", "./api", "true").returncode == 0
    assert front.ask().problem == "rate-limited"


def test_a_rate_and_a_concurrency_limit_work_together(server, proxy):
    front = proxy("--rate", "100/s", "--concurrency", 1, "--store", "keys.db")
    begun = [front.begin("POST", body=b"", key=n if n % 2 else None) for n in range(20)]
    for connection in begun:
        with connection:
            assert answer_on(connection).status == 200
    assert len(server.seen) == 20


@pytest.mark.parametrize(
    "rate, is_good, said",
    [
        ("600 / Min", True, "10/s"),
        ("20", False, "has no unit; write one like 20/s"),
        ("0", False, "is zero, so nothing would ever be sent; write one like 20/s"),
    ],
)
def test_check_shows_the_rate_or_the_mistake(rate, is_good, said):
    command = [PROXY, "--upstream", "http://127.0.0.1:1", "--rate", rate, "--check"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode == 0) == is_good and said in result.stdout + result.stderr
