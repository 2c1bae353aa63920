"""again-proxy beside HAProxy, under wrk, in front of nginx."""
import http.client
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from keys import pairs
from measure import medians, show_figure, show_ratio
from servers import free_port, nginx, serving, system_program

SITE = """location / { return 200 'hello, world'; }
          location /down { access_log down.log; return 503; }"""
HAPROXY = """global
    nbthread 1
    maxconn 2000
listen front
    mode http
    bind 127.0.0.1:{port}
    http-reuse always
    timeout connect 5s
    timeout client 30s
    timeout server 30s
    server one 127.0.0.1:{upstream}
"""
FRESH_KEYS = """math.randomseed({seed})
request = function()
    local key = string.format("%08x-%08x-{seed}", math.random(2^31 - 1), math.random(2^31 - 1))
    return wrk.format("POST", "/", {{["Idempotency-Key"] = key}}, '{{"amount":10}}')
end"""


class Front:
    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.about, self.port = Path(f"/proc/{process.pid}"), port

    def cpu_seconds(self) -> float:
        user, system = (self.about / "stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def mib(self, kind: str) -> float:
        return int(re.findall(rf"{kind}:\s*(\d+)", (self.about / "status").read_text())[0]) / 1024

    def load(self, connections: int = 64, seconds: int = 3, script: Path | None = None) -> int:
        """Returns the number of requests."""
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout", "20"]
        command += [f"-s{script}"] if script else []
        report = subprocess.check_output([*command, f"http://127.0.0.1:{self.port}/"], text=True)
        if "Non-2xx" in report or "Socket errors" in report:
            raise RuntimeError(f"requests failed:\n{report}")
        return int(re.findall(r"(\d+) requests in", report)[0])

    def cpu_microseconds_each(self) -> float:
        before = self.cpu_seconds()
        requests = self.load(seconds=1)
        return (self.cpu_seconds() - before) / requests * 1e6


@contextmanager
def again_proxy(build: Path, upstream: int, *flags: object) -> Iterator[Front]:
    port = free_port()
    places = ["--listen", port, "--upstream", f"http://127.0.0.1:{upstream}"]
    with serving([build / "bin/again-proxy", *places, *flags], port, quiet=True) as process:
        yield Front(process, port)


@contextmanager
def haproxy(folder: Path, upstream: int) -> Iterator[Front]:
    port = free_port()
    (folder / "haproxy.cfg").write_text(HAPROXY.format(port=port, upstream=upstream))
    command = [system_program("haproxy"), "-q", "-f", folder / "haproxy.cfg"]
    with serving(command, port) as process:
        yield Front(process, port)


def run_passing(build: Path, folder: Path, upstream: int) -> None:
    with again_proxy(build, upstream) as ours, haproxy(folder, upstream) as theirs:
        cost, peer = medians(ours.cpu_microseconds_each, theirs.cpu_microseconds_each, rounds=15)
    show_ratio("proxy, CPU a request", cost, "HAProxy", peer, "us", at_most=2.6)


def run_keyed(build: Path, folder: Path, upstream: int) -> None:
    def fresh_posts() -> float:
        (folder / "keys.lua").write_text(FRESH_KEYS.format(seed=time.time_ns() % 10**9))
        return ours.load(seconds=2, script=folder / "keys.lua") / 2

    with again_proxy(build, upstream, "--store", folder / "keys.db") as ours:
        rate, bare = medians(fresh_posts, pairs(build, folder / "bare", 0, 2000))
    show_ratio("proxy, fresh keyed POSTs", rate, "bare SQLite", bare, "a second", at_least=3)


def run_memory(build: Path, upstream: int) -> None:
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


def run_outage(build: Path, folder: Path, upstream: int) -> None:
    """With the default policy and budget, at 200 requests a second."""

    def ask(number: int) -> None:
        time.sleep(max(0, began + number / 200 - time.monotonic()))
        with closing(http.client.HTTPConnection("127.0.0.1", ours.port, timeout=60)) as client:
            client.request("GET", "/down")
            assert client.getresponse().status == 503

    with again_proxy(build, upstream) as ours, ThreadPoolExecutor(2000) as clients:
        began = time.monotonic()
        list(clients.map(ask, range(2000)))
    seen = len((folder / "down.log").read_text().splitlines())
    show_ratio("proxy, upstream in an outage", seen, "clients", 2000, "requests", at_most=1.05)


def run(build: Path) -> None:
    with tempfile.TemporaryDirectory(dir=build) as name:
        folder = Path(name)
        with nginx(folder, SITE.replace("down.log", str(folder / "down.log"))) as upstream:
            run_passing(build, folder, upstream)
            run_keyed(build, folder, upstream)
            run_memory(build, upstream)
            run_outage(build, folder, upstream)
