"""The limits of particular vendors, against mocks that answer as they do."""
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from scripted import head, in_turn, pause, raw, reply

SECONDARY = b'{"message": "You have exceeded a secondary rate limit. Please wait."}'
GITHUB = {"X-GitHub-Request-Id": "1", "X-RateLimit-Remaining": 14, "X-RateLimit-Reset": 3000}


class TokenLimited:
    """Answers as OpenAI does, with a bucket of tokens for each API key."""

    def __init__(self, size, per_second, cost):
        self.size, self.per_second, self.cost = size, per_second, cost
        self.full_at, self.throttles, self.lock = {}, Counter(), threading.Lock()

    def take(self, key):
        """Returns the seconds until the bucket has room (0 if it had), and until it is full."""
        with self.lock:
            now = time.monotonic()
            missing = max(self.full_at.get(key, now) - now, 0)
            wait = max(missing - (self.size - self.cost) / self.per_second, 0)
            missing += 0 if wait else self.cost / self.per_second
            self.full_at[key] = now + missing
            self.throttles[key] += wait > 0
            return wait, missing

    def __call__(self, request):
        wait, missing = self.take(request.headers.get("Authorization", "").removeprefix("Bearer "))
        headers = {
            "Content-Type": "application/json",
            "x-ratelimit-limit-requests": 10000,
            "x-ratelimit-remaining-requests": 9999,
            "x-ratelimit-reset-requests": "6ms",
            "x-ratelimit-limit-tokens": self.size,
            "x-ratelimit-remaining-tokens": int(self.size - missing * self.per_second),
            "x-ratelimit-reset-tokens": f"{missing * 1000:.0f}ms",
        }
        if wait:
            headers["retry-after-ms"] = int(wait * 1000) + 1
            error = {"error": {"type": "tokens", "code": "rate_limit_exceeded"}}
            return reply(429, json.dumps(error).encode(), headers)(request)
        choice = {"index": 0, "message": {"role": "assistant", "content": "hello"}}
        return reply(200, json.dumps({"choices": [choice]}).encode(), headers)(request)


def test_a_quota_of_tokens_paces_a_batch_before_any_throttle(server, proxy):
    server.script(TokenLimited(size=20000, per_second=20000, cost=500))
    front = proxy("--rate", "auto", "--attempts", 1)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: front.post(None).status, range(70))) == [200] * 70


@pytest.mark.parametrize("status, stream", [(403, "auto"), (403, "on"), (429, "auto")])
def test_githubs_secondary_limit_pauses_for_a_minute(server, proxy, status, stream):
    first = raw(head(status, {**GITHUB, "Content-Length": len(SECONDARY)}))
    server.script(in_turn(first, pause(0.02), raw(SECONDARY, keep_open=True)))
    front = proxy("--rate", "auto", "--stream", stream, "-p", "deadline=20s")
    assert front.ask().body == SECONDARY
    refusal = front.ask()
    assert (refusal.problem, len(server.seen)) == ("rate-limited", 1)
    assert 50 < int(refusal.headers["Retry-After"]) <= 61


def test_a_plain_403_from_github_is_final_and_pauses_nothing(server, proxy):
    server.script(reply(403, b'{"message": "Must have admin rights"}', GITHUB), reply())
    front = proxy("--rate", "auto", "-p", "deadline=20s")
    assert [front.ask().status, front.ask().status, len(server.seen)] == [403, 200, 2]


def test_stripes_lock_timeout_is_retried_and_teaches_no_rate(server, proxy):
    server.script(reply(429, b'{"error": {"code": "lock_timeout"}}'), reply())
    front = proxy("--rate", "auto")
    assert (front.ask().status, len(server.seen)) == (200, 2)
    assert front.metrics()["route_rate_throttles_total{route=default}"] == 0
