import os
import shutil
import signal
import tempfile
from contextlib import ExitStack

import pytest
from xdist.scheduler import LoadScheduling

pytest.register_assert_rewrite("support", "proxied")
from proxied import Proxy  # noqa: E402
from scripted import ScriptedServer  # noqa: E402
from servers import Postgres  # noqa: E402
from stores import PostgresStore, SqliteStore  # noqa: E402
from support import BUILD, output_of  # noqa: E402

MEMORY_FOLDER, ROOM_NEEDED = "/dev/shm", 8 << 30


def has_room_in_memory():
    if not os.access(MEMORY_FOLDER, os.W_OK):
        return False
    facts = os.statvfs(MEMORY_FOLDER)
    return facts.f_bavail * facts.f_frsize >= ROOM_NEEDED and not facts.f_flag & os.ST_NOEXEC


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """The tests kill processes but never the machine, so waiting for a disk only costs time."""
    if not has_room_in_memory():
        return
    Postgres.parent_folder = MEMORY_FOLDER
    if not config.option.basetemp:
        config.option.basetemp = tempfile.mkdtemp(prefix="again-tests-", dir=MEMORY_FOLDER)
        config.add_cleanup(lambda: shutil.rmtree(config.option.basetemp, ignore_errors=True))


class SmallBatches(LoadScheduling):
    """With xdist's usual hundreds, one worker gets a whole slow file and ends long after the rest.

    Debian's xdist is too old for --maxschedchunk.
    """

    def _send_tests(self, node, count):
        super()._send_tests(node, min(count, max(4 - len(self.node2pending[node]), 0)))


def pytest_xdist_make_scheduler(config, log):
    return SmallBatches(config, log)


@pytest.fixture(autouse=True, scope="session")
def heeded_signals():
    """A background job or nohup starts with some ignored, and `again` would keep them so."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LC_ALL", "C")
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("XDG_", "AGAIN_", "PG")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def installation(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    # Installing writes the pkg-config files into the build directory, so one at a time.
    output_of("flock", BUILD, "cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


@pytest.fixture
def pkg_config(installation, monkeypatch):
    monkeypatch.setenv("PKG_CONFIG_PATH", str(next(installation.glob("lib*/**/pkgconfig"))))
    return lambda *arguments: output_of("pkg-config", "--cflags", "--libs", *arguments).split()


@pytest.fixture
def server():
    with ScriptedServer() as running:
        yield running


@pytest.fixture
def proxy(server):
    """Starts proxies, by default in front of `server`."""
    with ExitStack() as running:

        def start(*flags, upstream=server.url, **options):
            started = Proxy(upstream, "--drain-timeout", "5s", *flags, **options)
            running.callback(started.stop)
            return started

        yield start


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed one for 127.0.0.1, with its key in the same file."""
    folder = tmp_path_factory.mktemp("tls")
    output_of(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-keyout",
        "key",
        "-out",
        "crt",
        cwd=folder,
    )
    (folder / "both").write_text((folder / "crt").read_text() + (folder / "key").read_text())
    return folder / "both"


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture
def sqlite_store(tmp_path):
    return SqliteStore(tmp_path / "keys.db")


@pytest.fixture
def postgres_store(postgres):
    return PostgresStore(postgres)


@pytest.fixture(params=["sqlite_store", "postgres_store"])
def store(request):
    return request.getfixturevalue(request.param)
