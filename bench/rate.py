"""Services with rate limits: a batch of calls behind each proxy, and tenants that share one.

Each contender has its own copy of the service and of the workers, in a process of its own. The
workers never retry. Times are in seconds.
"""
import asyncio
import socket
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from measure import HERE, show_each
from proxies import PLAIN_FRONTS, Front, NginxTuning, behind_again, behind_nginx

sys.path.append(str(HERE.parent / "examples"))
import traffic  # noqa: E402

CALLS, WORKERS, PATIENCE = 400, 50, 60
RATE, BURST, TRIP = 20, 5, 0.05
# The least time that the limit allows.
FLOOR = (CALLS - BURST) / RATE + TRIP

show = partial(show_each, f"rate, {CALLS} calls at {RATE}/s")


@dataclass
class TokenBucket:
    rate: float = RATE
    tokens: float = BURST
    filled_at: float = 0

    def work(self, moment: float) -> tuple[float, int]:
        self.tokens = min(self.tokens + (moment - self.filled_at) * self.rate, BURST)
        self.filled_at = moment
        if self.tokens < 1:
            return TRIP, traffic.TOO_MANY_REQUESTS
        self.tokens -= 1
        return TRIP, 200


@dataclass(frozen=True)
class Result:
    successes: int
    attempts: int  # as the service counted them
    seconds: float


def nginx_at(rate: int) -> Front:
    """Its burst is the length of its queue, which has room for every worker."""
    zone = f"limit_req_zone $server_port zone=all:1m rate={rate}r/s;"
    return partial(behind_nginx, NginxTuning(zone, f"limit_req zone=all burst={WORKERS};"))


async def play(callers: int, listener: socket.socket, port: int) -> Result:
    async def worker() -> int:
        return sum(
            [await traffic.get(port, n, PATIENCE, f"key{n % callers}") == 200 for n in numbers]
        )

    clock, numbers = traffic.Clock(), iter(range(CALLS))
    service = traffic.Service(clock, listener, WORKERS, TokenBucket().work)
    successes = await asyncio.gather(*(worker() for _ in range(WORKERS)))
    return Result(sum(successes), service.requests_by_call.total(), clock.now())


def play_behind(front: Front, callers: int = 1) -> Result:
    with traffic.listen() as listener, front(listener.getsockname()[1]) as port:
        return asyncio.run(play(callers, listener, port))


def run_batch(build: Path) -> None:
    auto, given, too_high = "--rate auto", f"--rate {RATE}/s", f"--rate {2 * RATE}/s"
    fronts: dict[str, Front] = {
        **PLAIN_FRONTS,
        **{f"nginx at {rate}/s": nginx_at(rate) for rate in (RATE, 2 * RATE)},
        **{flags: partial(behind_again, build, flags) for flags in (given, too_high, auto)},
    }
    with ProcessPoolExecutor(len(fronts)) as processes:
        results = dict(zip(fronts, processes.map(play_behind, fronts.values())))
    show(
        "% that succeed",
        results,
        lambda result: 100 * result.successes / CALLS,
        at_least={auto: 100, given: 100},
    )
    show(
        "attempts a call",
        results,
        lambda result: result.attempts / CALLS,
        at_most={auto: 1.15, given: 1.01},
    )
    show(
        "time over the floor",
        results,
        lambda result: result.seconds / FLOOR,
        at_most={auto: 1.3, given: 1.05},
    )


def run_shared_limit(build: Path) -> None:
    """The same batch and the same one limit, but the calls have many API keys."""
    counts = {f"{callers} keys": callers for callers in (5, 15, WORKERS, CALLS)}
    front = partial(behind_again, build, "--rate auto")
    with ProcessPoolExecutor(len(counts)) as processes:
        results = dict(zip(counts, processes.map(partial(play_behind, front), counts.values())))
    show_shared = partial(show_each, "rate, one limit for many keys")
    show_shared(
        "% that succeed",
        results,
        lambda result: 100 * result.successes / CALLS,
        at_least=dict.fromkeys(counts, 100),
    )
    show_shared(
        "attempts a call",
        results,
        lambda result: result.attempts / CALLS,
        at_most=dict.fromkeys(counts, 1.15),
    )
    show_shared(
        "time over the floor",
        results,
        lambda result: result.seconds / FLOOR,
        at_most=dict.fromkeys(counts, 1.3),
    )


# ---- Tenants. In each scenario one stream of calls is throttled, and the others should not be ----

SECONDS, TENANT_RATE, TENANT_PATIENCE = 40, 10, 2
# Given the moment, the request line's start and the API key, gives the status and any headers.
Limiter = Callable[[float, str, str], tuple[int, str]]


@dataclass(frozen=True)
class Stream:
    request: str
    key: str
    per_second: float


@dataclass(frozen=True)
class Tenants:
    make_limiter: Callable[[], Limiter]
    throttled: Stream
    others: tuple[Stream, ...]


@dataclass(frozen=True)
class TenantResult:
    others_succeeded: float  # a share
    others_delay: float  # the 99th percentile
    throttled_served: float  # a second, in the second half, by when its limit has been learnt
    throttled_refused: float  # by the service, a second


def limit_each_key() -> Limiter:
    buckets: dict[str, TokenBucket] = defaultdict(lambda: TokenBucket(TENANT_RATE))

    def limit(moment: float, _request: str, key: str) -> tuple[int, str]:
        status = buckets[key].work(moment)[1]
        return status, "" if status == 200 else "Retry-After: 1\r\n"

    return limit


def ban(word: str, status: int, headers: str, usual: str = "") -> Limiter:
    return lambda _, request, key: (status, headers) if word in request + key else (200, usual)


def quota_headers(remaining: int, bucket: str = "") -> str:
    named = f"X-RateLimit-Resource: {bucket}\r\n" if bucket else ""
    return f"X-RateLimit-Remaining: {remaining}\r\nX-RateLimit-Reset: 900\r\n{named}"


BUSY, QUIET = Stream("GET /", "busy", 40), (Stream("GET /", "one", 5), Stream("GET /", "two", 5))
LOGIN, PAGES = Stream("POST /login", "", 5), (Stream("GET /", "", 10), Stream("GET /cart", "", 10))
TENANTS = {
    "10/s for each key": Tenants(limit_each_key, BUSY, QUIET),
    "one key is paused": Tenants(partial(ban, "busy", 429, "Retry-After: 3600\r\n"), BUSY, QUIET),
    "logins get 429": Tenants(partial(ban, "login", 429, "Retry-After: 900\r\n"), LOGIN, PAGES),
    "logins have no quota": Tenants(partial(ban, "login", 200, quota_headers(0)), LOGIN, PAGES),
    "search is spent": Tenants(
        partial(ban, "search", 403, quota_headers(0, "search"), quota_headers(4000, "core")),
        Stream("GET /search/code", "token", 5),
        (Stream("GET /user", "token", 10), Stream("GET /repos/a/b", "token", 10)),
    ),
}


async def ask_as(stream: Stream, port: int) -> bool:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    key = f"X-Api-Key: {stream.key}\r\n" if stream.key else ""
    head = f"{stream.request} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n{key}\r\n"
    writer.write(head.encode())
    try:
        return b" 200 " in await asyncio.wait_for(reader.readline(), TENANT_PATIENCE)
    except asyncio.TimeoutError:
        return False
    finally:
        writer.close()


async def play_tenants(scenario: Tenants, listener: socket.socket, port: int) -> TenantResult:
    clock, limit, statuses = traffic.Clock(), scenario.make_limiter(), list[int]()
    served = list[float]()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while head := (await reader.readuntil(b"\r\n\r\n")).decode().lower():
                key = head.partition("x-api-key: ")[2].partition("\r")[0]
                status, headers = limit(clock.now(), head.partition(" http/")[0], key)
                statuses.append(status)
                if status == 200 and key == scenario.throttled.key:
                    served.append(clock.now())
                writer.write(f"HTTP/1.1 {status} \r\n{headers}Content-Length: 0\r\n\r\n".encode())
        writer.close()

    async def call(stream: Stream, due: float) -> tuple[bool, float]:
        await clock.sleep_until(due)
        began = clock.now()
        return await ask_as(stream, port), clock.now() - began

    async def send(stream: Stream) -> list[tuple[bool, float]]:
        count = int(SECONDS * stream.per_second)
        return await asyncio.gather(*(call(stream, n / stream.per_second) for n in range(count)))

    async with await asyncio.start_server(serve, sock=listener):
        _, *rest = await asyncio.gather(*map(send, (scenario.throttled, *scenario.others)))
    others = [one for calls in rest for one in calls]
    return TenantResult(
        sum(succeeded for succeeded, _ in others) / len(others),
        sorted(took for _, took in others)[len(others) * 99 // 100],
        sum(SECONDS / 2 <= moment < SECONDS for moment in served) / (SECONDS / 2),
        sum(status != 200 for status in statuses) / SECONDS,
    )


def play_tenants_behind(front: Front, scenario: Tenants) -> TenantResult:
    with traffic.listen() as listener, front(listener.getsockname()[1]) as port:
        return asyncio.run(play_tenants(scenario, listener, port))


def run_tenants(build: Path) -> None:
    play_one = partial(play_tenants_behind, partial(behind_again, build, "--rate auto"))
    with ProcessPoolExecutor(len(TENANTS)) as processes:
        results = dict(zip(TENANTS, processes.map(play_one, TENANTS.values())))
    show_tenants = partial(show_each, "rate, tenants")
    show_tenants(
        "% of the others that succeed",
        results,
        lambda result: 100 * result.others_succeeded,
        at_least=dict.fromkeys(TENANTS, 99),
    )
    show_tenants(
        "p99 of the others, ms",
        results,
        lambda result: 1000 * result.others_delay,
        at_most=dict.fromkeys(TENANTS, 1000 * traffic.TOLERABLE_LAG),
    )
    show_tenants(
        "throttles a second",
        results,
        lambda result: result.throttled_refused,
        at_most=dict.fromkeys(TENANTS, 1.1),
    )
    busy = "10/s for each key"
    show_tenants(
        "calls a second for the busy one",
        {busy: results[busy]},
        lambda result: result.throttled_served,
        at_least={busy: 0.9 * TENANT_RATE},
    )


def run(build: Path) -> None:
    run_batch(build)
    run_shared_limit(build)
    run_tenants(build)
