"""The limits of particular vendors, against mocks that answer as they do."""
import json
import os
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import pytest
from scripted import ScriptedServer, hang, head, in_turn, pause, raw, reply
from support import ROOT, output_of, wait_until

# It is read before the tests get a home directory of their own.
NPM_FOLDER = output_of(ROOT / "scripts/need-npm-packages", "--where").strip()
SECONDARY = b'{"message": "You have exceeded a secondary rate limit. Please wait."}'
GITHUB = {"X-GitHub-Request-Id": "1", "X-RateLimit-Remaining": 14, "X-RateLimit-Reset": 3000}


class TokenLimited:
    """Answers as OpenAI does, with a bucket of tokens for each API key."""

    def __init__(self, size, per_second, cost, spent=()):
        """The keys in `spent` find their buckets empty at first."""
        self.size, self.per_second, self.cost, self.spent = size, per_second, cost, spent
        self.full_at, self.throttles, self.lock = {}, Counter(), threading.Lock()

    def take(self, key):
        """Returns the seconds until the bucket has room (0 if it had), and until it is full."""
        with self.lock:
            now = time.monotonic()
            at_first = self.size / self.per_second if key in self.spent else 0
            missing = max(self.full_at.get(key, now + at_first) - now, 0)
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


def chat(front, *batches):
    """Runs the batches side by side in OpenAI's own client, and gives the calls of each key."""
    done = subprocess.run(
        ["node", ROOT / "tests/support/clients/complete_chats.js", front.url],
        input=json.dumps(batches),
        env={"PATH": os.environ["PATH"], "NODE_PATH": f"{NPM_FOLDER}/node_modules"},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def retry_counts(server):
    return [int(request.headers["X-Stainless-Retry-Count"]) for request in server.seen]


@pytest.mark.parametrize("flags", [(), ("--resend-on", 429)], ids=["client", "proxy"])
def test_an_openai_key_over_its_limit_gets_its_share_and_delays_no_other(server, proxy, flags):
    """Each key has tokens for 20 calls a second. The client or the proxy retries."""
    limits = TokenLimited(size=10000, per_second=10000, cost=500, spent=["busy"])
    server.script(limits)
    calls = chat(
        proxy("--rate", "auto", *flags),
        {"apiKey": "busy", "calls": 50, "workers": 20},
        {"apiKey": "quiet", "calls": 25, "restMs": 100},
    )
    busy, quiet = calls["busy"], calls["quiet"]
    assert [call["status"] for call in busy + quiet] == [200] * 75
    assert limits.throttles["quiet"] == 0 and 0 < limits.throttles["busy"] <= 30
    assert max(call["ended"] for call in busy) - min(call["began"] for call in busy) < 5
    # The first call also loads the client's code. A place in the busy key's queue takes a second.
    times = [call["ended"] - call["began"] for call in quiet[1:]]
    assert median(times) < 0.1 and max(times) < 0.7


@pytest.mark.parametrize("first, counts", [((), [0] * 5), ((hang,), [0, 1, 2])])
def test_the_openai_clients_retries_do_not_multiply_the_proxys(server, proxy, first, counts):
    """The client does not follow up the proxy's retries. If it times out first, only it retries."""
    server.script(*first, reply(429, headers={"retry-after-ms": 10}))
    front = proxy("--rate", "100/s", "--resend-on", 429)
    calls = chat(front, {"apiKey": "key", "options": {"timeout": 1000} if first else {}})
    assert (calls["key"][0]["status"], retry_counts(server)) == (429, counts)


def test_the_openai_clients_last_retry_is_healed_by_waiting_out_an_outage(server, proxy):
    def fail_and_go_down(request):
        server.shutdown()
        server.socket.close()
        reply(500, headers={"Connection": "close"})(request)

    server.script(fail_and_go_down)
    front = proxy("--rate", "auto", "-p", "delay=300ms")
    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(chat, front, {"apiKey": "key", "options": {"maxRetries": 1}})
        wait_until(lambda: calls.done() or front.total("endpoint_failures_total") >= 2)
        with ScriptedServer(server.port) as recovered:
            recovered.script(TokenLimited(size=10000, per_second=10000, cost=500))
            assert calls.result()["key"][0]["status"] == 200
    assert (retry_counts(server), retry_counts(recovered)) == ([0], [1])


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
