"""HTTP/2 and gRPC: again-proxy beside HAProxy and nghttpx, under h2load."""
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from measure import medians, show_ratio
from proxies import HAPROXY, Proxy, again_proxy
from proxy import HELLO
from servers import free_port, nginx, serving, system_program

REQUESTS, CONNECTIONS, STREAMS = 40_000, 8, 8
LARGE_SIZE = 64 << 20
# A byte that says it is not compressed, the length in four bytes, and a protobuf with one string.
GRPC_MESSAGE = b"\0\0\0\0\x0e\x0a\x0chello, world"


@contextmanager
def nghttpd(folder: Path, *flags: str) -> Iterator[int]:
    port = free_port()
    command = [system_program("nghttpd"), "--no-tls", "-a127.0.0.1", f"-d{folder}", *flags, port]
    with serving(command, port):
        yield port


@contextmanager
def haproxy(folder: Path, upstream: int, speaks_http2: bool) -> Iterator[Proxy]:
    port, options = free_port(), "proto h2" if speaks_http2 else ""
    settings = HAPROXY.format(port=port, upstream=upstream, server_options=options)
    (folder / "haproxy.cfg").write_text(settings)
    with serving([system_program("haproxy"), "-q", "-f", folder / "haproxy.cfg"], port) as process:
        yield Proxy(process, port)


@contextmanager
def nghttpx(upstream: int, speaks_http2: bool) -> Iterator[Proxy]:
    port = free_port()
    command = [
        system_program("nghttpx"),
        *"--conf=/dev/null --single-process --single-thread --workers=1".split(),
        "--backend-connections-per-host=2000",
        f"--frontend=127.0.0.1,{port};no-tls",
        f"--backend=127.0.0.1,{upstream};;proto={'h2' if speaks_http2 else 'http/1.1'}",
    ]
    with serving(command, port, quiet=True) as process:
        yield Proxy(process, port)


def h2load(proxy: Proxy, path: str, requests: int, *flags: object) -> None:
    command = ["h2load", f"-n{requests}", *map(str, flags), f"http://127.0.0.1:{proxy.port}{path}"]
    report = subprocess.check_output(command, text=True, timeout=120)
    if not re.search(rf" {requests} succeeded, .*\nstatus codes: {requests} 2xx", report):
        raise RuntimeError(f"requests failed:\n{report}")


def cpu_microseconds_each(proxy: Proxy, path: str, flags: Sequence[object]) -> float:
    before = proxy.cpu_seconds()
    h2load(proxy, path, REQUESTS, f"-c{CONNECTIONS}", f"-m{STREAMS}", *flags)
    return (proxy.cpu_seconds() - before) / REQUESTS * 1e6


def compare_cpu(
    what: str, ours: Proxy, peers: dict[str, Proxy], path: str, flags: Sequence[object] = ()
) -> None:
    measures = [partial(cpu_microseconds_each, one, path, flags) for one in (ours, *peers.values())]
    cost, *costs = medians(*measures, rounds=7)
    best, name = min(zip(costs, peers))
    show_ratio(f"{what}, CPU a request", cost, f"the better peer, {name}", best, "us", at_most=1)


def start_peers(stack: ExitStack, folder: Path, upstream: int, is_http2: bool) -> dict[str, Proxy]:
    return {
        "HAProxy": stack.enter_context(haproxy(folder, upstream, is_http2)),
        "nghttpx": stack.enter_context(nghttpx(upstream, is_http2)),
    }


def run_both_ends(build: Path, folder: Path, stack: ExitStack) -> None:
    (folder / "hello").write_text("hello, world")
    upstream = stack.enter_context(nghttpd(folder))
    ours = stack.enter_context(again_proxy(build, upstream, "--upstream-protocol", "http2"))
    compare_cpu("HTTP/2 at both ends", ours, start_peers(stack, folder, upstream, True), "/hello")


def run_to_http1(build: Path, folder: Path, stack: ExitStack) -> None:
    upstream = stack.enter_context(nginx(folder, HELLO))
    ours = stack.enter_context(again_proxy(build, upstream))
    compare_cpu("HTTP/2 to HTTP/1.1", ours, start_peers(stack, folder, upstream, False), "/")


def run_grpc(build: Path, folder: Path, stack: ExitStack) -> None:
    """A real gRPC server would take most of the CPU, so nghttpd sends the same frames."""
    (folder / "hello.grpc").write_bytes(GRPC_MESSAGE)
    (folder / "types").write_text("application/grpc grpc\n")
    server = nghttpd(folder, "--trailer=grpc-status: 0", f"--mime-types-file={folder}/types")
    upstream = stack.enter_context(server)
    ours = stack.enter_context(again_proxy(build, upstream))
    call = [f"-d{folder}/hello.grpc", "-Hcontent-type: application/grpc", "-Hte: trailers"]
    compare_cpu("unary gRPC", ours, start_peers(stack, folder, upstream, True), "/hello.grpc", call)


def run_large(build: Path, folder: Path, stack: ExitStack) -> None:
    def milliseconds_each(proxy: Proxy, count: int = 4) -> float:
        began = time.monotonic()
        h2load(proxy, "/large", count)
        return (time.monotonic() - began) / count * 1e3

    (folder / "large").write_bytes(bytes(LARGE_SIZE))
    upstream = stack.enter_context(nghttpd(folder))
    ours = stack.enter_context(again_proxy(build, upstream, "--upstream-protocol", "http2"))
    theirs = stack.enter_context(haproxy(folder, upstream, True))
    measures = [partial(milliseconds_each, proxy) for proxy in (ours, theirs)]
    took, peer = medians(*measures, rounds=7)
    show_ratio("HTTP/2, time for a reply of 64 MiB", took, "HAProxy", peer, "ms", at_most=1.3)


ROWS = {"both": run_both_ends, "http1": run_to_http1, "grpc": run_grpc, "large": run_large}


def run(build: Path, rows: Iterable[str] = ROWS) -> None:
    for row in rows:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=build)))
            ROWS[row](build, folder, stack)
