"""Real servers on loopback, for the tests and the benchmarks."""
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_reserved: list[socket.socket] = []


def free_port() -> int:
    """A port that refuses connections until a server binds it with SO_REUSEADDR.

    It stays bound here, so that the system gives it to nobody else.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved.append(holder)
    return int(holder.getsockname()[1])


def await_port(port: int, process: subprocess.Popen[bytes]) -> None:
    for _ in range(3000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        if process.poll() is not None:
            break
        time.sleep(0.01)
    raise RuntimeError(f"{process.args!r} does not listen on port {port}")


@contextmanager
def serving(command: Sequence[object], port: int) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL)
    try:
        await_port(port, process)
        yield process
    finally:
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(30)
        finally:
            process.kill()


def system_program(name: str) -> str:
    return shutil.which(name) or f"/usr/sbin/{name}"


@contextmanager
def nginx(folder: Path, site: str, listen: str = "") -> Iterator[int]:
    """Serves `folder` with the directives in `site`, and gives the port."""
    port = free_port()
    temporary = "".join(
        f"{kind}_temp_path {folder}/nginx-temp;"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"""
        daemon off; master_process off; pid {folder}/nginx.pid;
        events {{ worker_connections 4096; }}
        http {{
            access_log off; keepalive_requests 100000000; {temporary}
            server {{ listen 127.0.0.1:{port} backlog=4096 {listen}; root {folder}; {site} }}
        }}"""
    )
    with serving([system_program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], port):
        yield port
