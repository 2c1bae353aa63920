"""Real servers on loopback, for the tests and the benchmarks."""
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

# Old ones are let go, since select() cannot take a descriptor above 1023.
_reserved: list[socket.socket] = []
MOST_RESERVED = 200


def free_port() -> int:
    """A port that refuses connections until a server binds it with SO_REUSEADDR.

    It stays bound here, so that the system gives it to nobody else.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved.append(holder)
    if len(_reserved) > MOST_RESERVED:
        _reserved.pop(0).close()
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
def serving(
    command: Sequence[object], port: int, quiet: bool = False
) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL if quiet else None,
    )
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
def redis(port: int, *options: object) -> Iterator[subprocess.Popen[bytes]]:
    """Valkey if it is on the path, and otherwise Redis. It stores nothing on disk."""
    program = shutil.which("valkey-server") or "redis-server"
    with tempfile.TemporaryDirectory() as folder:
        places = ["--bind", "127.0.0.1", "--port", port, "--dir", folder, "--logfile", "log"]
        with serving([program, *places, "--save", "", *options], port) as process:
            yield process


@contextmanager
def nginx(folder: Path, site: str, listen: str = "", http: str = "") -> Iterator[int]:
    """Serves `folder` with the directives in `site` and `http`, and gives the port."""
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
            access_log off; keepalive_requests 100000000; {temporary} {http}
            server {{ listen 127.0.0.1:{port} backlog=4096 {listen}; root {folder}; {site} }}
        }}"""
    )
    with serving([system_program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], port):
        yield port


@contextmanager
def nginx_with_tls(folder: Path, site: str) -> Iterator[tuple[int, Path]]:
    """Gives the port, and the self-signed certificate for 127.0.0.1 that a client must trust."""
    folder.mkdir(exist_ok=True)
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    names = "-subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    files = ["-out", str(certificate), "-keyout", str(key)]
    subprocess.run([*command.split(), *names.split(), *files], check=True, capture_output=True)
    tls = f"ssl_certificate {certificate}; ssl_certificate_key {key}; ssl_protocols TLSv1.3;"
    with nginx(folder, f"{tls} {site}", listen="ssl") as port:
        yield port, certificate


def postgres_program(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    versions = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    return str(max(versions, key=lambda path: float(path.parts[-3]), default=name))


class Postgres:
    """A server of our own, in a temporary directory. Given a primary, it is a standby of that."""

    parent_folder = "/tmp"

    def __init__(self, primary: "Postgres | None" = None) -> None:
        self.primary = primary
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="again-postgres-", dir=self.parent_folder))
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)

    def control(self, program: str, *arguments: str) -> None:
        subprocess.run(
            [postgres_program(program), "-D", str(self.folder / "data"), *arguments],
            user=self.user,
            cwd=self.folder,
            env={"LC_ALL": "C"},
            check=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            timeout=120,
        )

    def start(self) -> None:
        settings = f"-h 127.0.0.1 -p {self.port} -k '' -c max_connections=150"
        self.control("pg_ctl", "start", "-o", settings, "-l", str(self.folder / "log"))

    def stop(self) -> None:
        """As in a crash: no checkpoint, and no goodbye to its clients."""
        self.control("pg_ctl", "stop", "-m", "immediate")

    def require_standby(self) -> None:
        """Soon after this, each commit waits until a standby has it."""
        with (self.folder / "data/postgresql.auto.conf").open("a") as settings:
            settings.write("synchronous_standby_names = '*'\n")
        self.control("pg_ctl", "reload")

    def promote(self) -> None:
        self.control("pg_ctl", "promote")

    def demote(self) -> None:
        """It comes back as a standby, as a primary does after a failover."""
        self.control("pg_ctl", "stop", "-m", "fast")
        (self.folder / "data/standby.signal").touch()
        self.start()

    def uri(self, database: str = "postgres") -> str:
        return f"postgresql://again@127.0.0.1:{self.port}/{database}"

    def __enter__(self) -> "Postgres":
        if self.primary:
            source = self.primary.uri()
            self.control("pg_basebackup", "-d", source, "-R", "--checkpoint=fast", "--no-sync")
        else:
            self.control("initdb", "-U", "again", "--auth=trust", "--no-sync", "-E", "UTF8")
        self.start()
        return self

    def __exit__(self, *failure: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)


@contextmanager
def pgbouncer(folder: Path, server: Postgres) -> Iterator[int]:
    """Pools by transaction, handing out the server's connections in turn, and gives the port."""
    port = free_port()
    (folder / "pgbouncer.ini").write_text(
        f"""[databases]
        * = host=127.0.0.1 port={server.port} user=again
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = any
        pool_mode = transaction
        server_round_robin = 1
        """
    )
    as_user = ["-u", server.user] if server.user else []
    with serving([system_program("pgbouncer"), "-q", *as_user, folder / "pgbouncer.ini"], port):
        yield port
