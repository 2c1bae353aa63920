"""Starting again-proxy, HAProxy and nginx, and measuring a proxy under load."""
import http.client
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from servers import free_port, nginx, serving, system_program

# Given a service's port, starts what stands in front of it and gives the port for the clients.
Front = Callable[[int], AbstractContextManager[int]]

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
    server one 127.0.0.1:{upstream} {server_options}
"""


class Proxy:
    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.about, self.port = Path(f"/proc/{process.pid}"), port

    def client(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def cpu_seconds(self) -> float:
        user, system = (self.about / "stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def mib(self, kind: str) -> float:
        return int(re.findall(rf"{kind}:\s*(\d+)", (self.about / "status").read_text())[0]) / 1024

    def load(
        self,
        connections: int = 64,
        seconds: int = 3,
        script: Path | None = None,
        path: str = "/",
        keeps_alive: bool = True,
    ) -> int:
        """Returns the number of requests."""
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout", "20"]
        command += [f"-s{script}"] if script else []
        command += [] if keeps_alive else ["-H", "Connection: close"]
        url = f"http://127.0.0.1:{self.port}{path}"
        report = subprocess.check_output([*command, url], text=True)
        if "Non-2xx" in report or "Socket errors" in report:
            raise RuntimeError(f"requests failed:\n{report}")
        return int(re.findall(r"(\d+) requests in", report)[0])

    def cpu_microseconds_each(
        self, path: str = "/", keeps_alive: bool = True, script: Path | None = None
    ) -> float:
        before = self.cpu_seconds()
        requests = self.load(seconds=1, script=script, path=path, keeps_alive=keeps_alive)
        return (self.cpu_seconds() - before) / requests * 1e6

    def cpu_milliseconds_a_download(self, path: str, size: int, count: int = 16) -> float:
        before, piece = self.cpu_seconds(), bytearray(1 << 20)
        with closing(self.client()) as client:
            for _ in range(count):
                client.request("GET", path)
                reply = client.getresponse()
                received = sum(iter(partial(reply.readinto, piece), 0))
                if (reply.status, received) != (200, size):
                    raise RuntimeError(f"{path} gave {reply.status} with {received} bytes")
        return (self.cpu_seconds() - before) / count * 1e3

    def p99_microseconds(self, build: Path, rate: int) -> float:
        seconds, connections = 2, 64
        command = [build / "bench/bench_load", self.port, "/", rate, seconds, connections]
        report = subprocess.check_output([str(word) for word in command], text=True)
        statuses, latencies = zip(*(line.split() for line in report.splitlines()))
        if set(statuses) != {"200"}:
            raise RuntimeError(f"requests failed, with {set(statuses)}")
        return statistics.quantiles(map(float, latencies), n=100)[98]


@contextmanager
def again_proxy(
    build: Path, upstream: int, *flags: object, cacert: Path | None = None
) -> Iterator[Proxy]:
    """With `cacert`, the upstream speaks TLS."""
    port = free_port()
    scheme, trust = ("https", ["--cacert", cacert]) if cacert else ("http", [])
    places = ["--listen", port, "--upstream", f"{scheme}://127.0.0.1:{upstream}", *trust]
    with serving([build / "bin/again-proxy", *places, *flags], port, quiet=True) as process:
        yield Proxy(process, port)


@contextmanager
def behind_again(build: Path, flags: str, upstream: int) -> Iterator[int]:
    with again_proxy(build, upstream, *flags.split()) as proxy:
        yield proxy.port


@contextmanager
def haproxy(
    folder: Path, upstream: int, cacert: Path | None = None, threads: int = 1
) -> Iterator[Proxy]:
    port = free_port()
    options = f"ssl verify required ca-file '{cacert}'" if cacert else ""
    settings = HAPROXY.format(port=port, upstream=upstream, server_options=options)
    (folder / "haproxy.cfg").write_text(settings.replace("nbthread 1", f"nbthread {threads}"))
    command = [system_program("haproxy"), "-q", "-f", folder / "haproxy.cfg"]
    with serving(command, port) as process:
        yield Proxy(process, port)


@contextmanager
def behind_haproxy(tuning: list[str], upstream: int, server_options: str = "") -> Iterator[int]:
    port = free_port()
    settings = HAPROXY.format(port=port, upstream=upstream, server_options=server_options)
    with tempfile.NamedTemporaryFile("w") as file:
        print("defaults", *tuning, settings, sep="\n", file=file, flush=True)
        with serving([system_program("haproxy"), "-q", "-f", file.name], port):
            yield port


@dataclass(frozen=True)
class NginxTuning:
    http: str = ""
    location: str = ""
    server: str = ""
    copies: int = 1  # nginx tries each listed server only once for a request


@contextmanager
def behind_nginx(tuning: NginxTuning, *upstreams: int) -> Iterator[int]:
    servers = [f"server 127.0.0.1:{port} {tuning.server};" for port in upstreams] * tuning.copies
    http = f"{tuning.http} upstream service {{ {' '.join(servers)} }}"
    site = f"location / {{ {tuning.location} proxy_pass http://service; }} error_log stderr crit;"
    with tempfile.TemporaryDirectory() as folder, nginx(Path(folder), site, http=http) as port:
        yield port


PLAIN_FRONTS: dict[str, Front] = {
    "alone": nullcontext,
    "HAProxy": partial(behind_haproxy, []),
    "nginx": partial(behind_nginx, NginxTuning()),
}
