"""again-proxy beside HAProxy, in front of nginx."""
import os
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from unittest.mock import patch

from keys import pairs
from measure import medians, show_figure, show_ratio
from proxies import Proxy, again_proxy, haproxy
from servers import free_port, nginx, nginx_with_tls

HELLO = "location / { return 200 'hello, world'; }"
SITE = f"""{HELLO}
          location /large {{ sendfile on; }}
          location /quota {{ add_header RateLimit "a;r=1000000;t=1"; return 200 'hello'; }}"""
API_KEYS = """math.randomseed({seed})
request = function()
    return wrk.format("GET", nil, {{["X-Api-Key"] = string.format("%08d", math.random({callers}))}})
end"""
FRESH_KEYS = """math.randomseed({seed})
request = function()
    local key = string.format("%08x-%08x-{seed}", math.random(2^31 - 1), math.random(2^31 - 1))
    return wrk.format("POST", "/", {{["Idempotency-Key"] = key}}, '{{"amount":10}}')
end"""
EXPIRED_KEYS = """PRAGMA cache_size = -500000;
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000000)
    INSERT INTO again_keys (scope, key, fingerprint, claimed, expires, state, result)
    SELECT x'73', CAST(hex(randomblob(16)) AS BLOB), zeroblob(33), i, i, 1, zeroblob(200) FROM n"""


def run_cpu(build: Path, folder: Path, upstream: int) -> None:
    with (
        again_proxy(build, upstream) as ours,
        again_proxy(build, upstream, "--concurrency", "off") as unguarded,
        haproxy(folder, upstream) as theirs,
    ):
        measures = [proxy.cpu_microseconds_each for proxy in (ours, unguarded, theirs)]
        cost, bare, peer = medians(*measures, rounds=15)
    show_ratio("proxy, CPU a request", cost, "HAProxy", peer, "us", at_most=0.95)
    show_ratio("proxy, CPU a request without the queue", bare, "HAProxy", peer, "us", at_most=0.9)


def run_workers(build: Path, folder: Path, upstream: int) -> None:
    with (
        again_proxy(build, upstream, "--workers", 2) as ours,
        haproxy(folder, upstream, threads=2) as theirs,
    ):
        cost, peer = medians(ours.cpu_microseconds_each, theirs.cpu_microseconds_each, rounds=15)
    show_ratio("proxy, CPU a request with two workers", cost, "HAProxy", peer, "us", at_most=0.95)


def run_connecting(build: Path, folder: Path, upstream: int) -> None:
    with again_proxy(build, upstream) as ours, haproxy(folder, upstream) as theirs:
        cost, peer = medians(
            lambda: ours.cpu_microseconds_each(keeps_alive=False),
            lambda: theirs.cpu_microseconds_each(keeps_alive=False),
            rounds=15,
        )
    what = "proxy, CPU a request on a new connection"
    show_ratio(what, cost, "HAProxy", peer, "us", at_most=1.0)


def run_routes(build: Path, folder: Path, upstream: int) -> None:
    """The request is compared with every route, since only the last one matches."""
    shapes = ["/api/v1/part-{}/*", "GET /part-{}", "POST /part-{}/*/items", "/*/part-{}"]
    patterns = [shapes[number % len(shapes)].format(number) for number in range(99)]
    routes = [
        f"  - name: route-{number}\n    match: {pattern}\n    attempts: 3\n"
        for number, pattern in enumerate([*patterns, "GET /api/v1/orders/*"])
    ]
    (folder / "routes.yaml").write_text("".join(["routes:\n", *routes]))
    path = "/api/v1/orders/1234"
    with (
        again_proxy(build, upstream, "--config", folder / "routes.yaml") as routed,
        again_proxy(build, upstream) as plain,
    ):
        cost, peer = medians(
            lambda: routed.cpu_microseconds_each(path),
            lambda: plain.cpu_microseconds_each(path),
            rounds=15,
        )
    show_ratio("proxy, CPU a request with 100 routes", cost, "none", peer, "us", at_most=1.05)


def run_callers(build: Path, folder: Path, upstream: int) -> None:
    """Every reply tells of a quota, so that each caller has something to be remembered by."""

    def cost_with(proxy: Proxy, callers: int) -> float:
        script = folder / "callers.lua"
        script.write_text(API_KEYS.format(seed=time.time_ns() % 10**9, callers=callers))
        return proxy.cpu_microseconds_each("/quota", script=script)

    with (
        again_proxy(build, upstream, "--rate", "auto") as crowded,
        again_proxy(build, upstream, "--rate", "auto") as calm,
    ):
        cost, peer = medians(
            lambda: cost_with(crowded, 10**6), lambda: cost_with(calm, 10), rounds=15
        )
        size, peer_size = crowded.mib("VmHWM"), calm.mib("VmHWM")
    show_ratio("proxy, CPU a request with a million callers", cost, "ten", peer, "us", at_most=1.05)
    show_ratio("proxy, memory with a million callers", size, "ten", peer_size, "MiB", at_most=1.5)


def run_traces(build: Path, folder: Path, upstream: int) -> None:
    """The upstream is the collector too. The proxy's CPU includes its exporter's thread."""
    admin = free_port()
    with ExitStack() as running:
        plain = running.enter_context(again_proxy(build, upstream))
        with patch.dict(os.environ, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{upstream}"):
            traced = running.enter_context(again_proxy(build, upstream, "--admin", admin))
        cost, peer = medians(traced.cpu_microseconds_each, plain.cpu_microseconds_each, rounds=9)
        with closing(HTTPConnection("127.0.0.1", admin, timeout=10)) as client:
            client.request("GET", "/metrics")
            page = client.getresponse().read().decode()
    counts = dict(line.rsplit(" ", 1) for line in page.splitlines() if line.startswith("again"))
    spans = 2 * float(counts["again_proxy_attempts_total"])
    dropped = 100 * float(counts["again_proxy_spans_dropped_total"]) / spans
    show_ratio("proxy, CPU a request with all sampled", cost, "no traces", peer, "us", at_most=1.5)
    show_figure("proxy, spans dropped meanwhile", dropped, "%", at_most=5)


def run_tls(build: Path, folder: Path, upstream: int) -> None:
    with (
        nginx_with_tls(folder / "tls", HELLO) as (port, cacert),
        again_proxy(build, port, cacert=cacert) as ours,
        haproxy(folder, port, cacert) as theirs,
    ):
        for proxy in (ours, theirs):  # so that the handshakes are behind them
            proxy.load()
        cost, peer = medians(ours.cpu_microseconds_each, theirs.cpu_microseconds_each, rounds=15)
    show_ratio("proxy, CPU a request to a TLS upstream", cost, "HAProxy", peer, "us", at_most=1.0)


def run_large(build: Path, folder: Path, upstream: int) -> None:
    size = (folder / "large").write_bytes(os.urandom(64 << 20))
    with again_proxy(build, upstream) as ours, haproxy(folder, upstream) as theirs:
        cost, peer = medians(
            lambda: ours.cpu_milliseconds_a_download("/large", size),
            lambda: theirs.cpu_milliseconds_a_download("/large", size),
        )
    show_ratio("proxy, CPU a 64 MiB reply", cost, "HAProxy", peer, "ms", at_most=1.3)


def run_latency(build: Path, folder: Path, upstream: int) -> None:
    rate = 5000
    with again_proxy(build, upstream) as ours, haproxy(folder, upstream) as theirs:
        p99, peer = medians(
            lambda: ours.p99_microseconds(build, rate),
            lambda: theirs.p99_microseconds(build, rate),
            rounds=9,
        )
    show_ratio(f"proxy, p99 at {rate:,} a second", p99, "HAProxy", peer, "us", at_most=1.3)


def fresh_posts_a_second(proxy: Proxy, folder: Path) -> float:
    (folder / "keys.lua").write_text(FRESH_KEYS.format(seed=time.time_ns() % 10**9))
    return proxy.load(seconds=2, script=folder / "keys.lua") / 2


def run_keyed(build: Path, folder: Path, upstream: int) -> None:
    with again_proxy(build, upstream, "--store", folder / "keys.db") as ours:
        rate, bare = medians(
            lambda: fresh_posts_a_second(ours, folder), pairs(build, folder / "bare", 0, 2000)
        )
    show_ratio("proxy, fresh keyed POSTs", rate, "bare SQLite", bare, "a second", at_least=5)


def run_purge(build: Path, folder: Path, upstream: int) -> None:
    """Each measure starts its own proxy, as an idle one would purge at full speed."""

    def rate_on(store: Path) -> float:
        with again_proxy(build, upstream, "--store", store) as ours:
            return fresh_posts_a_second(ours, folder)

    def rate_beside_the_tool() -> float:
        with subprocess.Popen([*tool, "purge"]) as purging:
            try:
                rate = rate_on(backlog)
                if purging.poll() is not None:
                    raise RuntimeError("the purge ended before the load did")
                return rate
            finally:
                purging.terminate()

    backlog = folder / "backlog.db"
    tool = [str(build / "bin/again-keys"), "--store", str(backlog)]
    subprocess.check_output([*tool, "create"])
    with closing(sqlite3.connect(backlog)) as database:
        database.executescript(EXPIRED_KEYS)
    usual, purging, beside = medians(
        lambda: rate_on(folder / "no-backlog.db"), lambda: rate_on(backlog), rate_beside_the_tool
    )
    what, unit = "proxy, keyed POSTs", "a second"
    show_ratio(f"{what} while it purges", purging, "no backlog", usual, unit, at_least=0.7)
    show_ratio(f"{what} beside again-keys purge", beside, "alone", purging, unit, at_least=0.7)


def run_idle(build: Path, folder: Path, upstream: int) -> None:
    """Each connection has carried a request. The first ones pay for what is set up only once."""

    def add_idle_connections(count: int) -> float:
        for _ in range(count):
            client = clients.enter_context(closing(ours.client()))
            client.request("GET", "/")
            reply = client.getresponse()
            assert reply.read() and reply.status == 200 and not reply.will_close
        return ours.mib("VmRSS") * 1024

    with again_proxy(build, upstream) as ours, ExitStack() as clients:
        before = add_idle_connections(100)
        each = (add_idle_connections(800) - before) / 800
    show_figure("proxy, an idle connection", each, "KiB", at_most=8)


def run_memory(build: Path, folder: Path, upstream: int) -> None:
    with again_proxy(build, upstream) as ours:
        ours.load(connections=1000)
        show_figure("proxy, 1,000 connections", ours.mib("VmHWM"), "MiB", at_most=150)
    with again_proxy(build, upstream) as ours:
        ours.load()
        before, requests = ours.mib("VmRSS"), 0
        for _ in range(100):
            requests += ours.load(seconds=5) if requests < 1_000_000 else 0
        after = ours.mib("VmRSS")
    show_ratio(f"proxy, after {requests:,} requests", after, "before", before, "MiB", at_most=1.1)


ROWS = {
    "cpu": run_cpu,
    "workers": run_workers,
    "connecting": run_connecting,
    "routes": run_routes,
    "callers": run_callers,
    "traces": run_traces,
    "tls": run_tls,
    "large": run_large,
    "latency": run_latency,
    "keyed": run_keyed,
    "purge": run_purge,
    "idle": run_idle,
    "memory": run_memory,
}


def run(build: Path, rows: Iterable[str] = ROWS) -> None:
    with tempfile.TemporaryDirectory(dir=build) as name:
        folder = Path(name)
        with nginx(folder, SITE) as upstream:
            for row in rows:
                ROWS[row](build, folder, upstream)
